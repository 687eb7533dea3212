"""Give an attack its view: of the honest run, or of a copy in which it plays the server."""

from dataclasses import dataclass, replace
from typing import Any

from fedpriv.judge.case import Case
from fedpriv.judge.noticing import Observed, noticeable
from fedpriv.judge.runs import Runs
from fedpriv.mechanisms import NonFiniteError
from fedpriv.recording import Recording
from fedpriv.records import Records
from fedpriv.threat import NoGuess, View, Watch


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
    untrained = Recording(
        experiment=experiment,
        ledger=experiment.empty_ledger(),
        utility=0.0,
        bytes_sent=0,
        weights=experiment.initial,
        own_models={},
        sightings={},
    )
    adversary = case.attack.server_adversary(case.view(untrained, watch, auxiliary), challenge)
    if isinstance(adversary, NoGuess):
        return adversary
    observed = Observed(adversary, case.setting)
    threat = replace(case.setting.threat, server_adversary=observed)
    try:
        recording = runs.train(replace(experiment, threat=threat), case.setting, watch)
    except NonFiniteError as error:
        return NoGuess(f"Training diverged under it: {error}")
    view = replace(case.view(recording, watch, auxiliary), adversary=adversary)
    return Shown(view, noticeable(observed, experiment), _doubt(observed))


def _doubt(observed: Observed) -> str | None:
    if observed.refusals:
        return "The clients refused rounds. A server that passes their checks may learn more."
    victim = observed.setting.victim
    if not (observed.turns if victim is None else observed.turns[victim]):
        return "The victim took part in none of the server's rounds."
    return None
