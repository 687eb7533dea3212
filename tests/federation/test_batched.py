"""Batched clients against sequential ones, and against themselves in other groups and grids."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from flwr.app import Context, Message, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto

import fedpriv
from fedpriv import RunError, load_scenario
from fedpriv.cores import one_thread
from fedpriv.experiments.from_scenario import prepare
from fedpriv.federation.clients import BatchedClients, Download, Reply, SequentialClients
from fedpriv.federation.clients.app import build_client_app
from fedpriv.federation.clients.replies import encoded, upload_in
from fedpriv.federation.server import Server
from fedpriv.federation.transport import grids
from fedpriv.federation.transport.grids import PoolGrid, RuntimeGrid
from fedpriv.federation.transport.identity import ensure_identity, name_message
from fedpriv.mechanisms import Upload, clipped
from fedpriv.models.sparse import SparseRows
from fedpriv.training import batched
from fedpriv.training.factored import FactoredUpload, Factors, FirstLayer, UploadSum
from fedpriv.training.inputs import Inputs

SIZES = [1, 7, 20, 20, 21, 33, 40, 40, 37, 5, 40, 3]
FACTORED, WHOLE = {"name": "mlp", "hidden": [47, 5]}, {"name": "mlp", "hidden": [3]}
SERVER_NOISE = {"client_dp": {"clip_norm": 0.3, "noise_multiplier": 0.01}}


@pytest.fixture(autouse=True)
def _as_in_a_run():
    ensure_identity()
    with one_thread():
        yield


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    rng = np.random.default_rng(0)
    y = np.arange(500) % 3
    x = 0.5 * rng.random((3, 1, 28, 28))[y] + 0.5 * rng.random((500, 1, 28, 28))
    x *= rng.random(x.shape) < rng.uniform(0.1, 0.5, (500, 1, 1, 1))  # some clients are sparse
    np.savez(path := tmp_path_factory.mktemp("batched") / "x.npz", x=x.astype(np.float32), y=y)
    return str(path)


@pytest.fixture
def scenario(images):
    def build(training=(), **sections):
        return {
            "rounds": 2,
            "data": {"path": images},
            "partition": {"records_per_client": SIZES},
            "model": FACTORED,
            "training": {"learning_rate": 0.01, "batch_size": 10} | dict(training),
        } | sections

    return build


def experiment_of(scenario):
    return prepare(load_scenario(scenario)).experiment


def downloads(experiment, models=None, **config):
    return [
        Download(
            client=client,
            round=3,
            model=Upload.whole(experiment.initial if models is None else models[client]),
            config=config,
            announced=experiment.aggregator.announce({}),
            state=RecordDict(),
        )
        for client in range(len(experiment.sizes))
    ]


def assert_as_sequential_in_any_group(experiment, sent, tolerance=2e-4):
    clients = BatchedClients(experiment)
    assert all(map(clients.shape_of, sent))
    together = list(clients.train(sent))
    expected, other = SequentialClients(experiment).train(sent), BatchedClients(experiment)
    for download, reply, wanted in zip(sent, together, expected, strict=True):
        assert (reply.events, reply.records) == (wanted.events, wanted.records)
        assert (reply.upload.nbytes, reply.upload.count) == (
            wanted.upload.nbytes,
            wanted.upload.count,
        )
        difference = np.linalg.norm(reply.upload.dense() - wanted.upload.dense())
        assert difference < tolerance * wanted.upload.norm()
        (alone,) = other.train([download])
        assert np.array_equal(alone.upload.values, reply.upload.values)
        assert alone.upload.norm() == reply.upload.norm()
    return together


@pytest.mark.parametrize(
    ("model", "training", "config", "is_factored"),
    [
        ({"name": "shokri_mlp"}, {}, {}, True),
        (FACTORED, {"epochs": 3, "batch_size": 9}, {"lr": 0.003}, True),
        (FACTORED, {"steps": 2, "momentum": 0.9}, {}, True),
        (FACTORED, {"steps": 5, "batch_size": 64, "loss": "focal"}, {"proximal-mu": 9.0}, True),
        (WHOLE, {"batch_size": 1, "learning_rate": 0.001}, {}, False),
        (WHOLE, {"momentum": 0.5, "weight_decay": 0.3}, {"proximal-mu": 9.0}, False),
        ({"name": "logistic"}, {"optimizer": "adam", "learning_rate": 0.001}, {}, False),
    ],
)
def test_updates_are_those_of_sequential_clients(scenario, model, training, config, is_factored):
    experiment = experiment_of(scenario(training, model=model))
    replies = assert_as_sequential_in_any_group(experiment, downloads(experiment, **config))
    assert {isinstance(reply.upload, FactoredUpload) for reply in replies} == {is_factored}


def inputs_of(replies):
    return [each.upload.factors.inputs[each.upload.client] for each in replies]


@pytest.mark.parametrize("room", [0, 200_000, 1 << 30])
def test_kept_inputs_stay_within_their_room_and_change_no_bit(scenario, monkeypatch, room):
    monkeypatch.setattr(batched, "_MOST_KEPT_BYTES", room)
    experiment = experiment_of(scenario())
    clients, later = (
        BatchedClients(experiment),
        [replace(d, round=4) for d in downloads(experiment)],
    )
    list(clients.train(downloads(experiment)[::-1]))
    used, again = list(clients.train(later)), list(clients.train(later))
    for reply, fresh in zip(used, BatchedClients(experiment).train(later), strict=True):
        assert np.array_equal(reply.upload.values, fresh.upload.values)
    kept = [one for one, two in zip(inputs_of(used), inputs_of(again), strict=True) if one is two]
    assert sum(each.nbytes for each in kept) <= room
    assert (len(kept) > 0, len(kept) == len(SIZES)) == (room > 0, room == 1 << 30)
    assert {type(each.values) for each in inputs_of(used)} == {torch.Tensor, SparseRows}


@pytest.mark.parametrize("model", [FACTORED, WHOLE])
@pytest.mark.parametrize("drawn", ["batches", "noise"])
def test_clients_with_equal_records_draw_from_streams_of_their_own(scenario, model, drawn):
    """With one batch, only the noise can differ. Without noise, only the batches can."""
    noise = {"client_dp": {"clip_norm": 1.0, "noise_multiplier": 1.0, "noise_at": "client"}}
    training, privacy = ({"batch_size": 20}, noise) if drawn == "noise" else ({}, {})
    partition = {"clients": 8, "records_per_client": 20}
    experiment = experiment_of(
        scenario(training, model=model, partition=partition, privacy=privacy)
    )
    records, (first, *others) = experiment.dataset.records, experiment.split.rows
    for rows in others:
        records.x[rows], records.y[rows] = records.x[first], records.y[first]
    sent = downloads(experiment)
    sent += [replace(sent[0], round=4)]
    replies = assert_as_sequential_in_any_group(experiment, sent)
    uploads = np.array([each.upload.values for each in replies])
    correlations = np.abs(np.corrcoef(uploads)[np.triu_indices(len(sent), 1)])
    assert correlations.max() < (5 / uploads.shape[1] ** 0.5 if drawn == "noise" else 1 - 1e-7)


def test_a_users_tanh_network_for_regression(scenario, code, tmp_path):
    rng = np.random.default_rng(0)
    np.savez(path := tmp_path / "r.npz", x=rng.normal(size=(400, 7)), y=rng.normal(size=400))
    source = """
        from torch import nn

        def build(shape, outputs):
            return nn.Sequential(nn.Linear(shape[0], 5), nn.Tanh(), nn.Linear(5, outputs))
    """
    data, model = {"path": str(path), "task": "regression"}, {"factory": code("build", source)}
    experiment = experiment_of(scenario({"batch_size": 7}, data=data, model=model))
    assert_as_sequential_in_any_group(experiment, downloads(experiment))


@pytest.mark.parametrize(
    "privacy",
    [
        SERVER_NOISE,
        {"client_dp": {"clip_norm": 0.05, "noise_multiplier": 0.01, "noise_at": "client"}},
        {"client_dp": {"clip_norm": 0.05, "noise_multiplier": 0.01, "adaptive": {}}},
        {
            "client_dp": {"clip_norm": 0.05, "noise_multiplier": 0.01, "noise_at": "distributed"},
            "secure_aggregation": True,
        },
        {"selective": {"upload_fraction": 1.0, "bound": 0.0001}},
    ],
)
def test_defences_act_as_on_sequential_clients(scenario, privacy):
    experiment = experiment_of(scenario(privacy=privacy))
    assert_as_sequential_in_any_group(experiment, downloads(experiment))


def test_each_client_starts_from_the_model_that_it_was_sent(scenario):
    experiment = experiment_of(scenario())
    models = [experiment.initial, -experiment.initial, 2 * experiment.initial] * 4
    assert_as_sequential_in_any_group(experiment, downloads(experiment, models))


@pytest.mark.parametrize(
    "sections",
    [
        {"privacy": {"dp_sgd": {"noise_multiplier": 1.0}}},
        {"training": {"optimizer": "adam"}},
        {"strategy": {"fraction": 0.5}},
        {"model": {"name": "shokri_cnn"}, "training": {"steps": 1}},
    ],
)
def test_what_is_not_covered_has_the_bits_of_sequential_clients(scenario, sections):
    experiment = experiment_of(scenario(**sections))
    sent = downloads(experiment)[:2]
    pairs = (kind(experiment).train(sent) for kind in (BatchedClients, SequentialClients))
    for reply, expected in zip(*pairs, strict=True):
        assert np.array_equal(reply.upload.values, expected.upload.values)
        assert reply.events == expected.events


def test_an_audits_client_and_a_subclass_keep_their_own_updates(scenario):
    class Still(BatchedClients):
        def local_update(self, download, start, streams):
            return np.zeros_like(start), ()

    experiment = experiment_of(scenario())
    assert not any(reply.upload.norm() for reply in Still(experiment).train(downloads(experiment)))
    fixed = Upload.whole(np.ones_like(experiment.initial))
    audited = replace(experiment, fixed_updates={3: fixed})
    replies = list(BatchedClients(audited).train(downloads(audited)))
    assert [i for i, reply in enumerate(replies) if (reply.upload.values == 1).all()] == [3]


def test_a_client_that_diverges_is_named(scenario):
    experiment = experiment_of(scenario())
    experiment.dataset.records.x[experiment.split.rows[6][0]] = np.inf
    with pytest.raises(RunError, match="client 6 failed in round 1: a training record holds NaN"):
        experiment.server().run(PoolGrid(experiment.worker(), None, None))


class OneNodeAtATime:
    """Stands in for Flower's runtime: each message goes alone, as bytes, through the ClientApp."""

    def __init__(self, worker):
        self._app, self._clients = build_client_app(lambda _: worker.node), worker.clients
        self._replies = {}

    def get_node_ids(self):
        return range(self._clients)

    def push_messages(self, messages):
        for message in messages:
            node = message.metadata.dst_node_id
            name_message(message, key := str(node))
            reply = self._app(message, Context(1, node, {"partition-id": node}, RecordDict(), {}))
            reply.content = recorddict_from_proto(recorddict_to_proto(reply.content))
            self._replies[key] = reply
            yield key

    def pull_messages(self, keys):
        return [self._replies.pop(key) for key in keys]


