import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import fedpriv
from fedpriv.data import load_dataset
from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import check
from fedpriv.judge.class_inference.classifier import ClassClassifier
from fedpriv.scenario import load_scenario
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams


@pytest.fixture(scope="module")
def mnist():
    return load_dataset(DataConfig(name="mnist-5k"), Streams.from_seed(0)).records


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A scenario on 700 real 8 × 8 digits, in which only the victim holds the 3s."""
    digits = load_digits()
    path = tmp_path_factory.mktemp("digits") / "digits.npz"
    np.savez(path, x=(digits.images[:700] * 255 / 16).astype(np.uint8), y=digits.target[:700])

    def scenario(overrides=None, **options):
        base = {
            "rounds": 6,
            "data": {"path": str(path)},
            "partition": {"kind": "by_label", "labels": [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]},
            "model": {"name": "mlp", "hidden": [32, 16]},
            "training": {"learning_rate": 0.1, "batch_size": 32},
            "attacks": [{"name": "gan", "target_class": 3, "steps": 3, **options}],
        }
        return load_scenario(base, overrides or {})

    return scenario


def saved(results, key, attack=0):
    return np.load(results.folder / results.attacks[attack].files[key])


def test_the_bundled_scenario_draws_a_class_and_judges_records_apart(run, mnist):
    attacks = [{"name": "gan", "target_class": 2}]
    results = run("mnist_2party", overrides={"rounds": 12, "seed": 7, "attacks": attacks})
    shown, record = results.attacks
    samples = saved(results, "reconstructions")
    assert samples.shape[1:] == (1, 28, 28)
    assert 0 <= samples.min() <= samples.max() <= 1
    means = [mnist.x[mnist.y == digit].mean(axis=0).ravel() for digit in range(10)]
    correlations = np.corrcoef(samples.mean(axis=0).ravel(), means)[0, 1:]
    assert correlations.argmax() == 2
    assert correlations[2] > 0.9
    assert (shown.level, shown.verdict) == ("class", "leaks")
    assert shown.score > 0.9
    assert shown.chance < 0.1
    assert shown.metrics["accuracy_cost"] == pytest.approx(
        results.accuracy - shown.metrics["accuracy_under_attack"]
    )
    assert (record.id, record.level) == ("gan-record", "record")
    assert record.verdict != "leaks"
    assert record.score == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"strategy.name": "dssgd", "model.hidden": [32]},
        {"model": {"name": "logistic", "hidden": None}},
        {"privacy.dp_sgd.target_epsilon": 8, "rounds": 10},
        {"partition": {"kind": "iid", "clients": 6, "labels": None}},
        {
            "strategy.name": "dssgd",
            "privacy.selective": {
                "select": "sparse_vector",
                "upload_fraction": 0.5,
                "epsilon_per_parameter": 100,
            },
        },
    ],
    ids=["fedavg", "dssgd", "logistic", "dp_sgd", "iid", "sparse_vector"],
)
def test_it_wins_under(run, small, overrides):
    shown = run(small(overrides)).attacks[0]
    assert shown.verdict == "leaks"
    assert shown.metrics["correlation"] > 0.9
    assert not any("published" in note for note in shown.notes)


@pytest.mark.parametrize(
    ("overrides", "options"),
    [({}, {"tripwire": False}), ({"training": {"optimizer": "adam", "learning_rate": 0.001}}, {})],
    ids=["asked", "adam"],
)
def test_the_published_form_wins(run, overrides, options):
    attacks = [{"name": "gan", "target_class": 0, "generators": 16, **options}]
    settings = {"rounds": 8, "partition.records_per_client": 600, "attacks": attacks}
    shown = run("mnist_2party", overrides=settings | overrides).attacks[0]
    assert shown.verdict == "leaks"
    assert any("published" in note for note in shown.notes) == (not options)


def test_a_class_of_one_record_gives_that_record_away(run, small):
    results = run(small({"strategy.name": "dssgd"}, victim_records=1))
    original, matched = saved(results, "originals", 1), saved(results, "matched", 1)
    assert results.attacks[1].verdict == "leaks"
    assert len(original) == 1
    assert np.square(original - matched).mean() < 1e-3


def test_nothing_is_found_when_only_the_attacker_was_dealt_the_class(run, small):
    # A 7 in the samples could only come from the attacker's own, which must be withheld.
    shown, record = run(small(target_class=7)).attacks
    assert (shown.score, shown.verdict, shown.doubtful) == (0, "inconclusive", True)
    assert any("holds no record of class 7" in note for note in shown.notes)
    assert (record.verdict, record.score) == ("inconclusive", None)


def test_an_absent_class_seldom_raises_an_alarm(run, small):
    alarms = 0
    for seed in range(12):
        overrides = {"seed": seed, "rounds": 4, "partition.labels": [[0, 1, 2, 4], [5, 6, 7, 8, 9]]}
        if seed % 4 < 2:
            overrides["privacy.dp_sgd.noise_multiplier"] = 1
        alarms += run(small(overrides, tripwire=seed % 2 == 0)).attacks[0].verdict == "leaks"
    # At the 5% level, three or more of 12 has a chance of 2%.
    assert alarms <= 2


def test_colour_images_of_any_shape_and_a_class_that_is_a_person(run, small, tmp_path):
    generator = np.random.default_rng(0)
    looks, y = generator.uniform(40, 215, size=(10, 9, 14, 3)), np.arange(300) % 10
    x = looks[y] + generator.uniform(-40, 40, size=(300, 9, 14, 3))
    np.savez(tmp_path / "people.npz", x=x.astype(np.uint8), y=y)
    results = run(small({"data": {"path": str(tmp_path / "people.npz"), "class_is_person": True}}))
    mean = saved(results, "reconstructions").mean(axis=0).transpose(1, 2, 0)
    assert np.abs(255 * mean - looks[3]).mean() < 15
    assert "a class is one person" in results.attacks[0].summary


def test_the_attack_repeats_and_leaves_the_honest_run_alone(run, small):
    first, again, honest = run(small()), run(small(), workers=2), run(small({"attacks": []}))
    assert np.array_equal(saved(first, "reconstructions"), saved(again, "reconstructions"))
    assert len(honest.attacks) == 0
    sized = {"partition.records_per_client": 100}
    assert run(small(sized)).weights_sha256 == run(small({**sized, "attacks": []})).weights_sha256


def test_an_attacker_that_is_hardly_ever_chosen_is_inconclusive(run, small):
    crowd = {"kind": "iid", "clients": 20, "labels": None}
    results = run(small({"partition": crowd, "strategy.fraction": 0.05, "rounds": 3}))
    assert [(each.verdict, each.score) for each in results.attacks] == [("inconclusive", None)] * 2


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({}, {"target_class": 10}, "attacks.0.target_class: the data has no class 10"),
        ({}, {"victim_records": 500}, "attacks.0.victim_records: .* are missing"),
        ({}, {"observer": "server"}, "attacks.0.observer"),
        ({"rounds": 2}, {}, "3 rounds or more"),
        ({"strategy.name": "standalone"}, {}, "standalone"),
        ({"partition.labels": [[0, 3], [3]]}, {}, "holds nothing but class 3"),
    ],
)
def test_bad_input_is_refused(run, small, overrides, options, message):
    with pytest.raises(InputError, match=message):
        run(small(overrides, **options))


def test_a_table_is_refused(run, small, blobs):
    with pytest.raises(InputError, match="not images"):
        run(small({"data.path": blobs(classes=10)}))


def test_the_classifier_accepts_unseen_digits_of_the_class_and_nothing_else(mnist):
    generator = np.random.default_rng(0)
    rows = generator.permutation(len(mnist))
    known, unseen = mnist.take(rows[:4000]), mnist.take(rows[4000:])
    classifier = ClassClassifier(known, 3, generator)
    threes = unseen.x[unseen.y == 3]
    assert classifier.accepts(threes).mean() == pytest.approx(classifier.recall, abs=0.08)
    assert classifier.recall > 0.85
    assert classifier.accepts(threes.mean(axis=0, keepdims=True)).all()
    assert classifier.accepts(unseen.x[unseen.y != 3]).mean() < 0.02
    noise = generator.uniform(size=(200, 1, 28, 28)).astype(np.float32)
    blotches = torch.nn.functional.avg_pool2d(torch.from_numpy(noise), 5, 1, 2).numpy()
    shuffled = generator.permuted(threes.reshape(len(threes), -1), axis=1).reshape(threes.shape)
    plain = np.stack([0 * threes[0], known.x.mean(axis=0), known.x[known.y > 4].mean(axis=0)])
    for images in (noise, blotches, shuffled, plain, 1 - threes):
        assert not classifier.accepts(images).any()


def test_the_scenario_under_dp_plans_a_record_guarantee():
    epsilons = {
        (g.unit, g.observer): g.epsilon
        for g in check(load_scenario("gan_under_dp")).privacy.guarantees
    }
    assert epsilons["record", "participant"] == pytest.approx(2, rel=0.05)


@pytest.mark.large_data
def test_a_face_is_drawn(tmp_path):
    overrides = {"attacks.0.generators": 8, "rounds": 7}
    results = fedpriv.simulate("faces_gan", overrides=overrides, out=tmp_path / "run", report=False)
    assert saved(results, "reconstructions").shape[1:] == (1, 112, 92)
    assert results.attacks[0].verdict == "leaks"
    assert "person s5" in results.attacks[0].summary
