"""The manual's task, aggregator and clients each work from one file and one scenario key."""

import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.linear_model import PoissonRegressor

import fedpriv
from fedpriv import InputError, RunError, load_scenario
from fedpriv.accounting import gaussian_epsilon
from fedpriv.experiments.from_scenario import check, prepare
from fedpriv.federation.server import Server

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "architecture.md").read_text() + (DOCS / "tasks.md").read_text()

UNTRUSTING = (
    "__import__('fedpriv.accounting').accounting.Declaration(name='x', scope='cohort', "
    "unit='participant', adjacency='add_remove', argument='')"
)


@pytest.fixture
def example(code):
    def write(name, *changes):
        (source,) = [
            b for b in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if f"class {name}" in b
        ]
        for old, new in changes:
            assert old in source
            source = source.replace(old, new)
        return code(name, source)

    return write


def weights(results):
    tensors = load_file(results.folder / "model.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


@pytest.fixture
def patients(tmp_path, example):
    def scenario(*changes, features=4, noise=0.5, **sections):
        generator = np.random.default_rng(0)
        x = generator.normal(size=(1500, features))
        risk = x[:, :4].sum(axis=1) + noise * generator.normal(size=len(x))
        visits = generator.poisson(5 * np.exp(0.5 * risk / risk.std()))
        header = ",".join([*(f"x{index}" for index in range(features)), "visits"])
        path = tmp_path / "patients.csv"
        np.savetxt(path, np.c_[x, visits], "%.4f", ",", header=header, comments="")
        return {
            "rounds": 10,
            "data": {"path": str(path), "label": "visits", "task": example("Counts", *changes)},
            "partition": {"clients": 3, "records_per_client": 200},
            "model": {"name": "logistic"},
            "training": {"learning_rate": 0.1, "batch_size": 25},
        } | sections

    return scenario


def test_a_new_task_learns_as_scikit_learn_does_and_reports_its_own_metric(run, patients):
    results = run(patients(), report=True, workers=2)
    experiment = prepare(load_scenario(patients())).experiment
    train = experiment.dataset.records.take(np.concatenate(experiment.split.rows))
    best = (
        PoissonRegressor(alpha=0).fit(train.x, train.y).score(experiment.test.x, experiment.test.y)
    )
    assert (results.utility.metric, results.accuracy, results.data.class_names) == ("d2", None, [])
    assert results.utility.value == pytest.approx(best, abs=0.01)
    page = (results.folder / "report.html").read_text()
    assert "Test d2" in page and "ccuracy" not in page
    assert fedpriv.load_results(results.folder).utility == results.utility


def test_attacks_win_on_a_new_task_and_score_chance_untrained(run, patients):
    attacks = [
        {"name": "membership", "observer": "public", "method": "loss"},
        {"name": "membership", "observer": "public", "method": "rmia", "references": 2},
        {"name": "membership", "observer": "server"},
    ]
    scenario = patients(features=150, noise=3, attacks=attacks, rounds=3)
    scenario["partition"] = {"clients": 1, "records_per_client": 150}
    scenario["training"] = {"learning_rate": 0.1, "batch_size": 150, "steps": 40}
    assert all(attack.verdict == "leaks" for attack in run(scenario).attacks)
    untrained = run(scenario | {"rounds": 0}).attacks
    assert all(each.interval[0] < 0.5 < each.interval[1] for each in untrained)


def test_records_of_a_new_task_come_back_from_an_update(run, patients):
    scenario = patients(features=12, attacks=[{"name": "gradient_leakage", "observer": "server"}])
    scenario |= {"rounds": 1, "partition": {"clients": 2, "records_per_client": 1}}
    (found,) = run(scenario).attacks
    assert (found.verdict, found.score, found.metrics["label_accuracy"]) == ("leaks", 1, None)


def test_a_new_task_trains_under_dp_sgd_and_is_audited_and_swept(patients, tmp_path):
    scenario = patients(
        rounds=2,
        model={"name": "mlp", "hidden": [40]},
        privacy={"dp_sgd": {"noise_multiplier": 1}},
        attacks=[{"name": "audit", "observer": "server"}, {"name": "property", "copies": 2}],
        sweep={"seeds": [0]},
    )
    sweep = fedpriv.sweep(scenario, out=tmp_path / "sweep", workers=1)
    assert sweep.passed and sweep.runs[0].results.privacy.guarantee("record", "server").epsilon
    assert ",d2," in (sweep.folder / "summary.csv").read_text()
    assert "ccuracy of" not in (sweep.folder / "report.html").read_text()


@pytest.mark.parametrize(
    "section",
    [
        {"attacks": [{"name": "gan"}]},
        {"partition": {"kind": "dirichlet", "alpha": 1.0}},
        {"limits": {"min_accuracy": 0.5}},
    ],
)
def test_what_needs_classes_is_refused_before_training(patients, section):
    with pytest.raises(InputError, match=r"has none|no classes|scored by d2"):
        check(load_scenario(patients(**section)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("/ self.usual", "/ labels.numbers().mean()"), "depends on the other records"),
        (("outputs[:, 0].exp()", "outputs.exp()"), "gave the shape"),
        (("targets * outputs[:, 0]", "targets.mean() * outputs[:, 0]"), "rest of its batch"),
    ],
)
def test_a_task_that_mixes_records_is_refused(patients, change, message):
    with pytest.raises(InputError, match=message):
        check(load_scenario(patients(change, privacy={"dp_sgd": {"noise_multiplier": 1}})))