class Watching:
    """Asks for one client's uploads."""

    def __init__(self):
        self.uploads = []

    def wants(self, kind, round_number, clients):
        return kind == "upload" and clients == (4,)

    def record(self, sighting):
        self.uploads += [sighting.vector] * (sighting.kind == "upload")

    def record_download(self, download, model):
        pass


@pytest.mark.parametrize(
    "sections", [{"privacy": SERVER_NOISE}, {}, {"strategy": {"name": "fedmedian"}}]
)
def test_the_model_depends_on_neither_the_grid_nor_what_is_recorded(scenario, sections):
    experiment, watching = experiment_of(scenario(**sections)), Watching()
    worker = experiment.worker()
    in_turn = replace(worker, node=replace(worker.node, clients=SequentialClients(experiment)))
    tried = [PoolGrid(worker, None, None)] * 2 + [RuntimeGrid(OneNodeAtATime(worker), worker)]
    servers = [experiment.server(listener) for listener in (None, watching, watching, None)]
    for server, grid in zip(servers, [*tried, PoolGrid(in_turn, None, None)], strict=True):
        server.run(grid)
    first, watched, remote, sequential = (each.weights - experiment.initial for each in servers)
    assert np.array_equal(first, watched)
    assert np.array_equal(first, remote)
    assert 0 < np.linalg.norm(first - sequential) < 2e-4 * np.linalg.norm(first)
    assert servers[0].ledger.clients() == servers[3].ledger.clients()
    assert servers[0].bytes_sent == servers[3].bytes_sent
    # Factors hold records, so only a plain vector may be shown to an attack.
    assert [type(each) for each in watching.uploads] == [Upload] * 4


