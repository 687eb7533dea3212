"""`attacks: standard` leaves no level untested that the data allow."""

import numpy as np
import pandas as pd
import pytest

from fedpriv import InputError, load_scenario
from fedpriv.experiments.from_scenario import check, prepare


def planned(scenario):
    return check(load_scenario(scenario | {"attacks": scenario.get("attacks", "standard")}))


def places(checked):
    return {(each.level, each.observer) for each in checked.attacks}


@pytest.mark.statistical
def test_records_and_participants_are_tested_for_every_observer(run, small):
    scenario = small(rounds=1, attacks="standard", privacy={"dp_sgd": {"target_epsilon": 3}})
    results = run(scenario, report=True)
    observers = ("server", "participant", "public")
    assert places(results) == {(level, o) for level in ("record", "participant") for o in observers}
    assert {"audit", "gradient_leakage"} <= {each.name for each in results.attacks}
    assert all(each.score is not None for each in results.attacks)


def test_images_get_the_class_level_or_the_reason_why_not():
    scenario = {"data": {"name": "mnist-5k"}, "model": {"name": "logistic"}}
    assert {level for level, _ in places(planned(scenario))} == {"class", "participant", "record"}
    short = planned(scenario | {"rounds": 1})
    assert any("leaves out gan" in each and "3 rounds" in each for each in short.warnings)


def test_a_few_owners_all_take_part_and_many_leave_some_out(small, blobs):
    def checked(owners):
        data = {"path": blobs(records=3000, owners=owners)}
        return planned(small(data=data, partition={"kind": "by_owner"}))

    few, many = checked(5), checked(60)
    assert len(few.data.client_names) == 5 and len(many.data.client_names) < 60
    assert "reidentification" in {each.name for each in few.attacks}
    assert "participation" in {each.name for each in many.attacks}


def test_it_can_stand_in_a_list_and_repeats_nothing(small):
    listed = {"name": "gradient_leakage", "observer": "server", "id": "mine"}
    checked = planned(small(attacks=[listed, {"name": "standard"}]))
    ids = [
        each.id for each in checked.attacks if each.name == "gradient_leakage" and not each.tampers
    ]
    assert ids == ["mine", "gradient_leakage-participant"]
    with pytest.raises(InputError, match="takes no other key"):
        planned(small(attacks=[{"name": "standard", "observer": "server"}]))


def graver(checked):
    return {each.id: each for each in checked.attacks if each.is_beyond_curious}


def test_a_malicious_server_and_a_coalition_are_among_them(small):
    found = graver(planned(small(model={"name": "mlp", "hidden": [32]})))
    assert {each.method for each in found.values() if each.tampers} == {"imprint", "active"}
    assert found["membership-coalition"].attackers == [1, 2, 3]
    assert not graver(planned(small(strategy={"name": "standalone"})))


def test_a_gate_rests_on_the_malicious_server_only_if_it_says_so(small):
    def needed(attacks, **limits):
        scenario = small(attacks=attacks, limits={"no_leak": ["record"], **limits})
        prepared = prepare(load_scenario(scenario))
        planned = (each for attack in prepared.attacks for each in attack.planned())
        return {e.method for e in planned if e.is_beyond_curious and e.id not in prepared.advisory}

    assert needed("standard") == set()
    listed = [{"name": "membership", "observer": "server"}]
    assert needed(listed) == set()
    assert "active" in needed(listed, malicious_server=True)


def test_a_malicious_server_searches_the_smallest_client(small):
    partition = {"clients": 3, "records_per_client": [200, 30, 200]}

    def searched(**sections):
        prepared = prepare(load_scenario(small(partition=partition, **sections)))
        found = (each for attack in prepared.attacks for each in attack.planned())
        return {e.victim: e.id in prepared.advisory for e in found if e.method == "imprint"}

    assert searched(attacks="standard") == {1: True}
    gate = {"no_leak": ["record"], "malicious_server": True}
    listed = [{"name": "membership", "observer": "public"}]
    assert searched(attacks=listed, limits=gate) == {0: False, 1: True}


def test_a_tiny_client_cancels_no_attack(small):
    owner = np.r_[[0, 0], np.repeat(np.arange(1, 9), 80)]
    x = np.random.default_rng(0).normal(size=(len(owner), 3))
    table = pd.DataFrame(x, columns=list("abc")).assign(o=owner, y=np.arange(len(owner)) % 2)
    data = {"path": table, "label": "y", "owner": "o"}
    checked = planned(small(data=data, partition={"kind": "by_owner"}))
    wanted = {"gradient_leakage-imprint-server", "membership-active-server", "attribute-server"}
    assert wanted <= {each.id for each in checked.attacks}
