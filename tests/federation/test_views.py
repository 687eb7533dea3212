"""What an attack is handed, checked from inside an attack."""

import gc
import sys
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np
import pytest

from fedpriv import load_scenario
from fedpriv.data import Dataset, Split
from fedpriv.experiments.from_scenario import prepare
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.case import Case
from fedpriv.streams import Streams
from fedpriv.threat import Sighting, observed_updates
from fedpriv.threat.reference import ShadowClient, train_reference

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

    def spied(attacker=None, **sections):
        observers = ("server", "participant", "public")[: 2 if attacker else 3]
        attacks = [{"factory": factory, "observer": o, "attacker": attacker} for o in observers]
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
    plan = prepare(load_scenario(scenario))
    _, view, challenge = handed[observer]
    objects = reachable(handed[observer])

    assert not [
        each for each in objects if isinstance(each, Dataset | Split | Case | Experiment | Path)
    ]
    assert [each for each in objects if isinstance(each, Streams)] == [view.streams]
    assert view.streams not in (Streams.from_seed(0), plan.experiment.streams)
    assert {id(each) for each in objects if isinstance(each, Sighting)} == set(
        map(id, view.sightings)
    )

    arrays = [each for each in objects if isinstance(each, np.ndarray)]
    tables = [each for each in arrays if each.shape[1:] == plan.experiment.dataset.input_shape]
    known = [challenge.candidates, view.auxiliary, *filter(None, [view.own_records])]
    allowed = {row.tobytes() for records in known for row in records.x}
    assert {row.tobytes() for table in tables for row in table} == allowed

    held = {
        row.tobytes() for row in plan.experiment.dataset.records.x[plan.experiment.split.rows[0]]
    }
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


PERSONAL = """
from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.serverapp.strategy import FedAvg

class Personal(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        def shifted(by):
            return ArrayRecord({name: Array(each.numpy() + by) for name, each in arrays.items()})

        return [
            Message(RecordDict({"arrays": shifted(node % 2 / 8), "config": config}), node, "train")
            for node in grid.get_node_ids()
        ]
"""


def test_the_server_sees_the_model_that_each_client_was_really_sent(spy, code):
    _, handed = spy(rounds=1, strategy={"factory": code("Personal", PERSONAL)})
    server, participant = (handed[observer][1] for observer in ("server", "participant"))
    assert {clients for kind, clients in kinds(server) if kind == "download"} == {(0, 2), (1, 3)}
    for client in range(4):
        (update,) = observed_updates(server, client)
        np.testing.assert_array_equal(update.start, server.initial + np.float32(client % 2 / 8))
    np.testing.assert_array_equal(participant.sightings[0].vector.values, update.start)


def test_the_server_knows_which_part_of_the_model_it_sent(spy):
    _, handed = spy(strategy={"name": "dssgd", "download_fraction": 0.2})
    server, participant = (
        [s for s in handed[observer][1].sightings if (s.kind, s.clients) == ("download", (3,))]
        for observer in ("server", "participant")
    )
    assert len(server) == 3
    for sent, received in zip(server, participant, strict=True):
        np.testing.assert_array_equal(sent.sent, received.vector.indices)
        np.testing.assert_array_equal(sent.vector.values[sent.sent], received.vector.values)


def test_downloads_carry_what_the_aggregator_announced(spy, code):
    counting = code(
        "Counting",
        """
        from dataclasses import replace
        from fedpriv.mechanisms.aggregators import Aggregator

        class Counting(Aggregator):
            def announce(self, state):
                return {"count": float(state.get("count", 0))}

            def release(self, total, weight, state, streams):
                release = super().release(total, weight, state, streams)
                return replace(release, state={"count": state.get("count", 0) + 1})
        """,
    )
    _, handed = spy(privacy={"aggregator": {"factory": counting}})
    for observer in ("server", "participant"):
        downloads = [each for each in handed[observer][1].sightings if each.kind == "download"]
        assert [each.announced["count"] for each in downloads] == [0, 1, 2]


def test_traits_follow_the_class_and_a_subclass_is_not_taken_for_a_plain_mean(spy, code):
    def traits(name, source):
        return spy(strategy={"factory": code(name, source)})[1]["participant"][1].setting.traits

    same = traits("Dssgd", "from fedpriv_strategies.dssgd import Dssgd")
    assert same.takes_turns and same.adds_uploads
    mine = traits("Mine", "from fedpriv_strategies.dssgd import Dssgd\nclass Mine(Dssgd): ...")
    assert mine.takes_turns and not mine.adds_uploads
    assert traits("FedAvg", "from flwr.serverapp.strategy import FedAvg").adds_uploads


@pytest.mark.parametrize("strategy", ["fedavg", "dssgd", "fedadam"])
def test_a_reference_federation_on_the_real_records_gives_the_real_model(spy, strategy):
    training = {"learning_rate": 0.1, "batch_size": 1000}
    scenario, handed = spy(strategy={"name": strategy}, training=training)
    view, experiment = handed["public"][1], prepare(load_scenario(scenario)).experiment
    shadows = [
        ShadowClient(
            records=experiment.records_of(client),
            recipe=view.setting.recipes[client],
            share=size / sum(experiment.sizes),
            training_streams=view.streams,
            defence_streams=view.streams,
        )
        for client, size in enumerate(experiment.sizes)
    ]
    assert np.abs(view.final - view.initial).max() > 0.01
    np.testing.assert_allclose(train_reference(view, lambda _: shadows, 4), view.final, atol=1e-4)


def test_clients_with_equal_records_add_different_noise(spy):
    privacy = {"client_dp": {"noise_multiplier": 1, "noise_at": "client"}}
    model = {"name": "mlp", "hidden": [200]}
    _, handed = spy(privacy=privacy, model=model, training={"learning_rate": 0})
    noises = [each.vector.values for each in handed["server"][1].sightings if each.kind == "upload"]
    correlations = np.corrcoef(noises) - np.eye(12)
    assert np.abs(correlations).max() < 5 / np.sqrt(len(noises[0]))


def test_clients_who_work_for_the_server_add_their_uploads_to_the_secure_sum(spy):
    _, handed = spy([1, 3], privacy={"secure_aggregation": True})
    view, everyone = handed["server"][1], (0, 1, 2, 3)
    first_round = [(each.kind, each.clients) for each in view.sightings if each.round == 1]
    uploads = [("upload", (1,)), ("upload", (3,))]
    assert first_round == [("download", everyone), *uploads, ("sum", everyone), ("model", ())]
    assert len(view.own_records) == 200


def test_a_coalition_sees_its_members_turns_in_the_order_in_which_they_happened(spy):
    _, handed = spy([1, 2, 3], rounds=6, strategy={"name": "dssgd", "schedule": "random"})

    def turns(observer):
        seen = handed[observer][1].sightings
        return [(s.round, s.kind, s.clients) for s in seen if s.clients not in ((), (0,))]

    assert turns("participant") == turns("server") != sorted(turns("server"), key=lambda t: t[::2])
