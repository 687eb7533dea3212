"""`fedpriv epsilon` and `fedpriv calibrate`, and the ledger of a real run."""

import json

import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution as reference
from scipy.special import ndtri
from typer.testing import CliRunner

from fedpriv.cli import app

STEPS = "--sample-rate 0.02 --steps 5000 --delta 1e-5"


def invoke(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def answer(command):
    result = invoke(f"{command} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def distribution(noise, rate, steps):
    step = reference.from_gaussian_mechanism(
        noise, sampling_prob=rate, value_discretization_interval=5e-4
    )
    return step.self_compose(steps)


@pytest.fixture
def write(tmp_path, blobs):
    """Write a scenario of two unequal clients, and return its path."""

    def scenario(privacy, **sections):
        path = tmp_path / "scenario.yaml"
        keys = {
            "rounds": 5,
            "data": {"path": blobs(records=800)},
            "partition": {"records_per_client": [49, 400]},
            "model": {"name": "logistic"},
            "training": {"batch_size": 20},
            "privacy": privacy,
        }
        path.write_text(json.dumps(keys | sections))
        return path

    return scenario


def test_epsilon_in_both_directions():
    assert 8.4718 <= answer(f"epsilon --noise-multiplier 1.056 {STEPS}")["epsilon"] < 8.5
    found = answer(f"epsilon --target-epsilon 10 --accountant advanced {STEPS}")
    assert found["noise_multiplier"] == pytest.approx(37.84, rel=1e-3)
    assert (9.99 < found["epsilon"] <= 10, found["accountant"]) == (True, "advanced")
    assert "ε = 8.49" in invoke(f"epsilon --noise-multiplier 1.056 {STEPS}").stdout


def test_extreme_noise_gives_no_guarantee_a_warning_or_a_small_epsilon():
    assert answer(f"epsilon --noise-multiplier 0 {STEPS}")["epsilon"] is None
    assert "No guarantee" in invoke(f"epsilon --noise-multiplier 0 {STEPS}").stdout
    assert "vacuous" in invoke(f"epsilon --noise-multiplier 0.05 {STEPS} --json").stderr
    assert 0 < answer(f"epsilon --noise-multiplier 1000 {STEPS}")["epsilon"] < 0.01
    assert answer("epsilon --noise-multiplier 1 --sample-rate 0.1 --steps 0")["epsilon"] == 0


@pytest.mark.parametrize("noise", ["1e-300", "1e-90", "1e-5", "1e12", "1e300"])
@pytest.mark.parametrize("accountant", ["prv", "rdp", "naive"])
@pytest.mark.parametrize("rate", ["1e-300", "0.999999999", "1"])
def test_absurd_values_still_give_an_answer(noise, accountant, rate):
    options = f"--noise-multiplier {noise} --accountant {accountant} --sample-rate {rate}"
    epsilon = answer(f"epsilon {options} --steps 1000")["epsilon"]
    assert epsilon is None or epsilon >= 0


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("", "exactly one"),
        ("--noise-multiplier 1 --target-epsilon 1", "exactly one"),
        ("--noise-multiplier nan", "--noise-multiplier"),
        ("--noise-multiplier -1", "--noise-multiplier"),
        ("--target-epsilon 0", "--target-epsilon"),
        ("--target-epsilon 1e-9 --accountant naive", "--target-epsilon"),
        ("--target-epsilon 1 --sample-rate 1.5", "--sample-rate"),
        ("--target-epsilon 1 --sample-rate nan", "--sample-rate"),
        ("--target-epsilon 1 --steps -3", "--steps"),
        ("--noise-multiplier 1 --delta 1", "--delta"),
        ("--noise-multiplier 1 --accountant moments", "--accountant"),
    ],
)
def test_epsilon_names_the_bad_option(options, named):
    result = invoke(f"epsilon {STEPS} {options}")
    assert (result.exit_code, named in result.stderr) == (2, True)