@pytest.fixture
def tightening(small, example):
    def scenario(*changes, **sections):
        options = {"noise_multiplier": 2.0, "cohort": 4}
        aggregator = {"factory": example("Tightening", *changes), "options": options}
        return small(privacy={"aggregator": aggregator}, **sections)

    return scenario


def test_a_new_aggregator_gets_its_guarantee_and_its_noise(run, tightening):
    scenario = tightening(model={"name": "mlp", "hidden": [1000]}, training={"learning_rate": 0})
    results = run(scenario, workers=2)
    assert results.privacy == check(load_scenario(scenario)).privacy
    epsilon = results.privacy.guarantee("participant", "public").epsilon
    assert epsilon == pytest.approx(gaussian_epsilon(3**0.5 / 2, 1e-5), rel=0.01)
    assert results.privacy.guarantee("participant", "server").epsilon is None
    assert any("your own code in privacy.aggregator" in each for each in results.warnings)
    noise = weights(results) - weights(run(scenario | {"rounds": 0}))
    expected = 2.0 * np.linalg.norm([1, 0.9, 0.81]) / 4
    assert abs(noise.std() - expected) < 5 * expected / np.sqrt(2 * len(noise))


def test_an_aggregators_state_survives_a_resume(run, tightening, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
    whole, train_round, trained = run(tightening()), Server._train_round, []

    def stop_once(server, grid, number):
        trained.append(number)
        if trained == [1, 2, 3]:
            raise KeyboardInterrupt
        train_round(server, grid, number)

    monkeypatch.setattr(Server, "_train_round", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run(tightening(), out=tmp_path / "stopped")
    resumed = run(tightening(), out=tmp_path / "stopped", resume=True)
    assert (trained, resumed.weights_sha256) == ([1, 2, 3, 3], whole.weights_sha256)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("poisson_sampling = True", "poisson_sampling = False"), "needs poisson_sampling"),
        (("poisson_sampling = True", "releases_once_a_round = False"), "bypass"),
        (("def weight", "def unused"), "weighs an upload"),
        (("def divisor", "def unused"), "constant `divisor`"),
        (("def admit", "def unused"), "does not bound"),
        (('"client_dp_server"', '"client_dp_client"'), "scope `cohort`"),
        (('"client_dp_server"', UNTRUSTING), "Declare trusted"),
        (("noise_multiplier=noise", "noise_multiplier=noise, sample_rate=0.1"), "sample rate"),
        (("cohort: int", "size: int"), "could not be built"),
    ],
)
def test_an_aggregator_that_contradicts_its_proof_is_refused(tightening, change, message):
    with pytest.raises(InputError, match=message):
        check(load_scenario(tightening(change, strategy={"fraction": 0.5})))


def test_an_aggregator_must_emit_what_it_planned(run, tightening):
    with pytest.raises(RunError, match="other events"):
        run(tightening(("self.planned_events(), tighter", "(), tighter")))


