"""With a mapping, sites' exports as they are give the records that clean files would give."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fedpriv.data import load_dataset
from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import check
from fedpriv.scenario import dump_scenario, load_scenario
from fedpriv.streams import Streams

ROWS = 40
ROLES = {"label": "ill", "person": "id"}


def table(site):
    """Persons 31 to 40 are at the first two sites."""
    draw = np.random.default_rng(site)
    return pd.DataFrame(
        {
            "id": np.arange(ROWS) + 1 + 30 * site,
            "gender": draw.choice(["Female", "Male"], ROWS),
            "stay": draw.integers(1, 60, ROWS) / 4,
            "fever": draw.integers(355, 410, ROWS) / 10,
            "seen": [f"2024-{month:02}-03" for month in draw.integers(1, 13, ROWS)],
            "ill": draw.permutation(ROWS) % 2,
        }
    )


@pytest.fixture(scope="module")
def join(tmp_path_factory, load):
    """Load a clean north and a south that `change` has altered, with south's own keys."""
    folder = tmp_path_factory.mktemp("sites")
    table(0).to_csv(folder / "north.csv", index=False)

    def join_(change=lambda frame: frame, own=None, saving=None, **keys):
        change(table(1)).to_csv(folder / "south.csv", index=False, **saving or {})
        south = {"path": str(folder / "south.csv"), **(own or {})}
        return load(clients={"north": str(folder / "north.csv"), "south": south}, **ROLES | keys)

    return join_


@pytest.fixture(scope="module")
def clean(join):
    return join()


def altered(**changes):
    return lambda frame: frame.assign(**{k: frame[k].map(v) for k, v in changes.items()})


def renaming(**names):
    return lambda frame: frame.rename(columns=names)


INITIALS = altered(gender=lambda text: text[0])


@pytest.mark.parametrize(
    ("change", "own", "saving"),
    [
        (renaming(gender="sex", id="MRN"), {"rename": {"Sex": "gender", "mrn": "id"}}, {}),
        (renaming(stay="fever", fever="stay"), {"rename": {"stay": "fever", "fever": "stay"}}, {}),
        (renaming(ill="sick"), {"rename": {"sick": "ill"}}, {"sep": ";"}),
        (INITIALS, {"values": {"gender": {"f": "Female", "M": "Male"}}}, {}),
        (altered(ill=lambda n: 1.0 - n), {"values": {"ill": {"0": 1, "1": 0}}}, {}),
        (
            lambda frame: INITIALS(frame).rename(columns={"gender": "sex"}),
            {"rename": {"sex": "gender"}, "values": {"sex": {"F": "Female", "M": "Male"}}},
            {},
        ),
        (altered(stay=lambda days: days * 24), {"convert": {"stay": {"divide": 24.0}}}, {}),
        (
            altered(fever=lambda celsius: round(celsius * 1.8 + 32, 2)),
            {"convert": {"fever": {"subtract": 32.0, "divide": 1.8}}},
            {"sep": ";", "decimal": ","},
        ),
        (altered(stay=lambda d: f"{d * 24:g} h"), {"convert": {"stay": {"divide": 24.0}}}, {}),
        (lambda frame: frame.assign(ward="R2"), {"drop": ["ward"]}, {}),
        (altered(seen=lambda d: f"03/{d[5:7]}/2024"), {"date_order": "day_first"}, {}),
        (lambda frame: frame, {"header": list(table(1))}, {"header": False}),
        (lambda frame: frame, {"encoding": "cp037"}, {"encoding": "cp037"}),
        (
            altered(stay="{:.3f}".format, fever="{:.3f}".format),
            {"decimal": "."},
            {"sep": ";"},
        ),
    ],
)
def test_a_mapped_export_gives_the_clean_files_records(change, own, saving, join, clean):
    mapped = join(change, own, saving)
    assert mapped.sha256 == clean.sha256 and mapped.warnings == clean.warnings
    assert np.array_equal(mapped.records.x, clean.records.x)
    assert np.array_equal(mapped.person, clean.person)


def with_first(column, value):
    return lambda frame: frame.assign(**{column: [value, *frame[column][1:]]})


def test_a_code_for_a_gap_is_found_before_units_are_converted(join):
    def in_hours(frame):
        return with_first("stay", -999)(frame.assign(stay=frame.stay * 24))

    gap, hours = join(with_first("stay", None)).sha256, {"convert": {"stay": {"divide": 24.0}}}
    assert join(in_hours, hours | {"missing": [-999.0]}).sha256 == gap
    assert join(in_hours, hours | {"values": {"stay": {"-999": None}}}).sha256 == gap
    assert join(in_hours, hours, values={"stay": {"-999": None}}).sha256 == gap


