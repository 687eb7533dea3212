"""A plugin that plays the server, and `isolate` with a method that only watches."""

import re
from pathlib import Path

import pytest
from torch import nn

from fedpriv import InputError

GUIDE = (Path(__file__).parents[2] / "docs" / "writing-attacks.md").read_text()
[OVERFIT] = re.findall(r"```py\n(.*?)```", GUIDE, flags=re.DOTALL)


@pytest.fixture
def attacked(run, blobs):
    """Twelve clients under secure aggregation, whose records a model can learn by heart."""
    path = blobs(records=1200, features=60, classes=10)

    def attack(keys, **privacy):
        scenario = {
            "rounds": 4,
            "data": {"path": path},
            "partition": {"clients": 12, "records_per_client": 50},
            "model": {"name": "mlp", "hidden": [64]},
            "training": {"learning_rate": 0.3, "batch_size": 25, "epochs": 3},
            "privacy": {"secure_aggregation": True, **privacy},
            "attacks": [{"observer": "server", **each} for each in keys],
        }
        return run(scenario).attacks

    return attack


def test_the_guides_server_wins_by_isolating_and_is_noticed(attacked, code):
    plugin = {"factory": code("Overfit", OVERFIT)}
    mixed, isolated = attacked([plugin | {"id": "mixed"}, plugin | {"isolate": True}])
    assert isolated.tampers and isolated.verdict == "leaks"
    assert isolated.score > mixed.score + 0.15
    assert "different models in 4 of 4 rounds" in " ".join(isolated.noticed)
    assert "different models" not in " ".join(mixed.noticed)


def test_isolating_gives_a_passive_method_the_victims_uploads(attacked):
    passive = {"name": "membership", "method": "trajectory"}
    curious, isolated = attacked([passive | {"id": "curious"}, passive | {"isolate": True}])
    assert (curious.tampers, isolated.tampers) == (False, True)
    assert isolated.score > max(0.85, curious.score + 0.15)


def test_a_game_that_no_malicious_server_can_play_is_refused(attacked):
    with pytest.raises(InputError, match="isolate: a malicious server cannot play audit"):
        attacked([{"name": "audit", "isolate": True}])


def test_a_server_that_is_not_declared_is_refused(attacked, code):
    plugin = {"factory": code("Overfit", OVERFIT.replace("tampers = True", ""))}
    with pytest.raises(InputError, match="Set tampers = True"):
        attacked([plugin | {"isolate": True}])


@pytest.fixture
def gated(run, blobs):
    """A linear model, on which no bundled server picks weights, and too many records to overfit."""
    path = blobs(records=7000, features=12, classes=2)

    def gate(privacy, attack=None):
        scenario = {
            "rounds": 2,
            "data": {"path": path},
            "partition": {"clients": 2, "records_per_client": 1500},
            "model": {"name": "logistic"},
            "training": {"batch_size": 500},
            "privacy": privacy,
            "attacks": [attack or {"name": "membership", "observer": "public"}],
            "limits": {"no_leak": ["record"], "malicious_server": True},
        }
        results = run(scenario)
        return results.limits[0], [each for each in results.attacks if each.tampers]

    return gate


@pytest.mark.parametrize(
    "privacy",
    [
        {},
        {"secure_aggregation": True, "same_model_check": True},
        {"client_dp": {"noise_multiplier": 3, "noise_at": "server"}},
        {"dp_sgd": {"noise_multiplier": [8, 0]}},
    ],
)
def test_no_gate_against_a_malicious_server_passes_without_a_guarantee(gated, privacy):
    limit, malicious = gated(privacy)
    assert (limit.passed, limit.value) == (False, "inconclusive")
    assert "only noise that all clients add" in limit.reason
    assert {each.verdict for each in malicious} == {"inconclusive"}
    assert any("No guarantee holds" in " ".join(each.notes) for each in malicious)


def test_ordinary_weights_do_not_test_a_vacuous_guarantee(gated):
    limit, malicious = gated({"dp_sgd": {"noise_multiplier": 0.01}})
    assert not limit.passed
    assert any("sends ordinary weights" in " ".join(each.notes) for each in malicious)


def test_a_strong_guarantee_passes_the_gate(gated):
    limit, malicious = gated({"dp_sgd": {"target_epsilon": 0.1}})
    assert limit.passed and len(malicious) == 2


def test_a_plugins_failure_clears_nothing_without_a_guarantee(gated, code):
    _, (plugin, *_) = gated({}, {"factory": code("Overfit", OVERFIT), "observer": "server"})
    assert plugin.interval[1] < 0.55
    assert plugin.verdict == "inconclusive"


def test_a_first_layer_that_isolation_blanks_is_named_as_the_cause(run, small):
    class WideAndDeep(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide = nn.Linear(8, 3)
            self.deep = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))

        def forward(self, x):
            return self.wide(x) + self.deep(x)

    attack = {"name": "gradient_leakage", "observer": "server", "isolate": True}
    secure = {"secure_aggregation": True}
    [result] = run(small(model=WideAndDeep(), privacy=secure, attacks=[attack])).attacks
    assert result.verdict == "inconclusive"
    assert "no change in the first dense layer" in result.summary
