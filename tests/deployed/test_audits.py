"""The canary audit refutes a fault in each mechanism, and lets the sound one stand."""

from dataclasses import replace

import pytest
import torch

from fedpriv.accounting import Blt
from fedpriv.mechanisms import gaussian
from fedpriv.mechanisms.aggregators import DistributedNoise, ServerNoise

MECHANISMS = {
    "distributed": ({"noise_at": "distributed"}, {"fraction": 0.5}, 2, "server"),
    "correlated": ({"correlated": True}, {"fraction": 0.25, "min_separation": 4}, 60, "public"),
    "adaptive": ({"adaptive": {"learning_rate": 2, "quantile": 0.9}}, {}, 4, "public"),
}


def shares_of_the_deviation(monkeypatch):
    """Each client adds 1 / n of the deviation, where it owes 1 / n of the variance."""
    real = DistributedNoise.prepare

    def prepare(self, *arguments):
        upload, _ = real(replace(self, shares=self.shares**2), *arguments)
        return upload, self.planned_client_events()

    monkeypatch.setattr(DistributedNoise, "prepare", prepare)


def multiplier_over_the_sensitivity(monkeypatch):
    """The noise is scaled as for a matrix that has been normalised to a sensitivity of 1."""
    real = Blt.correlate

    def correlate(self, fresh, buffers):
        return real(self, fresh / self.sensitivity(60, 4), buffers)

    monkeypatch.setattr(Blt, "correlate", correlate)


def noise_for_the_first_clip_norm(monkeypatch):
    def release(self, total, total_weight, state, streams):
        return replace(real(self, total, total_weight, {}, streams), state=state)

    real = ServerNoise.release
    monkeypatch.setattr(ServerNoise, "release", release)


def no_clipping(monkeypatch):
    monkeypatch.setattr(gaussian, "clip_factors", lambda norms, _: torch.ones_like(norms))


@pytest.fixture
def audit(run, devices):
    def audited(name, epsilon=1.5, canaries=300):
        keys, strategy, rounds, observer = MECHANISMS[name]
        attack = {"name": "audit", "unit": "participant", "observer": observer}
        scenario = devices(
            keys | {"target_epsilon": epsilon},
            clients=10,
            strategy=strategy,
            rounds=rounds,
            evaluate_every=rounds,
            model={"name": "mlp", "hidden": [100]},
            attacks=[attack | {"canaries": canaries}],
        )
        return run(scenario).attacks[0]

    return audited


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("distributed", shares_of_the_deviation),
        pytest.param("correlated", multiplier_over_the_sensitivity, marks=pytest.mark.statistical),
        ("adaptive", noise_for_the_first_clip_norm),
        pytest.param("distributed", no_clipping, marks=pytest.mark.statistical),
    ],
)
def test_a_planted_fault_is_refuted(audit, monkeypatch, name, fault):
    fault(monkeypatch)
    assert audit(name).refuted


@pytest.mark.statistical
@pytest.mark.parametrize("name", MECHANISMS)
def test_the_sound_mechanism_stands(audit, name):
    found = audit(name)
    assert not found.refuted and found.score < found.bound <= 1.5


@pytest.mark.statistical
@pytest.mark.parametrize("name", MECHANISMS)
def test_the_audit_sees_much_of_what_the_proof_allows(audit, name):
    found = audit(name, epsilon=8, canaries=800)
    assert 1 < found.score < found.bound
    assert 0.5 < found.metrics["epsilon_estimate"] / found.bound < 1.15
