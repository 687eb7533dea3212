"""Audits of real federations: sound mechanisms stand, and planted faults are refuted."""

import csv
import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from fedpriv.cli import app
from fedpriv.errors import InputError
from fedpriv.judge.audit.bounds import corrected, epsilon_lower, tallies
from fedpriv.mechanisms import gaussian

RECORD = {"name": "audit", "observer": "server", "canaries": 3000}
PARTICIPANT = {"name": "audit", "unit": "participant", "observer": "public", "canaries": 200}


def scenario(attack, privacy, **sections):
    return {
        "rounds": 10,
        "data": {"name": "mnist-5k"},
        "partition": {"clients": 2, "records_per_client": 100},
        "model": {"name": "logistic"},
        "training": {"learning_rate": 0.1, "batch_size": 20, "steps": 1},
        "privacy": privacy,
        "attacks": [attack],
        **sections,
    }


def record_scenario(**attack):
    return scenario(RECORD | attack, {"dp_sgd": {"target_epsilon": 2}})


def participant_scenario(noise_at, **attack):
    privacy = {"client_dp": {"target_epsilon": 1.5, "noise_at": noise_at}}
    return scenario(PARTICIPANT | attack, privacy, rounds=2)


def quarter_of_the_noise(monkeypatch):
    real = gaussian.add_noise
    monkeypatch.setattr(
        gaussian, "add_noise", lambda total, scale, rng: real(total, scale / 4, rng)
    )


def no_clipping(monkeypatch):
    monkeypatch.setattr(gaussian, "clip_factors", lambda norms, _: torch.ones_like(norms))


def same_noise_at_every_step(monkeypatch):
    real = gaussian.add_noise
    monkeypatch.setattr(
        gaussian, "add_noise", lambda total, scale, _: real(total, scale, np.random.default_rng(0))
    )


def test_one_gaussian_step_is_audited_to_about_half_its_epsilon(run):
    only_audit = {"attacks": [RECORD | {"canaries": 20_000}]}
    runs = [run("audit_record", overrides=only_audit | {"seed": seed}) for seed in range(5)]
    median = {
        name: np.median([results.attacks[0].metrics[name] for results in runs])
        for name in ("epsilon_lower", "epsilon_lower_gaussian", "epsilon_estimate")
    }
    assert 2.2 <= median["epsilon_lower"] < median["epsilon_lower_gaussian"] < 4.89
    assert median["epsilon_lower_gaussian"] >= 2.9
    assert median["epsilon_estimate"] == pytest.approx(4.89, rel=0.15)
    audit = runs[0].attacks[0]
    assert audit.metrics["epsilon_proved"] == runs[0].privacy.guarantee("record", "server").epsilon
    assert (audit.level, audit.verdict, audit.refuted) == ("record", "leaks", False)
    with (runs[0].folder / audit.files["scores"]).open() as file:
        rows = list(csv.DictReader(file))
    scores, heads = (np.array([float(row[key]) for row in rows]) for key in ("score", "member"))
    recomputed = max(corrected(epsilon_lower, tallies(scores, heads == 1), 1e-6, 0.95))
    assert recomputed == pytest.approx(audit.score)


@pytest.mark.parametrize("observer", ["server", "participant"])
def test_many_sampled_rounds_at_epsilon_8_give_a_bound_of_2(run, observer):
    attack = RECORD | {"observer": observer, "canaries": 5000}
    (audit,) = run(scenario(attack, {"dp_sgd": {"target_epsilon": 8}}, rounds=50)).attacks
    assert 2 <= audit.score < audit.bound <= 8


def test_real_gradients_on_some_coordinates_do_not_drown_the_rest(run):
    # Every weight of the model has a canary, those of the busiest pixels too.
    large = {"partition": {"clients": 1, "records_per_client": 4000}, "rounds": 1}
    sound = scenario(RECORD | {"canaries": 7850}, {"dp_sgd": {"noise_multiplier": 1}}, **large)
    (audit,) = run(sound | {"training": {"batch_size": 4000}}).attacks
    assert 1.2 < audit.score < audit.bound


def test_canary_clients_give_a_positive_bound_at_epsilon_8(run):
    smaller = {"attacks.0.canaries": 300, "partition.clients": 20, "rounds": 16}
    (audit,) = run("audit_participant", overrides=smaller).attacks
    assert (audit.level, audit.victim, audit.verdict) == ("participant", None, "leaks")
    assert 0.5 < audit.score < audit.bound <= 8


@pytest.mark.parametrize("fault", [quarter_of_the_noise, no_clipping, same_noise_at_every_step])
def test_a_fault_in_dp_sgd_is_refuted(run, monkeypatch, fault):
    fault(monkeypatch)
    results = run(record_scenario())
    assert results.attacks[0].refuted
    assert "proved ε" in results.attacks[0].summary
    assert not results.passed


