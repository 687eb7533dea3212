import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, ValidationError

from fedpriv.errors import InputError
from fedpriv.scenario import Scenario, bundled_scenarios, dump_scenario, load_scenario
from fedpriv.scenario.errors import describe
from fedpriv.scenario.shape import dotted, sections

CLEAN = """\
name: Zürich €
rounds: 1000
data:
  path: sites/a.csv
  label: "7"
model:
  name: logistic
privacy:
  delta: 0.00001
  secure_aggregation: true
  dp_sgd:
    noise_multiplier: 1.0
attacks:
  - name: membership
    observer: server
"""
BASE = "data: {name: mnist-5k}\nmodel: {name: logistic}\n"
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenario") / "mine.yaml"

    def read(content, *overrides):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_scenario(path, overrides)

    return read


SPELLINGS = {
    "bom": CLEAN.encode("utf-8-sig"),
    **{
        name: CLEAN.encode(name)
        for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace("  ", "\t"),
    "tab after colon": CLEAN.replace(": ", ":\t"),
    "no-break spaces": CLEAN.replace("  ", "\xa0\xa0"),
    "document marks": f"# mine\n---\n{CLEAN}...\n",
    "copied from Markdown": f"```yaml\n{CLEAN}```\n",
    "exponents": CLEAN.replace("0.00001", "1e-5").replace("1000", "1E3"),
    "underscores": CLEAN.replace("1000", "1_000"),
    "leading zero": CLEAN.replace("1000", "01000"),
    "yes": CLEAN.replace("true", "Yes"),
    "number as a name": CLEAN.replace('"7"', "7"),
    "empty section": f"{CLEAN}limits:\n",
    "merge": CLEAN.replace("  name: logistic", "  <<: &m {name: logistic}"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_files_as_people_save_them_mean_the_same(load, name):
    assert load(SPELLINGS[name]) == load(CLEAN)


def test_labels_and_variants_called_no_stay_text(load):
    scenario = load(
        BASE + "partition: {kind: by_label, labels: [[yes], [no, 1]]}\n"
        "sweep: {variants: {off: , 2024: {}}}"
    )
    assert scenario.partition.labels == [["yes"], ["no", 1]]
    assert scenario.sweep.variants == {"off": {}, "2024": {}}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MISTAKES = [
    ("round: 3", "line 3: round: unknown key. Did you mean 'rounds'?"),
    ("Rounds: 3", "Did you mean 'rounds'?"),
    ("privacy:\n  dpsgd: {}", "line 4: privacy.dpsgd: unknown key. Did you mean 'dp_sgd'?"),
    ("batch_size: 3", "Did you mean training.batch_size?"),
    ("training: {epochs:3}", "with a space after the colon"),
    ("training.epochs: 3", "nest the keys"),
    ("rounds: 1\nrounds: 2", "line 4: rounds: repeated key; it is also on line 3."),
    ("rounds: -1", "line 3: rounds: -1 is out of range. Use a value of at least 0."),
    ("rounds: true", "rounds: True is the wrong kind of value. Use a whole number."),
    ("rounds: 2.5", "Use a whole number."),
    ("rounds: " + "9" * 50, "rounds: this whole number needs more than 64 bits"),
    ("training: {learning_rate: .nan}", "training.learning_rate: nan is not a finite number"),
    ("attacks: [{name: gan, rate: 1e999}]", "attacks.0.rate: inf is not a finite number"),
    ("training:\n  learning_rate: 0,05", "a point for decimals"),
    ("training: {optimizer: Adam}", "Did you mean 'adam'?"),
    ("training: {epochs: 1, steps: 1}", "training: epochs and steps exclude each other. Keep one."),
    (
        "partition: {records_per_client: [5, 0]}",
        "partition.records_per_client.1: 0 is out of range",
    ),
    ("limits: {epsilon: {recrd: 1}}", "Did you mean 'record'?"),
    ("strategy: {factory: mine}", "Write it as file.py:name."),
    ("attacks:\n- {name: gan}\n- {}", "line 5: attacks.1: set one of name, factory."),
    ("rounds: [1", "not valid YAML"),
    ("---\nrounds: 1", "a second document"),
    ("name: !!python/object/apply:os.getcwd []", "name: the tag"),
    ("name: &a [*a]", "is not an anchor"),
    ('name: "\\0"', "not text"),
    ("training:\n    epochs: 1\n\tmomentum: 0", "line 5: this block is indented with both tabs"),
    (LAUGHS, "limit of 100,000 values"),
    ("a: &a 1\nb: [" + "*a, " * 201 + "]", "limit of 200"),
    ("a: " + "[" * 30 + "]" * 30, "deeper than the limit of 20"),
    ("a: " + "[" * 100_000, "nest"),
    ("#" * 2**20, "limit of 1,048,576 bytes"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[each[1][-30:] for each in MISTAKES])
def test_one_message_names_the_file_the_key_and_the_remedy(load, text, message):
    with pytest.raises(InputError, match=rf"^\S*mine\.yaml[,:].*{re.escape(message)}[^\n]*$"):
        load(BASE + text)


@pytest.mark.parametrize("content", [b"", b"age,label\n1,2\n", b"PK\x03\x04\x81\x00", b"- 1"])
def test_what_is_no_scenario_is_refused(load, content):
    with pytest.raises(InputError, match=r"not a scenario|not a text file"):
        load(content)


def test_a_misspelt_section_is_named_rather_than_the_missing_one(load):
    with pytest.raises(InputError, match="modle: unknown key"):
        load(BASE.replace("model", "modle"))


def test_bundled_names_work_from_any_folder_and_a_file_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_scenario("mnist_2party") == load_scenario(bundled_scenarios()["mnist_2party"])
    with pytest.raises(InputError, match="Did you mean 'mnist_2party'"):
        load_scenario("mnist_2part")
    with pytest.raises(InputError, match="is a folder"):
        load_scenario(tmp_path)
    Path("mnist_2party").write_text(f"{BASE}rounds: 77")
    assert load_scenario("mnist_2party").rounds == 77


def test_an_attacks_options_are_described_like_the_rest():
    class Options(BaseModel):
        model_config = ConfigDict(extra="forbid")
        target_class: int = 0

    for typo, meant in (("target_clas", "target_class"), ("obsever", "observer")):
        with pytest.raises(ValidationError) as caught:
            Options(**{typo: 1})
        assert (
            describe(caught.value, Options, "attacks.2")
            == f"attacks.2.{typo}: unknown key. Did you mean '{meant}'?"
        )


KEYS = [
    dotted((*key, name)).replace("N", "0")
    for key, each in sections(Scenario)
    for name in each.model_fields
]
TEXTS = st.text(max_size=8) | st.sampled_from(
    ["1e-5", "no", "null", "a.py:f", "~", "a\tb", "\xa0", "<<", "mlp"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            TEXTS | st.sampled_from([key.split(".")[-1] for key in KEYS]), inner, max_size=3
        )
    ),
    max_leaves=5,
)


def loads_and_reloads_or_is_refused(load, *arguments):
    try:
        scenario = load(*arguments)
    except InputError as error:
        assert "mine.yaml" in str(error) and len(str(error)) < 1500
    else:
        assert load(dump_scenario(scenario)) == scenario


@SEEDED
@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 6),
    st.binary(max_size=4) | st.text(":-[]{}&*!|>'\"#%\n\t 1e.?<", max_size=5).map(str.encode),
)
def test_damaged_text_never_gives_a_traceback(load, start, length, junk):
    content = CLEAN.encode()
    loads_and_reloads_or_is_refused(load, content[:start] + junk + content[start + length :])


@SEEDED
@given(st.lists(st.tuples(st.sampled_from(KEYS) | TEXTS, VALUES), min_size=1, max_size=2))
def test_any_value_at_any_key_never_gives_a_traceback(load, changes):
    loads_and_reloads_or_is_refused(load, CLEAN, *changes)
    loads_and_reloads_or_is_refused(load, CLEAN, *(f"{k}={json.dumps(v)}" for k, v in changes))


@SEEDED
@given(st.dictionaries(TEXTS, VALUES, max_size=3))
def test_free_form_options_survive_a_dump(load, options):
    loads_and_reloads_or_is_refused(load, CLEAN, ("attacks", [{"name": "a", "option": options}]))
