"""A person's ε is not understated, or not silently, where sites write identifiers differently."""

import numpy as np
import pandas as pd
import pytest

from fedpriv.data.identifiers import unify
from fedpriv.data.readers.source import Coded
from fedpriv.experiments.from_scenario import check
from fedpriv.experiments.starter.proposals import applied
from fedpriv.experiments.starter.tables import propose_for_tables
from fedpriv.scenario import load_scenario

NORTH, SOUTH = 100_000 + 37 * np.arange(60), 100_000 + 37 * np.arange(30, 90)


def export(folder, **sites):
    draw = np.random.default_rng(0)
    for name, ids in sites.items():
        frame = pd.DataFrame(ids if isinstance(ids, dict) else {"patient_id": ids})
        frame = frame.assign(level=draw.random(len(frame)).round(2), ill=frame.index % 2)
        frame.to_csv(folder / f"{name}.csv", index=False)
    return {"clients": {name: {"path": str(folder / f"{name}.csv")} for name in sites}}


def checked(data, privacy=None, **keys):
    scenario = {
        "data": {**data, "label": "ill", "person": "patient_id", **keys},
        "model": {"name": "logistic"},
        "rounds": 1,
        "training": {"steps": 1, "batch_size": 256},
        "privacy": {"dp_sgd": {"clip_norm": 1.0, "noise_multiplier": 5.0}, **(privacy or {})},
    }
    return check(load_scenario(scenario))


def epsilon(data, **keys):
    return checked(data, **keys).privacy.guarantee("person", "server").epsilon


def linked(*sites):
    """The result, and each identifier's linked person."""
    names, codes = np.unique(np.concatenate(sites), return_inverse=True)
    site = np.repeat(np.arange(len(sites)), [len(each) for each in sites])
    found = unify(Coded(codes, tuple(names.tolist())), site, "person")
    return found, found.links[found.ids.codes]


@pytest.mark.parametrize("placeholders", [("ANON", "ANON"), ("MRN0", "MRN0"), ("MRN0", "MRN-0")])
def test_a_shared_placeholder_does_not_make_two_forms_match(placeholders, tmp_path):
    north = [placeholders[0], *(f"MRN{n}" for n in range(100, 160))]
    south = [placeholders[1], *(f"PAT-{n}" for n in range(200, 260))]
    assert linked(north, south)[0].unmatched_sites
    both = epsilon(export(tmp_path, north=NORTH, south=NORTH))
    assert epsilon(export(tmp_path, north=north, south=south)) >= both * (1 - 1e-6)


@pytest.mark.parametrize("form", ["{}-{}", "{}_V{}", "{}/00{}", "{}.{}", "MRN{} visit {}", "{}v{}"])
def test_visits_are_one_person_whether_or_not_they_are_at_another_site(form):
    visits = [form.format(n, visit) for n in SOUTH for visit in (1, 2, 3)]
    found, person = linked(NORTH.astype(str), visits)
    truth = np.concatenate([NORTH, SOUTH.repeat(3)])
    assert np.array_equal(person[:, None] == person, truth[:, None] == truth)
    assert len(found.ids.names) == len(truth) and not found.unmatched_sites
    assert "suffix" in found.warnings[0]


def test_visit_numbers_give_the_epsilon_of_clean_identifiers(tmp_path):
    clean = epsilon(export(tmp_path, north=NORTH, south=SOUTH.repeat(3)))
    visits = [f"{n}-{visit}" for n in SOUTH for visit in (1, 2, 3)]
    data = export(tmp_path, north=NORTH, south=visits)
    assert epsilon(data) == pytest.approx(clean)
    assert epsilon(data, similar_persons="distinct") < clean / 2


def test_linking_visits_leaves_the_split_as_it_was(tmp_path, load):
    visits = [f"{n}-{visit}" for n in SOUTH for visit in (1, 2)]
    sites = export(tmp_path, north=NORTH, south=visits, later=NORTH + 1)["clients"]
    sites["north"]["test"] = sites.pop("later")["path"]
    keys = {"clients": sites, "label": "ill", "person": "patient_id"}
    as_one, distinct = load(**keys), load(**keys, similar_persons="distinct")
    assert as_one.person_links is not None
    assert np.array_equal(as_one.test_rows, distinct.test_rows)


def test_a_site_number_before_a_count_is_no_stem():
    _, person = linked([str(n) for n in range(1, 60)], [f"7-{n}" for n in range(1, 60)])
    assert len(set(person[59:])) == 59


def test_sites_with_nobody_in_common_are_warned_of_until_the_scenario_explains_it(tmp_path):
    def warnings(data, privacy=None, **keys):
        return [w for w in checked(data, privacy, **keys).warnings if "no person in common" in w]

    assert not warnings(export(tmp_path, north=NORTH, south=SOUTH))
    assert warnings(export(tmp_path, north=NORTH, south=SOUTH, east=SOUTH + 1))
    assert warnings(export(tmp_path, north=[*NORTH, 999], south=[*SOUTH + 1, 999]))
    apart = export(tmp_path, north=NORTH, south=SOUTH + 1)
    (warning,) = warnings(apart)
    assert "data.local_persons" in warning and "privacy.max_sites_per_person" in warning
    assert not warnings(apart, local_persons=True)
    assert not warnings(apart, {"max_sites_per_person": 1})


@pytest.mark.parametrize(("start", "is_one_table"), [(1, False), (5000, False), (5000, True)])
def test_init_prefers_the_identifier_that_links_sites(start, is_one_table, tmp_path):
    sites = {
        name: {
            "patient_id": (first + np.arange(60)).repeat(2),
            "user": np.arange(120) % 4 * 11,
            "nhs_number": numbers.repeat(2),
        }
        for name, first, numbers in (("north", 1, NORTH), ("south", start, SOUTH))
    }
    if is_one_table:
        pooled = {key: np.append(own, sites["south"][key]) for key, own in sites["north"].items()}
        keys = export(tmp_path, both=pooled)["clients"]["both"]
    else:
        keys = export(tmp_path, **sites)
    keys["label"] = "ill"
    data = applied(keys, propose_for_tables(keys))
    assert data["person"] == "nhs_number" and "patient_id" in data["drop"]