def test_a_converted_number_is_not_taken_for_a_code_for_a_gap(join):
    own = {"convert": {"stay": {"subtract": 100.0}}, "missing": [99]}
    shifted = join(lambda frame: with_first("stay", 199)(frame.assign(stay=frame.stay + 100)), own)
    assert shifted.sha256 == join(with_first("stay", 99)).sha256


def test_a_value_mapped_to_a_number_takes_the_files_decimal_mark(join):
    def censored(frame):
        return with_first("stay", "<0,1")(altered(stay=lambda d: str(d).replace(".", ","))(frame))

    mapped = join(censored, {"values": {"stay": {"<0,1": 0.05}}}, {"sep": ";"})
    assert mapped.sha256 == join(with_first("stay", 0.05)).sha256


def test_an_absent_column_is_missing_at_that_site_and_draws_no_warning(join):
    absent = join(lambda frame: frame.drop(columns="fever"), {"absent": ["Fever"]})
    empty = join(lambda frame: frame.assign(fever=None))
    assert (
        absent.sha256 == empty.sha256 == join(own={"drop": ["fever"], "absent": ["fever"]}).sha256
    )
    assert "has no values at 'south'" in empty.warnings[0] and absent.warnings == empty.warnings[1:]


def test_each_site_names_its_own_sheet_and_its_header_is_found_by_its_own_label(tmp_path, join):
    book = openpyxl.Workbook()
    for name, frame in (("2023", table(2)), ("2024", table(1))):
        page = book.create_sheet(name)
        page.append(["Exported", "by", "the", "ward", "on", "Monday", "night"])
        for row in [[*list(frame)[:-1], "sick"], *frame.to_numpy().tolist()]:
            page.append(row)
    book.save(tmp_path / "south.xlsx")
    own = {"path": str(tmp_path / "south.xlsx"), "rename": {"sick": "ill"}}
    assert join(own=own | {"sheet": "2024"}).sha256 == join().sha256
    with pytest.raises(InputError, match=r"^data\.clients\.south\.sheet: .* several sheets"):
        join(own=own)


def same(frame):
    return frame


@pytest.mark.parametrize(
    ("change", "own", "message"),
    [
        (renaming(gender="sex"), {}, r"no column 'gender', but has 'sex'.*south\.rename: \{sex"),
        (lambda frame: frame.drop(columns="fever"), {}, r"data\.clients\.south\.absent"),
        (lambda frame: frame.assign(ward=1), {}, r"has 'ward'.*data\.clients\.south\.drop"),
        (altered(seen=lambda d: f"03/{d[5:7]}/2024"), {}, r"clients\.south\.date_order"),
        (renaming(gender="sex"), {"rename": {"sexx": "gender"}}, "Did you mean 'sex'"),
        (renaming(gender="sex"), {"rename": {"sex": "gendre"}}, "Did you mean 'gender'"),
        (renaming(gender="sex"), {"rename": {"gender": "sex"}}, r"as in \{sex: gender\}"),
        (same, {"rename": {"stay": "fever"}}, "would both be named"),
        (same, {"drop": ["fevr"]}, r"south\.drop: .*Did you mean 'fever'"),
        (same, {"absent": ["fever"]}, r"south\.absent: .* has the column"),
        (lambda frame: frame.drop(columns="fever"), {"absent": ["fevr"]}, "Did you mean 'fever'"),
        (lambda frame: frame.drop(columns="id"), {"absent": ["id"]}, "every record needs 'id'"),
        (INITIALS, {"values": {"gendr": {"F": "Female"}}}, "Did you mean 'gender'"),
        (INITIALS, {"values": {"gender": {"W": "Female"}}}, "is 'W'. It has 'F', 'M'"),
        (INITIALS, {"values": {"gender": {"F": "Femal"}}}, "Did you mean 'Female'"),
        (same, {"convert": {"stai": {"divide": 24.0}}}, "Did you mean 'stay'"),
        (same, {"convert": {"gender": {"divide": 24.0}}}, "holds no numbers"),
        (same, {"convert": {"stay": {"add": 1.0}, "Stay": {"add": 1.0}}}, "are one column"),
    ],
)
def test_sites_that_do_not_fit_and_slips_in_a_mapping_are_errors(change, own, message, join):
    with pytest.raises(InputError, match=message):
        join(change, own)


@pytest.mark.parametrize(
    ("change", "key"), [(INITIALS, "values"), (altered(stay=lambda days: days * 24), "convert")]
)
def test_other_codes_or_units_draw_a_warning_that_names_the_key(change, key, join):
    assert f"data.clients.NAME.{key}" in join(change).warnings[0]


@pytest.mark.parametrize("keys", [{"own": {"local_persons": True}}, {"local_persons": True}])
def test_local_numbers_match_nobody_at_another_site(keys, join, clean):
    assert len(set(clean.person)) == 2 * ROWS - 10
    dataset = join(**keys)
    assert len(set(dataset.person)) == 2 * ROWS and 1 in dataset.local_owners
    (warning,) = dataset.warnings
    assert "cannot be matched" in warning and "max_sites_per_person" in warning


