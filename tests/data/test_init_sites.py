"""What `init` proposes for sites' exports, and what it must leave alone."""

import re

import numpy as np
import pandas as pd
import pytest

from fedpriv.data import load_dataset
from fedpriv.errors import InputError
from fedpriv.experiments.starter import draft_starter
from fedpriv.experiments.starter.names import column_likeness, value_likeness
from fedpriv.experiments.starter.proposals import applied
from fedpriv.experiments.starter.tables import propose_for_tables
from fedpriv.scenario import load_scenario
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams


def stays(seed, rows=600, age=60):
    """Made-up hospital stays, whose columns are correlated as real ones are."""
    draw = np.random.default_rng(seed)
    years = draw.normal(0, 1, rows)
    is_male = draw.random(rows) < 0.5
    frailty = 0.7 * years + draw.normal(0, 0.7, rows)
    return pd.DataFrame(
        {
            "patient_id": draw.integers(0, rows, rows) * 7919 + 10**7 * (seed + 1),
            "age": (age + 10 * years).round().astype(int),
            "sex": np.where(is_male, "Male", "Female"),
            "weight": (68 + 14 * is_male + draw.normal(0, 8, rows)).round(1),
            "temperature": draw.normal(37, 0.6, rows).round(1),
            "length_of_stay": 1 + draw.poisson(np.exp(1 + 0.5 * frailty)),
            "cholesterol": (220 + 15 * years + draw.normal(0, 25, rows)).round().astype(int),
            "origin": np.select([frailty > 1.2, frailty > 0.3], ["care home", "clinic"], "street"),
            "outcome": (frailty + draw.normal(0, 1, rows) > 1).astype(int),
        }
    )


@pytest.fixture
def export(tmp_path):
    def export_(*frames, folder="exports"):
        (tmp_path / folder).mkdir(exist_ok=True)
        sites = {name: tmp_path / folder / f"{name}.csv" for name in "abcd"[: len(frames)]}
        for frame, path in zip(frames, sites.values(), strict=True):
            frame.to_csv(path, index=False)
        return {"clients": {name: {"path": str(path)} for name, path in sites.items()}}

    return export_


@pytest.fixture
def mappings(export):
    """The proposals for the last site, beside two plain ones: (key…) to (value, standing)."""

    def mappings_(frame, others=None):
        others = others or (stays(0), stays(1))
        found = propose_for_tables(export(*others, frame))
        return {p.path[2:]: (p.value, p.standing) for p in found if p.path[0] == "clients"}

    return mappings_


def test_unedited_exports_load_as_the_clean_files_do(export, tmp_path):
    clean = [stays(seed, age=age) for seed, age in enumerate([60, 66, 55, 62])]
    a, b, c, d = (frame.copy() for frame in clean)
    b = b.rename(columns={"sex": "Gender", "patient_id": "MRN", "origin": "source"})
    b["length_of_stay"] *= 24
    c["sex"], c["outcome"] = c.sex.str[0], c.outcome.map({0: "No", 1: "Yes"})
    c["temperature"] = (c.temperature * 1.8 + 32).round(2)
    d["weight"] *= 2.20462
    d = d.assign(ward="R2").drop(columns="cholesterol").rename(columns={"weight": "WeightLb"})
    clean[3]["cholesterol"] = None
    export(a, b, c, d)
    (tmp_path / "s.yaml").write_text(draft_starter([str(tmp_path / "exports")], [], tmp_path).text)
    scenario = load_scenario(tmp_path / "s.yaml")
    right = DataConfig(**export(*clean, folder="clean"), label="outcome", person="patient_id")
    got, wanted = (load_dataset(each, Streams.from_seed(0)) for each in (scenario.data, right))
    np.testing.assert_allclose(got.records.x, wanted.records.x, atol=1e-5)
    assert (got.records.y == wanted.records.y).all() and (got.person == wanted.person).all()
    assert scenario.privacy.dp_sgd.unit == "person"
    assert scenario.evaluation.alone and scenario.evaluation.groups == ["sex", "age"]


