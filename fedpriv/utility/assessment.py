"""From a model's outputs on the test records to `Utility`: overall, by site and by subgroup."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedpriv.errors import InputError, suggestion
from fedpriv.results import Difference, GroupUtility, SiteUtility, Utility
from fedpriv.tasks import Task
from fedpriv.utility.comparison import Estimates, mean_gain
from fedpriv.utility.intervals import Estimate, as_difference, as_fall, interval, mean_of
from fedpriv.utility.resampling import NotMeasurableError, Resamples

_Reading = Estimate | str
"""An estimate, or why there is none."""


@dataclass(frozen=True, eq=False)
class Subset:
    name: str
    rows: np.ndarray
    """Positions among the test records."""
    column: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class HeldOut:
    """The test records, less their features."""

    targets: np.ndarray
    sha256: str
    persons: np.ndarray | None = None
    sites: Sequence[Subset] = ()
    """One for each client, or none."""
    own_records: bool = True
    """False where each site's rows are all test records."""
    groups: Sequence[Subset] = ()


@dataclass(frozen=True)
class Assessment:
    utility: Utility
    estimates: Estimates


def main_metric(task: Task, targets: np.ndarray, chosen: str | None) -> str:
    """The metric that `evaluation.metric` names, or else the task's choice for these targets."""
    if chosen is None:
        return task.default_metric(targets)
    metrics = task.metrics()
    name = next((each for each in metrics if _spelling(each) == _spelling(chosen)), None)
    if name is None:
        raise InputError(
            f"evaluation.metric: this task has no main metric {chosen!r}. Other measures, "
            "such as RMSE, are only reported. "
            f"{suggestion(chosen, metrics)}"
        )
    outputs = np.linspace(-1, 1, len(targets) * task.outputs, dtype=np.float32)
    outputs = outputs.reshape(len(targets), -1)
    if not math.isfinite(Resamples(metrics[name], targets).value(outputs, np.arange(len(targets)))):
        raise InputError(
            f"evaluation.metric: the test records' outcomes do not vary enough to measure {name}. "
            "Give more test records, or choose another metric."
        )
    return name


def _spelling(name: str) -> str:
    return name.casefold().replace("-", "_").replace(" ", "_").replace("²", "2")


