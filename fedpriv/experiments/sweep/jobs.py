"""One run of a sweep, or the run without privacy that its utility is compared with."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from fedpriv.cores import one_thread
from fedpriv.errors import describe_error, exit_as_error
from fedpriv.experiments.disk import Room, require_room
from fedpriv.experiments.from_scenario import PreparedRun, prepare
from fedpriv.experiments.inputs import inputs_of
from fedpriv.experiments.opening import opened
from fedpriv.experiments.reuse import Reuse
from fedpriv.experiments.run_folder import set_damage_aside
from fedpriv.experiments.simulation import carry_out, finished_results
from fedpriv.experiments.sweep.sharing import SharedTraining, Shares
from fedpriv.federation.transport.transports import in_process
from fedpriv.scenario.schema import LimitsConfig, PrivacyConfig, RecordingConfig, Scenario

Result = TypeVar("Result")
_NOT_IN_A_BASELINE = {"name", "description", "privacy", "attacks", "limits", "recording"}


@dataclass(frozen=True)
class Failure:
    reason: str


def attempt(function: Callable[..., Result], *arguments: Any) -> Result | Failure:
    """A failure is returned, not raised, so that the sweep's other runs go on."""
    try:
        with exit_as_error():
            return function(*arguments)
    except Exception as error:
        return Failure(describe_error(error))


def without_alone_models(scenario: Scenario) -> Scenario:
    """A site's own model owes nothing to the defences, so a run's baseline trains it for all.

    A run with the user's own defence or strategy may have no baseline, and so keeps its own.
    """
    privacy = scenario.privacy
    if not privacy.has_defence or privacy.own_defence or scenario.strategy.factory:
        return scenario
    evaluation = scenario.evaluation.model_copy(update={"alone": False})
    return scenario.model_copy(update={"evaluation": evaluation})


@dataclass(frozen=True)
class Job:
    scenario: Scenario
    folder: Path
    baseline_of: Path | None = None
    """For a baseline: the folder of a run that it is compared with, whose split it follows."""
    shares: Shares = Shares()  # noqa: RUF009 - frozen
    report: bool = True

    @property
    def is_finished(self) -> bool:
        """The report, if it is wanted, is the last file that a run writes."""
        set_damage_aside(self.folder)
        lacks_report = self.report and not (self.folder / "report.html").exists()
        return not lacks_report and finished_results(self.folder) is not None

    def prepared(self) -> PreparedRun:
        """A baseline runs no attacks, but they stay in its scenario: the records that they hold
        back shape the split, which has to be the same."""
        with one_thread(), exit_as_error():
            prepared = prepare(self.scenario, self.baseline_of or self.folder)
        if self.baseline_of is None:
            return prepared
        bare = self.scenario.model_copy(
            update={
                "privacy": PrivacyConfig(),
                "limits": LimitsConfig(),
                "recording": RecordingConfig(),
            }
        )
        experiment = replace(prepared.experiment, privacy=bare.privacy)
        return PreparedRun(
            scenario=bare, experiment=experiment, attacks=(), reserve=prepared.reserve
        )

    def validate(self, asked: Scenario) -> tuple[str | None, Room, Shares]:
        """Raise InputError for bad or changed input; else give the baseline's name, the disk
        needed, and what the run can share.

        `asked` is the run's scenario as the sweep gave it, which its baseline follows.
        Runs get equal names if they train alike, on the same records, once privacy is off. There
        is no baseline, and so no name, where the strategy is a defence or may be part of one.
        """
        prepared = self.prepared()
        room = require_room(prepared.experiment, prepared.attacks, self.folder, prepared.scope)
        if self.folder.exists():
            with opened(prepared, self.folder, resume=True):
                pass
        inputs = inputs_of(prepared)
        shares = Shares.of(prepared, inputs, self.folder)
        if prepared.experiment.strategy_may_decode or prepared.experiment.traits.is_defence:
            return None, room, shares
        training = json.dumps(
            asked.model_dump(exclude=_NOT_IN_A_BASELINE, exclude_defaults=True),
            sort_keys=True,
        )
        used = [sha for file, sha in inputs["files"].items() if json.dumps(file)[1:-1] in training]
        digest = hashlib.sha256(json.dumps([training, inputs["data"], used]).encode())
        return f"{digest.hexdigest()[:12]}-seed{self.scenario.seed}", room, shares

    def run(self, reuse: Reuse | None) -> Failure | None:
        return attempt(self._run, reuse)

    def _run(self, reuse: Reuse | None) -> None:
        started = time.monotonic()
        prepared = self.prepared()
        with one_thread(), opened(prepared, self.folder, resume=True):
            carry_out(
                prepared,
                self.folder,
                in_process,
                None,
                report=self.report,
                started=started,
                reuse=reuse,
            )


Group = tuple[Job, ...]
"""Jobs with one training, which one worker does one after another."""


def grouped(jobs: Sequence[Job]) -> list[Group]:
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.shares.training or job.folder, []).append(job)
    return list(map(tuple, groups.values()))


def reuse_among(shares: Sequence[Shares], controls: Path) -> Reuse | None:
    return SharedTraining(shares, controls) if shares[0].training else None


def run_group(group: Group, controls: Path) -> Iterator[Failure | None]:
    reuse = reuse_among([job.shares for job in group], controls)
    return (job.run(reuse) for job in group)