def test_a_column_is_matched_by_its_values_only_if_its_correlations_agree(mappings):
    frame = stays(2).rename(columns={"cholesterol": "lab_7"})
    assert mappings(frame) == {("rename", "lab_7"): ("cholesterol", "guess")}
    frame["lab_7"] = np.random.default_rng(0).permutation(frame.lab_7)
    assert mappings(frame) == {("absent",): ("cholesterol", "seen")}


def test_codes_with_equal_shares_are_told_apart_by_their_correlations(mappings):
    for codes in ({"Male": 1, "Female": 2}, {"Male": 2, "Female": 1}):
        frame = stays(2)
        frame["sex"] = frame.sex.map(codes)
        wanted = {("values", "sex", str(code)): (word, "guess") for word, code in codes.items()}
        assert mappings(frame) == wanted


def test_codes_that_nothing_tells_apart_are_a_question(mappings):
    frames = [stays(seed) for seed in range(3)]
    for frame, codes in zip(frames, ("AB", "AB", "12"), strict=True):
        frame["arm"] = list(codes) * 300
    found = mappings(frames[2], frames[:2])
    assert len(found) == 2 and {standing for _, standing in found.values()} == {"question"}


def test_leftover_categories_are_matched_as_a_guess(mappings):
    frame = stays(2)
    frame["origin"] = frame.origin.replace({"care home": "Heim", "clinic": "Praxis"})
    assert mappings(frame) == {
        ("values", "origin", "Heim"): ("care home", "guess"),
        ("values", "origin", "Praxis"): ("clinic", "guess"),
    }


def test_codes_from_one_and_reversed_codes(mappings):
    frame = stays(2)
    assert mappings(frame.assign(outcome=frame.outcome + 1)) == {
        ("values", "outcome", "1"): ("0", "guess"),
        ("values", "outcome", "2"): ("1", "guess"),
    }
    assert mappings(frame.assign(outcome=1 - frame.outcome)) == {
        ("values", "outcome", "0"): ("1", "question"),
        ("values", "outcome", "1"): ("0", "question"),
    }


@pytest.mark.parametrize("mark", [0, -999])
def test_a_number_that_marks_a_gap(mark, mappings):
    frame = stays(2)
    frame.loc[::4, "cholesterol"] = mark
    assert mappings(frame) == {("values", "cholesterol", str(mark)): (None, "guess")}


def childrens_hospital(frame, draw):
    age = draw.integers(0, 12, len(frame))
    return frame.assign(age=age, weight=(8 + 4.4 * age + draw.normal(0, 1, len(frame))).round(1))


@pytest.mark.parametrize(
    "differing",
    [
        childrens_hospital,
        lambda frame, draw: frame[frame.sex == "Female"],
        lambda frame, draw: frame[(frame.age > 68) | (frame.outcome == 1)],
        lambda frame, draw: frame.assign(length_of_stay=draw.integers(14, 60, len(frame))),
        lambda frame, draw: frame.assign(weight=frame.weight + 55),
        lambda frame, draw: frame.assign(origin=draw.choice(["ship", "oil rig"], len(frame))),
        lambda frame, draw: frame.assign(origin=frame.origin.replace({"care home": "street"})),
    ],
    ids=["children", "women", "sicker", "rehabilitation", "bariatric", "offshore", "no homes"],
)
def test_a_site_that_truly_differs_is_left_alone(differing, mappings):
    found = mappings(differing(stays(2), np.random.default_rng(0)))
    assert {key: each for key, each in found.items() if each[1] != "question"} == {}


def test_each_sites_own_wards_are_not_matched(mappings):
    frames = [stays(seed) for seed in range(3)]
    for frame, wards in zip(frames, ("AB", "CD", "EG"), strict=True):
        frame["ward"] = np.where(frame.age > 65, *(f"ward {each}" for each in wards))
    assert all(standing == "question" for _, standing in mappings(frames[2], frames[:2]).values())


