import itertools

import numpy as np
import pytest


@pytest.fixture
def federation(tmp_path):
    """A scenario on made-up owners, who differ only in the ways asked for."""
    numbers = itertools.count()

    def build(
        *attacks, owners=48, clients=24, style=1.0, skew=None, sizes=(45, 46), features=64, **keys
    ):
        generator = np.random.default_rng(keys.get("seed", 0))
        classes = 8 if skew else 3
        owner = np.repeat(np.arange(owners), generator.integers(*sizes, owners))
        mixes = generator.dirichlet(np.full(classes, skew or 1e6), owners)
        y = (generator.random((len(owner), 1)) > mixes.cumsum(axis=1)[owner, :-1]).sum(axis=1)
        x = generator.normal(size=(len(y), features))
        x += 0.2 * generator.normal(size=(classes, features))[y]
        x += style * generator.normal(size=(owners, classes, features))[owner, y]
        path = tmp_path / f"owners-{next(numbers)}.npz"
        np.savez(path, x=x.astype(np.float32), y=y, owner=owner)
        return {
            "rounds": 2,
            "data": {"path": str(path)},
            "partition": {"kind": "by_owner", "clients": clients},
            "model": {"name": "logistic"},
            "attacks": [{"observer": "server", **attack} for attack in attacks],
            **keys,
        }

    return build


@pytest.fixture
def plugin(tmp_path):
    """An attack on a kind of question whose `guess` has the given body."""

    def write(kind, body):
        title, path = kind.title(), tmp_path / f"my_{kind}.py"
        path.write_text(
            "import numpy as np\n"
            "from fedpriv.threat import Attack, NoGuess, Watch\n"
            f"from fedpriv.threat.{kind} import {title}Guess as Guess, {title}Question\n"
            "class Mine(Attack):\n"
            "    def question(self):\n"
            f"        return {title}Question(watch=Watch(uploads='all'))\n"
            "    def guess(self, view, challenge):\n"
            f"        {body}\n"
        )
        return {"factory": f"{path}:Mine"}

    return write