@pytest.mark.parametrize(("batch", "rates"), [(1, [1 / 49, 1 / 400]), (64, [1, 0.16])])
def test_the_ledger_of_a_run_with_unequal_clients_agrees_with_dp_accounting(
    run, write, batch, rates
):
    path = write({"dp_sgd": {"noise_multiplier": 0.9}}, training={"batch_size": batch}, rounds=2)
    privacy = run(path).privacy
    assert [client.sample_rate for client in privacy.clients] == rates
    for client in privacy.clients:
        assert client.steps == 2 * -(-client.records // batch)
        expected = distribution(0.9, client.sample_rate, client.steps).get_epsilon_for_delta(1e-5)
        assert client.epsilon == pytest.approx(expected, rel=5e-3)
    assert privacy.guarantee("record", "server").epsilon == privacy.clients[0].epsilon


def test_calibrating_one_unsampled_step_gives_the_closed_form(write):
    path = write({"dp_sgd": {"target_epsilon": 1}}, rounds=1, training={"batch_size": 400})
    found = answer(f"calibrate {path} --max-advantage 0.3829")
    assert found["noise_multiplier"] == pytest.approx(1, abs=1e-3)
    found = answer(f"calibrate {path} --max-tpr 0.1 --at-fpr 0.01")
    assert found["noise_multiplier"] == pytest.approx(1 / (ndtri(0.1) - ndtri(0.01)), rel=1e-3)


def test_each_clients_noise_agrees_with_dp_accounting_and_the_override_applies_it(write):
    path = write({"dp_sgd": {"target_epsilon": 1}})
    found = answer(f"calibrate {path} --max-advantage 0.2")
    for client in found["clients"]:
        theirs = distribution(client["noise_multiplier"], client["sample_rate"], client["steps"])
        assert 0.199 < theirs.get_delta_for_epsilon(0) <= 0.2
    small, large = (client["noise_multiplier"] for client in found["clients"])
    assert found["noise_multiplier"] == small > large
    assert f"--set {found['set']}" in invoke(f"calibrate {path} --max-advantage 0.2").stdout
    applied = answer(f"check {path} --set {found['set']}")["privacy"]["guarantees"][0]
    assert applied["epsilon"] == found["epsilon"]
    assert 0.199 < applied["max_advantage"] <= 0.2


def test_calibrating_client_dp_for_each_unit(write):
    central = write({"client_dp": {"noise_multiplier": 1}}, rounds=4)
    participant = answer(f"calibrate {central} --max-advantage 0.3829")
    assert (participant["unit"], participant["observer"]) == ("participant", "participant")
    assert participant["noise_multiplier"] == pytest.approx(2, rel=1e-3)
    for options in ("--unit record", "--set privacy.client_dp.noise_at=client"):
        replaced = answer(f"calibrate {central} --max-advantage 0.3829 {options}")
        assert replaced["noise_multiplier"] == pytest.approx(4, rel=1e-3)


def test_calibrate_warns_of_a_malicious_server_that_calls_a_client_more_often(write):
    local = {"client_dp": {"noise_multiplier": 1, "noise_at": "client"}}
    path = write(local, rounds=4, strategy={"fraction": 0.5, "min_separation": 2})
    command = f"calibrate {path} --max-advantage 0.3829"
    assert answer(command)["malicious_server"]["max_advantage"] == pytest.approx(0.5205, abs=1e-3)
    assert "--malicious-server" in invoke(command).stdout
    command += " --malicious-server"
    assert answer(command)["noise_multiplier"] == pytest.approx(4, rel=1e-3)
    assert "--malicious-server" not in invoke(command).stdout


def test_a_person_of_three_records_needs_three_times_the_noise(write, tmp_path):
    rng, table = np.random.default_rng(0), tmp_path / "visits.csv"
    rows = [f"{rng.normal():.3f},p{i // 3},{i % 2}" for i in range(300)]
    table.write_text("\n".join(["reading,patient,ill", *rows]))
    path = write(
        {"dp_sgd": {"noise_multiplier": 1}},
        data={"path": str(table), "label": "ill", "person": "patient"},
        partition={"clients": 1},
        training={"batch_size": 1000},
        rounds=1,
    )
    found = answer(f"calibrate {path} --max-advantage 0.3829 --unit person")
    assert found["noise_multiplier"] == pytest.approx(3, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("", "either --max-advantage"),
        ("--max-tpr 0.1", "either --max-advantage"),
        ("--max-advantage 1", "--max-advantage"),
        ("--max-advantage 1e-12", "--max-advantage"),
        ("--max-tpr 0.01 --at-fpr 0.01", "--max-tpr"),
        ("--max-tpr 0.5 --at-fpr 0", "--at-fpr"),
        ("--max-advantage 0.1 --observer server", "server adds the noise"),
        ("--max-advantage 0.1 --unit person", "data.person"),
        ("--max-advantage 0.1 --set privacy.client_dp=null", "privacy.dp_sgd"),
        ("--max-advantage 0.1 --set rounds=0", "rounds"),
        ("--max-advantage 0.1 --malicious-server", "against the server"),
        ("--max-advantage 0.1 --malicious-server --observer public", "--malicious-server"),
    ],
)
def test_calibrate_says_what_is_wrong(write, options, named):
    result = invoke(f"calibrate {write({'client_dp': {'noise_multiplier': 1}})} {options}")
    assert (result.exit_code, named in result.stderr) == (2, True)
