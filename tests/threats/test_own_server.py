"""A plugin that plays the server, and `isolate` with a method that only watches."""

import re
from pathlib import Path

import pytest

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
