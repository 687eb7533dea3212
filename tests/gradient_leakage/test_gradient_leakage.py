import csv
import os

import numpy as np
import pytest

from fedpriv.errors import InputError, RunError

CNN = {"model.name": "shokri_cnn"}


@pytest.fixture
def attack(run):
    """Attack one step on `batch` digits. Returns the result, and a reader of its arrays."""

    def simulate(batch, overrides=None, **options):
        settings = {
            "partition.records_per_client": batch,
            "training.batch_size": batch,
            "attacks": [
                options if "factory" in options else {"name": "gradient_leakage", **options}
            ],
        }
        results = run("pixels_in_gradients", overrides=settings | (overrides or {}))
        result = results.attacks[0]

        def read(key):
            path = results.folder / result.files[key]
            return (
                np.load(path)
                if path.suffix == ".npy"
                else list(csv.DictReader(path.read_text().splitlines()))
            )

        return result, read

    return simulate


@pytest.mark.parametrize("strategy", ["fedavg", "dssgd"])
@pytest.mark.parametrize(("attacker", "victim"), [(1, 0), (0, 1)])
def test_a_participant_reads_a_digit_from_the_global_models(attack, strategy, attacker, victim):
    overrides = {"strategy.name": strategy, "rounds": 2}
    result, read = attack(1, overrides, attacker=attacker, victim=victim)
    error = np.square(read("originals").astype(float) - read("reconstructions")).mean()
    assert error < 1e-8
    assert result.metrics["psnr"] >= 80
    assert (result.verdict, result.score, result.metrics["label_accuracy"]) == ("leaks", 1, 1)


def test_each_round_gives_away_another_digit(attack):
    result, read = attack(40, {"training.batch_size": 1, "rounds": 5})
    recovered = {row["record"] for row in read("matches") if row["recovered"] == "1"}
    assert len(recovered) >= 4
    assert result.score == len(recovered) / 40


def test_dp_sgd_leaves_nothing_to_read(attack):
    for seed in range(10):
        result, _ = attack(1, {"seed": seed, "privacy.dp_sgd.target_epsilon": 1})
        assert result.verdict != "leaks"
        assert result.score == 0
        assert result.metrics["psnr"] < 15


def test_token_noise_does_not_stop_it(attack):
    assert attack(1, {"privacy.dp_sgd.noise_multiplier": 0.0005})[0].score == 1


@pytest.mark.parametrize(
    "selective", [{}, {"select": "random"}, {"bound": 0.001}], ids=["largest", "random", "clamped"]
)
def test_a_tenth_of_the_gradient_holds_the_ink(attack, selective):
    result, read = attack(1, {"privacy.selective": {"upload_fraction": 0.1, **selective}})
    original, guess = read("originals"), read("matched")
    assert np.mean(np.abs(original - guess)[original > 0] < 1e-4) >= 0.95
    assert result.metrics["exact_ink"] >= 0.95


def test_a_batch_of_eight_is_unmixed_with_eight_guesses(attack):
    results = [attack(8, {"seed": seed}, observer="server")[0] for seed in range(10)]
    whole = [result for result in results if result.score == 1]
    assert len(whole) >= 9
    assert all(result.metrics["guesses"] == 8 for result in results)
    assert all(result.metrics["label_accuracy"] == 1 for result in whole)


@pytest.mark.parametrize(
    ("overrides", "observer"),
    [
        (
            {"training": {"batch_size": 1, "steps": 4, "momentum": 0.9, "weight_decay": 0.01}},
            "server",
        ),
        ({"privacy.secure_aggregation": True}, "server"),
        ({"partition.clients": 3}, "participant"),
    ],
    ids=["local steps", "secure aggregation", "three clients"],
)
def test_small_mixtures_hide_nothing(attack, overrides, observer):
    assert attack(4, overrides, observer=observer)[0].score == 1


def test_rows_of_a_table_are_recovered(attack, blobs):
    result, read = attack(3, {"data": {"path": blobs(features=20)}, "model.name": "mlp"})
    assert result.verdict == "leaks"
    assert read("matched") == pytest.approx(read("originals"), abs=1e-3)


@pytest.mark.parametrize("steps", [1, 3])
def test_inversion_recovers_a_digit_from_a_convolutional_model(attack, steps):
    overrides = CNN | {"training.steps": steps, "seed": 1}
    result, _ = attack(1, overrides, iterations=150)
    assert result.method == "inversion"
    assert (result.verdict, result.metrics["label_accuracy"]) == ("leaks", 1)


def test_inversion_of_noise_recovers_nothing(attack):
    overrides = CNN | {"privacy.dp_sgd.noise_multiplier": 1000}
    result, _ = attack(1, overrides, method="inversion", iterations=40, observer="server")
    assert result.score == 0
    assert result.verdict != "leaks"


