"""Randomness that the server's own code removes hides nothing from the server."""

import numpy as np
import pytest
import torch

from fedpriv.mechanisms import Defence


def padded(update, seed, sign):
    generator = torch.Generator().manual_seed(seed)
    return {k: v + sign * 50 * torch.randn(v.shape, generator=generator) for k, v in update.items()}


class Pad(Defence):
    """The pad's seed takes the place of the update's last value."""

    def protect(self, update, turn):
        seed = int(torch.randint(100_000, ()))
        upload = padded(update, seed, 1)
        [*upload.values()][-1][-1] = seed
        return upload

    def decode(self, upload, round, client):
        update = padded(upload, int([*upload.values()][-1][-1]), -1)
        [*update.values()][-1][-1] = 0
        return update


class NoiseUnderPad(Pad):
    def protect(self, update, turn):
        return super().protect({k: v + torch.randn_like(v) for k, v in update.items()}, turn)


class DropsAfterPad(NoiseUnderPad):
    def decode(self, upload, round, client):
        update = super().decode(upload, round, client)
        next(iter(update.values()))[::2] = 0
        return update


@pytest.mark.parametrize(
    ("own", "verdict"),
    [(Pad, "leaks"), (NoiseUnderPad, "not_detected"), (DropsAfterPad, "inconclusive")],
)
def test_the_server_attacks_what_lies_under_a_pad(run, tmp_path, own, verdict):
    x = np.random.default_rng(0).normal(size=(4000, 40)).astype(np.float32)
    np.savez(tmp_path / "noise.npz", x=x, y=np.arange(len(x)) % 10)
    scenario = {
        "rounds": 1,
        "data": {"path": str(tmp_path / "noise.npz"), "test_fraction": 0.4},
        "partition": {"clients": 2, "records_per_client": 1000},
        "model": {"name": "mlp", "hidden": [32]},
        "training": {"learning_rate": 0.5, "batch_size": 100, "epochs": 2},
        "attacks": [{"name": "membership", "observer": "server"}],
    }
    (found,) = run(scenario | {"privacy": {"defence": own}}).attacks
    assert found.verdict == verdict
    if own is Pad:
        assert found.score == pytest.approx(run(scenario).attacks[0].score, abs=0.01)
