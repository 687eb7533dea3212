"""Give an attack its view: of the honest run, or of a copy in which it plays the server."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedpriv.federation.experiment import Experiment
from fedpriv.judge.case import Case
from fedpriv.judge.isolated import VictimAlone
from fedpriv.judge.noticing import Observed, noticeable
from fedpriv.judge.runs import Runs
from fedpriv.mechanisms import NonFiniteError
from fedpriv.recording import Recording
from fedpriv.recording.store import SightingLog
from fedpriv.records import Records
from fedpriv.threat import NoGuess, ServerAdversary, View, Watch
from fedpriv.threat.isolation import Isolating


@dataclass(frozen=True, eq=False)
class Shown:
    view: View
    noticed: tuple[str, ...] = ()
    """For `Finding.noticed`."""
    doubt: str | None = None
    """For `Finding.doubted`."""


def show(
    case: Case, runs: Runs, watch: Watch, challenge: Any, auxiliary: Records | None = None
) -> Shown | NoGuess:
    """A malicious server is given the challenge before its run, so that it can aim at it."""
    if not case.setting.tampers:
        return Shown(case.view(runs.honest, watch, auxiliary))
    experiment = case.copy("malicious server")
    untrained = case.view(_untrained(experiment), watch, auxiliary)
    if not case.attack.tampers:
        return _isolated(case, runs, experiment, untrained, watch)
    adversary = case.attack.server_adversary(untrained, challenge)
    if isinstance(adversary, NoGuess):
        return adversary
    return _played(case, runs, experiment, adversary, watch, auxiliary)


def _untrained(experiment: Experiment) -> Recording:
    return Recording(
        experiment=experiment,
        ledger=experiment.empty_ledger(),
        utility=0.0,
        bytes_sent=0,
        weights=experiment.initial,
        own_models={},
        sightings={},
    )


def _played(
    case: Case,
    runs: Runs,
    experiment: Experiment,
    adversary: ServerAdversary,
    watch: Watch,
    auxiliary: Records | None,
) -> Shown | NoGuess:
    observed = Observed(adversary, case.setting)
    threat = replace(case.setting.threat, server_adversary=observed)
    try:
        recording = runs.train(replace(experiment, threat=threat), case.setting, watch)
    except NonFiniteError as error:
        return NoGuess(f"Training diverged under it: {error}")
    view = replace(case.view(recording, watch, auxiliary), adversary=adversary)
    return Shown(view, noticeable(observed, experiment), _doubt(observed))


def _isolated(
    case: Case, runs: Runs, experiment: Experiment, view: View, watch: Watch
) -> Shown | NoGuess:
    """The view holds the victim's uploads as the server has worked them out of the sums."""
    runs.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=runs.scratch, ignore_cleanup_errors=True) as folder:
        alone = VictimAlone(case.setting, watch, view.initial, SightingLog(Path(folder) / "log"))
        adversary = Isolating(alone, case.setting, view.network.clone())
        shown = _played(case, runs, experiment, adversary, Watch(), None)
        if isinstance(shown, NoGuess):
            return shown
        view.network.load(alone.weights)
        return replace(shown, view=replace(view, final=alone.weights, sightings=alone.log.read()))


def _doubt(observed: Observed) -> str | None:
    if observed.refusals:
        return "The clients refused rounds. A server that passes their checks may learn more."
    victim = observed.setting.victim
    if not (observed.turns if victim is None else observed.turns[victim]):
        return "The victim took part in none of the server's rounds."
    return None
