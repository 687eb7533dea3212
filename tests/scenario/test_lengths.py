"""A run that would never end is refused before any work, with the limit in the message."""

import pytest

from fedpriv.errors import InputError
from fedpriv.scenario import load_scenario

BASE = {"data": {"name": "mnist-5k"}, "model": {"name": "mlp"}}


@pytest.mark.parametrize(
    ("overrides", "limit"),
    [
        ("rounds=1e12", "rounds: .* 1,000,000"),
        ("rounds=1e17", "rounds: .* 1,000,000"),
        ("rounds=1e30", "rounds: .* 64 bits"),
        ("training.epochs=1000000000000", "limit is 1,000,000,000"),
        ("training.steps=1e12", "limit is 1,000,000,000"),
        ("training.steps=1e12 strategy.fraction=1e-9", "limit is 1,000,000,000"),
        ("rounds=1e5 training.steps=1e5", "limit is 1,000,000,000"),
        ("rounds=1e4 training.epochs=1e5 partition.records_per_client=640", "one client"),
        ("rounds=1e5 training.steps=1e3 partition.clients=1000", "limit is 10,000,000,000"),
        ("privacy.delta=1e-300", r"privacy\.delta: .* 1e-200"),
        (f"model.hidden=[{'1,' * 1001}]", r"model\.hidden: .* 1,000"),
    ],
    ids=lambda text: text[:40],
)
def test_absurd_counts(overrides, limit):
    with pytest.raises(InputError, match=limit):
        load_scenario(BASE, overrides.split())


@pytest.mark.parametrize(
    "overrides",
    [
        "rounds=1e6 training.steps=1000",
        "rounds=0 training.epochs=1e12",
        "rounds=1e5 training.steps=1e3 partition.clients=1000 strategy.fraction=0.001",
        "privacy.delta=1e-200 training.batch_size=1e12 evaluate_every=1e12",
    ],
)
def test_long_runs_that_end_are_accepted(overrides):
    load_scenario(BASE, overrides.split()).check_length([100, 100])


def test_epochs_are_counted_again_once_the_clients_sizes_are_known():
    scenario = load_scenario(BASE, ["rounds=1000", "training={epochs: 10000, batch_size: 10}"])
    scenario.check_length([10, 1000])
    with pytest.raises(InputError, match="1,010,000,000 steps for one client"):
        scenario.check_length([10, 1001])
