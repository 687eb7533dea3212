"""Texts come from every kind of table as they were written, and become rows of tokens."""

import gzip
import json
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pydantic import ValidationError

from fedpriv.data import load_dataset
from fedpriv.errors import InputError
from fedpriv.scenario import load_scenario
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams

AWKWARD = [
    *("NA", "null", "123", "007", "1.50", "=1+1", "?", "-", "True", "2024-01-31", "text", "Total"),
    *('She said "no", twice; then left | went', "two\nlines", "a\ttab  and  spaces"),
    *("naïve café 🙂", "<b>&amp;</b>", "{not json}", '"Quoted" at the start'),
]
LM = {"text": "text", "task": "language_model"}


def save_workbook(frame, path):
    book = openpyxl.Workbook()
    for row in (frame.columns, *frame.itertuples(index=False)):
        book.active.append(list(row))
    for row in book.active.iter_rows():
        for cell in row:
            cell.data_type = "s"  # or =1+1 would be saved as a formula
    book.save(path)


def as_lines(frame):
    return frame.to_json(orient="records", lines=True)


SAVERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "excel.csv": lambda frame, path: frame.replace("\n", "\r\n", regex=True).to_csv(
        path, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "a.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.xlsx": save_workbook,
    "a.jsonl": lambda frame, path: path.write_text(as_lines(frame)),
    "a.jsonl.gz": lambda frame, path: path.write_bytes(gzip.compress(as_lines(frame).encode())),
    "misnamed.txt": lambda frame, path: path.write_text(as_lines(frame), "utf-16"),
    "a.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("labelled", [True, False])
def test_every_format_gives_the_texts_as_written(name, labelled, read, tmp_path):
    frame, keys = pd.DataFrame({"text": AWKWARD}), LM
    if labelled:
        frame["kind"], keys = ["a", "b"] * 9 + ["a"], {"text": "text", "label": "kind"}
    SAVERS[name](frame, tmp_path / name)
    dataset = read(path=tmp_path / name, **keys)
    assert dataset.texts == tuple(AWKWARD)
    assert len(dataset.train_rows) + len(dataset.test_rows) == len(AWKWARD)
    assert dataset.class_names == (("a", "b") if labelled else ())


def test_a_frame_is_read_as_its_file_is(read, table, sentences):
    columns = {"text": sentences(30), "who": ["p", "q", "r"] * 10}
    keys = LM | {"owner": "who"}
    given = load_scenario(
        {"data": keys | {"frame": pd.DataFrame(columns)}, "model": {"name": "mlp"}}
    )
    from_frame, from_file = (
        read(frame=given.data.frame, **keys),
        read(path=table(**columns), **keys),
    )
    assert from_frame.sha256 == from_file.sha256
    assert from_frame.owner_names == ("p", "q", "r")


def test_sites_may_differ_in_format_and_in_their_other_columns(read, table, sentences, tmp_path):
    texts = sentences(40)
    lines = [json.dumps({"body": text, "meta": {"by": at // 2}}) for at, text in enumerate(texts)]
    (tmp_path / "b.jsonl").write_text("\n".join(lines[20:]))
    first = table(Text=texts[:20], by=[at // 2 for at in range(20)], extra=range(20))
    second = {"path": str(tmp_path / "b.jsonl"), "rename": {"body": "text", "meta.by": "by"}}
    dataset = read(clients={"a": str(first), "b": second}, person="by", **LM)
    assert dataset.texts == tuple(texts)
    assert dataset.owner.tolist() == [0] * 20 + [1] * 20
    assert len(np.unique(dataset.person)) == 20
    assert not set(dataset.person[dataset.test_rows]) & set(dataset.person[dataset.train_rows])


def test_files_that_quote_nothing_keep_their_marks(read, tmp_path):
    texts = ['"Well, he began', 'and ended."', 'a "b" c', "one, two, three", "x y", "y z"]
    (tmp_path / "a.tsv").write_text("y\ttext\n" + "".join(f"1\t{text}\n" for text in texts))
    (tmp_path / "a.txt").write_text("\r\n".join(texts))
    assert read(path=tmp_path / "a.tsv", **LM).texts == tuple(texts)
    assert read(path=tmp_path / "a.txt", header=["text"], **LM).texts == tuple(texts)


def test_rows_are_padded_tokens_and_a_cut_text_has_no_end(read, table):
    path = table(text=["a b", "a b c d", "b c d e f g", *"pqrstu"], y=[0, 1, 0] * 3)
    dataset = read(path=path, max_tokens=5, **LM)
    x, (_, a, b, *_) = dataset.records.x, dataset.records.x[0]
    assert x.dtype == np.int64
    assert x[0].tolist() == [0, a, b, 1, -1]
    assert x[2].min() == 0 and 1 not in x[2]
    assert dataset.records.y[:4].tolist() == [3, 4, 4, 2]
    assert dataset.task.outputs == 4
    assert dataset.texts[2] == "b c d e f g"
    assert any("cut to 5 tokens: 1." in note for note in dataset.warnings)
    labelled = read(path=path, max_tokens=5, text="text", label="y")
    assert labelled.records.x[2, [0, -1]].tolist() == [0, 1]
    assert labelled.task.reads_text
    assert read(path=path, **LM).input_shape == (8,)


@pytest.mark.parametrize("word", ["ab", "x" * 300])
def test_a_long_text_begins_with_the_tokens_of_its_whole(word, read, table, sentences):
    texts = [" ".join(f"{word}{at}" for at in range(count)) for count in (250, 19)]
    x = read(path=table(text=[*texts, *sentences(20)]), max_tokens=20, **LM).records.x
    assert x[0].tolist() == x[1].tolist()


def test_empty_and_short_texts_are_left_out_and_rows_keep_their_numbers(read, table, sentences):
    texts = ["", "  ", "[deleted]", "too short", *sentences(20)]
    dataset = read(path=table(text=texts, n=range(24)), min_words=3, missing=["[deleted]"], **LM)
    assert sorted([*dataset.train_rows, *dataset.test_rows]) == list(range(4, 24))
    assert dataset.warnings == (
        "Empty texts were left out: 3.",
        "Texts of fewer than 3 words were left out: 1.",
    )


def test_the_test_split_can_be_capped(read, table, sentences):
    path = table(text=sentences(200))
    whole, capped = read(path=path, **LM), read(path=path, max_test_records=7, **LM)
    assert len(capped.test_rows) == 7
    assert set(capped.test_rows) < set(whole.test_rows)
    assert capped.train_rows.tolist() == whole.train_rows.tolist()


def test_json_lines_hold_ordinary_tables_too(read, table, tmp_path):
    rows = [{"a": at / 4, "b": at % 3 == 0, "y": at % 2, "tags": [at]} for at in range(30)]
    del rows[0]["a"]
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    dataset = read(path=tmp_path / "a.jsonl", label="y")
    columns = {key: [row.get(key) for row in rows] for key in "aby"}
    assert dataset.sha256 == read(path=table(**columns), label="y").sha256
    assert "'tags'" in dataset.warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": "a"}\n\n{"text": "b}\n', "row 3, is not JSON"),
        ('{"text": "a"}\n"b"\n', "row 2, is not an object"),
        ('[{"text": "a"},', "closing bracket"),
        ('{"text": ' + "[" * 100_000, "row 1, is not JSON"),
        ("", "no object"),
        ('{"body": "a"}', "no column 'text'"),
        ('{"text": ""}\n{"text": null}', "is empty"),
        ('{"text": "a b"}\n{"text": "A  b!"}\n{"text": "a b"}', "not copies"),
        ('{"text": "a"}\n{"text": "%s"}' % ("a" * 100_001), "row 2, has a text of 100,001"),
    ],
    ids=range(9),
)
def test_broken_files_are_refused_with_the_place(content, message, read, tmp_path):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        read(path=tmp_path / "a.jsonl", **LM)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"text": "text"}, "or set data.task to language_model"),
        ({"text": "txt", "label": "y"}, "Did you mean 'text'"),
        ({"text": "text", "label": "text"}, "is also the label"),
        (LM | {"drop": ["text"]}, "is also in data.drop"),
        (LM | {"max_tokens": 129}, "the model takes at most 128"),
        (LM | {"max_tokens": 2}, "leave no room"),
        (LM | {"min_words": 99}, "Lower data.min_words"),
        (LM | {"groups": ["text"]}, "would quote the texts"),
        (LM | {"label": "y"}, "has no label"),
        ({"task": "language_model"}, "needs text"),
        ({"label": "y", "max_tokens": 9}, "applies only with text"),
    ],
)
def test_keys_that_do_not_fit_are_refused(keys, message, read, table, sentences):
    with pytest.raises((InputError, ValidationError), match=message):
        read(path=table(text=sentences(20), y=[0, 1] * 10), **keys)


def test_text_needs_a_pretrained_model(table, sentences):
    config = DataConfig(path=str(table(text=sentences(20))), **LM)
    with pytest.raises(InputError, match=r"model\.pretrained"):
        load_dataset(config, Streams.from_seed(0))


@pytest.mark.large_data
@pytest.mark.statistical
@pytest.mark.skipif("FEDPRIV_DATA" not in os.environ, reason="needs the data")
def test_mrda_is_as_published(read):
    dataset = read(name="mrda", label="specific_act")
    assert (len(dataset.texts), len(set(dataset.texts))) == (108_202, 66_124)
    assert (len(dataset.owner_names), len(dataset.class_names)) == (52, 52)
    assert len(dataset.test_rows) == 500
    trained = {dataset.texts[row] for row in dataset.train_rows}
    assert "yeah." in trained
    assert not trained & {dataset.texts[row] for row in dataset.test_rows}
