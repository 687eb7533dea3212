"""How much disk a run needs, and the refusal of a run that would not fit."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fedpriv.cores import available_cores
from fedpriv.errors import InputError
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.attacks.prepared import PreparedAttack
from fedpriv.judge.audit.game import AuditGame, SpikeGame
from fedpriv.judge.game import Game
from fedpriv.recording import Capture
from fedpriv.recording.plan import RecordingPlan
from fedpriv.threat.class_inference import ClassQuestion
from fedpriv.threat.property import PropertyQuestion
from fedpriv.threat.secrets import SecretsQuestion

# The text in a checkpoint, in bytes.
_PER_SIGHTING, _PER_CLIENT_NAMED, _PER_CLIENT, _PER_ROUND = 120, 6, 300, 200
# The model, and as many vectors of its size as the strategy keeps. Flower's FedAdam has the most.
_MODELS_IN_A_CHECKPOINT, _MODELS_WITH_AN_OPTIMIZER = 2, 5
_PER_RECORD = 48  # its row numbers in a recording's split
_REPORT, _PER_ATTACK = 200_000, 500_000


@dataclass(frozen=True)
class Need:
    bytes: int
    cause: str
    remedy: str
    is_kept: bool = False
    """It outlives the run."""


@dataclass(frozen=True)
class Room:
    """The bytes that a run has still to write: at its fullest, and those that it leaves behind."""

    peak: int = 0
    kept: int = 0


def disk_needs(
    experiment: Experiment, attacks: Sequence[PreparedAttack], scope: Sequence[Capture] = ()
) -> list[Need]:
    """What the run's folder holds when it is fullest, by cause. `scope` is what it records."""
    captures = [*scope, *(capture for attack in attacks for capture in attack.captures())]
    recorded = RecordingPlan(experiment, captures).size()
    holds_more = experiment.traits.holds_a_round or experiment.strategy.download_fraction < 1
    checkpoint = (
        (_MODELS_WITH_AN_OPTIMIZER if holds_more else _MODELS_IN_A_CHECKPOINT) * _model(experiment)
        + _PER_SIGHTING * recorded.vectors
        + _PER_CLIENT_NAMED * recorded.clients_named
        + _PER_CLIENT * len(experiment.sizes)
        + _PER_ROUND * experiment.rounds
    )
    final_model = sum(each.nbytes for each in experiment.network.module.state_dict().values())
    narrower = "Name one victim in place of `all`, or lower `rounds`, or an attack's own `rounds`"
    watched = Need(recorded.bytes, "the uploads and models that the attacks watch", narrower)
    if scope:
        narrower = "Set recording.observers, attackers, victims or rounds to keep less"
        beside = _records(experiment) + final_model + checkpoint + _client_models(experiment)
        watched = Need(recorded.bytes + beside, "the recording", narrower, is_kept=True)
    return [
        watched,
        Need(
            _copies(experiment, attacks, captures),
            "the copies of the federation that attacks and their controls train",
            f"{narrower}, or --workers",
            is_kept=bool(scope),
        ),
        # Each client's model is there twice: as the checkpoint has it, and as it is now.
        Need(
            2 * _client_models(experiment),
            "the model that each client keeps",
            "Lower partition.clients, or use a smaller model",
        ),
        # The old checkpoint stays until the new one is whole.
        Need(
            checkpoint + max(checkpoint, final_model) + _REPORT + _PER_ATTACK * len(attacks),
            "the checkpoint and the results",
            "Use a smaller model",
            is_kept=True,
        ),
    ]


def require_room(
    experiment: Experiment,
    attacks: Sequence[PreparedAttack],
    folder: Path,
    scope: Sequence[Capture] = (),
    *,
    is_trained: bool = False,
) -> Room:
    """Raise InputError unless what the run has still to write fits on the folder's disk.

    `is_trained` is for attacks on a recording, which may turn out to need no training at all.
    """
    if (folder / "results.json").exists():
        return Room()
    needs = disk_needs(experiment, attacks, scope)[-1 if is_trained else 0 :]
    wanted = sum(need.bytes for need in needs) - _written(folder)
    free = _free(folder)
    if free is not None and wanted > free:
        most = max(needs, key=lambda need: need.bytes)
        raise InputError(
            f"The run needs about {_size(wanted)} of disk, but only {_size(free)} is free for "
            f"{folder}. The largest part is {most.cause} ({_size(most.bytes)}). {most.remedy}; "
            "or free some space, or name a folder on another disk with --out."
        )
    kept = sum(need.bytes for need in needs if need.is_kept)
    return Room(peak=max(wanted, 0), kept=max(min(wanted, kept), 0))


