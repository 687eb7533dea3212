"""A sweep's recommendation as a typed value, which `sweep.json` holds too."""

# Pydantic copies a default list for each instance.
# ruff: noqa: RUF012

from typing import Any, Literal

from fedpriv.accounting import Guarantee
from fedpriv.results import Difference, LimitResult, Part
from fedpriv.scenario.schema import Level, Observer
from fedpriv.verdicts import Size, Verdict

Outcome = Literal["recommended", "none_qualifies", "no_limits"]
Obstacle = Literal[
    "failed_runs",
    "contradicts_proof",
    "shares_nothing",
    "other_metric",
    "no_better_than_baseline",
    "no_better_within_sites",
    "no_better_than_pretrained",
    "baseline_unknown",
    "breaks_limits",
    "no_limits",
]
"""Why a setting cannot be recommended."""


class Estimate(Part):
    """A mean over the seeds."""

    value: float
    interval: tuple[float, float] | None = None
    """95%, for the choice of test records and for the seeds."""


class Assessment(Part):
    """One setting, judged over all its seeds."""

    label: str
    variant: str
    point: dict[str, Any]
    seeds: int
    """Those that finished."""
    utility: Estimate | None = None
    lower_is_better: bool = False
    baseline: float | None = None
    guarantee: Guarantee | None = None
    """For the first ε limit's unit, or else a person or record, against `limits.observer`."""
    limits: list[LimitResult] = []
    obstacles: list[Obstacle] = []
    """Empty if the setting qualifies."""
    behind_best: Difference | None = None
    """For a setting that qualifies: by how much the best of those is better."""
    tied: bool = False
    """It qualifies, and the intervals cannot separate it from the best that does."""


class Comparison(Part):
    """The utility on one site's or one group's test records."""

    name: str
    column: str | None = None
    """For a group: the column that has the value `name`."""
    records: int
    utility: Estimate | None = None
    lower_is_better: bool = False
    baseline: float | None = None
    alone: Estimate | None = None
    """For a site: its own model, trained with no sharing and no defence."""
    gain: Difference | None = None
    """By how much `utility` is better than `alone`."""
    alone_on_all: float | None = None
    """The site's own model, on the test records of all sites."""

    @property
    def is_below_baseline(self) -> bool:
        """The whole interval is worse than the score of a model that knows nothing."""
        ends = self.utility.interval if self.utility else None
        if ends is None or self.baseline is None:
            return False
        return ends[0] > self.baseline if self.lower_is_better else ends[1] < self.baseline

    @property
    def merit(self) -> float:
        """The utility, with the sign that makes higher better; 0 where there is none."""
        value = self.utility.value if self.utility else 0
        return -value if self.lower_is_better else value


class Measurement(Part):
    """One attack, over all seeds."""

    id: str
    name: str
    observer: Observer
    verdict: Verdict
    size: Size | None = None
    metric: str
    """The attacker's, which is never the model's, even where both are an AUC."""
    singles_out: bool = False
    """In some seed the score is the share of records singled out, and not that recovered."""
    score: Estimate | None = None
    chance: float | None = None
    victim: str | None = None
    """The site's name, where only one was attacked."""
    tampers: bool = False
    colluders: int = 0
    """How many sites took part in it, unless it is one site's alone."""


class Exposure(Part):
    """What one observer can learn at one level."""

    observer: Observer
    level: Level
    guarantee: Guarantee | None = None
    """The weakest seed's. At the record level it is the person's, where the data name persons."""
    attacks: list[Measurement] = []
    """The worst first. A leak to the public counts for every observer, and one to the curious
    server for the malicious one too."""
    tampers: bool = False
    """The observer is a server that picks the weights. Such a row is there only if that server
    attacked, or has weaker guarantees."""


class Recommendation(Part):
    """The best setting that meets the limits, or that there is none."""

    outcome: Outcome
    setting: str | None = None
    """The recommended setting's label."""
    metric: str
    """What the models are scored by."""
    lower_is_better: bool = False
    settings: list[Assessment]
    """The described one first, then those that qualify, then by utility."""
    described: str | None = None
    """The setting that the fields below are about. With no recommendation it is the one that
    comes closest, or with no limits the most private useful one."""
    defences: list[str] = []
    epsilon_against: Observer = "server"
    """The observer that its ε limits hold against."""
    against_malicious_server: bool = False
    """They hold against a server that picks the weights."""
    has_persons: bool = True
    """False where the scenario names no person column, so that no ε is a person's."""
    undefended: Estimate | None = None
    """The utility of the same model at its best with no defence."""
    cost: Difference | None = None
    """By how much `undefended` is better than the described setting's utility."""
    gain: Difference | None = None
    """What the sites gain by joining, in the mean, weighted by their test records."""
    sites: list[Comparison] = []
    groups: list[Comparison] = []
    exposures: list[Exposure] = []
    cautions: list[str] = []
    untested: list[str] = []
