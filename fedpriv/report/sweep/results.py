"""A sweep's saved results: the index `sweep.json`, and each run's own folder."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from fedpriv.errors import InputError
from fedpriv.report.sweep.recommendation.decision import Recommendation
from fedpriv.report.tables import Table
from fedpriv.results import Part, Results, load_results
from fedpriv.scenario import Scenario, load_scenario
from fedpriv.scenario.schema import SweepConfig
from fedpriv.scenario.unrepeatable import unrepeatable

if TYPE_CHECKING:
    import pandas as pd

INDEX = "sweep.json"


class SweepEntry(Part):
    folder: str
    variant: str
    point: dict[str, Any]
    """Where the run lies on its variant's grid."""
    settings: dict[str, Any]
    """The run's value of each key that varies anywhere in the sweep."""
    seed: int
    baseline: str | None = None
    """The folder of the same training without privacy, where that makes sense."""
    error: str | None = None
    baseline_error: str | None = None


class SweepIndex(Part):
    format: Literal[1] = 1
    runs: list[SweepEntry]


class _DecidedIndex(SweepIndex):
    """`sweep.json` once a report is written. A reader decides again, from the runs' results."""

    recommendation: Recommendation


@dataclass(frozen=True)
class SweptRun:
    entry: SweepEntry
    results: Results | None
    """None where the run failed or has not finished."""
    baseline_accuracy: float | None
    undefended: Results | None = None
    """The results of the same training without privacy, from the folder `entry.baseline`."""

    @property
    def accuracy_loss(self) -> float | None:
        """1 − accuracy / accuracy without privacy, as Jayaraman and Evans (2019) define it."""
        if self.results is None or self.results.accuracy is None or not self.baseline_accuracy:
            return None
        return 1 - self.results.accuracy / self.baseline_accuracy

    @property
    def utility_cost(self) -> float | None:
        """The main metric without privacy, less this run's."""
        if self.results is None or self.undefended is None:
            return None
        bare = self.undefended.utility.metrics.get(self.results.utility.metric)
        return (
            None
            if bare is None
            else self.results.utility.sign * (bare - self.results.utility.value)
        )


@dataclass(frozen=True)
class SweepResults:
    folder: Path
    scenario: Scenario
    runs: list[SweptRun]

    @property
    def failed(self) -> list[SweepEntry]:
        """The runs that gave no results, or in which an attack raised."""
        found = []
        for run in self.runs:
            if run.results is None:
                found.append(run.entry)
            elif errors := run.results.attack_errors:
                found.append(run.entry.model_copy(update={"error": " ".join(errors)}))
        return found

    @property
    def passed(self) -> bool:
        """Every run finished within its limits, and no claim was refuted."""
        return all(run.results and run.results.passed for run in self.runs)

    @cached_property
    def recommendation(self) -> Recommendation:
        """The best setting that meets the limits, with its costs and risks, or that none does."""
        from fedpriv.report.sweep.recommendation.deciding import recommend

        return recommend(self)

    @property
    def requirement(self) -> str:
        return (self.scenario.sweep or SweepConfig()).require

    @property
    def meets_requirement(self) -> bool:
        """Whether what `sweep.require` asks for holds. A refuted claim fails either choice."""
        if self.requirement == "all_runs":
            return self.passed
        attacks = (each for run in self.runs if run.results for each in run.results.attacks)
        return self.recommendation.setting is not None and not any(e.refuted for e in attacks)

    @property
    def subject(self) -> str:
        """The report's word for whom a record is about."""
        return (self.scenario.sweep or SweepConfig()).subject

    def to_json(self) -> str:
        """The text of `sweep.json`: the index of the runs, and the recommendation."""
        entries = [run.entry for run in self.runs]
        return _DecidedIndex(runs=entries, recommendation=self.recommendation).to_json()

    def to_frame(self) -> "pd.DataFrame":
        """A row for each run and attack, and one for a run without an attack."""
        from fedpriv.report.sweep.frame import sweep_frame

        return sweep_frame(self)

    def to_latex(self) -> str:
        """The text of `table.tex`: each setting against each attack, over the seeds."""
        return self._table.to_latex()

    def to_markdown(self) -> str:
        """The text of `table.md`, which holds the same table."""
        return self._table.to_markdown()

    @cached_property
    def _table(self) -> Table:
        from fedpriv.report.sweep.table import sweep_table

        return sweep_table(self)

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        return self._table.with_notes(unrepeatable(self.scenario)).to_html()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """The same for a console. The whole repr would be stored in the notebook too."""
        printer.text(self._table.to_text())


def load_sweep(folder: str | Path) -> SweepResults:
    """Read a sweep's folder, finished or not."""
    folder = Path(folder)
    try:
        index = SweepIndex.model_validate_json((folder / INDEX).read_bytes())
    except OSError as error:
        raise InputError(f"{folder / INDEX}: {error.strerror}. Name a sweep's folder.") from None
    except ValidationError:
        raise InputError(
            f"{folder / INDEX} is damaged, or from a later release. `fedpriv sweep --resume` "
            "writes it again."
        ) from None
    names = {name for entry in index.runs for name in (entry.folder, entry.baseline) if name}
    found = {
        name: load_results(folder / name)
        for name in names
        if (folder / name / "results.json").exists()
    }
    runs = []
    for entry in index.runs:
        baseline = found.get(entry.baseline or "")
        results = None if entry.error else found.get(entry.folder)
        runs.append(SweptRun(entry, results, baseline.accuracy if baseline else None, baseline))
    return SweepResults(folder, load_scenario(folder / "scenario.yaml"), runs)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def describe_point(point: dict[str, Any]) -> str:
    """`key=value` for each key, shortened to its last part where that is telling."""
    lasts = [key.rpartition(".")[2] for key in point]
    vague = ("name", "kind", "path", "factory")
    names = [
        key if last in vague or last.isdecimal() or lasts.count(last) > 1 else last
        for last, key in zip(lasts, point, strict=True)
    ]
    return ", ".join(map("{}={}".format, names, map(as_text, point.values())))