def test_the_default_is_batched_and_the_same_on_any_number_of_workers(run, scenario):
    busy = scenario({"epochs": 12}, privacy=SERVER_NOISE, rounds=1)
    in_turn = run(busy, overrides={"training.clients": "sequential"})
    one, three = run(busy), run(busy, workers=3)
    assert one.weights_sha256 == three.weights_sha256 != in_turn.weights_sha256
    assert one.privacy == in_turn.privacy


@pytest.mark.parametrize(
    "keys",
    [
        {"correlated": True, "adaptive": True},
        {"noise_at": "distributed", "adaptive": True},
    ],
    ids=["correlated", "distributed"],
)
def test_deployed_mechanisms_are_batched_and_resume(run, scenario, tmp_path, monkeypatch, keys):
    client_dp = {"clip_norm": 0.05, "noise_multiplier": 0.1} | keys
    deployed = scenario(
        rounds=3,
        partition={"clients": 24, "records_per_client": 12},
        strategy={"fraction": 0.5, "min_separation": 2},
        privacy={"client_dp": client_dp, "secure_aggregation": "noise_at" in keys},
    )
    in_turn = run(deployed, overrides={"training.clients": "sequential"})
    monkeypatch.delattr(SequentialClients, "_take_turn")
    whole = run(deployed)
    assert whole.privacy == in_turn.privacy
    for own, expected in zip(whole.rounds, in_turn.rounds, strict=True):
        assert (own.loss, own.clip_norm) == pytest.approx((expected.loss, expected.clip_norm), 1e-5)

    def stop_in_the_third(server, grid, number, train_round=Server._train_round):
        if number == 3:
            raise KeyboardInterrupt
        train_round(server, grid, number)

    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Server, "_train_round", stop_in_the_third)
        run(deployed, out=tmp_path / "out")
    resumed = run(deployed, out=tmp_path / "out", resume=True)
    assert (resumed.weights_sha256, resumed.rounds) == (whole.weights_sha256, whole.rounds)


