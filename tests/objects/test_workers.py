"""Objects that a script or a notebook defines reach other processes, and give equal results."""

import json
import subprocess
import sys

import pytest

HELPER = """
def scaled(layer, factor):
    return factor * layer
"""
SCRIPT = """
import json, sys
import numpy as np, pandas as pd, torch
from flwr.serverapp.strategy import FedAvgM
from torch import nn

import fedpriv
from fedpriv.federation.clients import SequentialClients
from fedpriv.mechanisms import Defence
from fedpriv.tasks import Classification
from fedpriv.threat import Attack, AttackOptions
from fedpriv.threat.membership import MembershipGuess, MembershipQuestion

sys.path.insert(0, "helpers")
import helper
sys.path.remove("helpers")

SMOOTHING = 0.1

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = nn.Linear(4, 8), nn.Linear(8, 2)

    def forward(self, x):
        return self.outer(self.inner(x).tanh())

class Cautious(SequentialClients):
    def local_update(self, download, start, streams):
        update, events = super().local_update(download, start, streams)
        return update / 2, events

class Shrinking(Defence):
    def __init__(self, factor):
        self.factor = factor

    def protect(self, update, turn):
        return {name: helper.scaled(layer, self.factor) for name, layer in update.items()}

class OwnTask(Classification):
    pass

class Sure(Attack):
    class Options(AttackOptions):
        scale: float = 1.0

    def question(self):
        return MembershipQuestion()

    def guess(self, view, challenge):
        logits = view.network.logits(challenge.candidates.x)
        return MembershipGuess(scores=self.options.scale * logits.max(1).values.numpy())

frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 4)), columns=list("abcd"))
torch.manual_seed(0)
scenario = {
    "rounds": 2,
    "data": {"frame": frame.assign(y=frame.a + frame.b > frame.c), "label": "y", "task": OwnTask},
    "partition": {"clients": 4, "records_per_client": 40},
    "model": Net(),
    "training": {
        "loss": lambda z, y: nn.functional.cross_entropy(z, y, label_smoothing=SMOOTHING),
        "clients": "__main__:Cautious",
    },
    "strategy": FedAvgM(server_momentum=0.5),
    "privacy": {"defence": Shrinking(0.9)},
    "attacks": [{"factory": Sure, "scale": 2.0}],
}
elsewhere = {"ray": "local", "workers": 1}
found = [fedpriv.simulate(scenario, out=f"here{n}", workers=n, report=False) for n in (1, 2)]
found.append(fedpriv.simulate(scenario, out="there", report=False, **elsewhere))
swept = fedpriv.sweep(scenario | {"sweep": {"seeds": [0]}}, out="sweep", **elsewhere)
assert not swept.failed, swept.failed
found.append(swept.runs[0].results)
assert Net.forward.__globals__ is globals() and Sure.guess.__globals__ is globals()
print(json.dumps([[each.weights_sha256, each.attacks[0].score] for each in found]))
"""


@pytest.mark.statistical
@pytest.mark.runtime
def test_objects_of_a_script_give_the_same_results_on_workers_and_on_ray(tmp_path):
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers" / "helper.py").write_text(HELPER)
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    here, forked, there, swept = json.loads(done.stdout.splitlines()[-1])
    assert here == forked == there == swept and here[1] is not None
