"""Time attacks of the bundled scenarios against the training that they attack.

Both are timed in this process, after the imports and the reading of the data. An attack's time
includes its judge, its controls, and any copy of the federation that it trains.
"""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from fedpriv import load_scenario
from fedpriv.cores import one_thread
from fedpriv.experiments.from_scenario import prepare
from fedpriv.experiments.simulation import run_to_end

ATTACKS = (
    ("mnist_2party", "gan"),
    ("mnist_2party", "membership"),
    ("mnist_2party", "gradient_leakage"),
    ("mnist_2party", "property"),
    ("writers", "participation"),
    ("writers", "reidentification"),
    ("adult", "membership"),
    ("adult", "attribute"),
    ("audit_participant", "audit"),
)


class Timed(NamedTuple):
    attack_seconds: float
    training_seconds: float
    score: float | None


def timed(name: str, attack: str) -> Timed:
    """Run a scenario with only its first attack of this name or id."""
    config = next(each for each in load_scenario(name).attacks if attack in (each.name, each.id))
    scenario = load_scenario(name, {"attacks": [config.model_dump(exclude_unset=True)]})
    with one_thread(), tempfile.TemporaryDirectory() as folder:
        results = run_to_end(
            prepare(scenario),
            Path(folder),
            resume=False,
            ray=None,
            workers=None,
            progress=False,
            report=False,
            started=time.monotonic(),
        )
    training, total = results.timing["training_seconds"], results.timing["total_seconds"]
    return Timed(total - training, training, results.attacks[0].score)
