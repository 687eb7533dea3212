import numpy as np
import pytest

import fedpriv
from fedpriv.experiments.from_scenario import prepare
from fedpriv.federation.server import Server


@pytest.fixture
def devices(small):
    """A scenario of 20 small clients, with these keys under `privacy.client_dp`."""

    def scenario(client_dp, *, privacy=(), clients=20, **sections):
        secure = {"secure_aggregation": client_dp.get("noise_at") == "distributed"}
        noise = {} if "target_epsilon" in client_dp else {"noise_multiplier": 2.0}
        return small(
            partition={"clients": clients, "records_per_client": 5},
            privacy={"client_dp": noise | client_dp, **secure, **dict(privacy)},
            **sections,
        )

    return scenario


@pytest.fixture
def experiment():
    return lambda scenario: prepare(fedpriv.load_scenario(scenario)).experiment


@pytest.fixture
def watched(run, monkeypatch):
    """Simulate, and also give each round's change to the model, and the ledger."""
    train_round, changes, ledgers = Server._train_round, [], []

    def watching(server, grid, number):
        before = server.weights.astype(np.float64)
        train_round(server, grid, number)
        changes.append(server.weights - before)
        ledgers.append(server.ledger)

    monkeypatch.setattr(Server, "_train_round", watching)

    def simulate(scenario):
        changes.clear()
        return run(scenario), np.array(changes), ledgers[-1]

    return simulate