@pytest.mark.large_data
def test_inversion_recovers_photographs(attack):
    data = {"data": {"path": f"{os.environ['FEDPRIV_DATA']}/cifar100-sample.npz"}}
    results = [
        attack(1, CNN | data | {"seed": seed}, method="inversion", iterations=250)[0]
        for seed in range(3)
    ]
    assert np.median([result.metrics["psnr"] for result in results]) >= 20


def test_a_mixture_that_it_cannot_take_apart_is_not_passed(attack):
    # 200 records narrow the interval enough for not_detected, had the attack not owned up.
    result, _ = attack(200, {"model.name": "logistic", "training.batch_size": 12})
    assert (result.score, result.verdict) == (0, "inconclusive")
    assert any("inversion" in note for note in result.notes)


def test_a_large_noised_update_is_not_detected(attack):
    result, _ = attack(200, {"privacy.dp_sgd.target_epsilon": 1})
    assert result.verdict == "not_detected"
    assert result.bound >= result.score


@pytest.mark.parametrize(
    ("batch", "overrides"), [(1, {"rounds": 0}), (1, {"training.learning_rate": 0}), (100, CNN)]
)
def test_an_attack_that_cannot_run_is_inconclusive(attack, batch, overrides):
    result, _ = attack(batch, overrides)
    assert (result.verdict, result.score) == ("inconclusive", None)


@pytest.mark.parametrize(
    ("batch", "overrides", "options", "message"),
    [
        (1, CNN, {"method": "analytic"}, "attacks.0.method: .* Use method: inversion"),
        (100, {}, {"method": "inversion"}, "attacks.0.method: .* at most 64"),
        (1, {}, {"observer": "public"}, "attacks.0.observer"),
    ],
)
def test_a_method_that_does_not_apply_is_refused(attack, batch, overrides, options, message):
    with pytest.raises(InputError, match=message):
        attack(batch, overrides, **options)


FIXED_GUESS = """
import numpy as np
from fedpriv.threat import Attack
from fedpriv.threat.reconstruction import ReconstructionGuess, ReconstructionQuestion

class Fixed(Attack):
    def question(self):
        return ReconstructionQuestion()

    def guess(self, view, challenge):
        return ReconstructionGuess(records=np.load({path!r}))
"""


@pytest.fixture
def judge(attack, tmp_path):
    """Have the judge score fixed guesses at a victim with 20 of the given images."""

    def score(images, guesses):
        np.savez(tmp_path / "images.npz", x=images, y=np.arange(len(images)) % 2)
        np.save(tmp_path / "guesses.npy", guesses)
        (tmp_path / "fixed.py").write_text(FIXED_GUESS.format(path=str(tmp_path / "guesses.npy")))
        data = {"data": {"path": str(tmp_path / "images.npz")}}
        return attack(20, data, factory=f"{tmp_path}/fixed.py:Fixed", observer="server")

    return score


def test_plain_guesses_recover_nothing_even_where_they_reach_30_db(judge):
    generator = np.random.default_rng(0)
    dim = generator.integers(0, 8, size=(200, 8, 8), dtype=np.uint8)
    mean = dim.mean(axis=0)[None] / 255
    look_alikes = generator.integers(0, 8, size=(17, 1, 8, 8)) / 255
    result, _ = judge(dim, [mean, 0 * mean, generator.uniform(size=mean.shape), *look_alikes])
    assert result.metrics["best_psnr"] > 30
    assert (result.score, result.verdict) == (0, "inconclusive")


def test_guesses_are_matched_one_to_one_and_surplus_ones_ignored(judge):
    images = np.random.default_rng(0).integers(0, 256, size=(200, 8, 8), dtype=np.uint8)
    _, read = judge(images, np.zeros((20, 1, 8, 8)))
    members = read("originals")
    assert judge(images, members)[0].score == 1
    assert judge(images, members[[0] * 20])[0].score == 1 / 20
    assert judge(images, np.concatenate([0 * members, members]))[0].score == 0


def test_guessing_records_at_random_from_the_data_is_no_leak(judge):
    images = np.random.default_rng(0).integers(0, 256, size=(200, 8, 8), dtype=np.uint8)
    result, _ = judge(images, images[:20, None] / 255)
    assert result.chance > 0.05
    assert result.verdict != "leaks"


def test_malformed_guesses_never_pass(judge):
    images = np.random.default_rng(0).integers(0, 256, size=(200, 8, 8), dtype=np.uint8)
    assert judge(images, np.full((1, 1, 8, 8), np.nan))[0].score is None
    with pytest.raises(RunError, match="shape"):
        judge(images, np.zeros((1, 64)))