@pytest.mark.parametrize(
    "names",
    [("diag_1", "diag_2"), ("bp_systolic", "bp_diastolic"), ("hr_min", "hr_max"), ("hdl", "ldl")],
)
def test_names_that_look_alike_but_differ_in_meaning(names):
    assert column_likeness(*names) == "contrary"


@pytest.mark.parametrize(
    "values", [("A+", "A-"), (">8", "8"), ("Stage I", "Stage II"), ("1.5", "15"), ("-1", "1")]
)
def test_values_that_look_alike_but_differ_in_meaning(values):
    assert value_likeness(*values) in ("contrary", "unrelated")


def test_a_label_is_derived_where_a_site_has_only_its_presence(export):
    frames = [stays(seed) for seed in range(3)]
    for frame in frames[:2]:
        frame["outcome"] *= 1 + frame.index % 4
    for sites, wanted in ((frames, "outcome > 0"), (frames[:2], "outcome")):
        keys = export(*sites)
        assert applied(keys, propose_for_tables(keys))["label"] == wanted


def test_local_numbers_are_only_ever_a_question(export, tmp_path):
    frames = [stays(seed, 200).assign(patient_id=range(200)) for seed in range(2)]
    export(*frames)
    starter = draft_starter([str(tmp_path / "exports")], [], tmp_path)
    assert "please check data.local_persons: true" in starter.proposals[-1]
    for text, is_local in (
        (starter.text, False),
        (starter.text.replace("# local_", "local_"), True),
    ):
        (tmp_path / "s.yaml").write_text(text)
        assert load_scenario(tmp_path / "s.yaml").data.local_persons is is_local
    # The same people at both sites have the same sex at both.
    found = propose_for_tables(export(frames[0], frames[1].assign(sex=frames[0].sex)))
    assert ("local_persons",) not in [each.path for each in found]


def test_a_file_without_a_header_borrows_one_that_fits(export, tmp_path):
    keys = export(stays(0), stays(1), stays(2))
    stays(2).to_csv(tmp_path / "exports/c.csv", index=False, header=False)
    assert applied(keys, propose_for_tables(keys))["clients"]["c"]["header"] == list(stays(2))


def test_the_users_own_mapping_is_kept(export):
    frame = stays(2)
    keys = export(stays(0), stays(1), frame.assign(length_of_stay=frame.length_of_stay * 24))
    keys["clients"]["c"]["convert"] = {"length_of_stay": {"divide": 2}}
    assert applied(keys, propose_for_tables(keys))["clients"] == keys["clients"]


def test_odd_text_stays_text_and_a_question_can_be_enabled(export, tmp_path):
    name, words = "a.b: #{{ 1 }} [x", ["null\u2028rounds: 1", '*x "y" \\ {{ 2 }}']
    frames = [stays(seed, 200) for seed in range(3)]
    for frame, codes in zip(frames, (words, words, ["on", "off"]), strict=True):
        frame[name] = codes * 100
    export(*frames)
    text = draft_starter([str(tmp_path / "exports")], [], tmp_path).text
    enabled = re.sub(r'(?m)^( {6,})# (?=values:|"a\.b|"?(on|off)"?:)', r"\1", text)
    for each, wanted in ((text, set()), (enabled, {" ".join(word.split()) for word in words})):
        (tmp_path / "s.yaml").write_text(each, encoding="utf-8")
        site = load_scenario(tmp_path / "s.yaml").data.sites["c"]
        assert set(site.values.get(name, {}).values()) == wanted


def test_a_refusal_shows_what_was_guessed_so_far(export, tmp_path):
    export(stays(0), stays(1), stays(2).drop(columns="outcome"))
    with pytest.raises(InputError, match=r"(?s)c\.csv.*Guessed data\.label: outcome"):
        draft_starter([str(tmp_path / "exports")], [], tmp_path)