def test_a_recording_has_the_uploads_that_made_the_model(run, scenario, monkeypatch):
    monkeypatch.delattr(SequentialClients, "_take_turn")
    one_round = scenario(rounds=1, partition={"clients": 8, "records_per_client": 30})
    recorded = run(one_round, record=True)
    assert recorded.weights_sha256 == run(one_round).weights_sha256
    seen = {"download": [], "upload": [], "model": []}
    for each in fedpriv.open_recording(recorded).challenge().view.sightings:
        seen[each.kind].append(each.vector.dense())
    assert len(seen["upload"]) == 8
    change = seen["model"][-1] - seen["download"][0]
    assert np.linalg.norm(np.mean(seen["upload"], 0) - change) < 1e-3 * np.linalg.norm(change)


class InThisProcess:
    """A pool of two that notes how many groups each batch has."""

    size = 2

    def __init__(self, worker):
        self._worker, self.groups = worker, []

    def map(self, batches):
        for batch in batches:
            self.groups.append(len({each.metadata.group_id for each in batch.messages}))
            yield self._worker(batch)


def test_groups_that_travel_together_are_summed_apart(scenario, monkeypatch):
    experiment, weights = experiment_of(scenario({"epochs": 20}, privacy=SERVER_NOISE)), []
    for seconds, groups in ((0, [1] * 8), (1e6, [1] * 4 + [2] * 2)):
        monkeypatch.setattr(grids, "_SECONDS_PER_BATCH", seconds)
        server, pool = experiment.server(), InThisProcess(experiment.worker())
        server.run(PoolGrid(experiment.worker(), None, pool))
        assert pool.groups == groups
        weights.append(server.weights)
    assert np.array_equal(*weights)