def test_sites_that_each_count_from_one_are_pointed_to_local_persons(join, clean):
    assert "local_persons" not in " ".join(clean.warnings)
    assert "data.local_persons" in " ".join(join(altered(id=lambda n: n - 30)).warnings)


def person_epsilon(tmp_path, north, south, unit, **keys):
    for site, (name, ids) in enumerate({"north": north, "south": south}.items()):
        table(site).assign(id=ids).to_csv(tmp_path / f"{name}.csv", index=False)
    clients = {name: str(tmp_path / f"{name}.csv") for name in ("north", "south")}
    scenario = {
        "data": {"clients": clients, **ROLES, **keys},
        "model": {"name": "logistic"},
        "rounds": 1,
        "training": {"steps": 1, "batch_size": 64},
        "privacy": {"dp_sgd": {"clip_norm": 1.0, "noise_multiplier": 5.0, "unit": unit}},
    }
    guarantees = check(load_scenario(scenario)).privacy.guarantees
    return next(g.epsilon for g in guarantees if (g.unit, g.observer) == ("person", "server"))


@pytest.mark.parametrize(("form", "unit"), [("P{}", "record"), ("PAT-9{}", "person")])
def test_a_persons_epsilon_allows_for_identifiers_that_may_be_one(form, unit, tmp_path):
    numbers = range(1, ROWS + 1)
    north, south = [form.format(n) for n in numbers], list(numbers)
    alike = person_epsilon(tmp_path, south, south, unit)
    assert person_epsilon(tmp_path, north, south, unit) == pytest.approx(alike)
    assert person_epsilon(tmp_path, north, south, unit, similar_persons="distinct") < 0.8 * alike


def test_similar_identifiers_at_one_site_are_linked_and_the_split_is_as_it_was(join):
    padded = altered(id=lambda n: f"{100 + n // 2:0{3 + n % 2}}")
    linked, distinct = join(padded), join(padded, similar_persons="distinct")
    assert len(set(linked.linked_person)) == ROWS + ROWS // 2 + 1
    assert len(set(distinct.linked_person)) == 2 * ROWS and not distinct.warnings
    assert np.array_equal(linked.person, distinct.person)
    assert np.array_equal(linked.test_rows, distinct.test_rows)


SCENARIO = """
data:
  clients:
    St. Mary: north.csv
    south:
      path: south.csv
      test: later.csv
      rename: {path: gender, sick: ill}
      values: {gender: {F: Female, M: Male}, fever: {0: null}}
  label: ill
model: {name: logistic}
sweep:
  variants:
    other: {data.clients.south.test: other.csv, data.clients.south.rename.test: stay}
"""


def test_only_a_sites_paths_are_made_absolute_and_the_dump_loads_alike(tmp_path):
    (tmp_path / "s.yaml").write_text(SCENARIO)
    table(0).to_csv(tmp_path / "north.csv", index=False)
    for site, name in ((1, "south"), (2, "later")):
        frame = with_first("fever", 0)(INITIALS(table(site)))
        renaming(gender="path", ill="sick")(frame).to_csv(tmp_path / f"{name}.csv", index=False)
    scenario = load_scenario(tmp_path / "s.yaml")
    south = scenario.data.sites["south"]
    assert scenario.data.clients["St. Mary"] == str(tmp_path / "north.csv")
    assert (south.test, south.rename["path"]) == (str(tmp_path / "later.csv"), "gender")
    assert list(scenario.sweep.variants["other"].values()) == [str(tmp_path / "other.csv"), "stay"]
    (tmp_path / "dumped.yaml").write_text(dump_scenario(scenario))
    assert load_scenario(tmp_path / "dumped.yaml") == scenario
    readings = dict(load_dataset(scenario.data, Streams.from_seed(0)).column_readings)
    assert readings["fever"].endswith("; 2 missing")


def test_overrides_reach_into_a_site_that_was_a_plain_path(tmp_path):
    (tmp_path / "s.yaml").write_text(SCENARIO)
    overrides = [
        "data.clients.St. Mary.convert.stay.divide=24",
        "data.clients.St. Mary.values.fever.0.0=null",
        "data.clients.south.test=null",
        "data.values={stay: {-999: null}}",
    ]
    data = load_scenario(tmp_path / "s.yaml", overrides).data
    north = data.sites["St. Mary"]
    assert north.path == str(tmp_path / "north.csv") and north.convert["stay"].divide == 24
    assert north.values == {"fever": {"0.0": None}} and data.values == {"stay": {"-999": None}}
    assert not data.has_test_files
    with pytest.raises(InputError, match=r"south\.renames: unknown key. Did you mean 'rename'"):
        load_scenario(tmp_path / "s.yaml", ["data.clients.south={renames: {a: b}}"])
