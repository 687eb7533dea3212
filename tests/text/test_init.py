"""`init` finds the column of text, and the roles of those beside it."""

import json
from pathlib import Path

import pytest

from fedpriv.errors import InputError
from fedpriv.experiments.starter import draft_starter
from fedpriv.experiments.starter.tables import propose_for_tables
from fedpriv.scenario import load_scenario
from fedpriv.scenario.reading import parse

COUNT = 120
IDS = [f"u{at:05x}" for at in range(COUNT)]
KINDS = ["a good one", "a bad one", "hard to say"] * (COUNT // 3)


def drafted(*paths, sets=(), **options):
    sources = [str(path) for path in paths]
    text = draft_starter(sources, list(sets), Path(paths[0]).parent, **options).text
    scenario = parse(text).value
    assert load_scenario(scenario).model.train == "lora"
    return scenario


def roles(scenario):
    return {key: value for key, value in scenario["data"].items() if key != "path"}


def test_text_is_told_from_an_identifier_and_a_category(table, sentences):
    path = table(id=IDS, verdict=KINDS, said=sentences(COUNT))
    assert roles(drafted(path)) == {"text": "said", "label": "verdict"}


def test_json_lines_without_a_label_make_a_language_model(tmp_path, sentences):
    rows = [{"user": f"u{at % 3}", "text": text} for at, text in enumerate(sentences(COUNT))]
    (tmp_path / "chat.jsonl").write_text("\n".join(map(json.dumps, rows)))
    scenario = drafted(tmp_path / "chat.jsonl", sweep=True)
    assert roles(scenario) == {"task": "language_model", "text": "text", "owner": "user"}
    assert scenario["partition"] == {"kind": "by_owner"}


def test_authors_of_a_few_texts_each_are_persons(table, sentences):
    path = table(author=IDS[: COUNT // 2] * 2, review=sentences(COUNT, most=60), stars=[1, 5] * 60)
    found = {"text": "review", "label": "stars", "person": "author", "max_tokens": 64}
    assert roles(drafted(path)) == found


@pytest.mark.parametrize(("name", "header"), [("a.txt", ""), ("a.csv", "sentence\n")])
def test_a_file_of_one_text_a_line(name, header, tmp_path, sentences):
    texts = [text.replace(" ", ", ", at % 3) for at, text in enumerate(sentences(COUNT))]
    (tmp_path / name).write_text(header + "\n".join(texts))
    found = {"text": "sentence"} if header else {"text": "text", "header": ["text"]}
    assert roles(drafted(tmp_path / name)) == found | {"task": "language_model"}


def test_the_task_can_be_given_before_the_column_is_known(table, sentences):
    path = table(label=KINDS, said=sentences(COUNT))
    scenario = drafted(path, sets=["data.task=language_model", "data.min_words=5"])
    assert roles(scenario) == {"task": "language_model", "text": "said", "min_words": 5}
    with pytest.raises(InputError, match="no column holds free text"):
        drafted(table(id=IDS, label=KINDS), sets=["data.task=language_model"])


def test_sites_of_text(table, sentences):
    north = table("north.csv", text=sentences(COUNT), label=KINDS, id=IDS)
    south = table("south.csv", text=sentences(COUNT, seed=1), label=KINDS)
    sites = {"north": "north.csv", "south": "south.csv"}
    assert roles(drafted(north, south)) == {"clients": sites, "text": "text", "label": "label"}


def test_a_table_of_measurements_with_a_remark_stays_a_table(table, sentences):
    numbers = {name: [at * step % 17 for at in range(COUNT)] for step, name in enumerate("abc", 1)}
    path = table(**numbers, remark=sentences(COUNT), label=KINDS)
    proposals = {each.path: each for each in propose_for_tables({"path": str(path)})}
    assert set(proposals) == {("label",), ("drop",)}
    assert "--text" in proposals["drop",].evidence
    assert roles(drafted(path, sets=["data.text=remark"])) == {"text": "remark", "label": "label"}
