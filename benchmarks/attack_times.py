"""Time attacks of the bundled scenarios against the training that they attack.

Both are CPU times of one process on one thread, after the imports and the reading of the data. An
attack's time includes its judge, its controls, and any copy of the federation that it trains.
"""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from fedpriv import load_scenario
from fedpriv.cores import limited_to, one_thread
from fedpriv.experiments.attacking import run_attacks, still_watched
from fedpriv.experiments.from_scenario import prepare
from fedpriv.experiments.opening import opened
from fedpriv.experiments.progress import ProgressBar
from fedpriv.experiments.reuse import reuse_for
from fedpriv.experiments.run_folder import CHECKPOINT
from fedpriv.experiments.training import train
from fedpriv.federation.transport.transports import in_process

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
    score: float


def timed(name: str, attack: str) -> Timed:
    """Run a scenario with only its first attack of this name or id."""
    config = next(each for each in load_scenario(name).attacks if attack in (each.name, each.id))
    scenario = load_scenario(name, {"attacks": [config.model_dump(exclude_unset=True)]})
    with limited_to(1), one_thread(), tempfile.TemporaryDirectory() as scratch:
        prepared, folder = prepare(scenario), Path(scratch)
        with opened(prepared, folder, resume=False), ProgressBar(None) as bar:
            captures, started = still_watched(prepared.attacks, folder), time.process_time()
            training, *_ = train(prepared, captures, folder / CHECKPOINT, in_process, _ignore)
            trained, reuse = time.process_time(), reuse_for(prepared, folder)
            result, *_ = run_attacks(
                prepared.attacks, training.recording, folder, in_process, bar, _ignore, reuse
            )
            ended = time.process_time()
    if result.score is None:
        raise SystemExit(f"{attack} in {name} gave no score, so its time would mean nothing.")
    return Timed(ended - trained, trained - started, result.score)


def _ignore(result: object) -> None:
    pass
