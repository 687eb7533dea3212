"""An object's digest follows what it does, and not where or when it was defined."""

import pickle
import subprocess
import sys

import pytest
import torch

from fedpriv.usercode import objects
from fedpriv.usercode.fingerprints import fingerprint

CELL = """
import dataclasses, functools, threading
import numpy as np, pandas as pd, torch
from fedpriv.threat import AttackOptions

SCALE, UNUSED, LOCK = 2.0, 1, threading.Lock()
TABLE = pd.DataFrame({"a": [1, 2], "b": ["x", "y"], "c": [[1], [2]]})

@functools.cache
def helper(x, shift=3):
    return [each * SCALE + shift for each in x if each not in {"p", "q", "r"}]

@dataclasses.dataclass
class Base:
    depth: int = 4

    @property
    def twice(self):
        return self.depth + self.depth

def closure(width):
    return lambda: width

class Thing(Base):
    class Options(AttackOptions):
        steps: int = 5

    @torch.no_grad()
    def run(self, UNUSED=None):
        with LOCK:
            return helper(self.UNUSED), TABLE, Thing

thing = Thing()
thing.parts = (torch.tensor([6.0]).bfloat16(), np.array([7]), closure(8))
"""


def digest(source, file="<cell 1>"):
    namespace = {"__name__": "__main__"}
    exec(compile(source, file, "exec"), namespace)
    return fingerprint(namespace["thing"]).digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2.0,", "= 2.5,"),
        ("shift=3", "shift=4"),
        ("each * SCALE", "each / SCALE"),
        ('"r"}', '"s"}'),
        ("int = 4", "int = 9"),
        ("depth + self", "depth * self"),
        ("int = 5", "int = 9"),
        ("TABLE, Thing", "TABLE, Base"),
        ('"y"]', '"z"]'),
        ("[2]]", "[3]]"),
        ("[6.0]", "[6.5]"),
        ("[7]", "[9]"),
        ("closure(8)", "closure(9)"),
    ],
)
def test_every_change_that_could_matter_is_noticed(old, new):
    assert old in CELL and digest(CELL.replace(old, new)) != digest(CELL)


def test_a_moved_cell_and_an_unread_variable_change_nothing():
    moved = "\n\n# A comment.\n" + CELL.replace("2.0, 1,", "2.0, 5,")
    assert digest(moved, "<cell 9>") == digest(CELL)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_module_that_cannot_be_pickled_still_counts_by_its_weights():
    first, second = (torch.jit.script(torch.nn.Linear(2, 2)) for _ in range(2))
    assert fingerprint(first).digest != fingerprint(second).digest
    second.load_state_dict(first.state_dict())
    assert fingerprint(first).digest == fingerprint(second).digest


@pytest.mark.statistical
def test_the_digest_is_the_same_in_another_session():
    show = "from fedpriv.usercode.fingerprints import fingerprint; print(fingerprint(thing).digest)"
    done = subprocess.run([sys.executable, "-c", CELL + show], capture_output=True, text=True)
    assert done.stdout.strip() == digest(CELL), done.stderr


def test_an_object_travels_with_its_text(monkeypatch):
    sent = pickle.dumps(objects.capture(lambda: 7))
    monkeypatch.setattr(objects, "_alive", {})
    assert objects.object_of(pickle.loads(sent), "model")() == 7


def test_an_object_that_cannot_travel_says_so_where_it_is_needed(monkeypatch):
    steps = (each for each in range(3))
    sent = pickle.dumps(objects.capture(lambda: next(steps)))
    assert objects.object_of(pickle.loads(sent), "model")() == 0
    monkeypatch.setattr(objects, "_alive", {})
    with pytest.raises(objects.InputError, match="model: lambda could not be sent to a worker"):
        objects.object_of(pickle.loads(sent), "model")