def factored(errors, inputs, scale=1.0):
    errors, inputs = (torch.tensor(each, dtype=torch.float32)[None] for each in (errors, inputs))
    layer, rest = FirstLayer(errors.shape[2], (inputs.shape[2],), ()), torch.zeros(1, 3)
    factors = Factors(layer=layer, inputs=Inputs.each_of(inputs), errors=errors, rest=rest)
    return factors.upload(0, scale)


def sent(upload):
    """The reply, as Flower's runtime would deliver it."""
    return Message(encoded(Reply(upload=upload, records=1)), 0, "train")


@pytest.mark.parametrize("seed", range(3))
def test_no_choice_of_factors_gets_more_than_the_clip_norm_into_the_sum(seed):
    rng, kinds = np.random.default_rng(seed), set()
    for _ in range(100):
        errors, inputs = rng.normal(size=(8, 16)), rng.normal(size=(8, 200))
        inputs *= rng.random(inputs.shape) < rng.choice([0.1, 1])
        # Half of the terms all but cancel the others, and the factors differ widely in size.
        errors = np.vstack([errors, 10 ** rng.uniform(-5, 0) * rng.normal(size=(8, 16)) - errors])
        tilt = 10 ** rng.choice([0, rng.uniform(-25, 25)])
        upload = factored(errors * tilt, np.vstack([inputs, inputs]) / tilt, rng.choice([-1, 1, 9]))
        upload = upload_in(sent(upload), upload.size)
        kinds.add(type(upload))
        total = UploadSum(upload.size)
        total.add(clipped(upload, 1e-4), 1)
        assert 0.9999e-4 < np.linalg.norm(total.total().astype(float)) <= 1e-4
    assert kinds == {Upload, FactoredUpload}


@pytest.mark.parametrize(("records", "features"), [(2, 3072), (8, 784), (192, 64)])
def test_records_of_equal_values_get_no_more_than_the_clip_norm_into_the_sum(records, features):
    """Float32 sums of equal terms drift to one side, and opposite errors magnify the drift."""
    rng = np.random.default_rng(0)
    for _ in range(20):
        inputs = np.repeat(rng.uniform(0.3, 1) * rng.uniform(0.99, 1, 2), records // 2)
        errors = np.repeat([1, -0.92], records // 2)[:, None] * rng.normal(size=16)
        upload = factored(errors, inputs[:, None].repeat(features, 1))
        assert isinstance(upload, FactoredUpload)
        total = UploadSum(upload.size)
        total.add(clipped(upload, 0.01), 1)
        assert 0.009999 < np.linalg.norm(total.total().astype(float)) <= 0.01


def test_the_server_clips_factors_that_a_client_did_not(scenario):
    class Unclipped(BatchedClients):
        def _reply(self, download, upload, events, streams):
            return Reply(upload=upload, records=1)

    privacy = {"client_dp": {"clip_norm": 0.001, "noise_multiplier": 0.0}}
    experiment = experiment_of(scenario(privacy=privacy, rounds=1))
    server, worker = experiment.server(), experiment.worker()
    worker = replace(worker, node=replace(worker.node, clients=Unclipped(experiment)))
    server.run(PoolGrid(worker, None, None))
    assert 0.0001 < np.linalg.norm(server.weights - experiment.initial) < 0.001


def test_factors_of_another_model_are_refused():
    upload = factored(np.eye(4), np.eye(4))
    with pytest.raises(RunError, match="do not fit the model"):
        upload_in(sent(upload), upload.size + 1)