class Assessor:
    """Scores models on one test set. Each model is given as its outputs on all test records."""

    def __init__(self, task: Task, metric: str, test: HeldOut) -> None:
        self._task, self._name, self._test = task, metric, test
        self._metric = task.metrics()[metric]
        self._resamples = Resamples(self._metric, test.targets, test.persons)
        self._every = np.arange(len(test.targets))
        self._baselines: dict[bytes, float | None] = {}

    def joint(self, outputs: np.ndarray) -> Assessment:
        """For the model that the clients trained together."""
        task, test = self._task, self._test
        metrics = task.other_metrics(outputs, test.targets)
        metrics[task.metric] = task.score(outputs, test.targets)
        metrics[self._name] = self._resamples.value(outputs, self._every)
        overall = self._read(outputs, self._every)
        return self._assessment(
            metrics,
            overall,
            [self._read(outputs, s.rows) if test.own_records else overall for s in test.sites],
            [self._read(outputs, group.rows) for group in test.groups],
            self._has_one_answer(outputs),
        )

    def separate(self, models: Iterable[np.ndarray]) -> Assessment:
        """For clients that each keep a model: their mean, and for a site its own model."""
        test, values, readings, sites, one_answer = self._test, [], [], [], True
        subsets = [self._every, *(group.rows for group in test.groups)]
        for client, outputs in enumerate(models):
            main = self._resamples.value(outputs, self._every)
            values.append((self._task.score(outputs, test.targets), main))
            readings.append([self._read(outputs, rows) for rows in subsets])
            if test.sites:
                sites.append(self._read(outputs, test.sites[client].rows))
            one_answer = one_answer and self._has_one_answer(outputs)
        overall, *groups = map(_mean_reading, zip(*readings, strict=True))
        metrics = dict(zip((self._task.metric, self._name), np.mean(values, axis=0), strict=True))
        return self._assessment(metrics, overall, sites, groups, one_answer)

    def against_alone(self, joint: Assessment, models: Iterable[np.ndarray]) -> Assessment:
        """Add, for each site, the model that it trained by itself."""
        sites, alone, gains, overall = [], {}, {}, joint.estimates.overall
        for site, subset, outputs in zip(
            joint.utility.sites, self._test.sites, models, strict=True
        ):
            found: dict[str, Any] = {}
            on_all = self._read(outputs, self._every)
            own = self._read(outputs, subset.rows) if site.own_records else on_all
            if isinstance(own, Estimate) and site.name in joint.estimates.sites:
                alone[site.name] = self._merit(own)
                gains[site.name] = joint.estimates.sites[site.name] - alone[site.name]
                found = {"alone": own.value, "alone_interval": self._interval(own)}
                found["gain"] = as_difference(gains[site.name])
            if isinstance(on_all, Estimate) and overall:
                found["alone_on_all"] = on_all.value
                found["gain_on_all"] = as_difference(overall - self._merit(on_all))
            sites.append(site.model_copy(update=found))
        gain = mean_gain(gains, joint.utility)
        added = {"sites": sites, "gain": as_difference(gain) if gain else None}
        return Assessment(
            joint.utility.model_copy(update=added), replace(joint.estimates, alone=alone)
        )

    def against_start(self, final: Assessment, outputs: np.ndarray) -> Assessment:
        """Add the model that training began with."""
        if not math.isfinite(value := self._resamples.value(outputs, self._every)):
            return final
        start, overall = self._read(outputs, self._every), final.estimates.overall
        gain = Difference(value=final.utility.sign * (final.utility.value - value))
        if isinstance(start, Estimate) and overall:
            gain = as_difference(overall - self._merit(start))
            if self._metric.lower_is_better and self._metric.lowest > 0:
                gain = as_fall(start, -overall)
        added = {"before_training": value, "training_gain": gain}
        return replace(final, utility=final.utility.model_copy(update=added))

    def _merit(self, estimate: Estimate) -> Estimate:
        """As `Estimates` holds it."""
        return -estimate if self._metric.lower_is_better else estimate

    def _assessment(
        self,
        metrics: dict[str, float],
        overall: _Reading,
        sites: Sequence[_Reading],
        groups: Sequence[_Reading],
        one_answer: bool,
    ) -> Assessment:
        test = self._test
        by_site = list(zip(test.sites, sites, strict=True))
        utility = Utility(
            metric=self._name,
            lower_is_better=self._metric.lower_is_better,
            value=metrics[self._name],
            interval=self._interval(overall) if isinstance(overall, Estimate) else None,
            baseline=self._baseline(self._every),
            one_answer=one_answer,
            metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
            sites=[
                SiteUtility(own_records=test.own_records, **self._fields(site, reading))
                for site, reading in by_site
            ],
            groups=[
                GroupUtility(column=group.column, **self._fields(group, reading))
                for group, reading in zip(test.groups, groups, strict=True)
            ],
            resampled="records" if test.persons is None else "persons",
            test_sha256=self._resamples.digest(test.sha256),
        )
        estimates = Estimates(
            self._merit(overall) if isinstance(overall, Estimate) else None,
            {site.name: self._merit(each) for site, each in by_site if isinstance(each, Estimate)},
        )
        return Assessment(utility, estimates)

    def _read(self, outputs: np.ndarray, rows: np.ndarray) -> _Reading:
        try:
            return self._resamples.estimate(outputs, rows)
        except NotMeasurableError as reason:
            return str(reason)

    def _fields(self, subset: Subset, reading: _Reading) -> dict[str, Any]:
        known = {"name": subset.name, "records": len(subset.rows)}
        if isinstance(reading, str):
            return known | {"reason": reading}
        baseline, ends = self._baseline(subset.rows), self._interval(reading)
        return known | {"value": reading.value, "interval": ends, "baseline": baseline}

    def _interval(self, estimate: Estimate) -> tuple[float, float]:
        return interval(estimate, self._metric.lowest, self._metric.highest)

    def _baseline(self, rows: np.ndarray) -> float | None:
        """The metric of the best constant output for these records."""
        if (key := rows.tobytes()) not in self._baselines:
            value = math.nan
            # The loss of the user's own task may have no gradient, or expect another device.
            with suppress(RuntimeError, ValueError):
                output = self._task.baseline_output(self._test.targets[rows])
                constant = np.broadcast_to(output, (len(self._every), len(output)))
                value = self._resamples.value(constant, rows)
            # Rounding keeps a whole number whole, so that 0 is not shown as -1e-16.
            digits = 12 if abs(value) < 100 else 6
            self._baselines[key] = round(value, digits) + 0.0 if math.isfinite(value) else None
        return self._baselines[key]

    def _has_one_answer(self, outputs: np.ndarray) -> bool:
        answers, targets = self._task.answers(outputs), self._test.targets
        return bool((answers == answers[0]).all() and (targets != targets[0]).any())


def _mean_reading(readings: Sequence[_Reading]) -> _Reading:
    reason = next((each for each in readings if isinstance(each, str)), None)
    return reason or mean_of([each for each in readings if isinstance(each, Estimate)])
