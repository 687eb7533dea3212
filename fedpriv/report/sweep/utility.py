"""How useful a setting's model is over its seeds: in all, by site and group, and against others."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fedpriv.report.sweep.alone import AloneModels, alone_models
from fedpriv.report.sweep.results import SweptRun
from fedpriv.report.sweep.spread import Spread, over_seeds, over_seeds_and_records
from fedpriv.results import Difference, Results, SubsetUtility, Utility
from fedpriv.utility import intervals
from fedpriv.utility.comparison import mean_difference

_RANGES = {"r2": (-math.inf, 1.0), "perplexity": (1.0, math.inf)} | dict.fromkeys(
    ("accuracy", "balanced_accuracy", "auc", "c_index"), (0.0, 1.0)
)


@dataclass(frozen=True)
class Subset:
    """One site's or one group's test records. A value that any seed lacks is None."""

    name: str
    column: str | None
    records: int
    spread: Spread | None
    baseline: float | None
    alone: Spread | None = None
    gain: Difference | None = None
    alone_on_all: float | None = None


def commonest_metric(results: Iterable[Results]) -> str:
    counts = Counter(each.utility.metric for each in results)
    return counts.most_common(1)[0][0] if counts else "accuracy"


@dataclass(frozen=True)
class SweptUtility:
    """Of the finished ones among runs that differ in their seed alone."""

    runs: Sequence[SweptRun]
    standalone: Sequence[SweptRun] = ()
    """Those of a setting in which the same sites train alone, with no defence."""
    undefended_settings: Sequence[Sequence[SweptRun]] = ()
    """Those of each setting that trains the same model on the same data with no defence."""

    @cached_property
    def finished(self) -> list[Results]:
        return [run.results for run in self.runs if run.results]

    @cached_property
    def metric(self) -> str:
        return commonest_metric(self.finished)

    @property
    def sign(self) -> int:
        """As `Utility.sign`."""
        return next((e.utility.sign for e in self.finished if e.utility.metric == self.metric), 1)

    @property
    def is_mixed(self) -> bool:
        """The seeds have different main metrics, as when a stored sweep has gained seeds."""
        return any(each.utility.metric != self.metric for each in self.finished)

    @cached_property
    def spread(self) -> Spread | None:
        return self._overall([each.utility for each in self.finished])

    @property
    def baseline(self) -> float | None:
        """The value of a model that knows nothing."""
        return None if self.is_mixed else _mean(each.utility.baseline for each in self.finished)

    @property
    def beats_baseline(self) -> bool | None:
        """Whether the whole interval is better than the baseline. None where that is unknown."""
        if self.spread is None or self.baseline is None:
            return None
        if self.sign * (self.spread.mean - self.baseline) <= 0:
            return False
        ends = self.spread.interval
        return not ends[0] <= self.baseline <= ends[1] if ends else None

    @property
    def before_training(self) -> float | None:
        return _mean(each.utility.before_training for each in self.finished)

    @property
    def training_is_futile(self) -> bool:
        """The pretrained model is as good in the mean, or no seed measurably improves on it."""
        gains = [gain for each in self.finished if (gain := each.utility.training_gain)]
        is_tied = all(gain.interval and gain.is_tied for gain in gains)
        return bool(gains) and (is_tied or sum(gain.value for gain in gains) <= 0)

    @cached_property
    def undefended(self) -> Spread | None:
        return self._overall([bare.utility for _, bare in self._with_undefended])

    @cached_property
    def cost(self) -> Difference | None:
        """By how much the model with no defence is better than this setting's."""
        paired = mean_difference((bare, own) for own, bare in self._with_undefended)
        return paired or _unpaired(*(self.undefended, self.spread)[:: self.sign])

    @cached_property
    def gain(self) -> Difference | None:
        """The mean over sites of what joining gains them."""
        return _mean_difference([seed.mean_gain for seed in self._alone])

    def lead_over(self, other: "SweptUtility") -> Difference | None:
        """Paired, seed by seed, where both have the same test records."""
        if len(self.finished) == len(other.finished) and (
            paired := mean_difference(zip(self.finished, other.finished, strict=True))
        ):
            return paired
        return _unpaired(*(self.spread, other.spread)[:: self.sign])

    @cached_property
    def sites(self) -> list[Subset]:
        own = [{site.name: site for site in each.utility.sites} for each in self.finished]
        names = [name for seed in (*own, *(each.scores for each in self._alone)) for name in seed]
        # Where test records belong to no site, only a run that trained its sites alone lists them.
        on_all = self.finished[0].data.test_records if names else 0, self.spread, self.baseline
        found = []
        for name in dict.fromkeys(names):
            measured = self._measured([seed.get(name) for seed in own]) if any(own) else on_all
            alone = self._spread(seed.scores.get(name, (None, None)) for seed in self._alone)
            gain = _mean_difference([seed.gains.get(name) for seed in self._alone])
            widely = _mean(seed.on_all.get(name) for seed in self._alone)
            found.append(Subset(name, None, *measured, alone, gain, widely))
        return found

    @cached_property
    def groups(self) -> list[Subset]:
        seeds = [{(g.column, g.name): g for g in each.utility.groups} for each in self.finished]
        return [
            Subset(name, column, *self._measured([seed.get((column, name)) for seed in seeds]))
            for column, name in dict.fromkeys(key for seed in seeds for key in seed)
        ]

    @cached_property
    def _with_undefended(self) -> list[tuple[Results, Results]]:
        """Each seed beside the best training with no defence, or nothing if there is none.

        A learning rate that suits clipped steps can ruin unclipped ones, so the run's own
        baseline alone could make a defence look free.
        """
        own = {run.entry.seed: run.results for run in self.runs if run.results}
        candidates = [{run.entry.seed: run.undefended for run in self.runs}]
        for runs in self.undefended_settings:
            others = {run.entry.seed: run.results for run in runs}
            if all(_is_comparable(each, others.get(seed)) for seed, each in own.items()):
                candidates.append(others)
        paired = [
            [(each, bare) for seed, each in own.items() if (bare := candidate.get(seed))]
            for candidate in candidates
        ]
        return max(
            (pairs for pairs in paired if len(pairs) == len(own)),
            key=lambda pairs: self.sign * sum(bare.utility.value for _, bare in pairs),
            default=[],
        )

    @cached_property
    def _alone(self) -> list[AloneModels]:
        """For each seed, or for none: from an undefended run, or else a standalone setting."""
        apart = {run.entry.seed: run.results for run in self.standalone}
        best = {own.folder: bare for own, bare in self._with_undefended}
        found = [
            alone_models(
                own, [best.get(own.folder), own, run.undefended, apart.get(run.entry.seed)]
            )
            for run in self.runs
            if (own := run.results)
        ]
        known = [each for each in found if each]
        return known if len(known) == len(found) and not self.is_mixed else []

    def _overall(self, seeds: list[Utility]) -> Spread | None:
        if all(each.metric == self.metric and each.baseline is not None for each in seeds):
            return self._spread((each.value, each.interval) for each in seeds)
        # Stored runs have no interval of their own, so only the seeds' spread is known.
        return self._in_range(over_seeds(each.metrics.get(self.metric) for each in seeds))

    def _measured(
        self, seeds: Sequence[SubsetUtility | None]
    ) -> tuple[int, Spread | None, float | None]:
        records = round(statistics.fmean(each.records if each else 0 for each in seeds))
        spread = self._spread((e.value, e.interval) if e else (None, None) for e in seeds)
        return records, spread, _mean(each.baseline if each else None for each in seeds)

    def _spread(
        self, seeds: Iterable[tuple[float | None, tuple[float, float] | None]]
    ) -> Spread | None:
        return None if self.is_mixed else self._in_range(over_seeds_and_records(list(seeds)))

    def _in_range(self, spread: Spread | None) -> Spread | None:
        return spread and spread.within(*_RANGES.get(self.metric, (-math.inf, math.inf)))


def _is_comparable(first: Results, second: Results | None) -> bool:
    if second is None or first.utility.test_sha256 is None:
        return False
    ours, theirs = first.utility, second.utility
    return (ours.test_sha256, ours.metric) == (theirs.test_sha256, theirs.metric)


def _mean_difference(seeds: Sequence[intervals.Estimate | None]) -> Difference | None:
    known = [each for each in seeds if each]
    return intervals.over_seeds(known) if known and len(known) == len(seeds) else None


def _mean(values: Iterable[float | None]) -> float | None:
    spread = over_seeds(values)
    return spread.mean if spread else None


def _unpaired(first: Spread | None, second: Spread | None) -> Difference | None:
    if first is None or second is None:
        return None
    value = first.mean - second.mean
    if not first.interval or not second.interval:
        return Difference(value=value)
    below = math.hypot(first.mean - first.interval[0], second.interval[1] - second.mean)
    above = math.hypot(first.interval[1] - first.mean, second.mean - second.interval[0])
    return Difference(value=value, interval=(value - below, value + above))