def require_room_for_all(rooms: Sequence[Room], at_once: int, folder: Path) -> None:
    """The same for a sweep, in which so many runs are at their fullest together."""
    passing = sorted((room.peak - room.kept for room in rooms), reverse=True)
    wanted, free = sum(room.kept for room in rooms) + sum(passing[:at_once]), _free(folder)
    if free is not None and wanted > free:
        raise InputError(
            f"The sweep needs about {_size(wanted)} of disk for its {len(rooms)} runs, {at_once} "
            f"at a time, but only {_size(free)} is free for {folder}. Lower --workers, or sweep "
            "fewer values; or free some space, or name a folder on another disk with --out."
        )


def _model(experiment: Experiment) -> int:
    return 4 * experiment.network.size


def _records(experiment: Experiment) -> int:
    dataset = experiment.dataset
    features = dataset.records.x.nbytes // (4 if dataset.is_image else 1)  # a byte a pixel
    return features + dataset.records.y.nbytes + _PER_RECORD * len(dataset.records)


def _client_models(experiment: Experiment) -> int:
    """A client keeps its model where it is sent none, or only a part, and its defence's state."""
    kept = experiment.defence.kept_bytes if experiment.defence else 0
    if not experiment.traits.shares_model or experiment.strategy.download_fraction < 1:
        kept += _model(experiment)
    return kept * sum(map(bool, experiment.rounds_taken)) if kept else 0


def _copies(
    experiment: Experiment, attacks: Sequence[PreparedAttack], captures: Sequence[Capture]
) -> int:
    """Attacks run one after another. The control is counted whether or not it will be needed."""
    if not attacks:
        return 0
    most = max(_copies_of(attack, experiment) for attack in attacks)
    if not (experiment.defences.has_defence or experiment.traits.is_defence):
        return most
    control = experiment.undefended()
    held = RecordingPlan(control, captures).size().bytes + _client_models(control)
    return max(most, held + max(_copies_of(attack, control) for attack in attacks))


def _copies_of(attack: PreparedAttack, experiment: Experiment) -> int:
    """An attack's games differ only in their victim, so the first stands for all."""
    game = attack.games[0]
    at_once = min(available_cores(), len(attack.games) * most_copies(game))
    if not at_once:
        return 0
    coordinates = len(game.spikes.coordinates) if isinstance(game, SpikeGame) else None
    plan = RecordingPlan(
        experiment, Capture.for_each_party(game.case.setting, game.question.watch), coordinates
    )
    canary_models = 0
    if coordinates and not game.per_victim and _client_models(experiment):
        canary_models = coordinates * _model(experiment)
    return at_once * (plan.size().bytes + _client_models(experiment) + canary_models)


def most_copies(game: Game) -> int:
    """How many federations of its own the game may train at once. A passive one trains none."""
    if isinstance(game.question, PropertyQuestion):
        return game.question.copies or available_cores()
    if isinstance(game.question, ClassQuestion):
        return 2  # one with the class, and one without
    plants = isinstance(game, AuditGame) or isinstance(game.question, SecretsQuestion)
    return int(plants or game.case.setting.tampers)


def _written(folder: Path) -> int:
    """What an interrupted run has left. A resumed one goes on in those files, or replaces them."""
    total = 0
    for path in (*folder.glob("checkpoint/**/*"), *folder.glob("recording/**/*")):
        with suppress(OSError):
            total += path.stat().st_size if path.is_file() else 0
    return total


def _free(folder: Path) -> int | None:
    """On the disk of the nearest folder that exists. None where the disk does not say."""
    for path in (folder.resolve(), *folder.resolve().parents):
        with suppress(OSError):
            usage = shutil.disk_usage(path)
            return usage.free if usage.total else None
    return None


def _size(count: int) -> str:
    for unit, name in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB")):
        if count >= unit:
            return f"{count / unit:,.1f} {name}"
    return f"{count / 1e3:,.0f} kB"