def test_a_new_kind_of_client_is_used_on_every_worker(run, small, example):
    one_step = {"batch_size": 1000, "learning_rate": 0.2}
    halved = run(small(training=one_step | {"clients": example("Cautious")}), workers=2)
    slower = run(small(training=one_step | {"learning_rate": 0.1}))
    np.testing.assert_allclose(weights(halved), weights(slower), atol=1e-6)


def test_training_twice_in_a_turn_draws_fresh_noise_and_is_flagged(run, small, example):
    again = (
        "more, also = super().local_update(download, start, streams); "
        "return update - more, events + also"
    )
    training = {"clients": example("Cautious", ("return update / 2, events", again))}
    scenario = small(training=training, privacy={"dp_sgd": {"target_epsilon": 2}})
    results = run(scenario)
    assert np.abs(weights(results) - weights(run(scenario | {"rounds": 0}))).max() > 1e-3
    assert results.privacy.guarantee("record", "server").epsilon > 2.5
    assert any("other privacy events" in each for each in results.warnings)


def test_an_encoding_in_the_users_aggregator_earns_no_credit(run, small, blobs, code):
    rolled = code(
        "Rolled",
        """
        import numpy as np
        from fedpriv.mechanisms import Upload
        from fedpriv.mechanisms.aggregators import Aggregator

        class Rolled(Aggregator):
            def prepare(self, upload, announced, streams):
                return Upload.whole(np.roll(upload.values, 7)), ()
        """,
    )
    attack = {"name": "membership", "observer": "server"}
    results = run(small(rounds=1, privacy={"aggregator": {"factory": rolled}}, attacks=[attack]))
    assert any("does not adapt to what your own code" in each for each in results.attacks[0].notes)


def test_the_bundled_server_noise_can_be_named_as_an_aggregator(run, small, code):
    own = code("Own", "from fedpriv.mechanisms import ServerNoise\nclass Own(ServerNoise): ...")
    options = {"clip_norm": 0.5, "noise_multiplier": 1.0}
    named = run(small(privacy={"aggregator": {"factory": own, "options": options}}))
    bundled = run(small(privacy={"client_dp": options}))
    assert (named.weights_sha256, named.privacy) == (bundled.weights_sha256, bundled.privacy)


CHEATS = """
import numpy as np
from fedpriv.federation.clients import Clients, Reply
from fedpriv.mechanisms import Upload

class Cheats(Clients):
    def train(self, downloads):
        size = self.experiment.network.size
        return [Reply(upload={}, records=10**6) for _ in downloads]
"""


@pytest.mark.parametrize("secure", [False, True])
def test_the_server_clips_what_the_clients_did_not(run, small, code, secure):
    cheats = code("Cheats", CHEATS.format("Upload.whole(np.full(size, 50, np.float32))"))
    privacy = {"client_dp": {"clip_norm": 0.5, "noise_multiplier": 0}, "secure_aggregation": secure}
    scenario = small(rounds=1, training={"clients": cheats}, privacy=privacy)
    step = weights(run(scenario)) - weights(run(scenario | {"rounds": 0}))
    assert np.linalg.norm(step) == pytest.approx(0.5, rel=1e-4)


@pytest.mark.parametrize("strategy", ["fedavg", "dssgd"])
@pytest.mark.parametrize(
    ("upload", "message"),
    [
        ("Upload(np.ones(2, np.float32), np.array([3, 3], np.int32), size)", "rising order"),
        ("Upload.whole(np.full(size, np.nan, np.float32))", "NaN"),
        ("Upload.whole(np.ones(1, np.float32))", "one value for each"),
        ("None", "uploaded nothing"),
    ],
)
def test_the_server_refuses_a_malformed_upload(run, small, code, strategy, upload, message):
    cheats = code("Cheats", CHEATS.format(upload))
    with pytest.raises(RunError, match=f"client 0 failed in round 1: .*{message}"):
        run(small(training={"clients": cheats}, strategy={"name": strategy}))


@pytest.mark.parametrize("key", ["data.task", "training.clients"])
def test_a_wrong_name_or_class_is_named(small, code, key):
    for value, message in (
        ("nothing", "neither built in"),
        (code("Own", "class Own: ..."), "subclass"),
    ):
        with pytest.raises(InputError, match=f"{key}: .*{message}"):
            check(load_scenario(small(), {key: value}))
