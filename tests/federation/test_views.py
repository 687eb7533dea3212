"""What an attack is handed, checked from inside an attack."""

import gc
import sys
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np
import pytest

from fedpriv import load_scenario
from fedpriv.data import Dataset, Split
from fedpriv.experiments.from_scenario import make_plan
from fedpriv.federation.clients.members import Members
from fedpriv.judge.game import Case
from fedpriv.streams import Streams
from fedpriv.threat import Sighting, observed_updates

SPY = """
import sys
from fedpriv.threat import Attack, NoGuess, Watch
from fedpriv.threat.membership import MembershipQuestion

class Spy(Attack):
    def question(self):
        return MembershipQuestion(watch=Watch(models=True, uploads="all"))

    def guess(self, view, challenge):
        sys.spied[view.setting.observer] = (self, view, challenge)
        return NoGuess("It only looks.")
"""


@pytest.fixture
def spy(run, small, code, monkeypatch):
    """Run with a spy for each observer; return the scenario, and what each spy was handed."""
    factory = code("Spy", SPY)
    monkeypatch.setattr(sys, "spied", {}, raising=False)

    def spied(**sections):
        attacks = [{"factory": factory, "observer": o} for o in ("server", "participant", "public")]
        scenario = small(attacks=attacks, **sections)
        run(scenario)
        return scenario, dict(sys.spied)

    return spied


def reachable(root):
    """Every object that can be reached by following references, short of imported code."""
    found, waiting = {}, [root]
    while waiting:
        each = waiting.pop()
        if id(each) in found or isinstance(each, type | ModuleType):
            continue
        found[id(each)] = each
        if isinstance(each, FunctionType):
            waiting += [cell.cell_contents for cell in each.__closure__ or ()]
        elif isinstance(each, np.ndarray):
            waiting.append(each.base)
        else:
            waiting += gc.get_referents(each)
    return list(found.values())


@pytest.mark.parametrize("observer", ["server", "participant", "public"])
def test_nothing_that_an_attack_is_handed_leads_to_the_truth(spy, observer):
    scenario, handed = spy(privacy={"dp_sgd": {"noise_multiplier": 1}})
    plan = make_plan(load_scenario(scenario))
    _, view, challenge = handed[observer]
    objects = reachable(handed[observer])

    assert not [
        each for each in objects if isinstance(each, Dataset | Split | Case | Members | Path)
    ]
    assert [each for each in objects if isinstance(each, Streams)] == [view.streams]
    assert view.streams not in (plan.streams, plan.blueprint.streams)
    assert {id(each) for each in objects if isinstance(each, Sighting)} == set(
        map(id, view.sightings)
    )

    arrays = [each for each in objects if isinstance(each, np.ndarray)]
    tables = [each for each in arrays if each.shape[1:] == plan.dataset.input_shape]
    known = [challenge.candidates, view.auxiliary, *filter(None, [view.own_records])]
    allowed = {row.tobytes() for records in known for row in records.x}
    assert {row.tobytes() for table in tables for row in table} == allowed

    held = {row.tobytes() for row in plan.dataset.records.x[plan.split.rows[0]]}
    member = np.array([row.tobytes() in held for row in challenge.candidates.x])
    assert member.mean() == 0.5
    for column in (np.arange(len(member)), *(a for a in arrays if a.shape == member.shape)):
        assert abs(np.corrcoef(column, member)[0, 1]) < 4 / np.sqrt(len(member))


def kinds(view):
    return {(sighting.kind, sighting.clients) for sighting in view.sightings}


def test_each_observer_sees_its_own_part(spy):
    _, handed = spy()
    everyone = (0, 1, 2, 3)
    uploads = {("upload", (client,)) for client in everyone}
    assert kinds(handed["server"][1]) == {("model", ()), ("download", everyone), *uploads}
    assert kinds(handed["participant"][1]) == {("download", (3,)), ("upload", (3,))}
    assert kinds(handed["public"][1]) == set()
    assert handed["server"][1].cache is not handed["participant"][1].cache


def test_secure_aggregation_leaves_the_server_only_sums(spy):
    _, handed = spy(privacy={"secure_aggregation": True})
    view = handed["server"][1]
    assert {kind for kind, _ in kinds(view)} == {"model", "download", "sum"}
    total = sum(update.change for update in observed_updates(view))
    np.testing.assert_allclose(view.initial + total, view.final, atol=1e-6)


@pytest.mark.parametrize("strategy", ["fedavg", "dssgd"])
def test_with_two_clients_a_participant_works_out_what_the_server_reads(spy, strategy):
    partition = {"records_per_client": [60, 140]}
    _, handed = spy(partition=partition, strategy={"name": strategy})
    read, inferred = (list(observed_updates(handed[o][1])) for o in ("server", "participant"))
    assert [update.round for update in inferred] == [1, 2, 3]
    for exact, worked_out in zip(read, inferred, strict=True):
        np.testing.assert_allclose(worked_out.start, exact.start, atol=1e-6)
        np.testing.assert_allclose(worked_out.change, exact.change, atol=1e-6)


def test_a_partial_download_is_all_that_a_participant_sees(spy):
    _, handed = spy(strategy={"name": "dssgd", "download_fraction": 0.2})
    view = handed["participant"][1]
    downloads = [each.vector for each in view.sightings if each.kind == "download"]
    assert {len(each.values) for each in downloads} == {view.network.size // 5}


def test_clients_with_equal_records_add_different_noise(spy):
    privacy = {"client_dp": {"noise_multiplier": 1, "noise_at": "client"}}
    model = {"name": "mlp", "hidden": [200]}
    _, handed = spy(privacy=privacy, model=model, training={"learning_rate": 0})
    noises = [each.vector.values for each in handed["server"][1].sightings if each.kind == "upload"]
    correlations = np.corrcoef(noises) - np.eye(12)
    assert np.abs(correlations).max() < 5 / np.sqrt(len(noises[0]))