@pytest.mark.parametrize("fault", [quarter_of_the_noise, no_clipping])
@pytest.mark.parametrize(("noise_at", "observer"), [("server", "public"), ("client", "server")])
def test_a_fault_in_client_dp_is_refuted(run, monkeypatch, fault, noise_at, observer):
    fault(monkeypatch)
    (audit,) = run(participant_scenario(noise_at, observer=observer, canaries=600)).attacks
    assert audit.refuted


def test_a_server_that_reuses_its_noise_is_refuted(run, monkeypatch):
    same_noise_at_every_step(monkeypatch)
    sampled = {"strategy": {"fraction": 0.5}, "rounds": 8}
    (audit,) = run(participant_scenario("server", observer="participant") | sampled).attacks
    assert audit.refuted


@pytest.mark.parametrize(
    "sound",
    [
        record_scenario(),
        record_scenario(observer="public", method="gradient"),
        record_scenario() | {"training": {"optimizer": "adam", "batch_size": 50}},
        record_scenario() | {"strategy": {"name": "dssgd"}},
        scenario(RECORD, {"dp_sgd": {"target_epsilon": 2, "clipping": "batch"}}),
        scenario(RECORD, {"dp_sgd": {"target_epsilon": 2}, "secure_aggregation": True}),
        scenario(RECORD, {"dp_sgd": {"target_epsilon": 2}, "selective": {"upload_fraction": 0.3}}),
        participant_scenario("server"),
        participant_scenario("server", observer="participant"),
        participant_scenario("client", observer="server"),
        participant_scenario("client", observer="participant"),
        scenario(
            PARTICIPANT | {"observer": "server", "canaries": 50},
            {
                "selective": {
                    "upload_fraction": 0.1,
                    "select": "sparse_vector",
                    "epsilon_per_parameter": 0.001,
                }
            },
            rounds=1,
        ),
    ],
)
def test_a_sound_mechanism_is_not_refuted(run, sound):
    (audit,) = run(sound).attacks
    assert 0 <= audit.score <= audit.bound <= 2
    assert not audit.refuted


@pytest.mark.parametrize(
    "exposed",
    [
        scenario(RECORD, {}, training={"batch_size": 200}, rounds=2),
        scenario(RECORD, {"selective": {"upload_fraction": 0.5}}, training={}, rounds=1),
        participant_scenario("server", observer="server"),
        scenario(PARTICIPANT | {"observer": "server"}, {"secure_aggregation": True}, rounds=1),
        scenario(
            {"name": "audit", "observer": "public", "canaries": 500},
            {},
            training={"learning_rate": 0.3, "batch_size": 32, "epochs": 3},
        ),
    ],
    ids=["no defence", "top-k", "the server's own noise", "secure aggregation", "inputs"],
)
def test_without_a_guarantee_the_canaries_are_plain_to_see(run, exposed):
    (audit,) = run(exposed).attacks
    assert audit.score > 2.5
    assert (audit.bound, audit.metrics["epsilon_estimate"], audit.refuted) == (None, None, False)


@pytest.mark.parametrize("method", ["gradient", "input"])
def test_a_model_that_never_moves_shows_nothing(run, method):
    attack = {"name": "audit", "observer": "server", "method": method}
    (audit,) = run(scenario(attack, {}, training={"learning_rate": 0}, rounds=1)).attacks
    assert (audit.score, audit.verdict) == (0, "inconclusive")


def test_an_observer_that_sees_nothing_is_inconclusive(run):
    (audit,) = run(record_scenario() | {"strategy": {"name": "standalone"}, "rounds": 1}).attacks
    assert (audit.score, audit.verdict) == (None, "inconclusive")


def test_a_refuted_claim_exits_3_and_still_writes_results(tmp_path):
    attacks = "attacks=[{name: audit, observer: server, claimed_epsilon: 1}]"
    arguments = ["simulate", "audit_record", "--set", attacks, "--workers", "1"]
    result = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path / "run")])
    assert result.exit_code == 3
    assert json.loads((tmp_path / "run" / "results.json").read_text())["attacks"][0]["refuted"]


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ({"canaries": 8000}, r"attacks\.0\.canaries: each of the 8,000"),
        ({"canaries": 3}, r"attacks\.0\.canaries"),
        ({"unit": "participant", "method": "input"}, r"attacks\.0\.method"),
        ({"observer": "public", "canaries": 100_000}, "are missing"),
    ],
)
def test_an_impossible_audit_is_refused_before_training(run, attack, message):
    with pytest.raises(InputError, match=message):
        run(record_scenario(**attack))
