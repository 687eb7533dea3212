"""A recommendation in plain words, short enough for one printed page. It decides nothing."""

from collections.abc import Iterable
from dataclasses import dataclass

from fedpriv.report import wording
from fedpriv.report.run import utility as utility_words
from fedpriv.report.sweep.recommendation.decision import (
    Assessment,
    Comparison,
    Estimate,
    Obstacle,
    Recommendation,
)
from fedpriv.report.sweep.recommendation.exposure_text import (
    MALICIOUS,
    OBSERVERS,
    ExposureText,
    shortened,
)
from fedpriv.results import Difference, LimitResult

MOST_SETTINGS = 6
MOST_SITES = 5
_MOST_LIMITS = 4
_OBSTACLES: dict[Obstacle, str] = {
    "failed_runs": "a run failed",
    "contradicts_proof": "an attack contradicts its proof",
    "shares_nothing": "nothing is shared",
    "other_metric": "scored by another metric",
    "no_better_than_baseline": "no better than guessing",
    "no_better_within_sites": "no better than guessing within a site",
    "no_better_than_pretrained": "no better than before training",
    "baseline_unknown": "not shown to beat guessing",
    "no_limits": "held to no limit",
}


@dataclass(frozen=True)
class SettingRow:
    label: str
    score: str
    epsilon: str
    status: str
    kind: str
    """`met`, `failed`, or empty where there is nothing to meet."""


@dataclass(frozen=True)
class SiteRow:
    name: str
    records: str
    joined: str
    alone: str
    gain: str
    kind: str


@dataclass(frozen=True)
class RecommendationText:
    decision: Recommendation
    subject: str = "person"
    """The word for whom a record is about."""

    @property
    def exposure(self) -> ExposureText:
        return ExposureText(self.decision.exposures, self.subject, self.decision.has_persons)

    @property
    def metric(self) -> str:
        return shortened(utility_words.name(self.decision.metric), 24)

    @property
    def headline(self) -> str:
        if self.decision.setting is not None:
            return f"Recommended: {shortened(self.decision.setting, 90)}"
        if self.decision.outcome == "no_limits":
            return "No limits were set, so nothing can be recommended."
        if any(s.limits and all(e.passed for e in s.limits) for s in self.decision.settings):
            return "No setting can be recommended."
        return "No setting meets the limits."

    @property
    def reason(self) -> str:
        if self.decision.described is None:
            return "No run finished, so there is nothing to compare."
        setting = self.decision.settings[0]
        name = f"“{shortened(setting.label, 60)}”"
        if self.decision.outcome == "no_limits":
            return (
                "Say under limits what is acceptable, such as the largest ε. As an example only, "
                f"this page describes {name}{self._unless_useful(setting)}."
            )
        if self.decision.outcome == "none_qualifies":
            return (
                f"The closest is {name}: {self._obstacles(setting, 3)}. "
                "This page describes it, and does not recommend it."
            )
        rivals = [each for each in self.decision.settings[1:] if not each.obstacles]
        tied = [each.label for each in rivals if each.tied]
        if not rivals:
            return "It is the only setting that meets the limits with a useful model."
        if not tied:
            return f"Of the {len(rivals) + 1} settings that qualify, it gives the best model."
        others = f"“{shortened(tied[0], 60)}”" if len(tied) == 1 else f"{len(tied)} other settings"
        return (
            f"It meets the limits, and is tied with {others}: the intervals cannot separate it "
            "from the best. None of the tied settings is more private."
        )

    @property
    def limits(self) -> str:
        limits = self.decision.settings[0].limits if self.decision.described else []
        return f"Limits: {_listed(map(self._limit, limits), _MOST_LIMITS, '; ')}." * bool(limits)

    @property
    def defences(self) -> str:
        """What the described setting does, for a reader who does not know the terms."""
        plain = {
            "DP-SGD": "each site adds noise as it trains",
            "selective": "each site sends only part of its update",
            "participant-level": "each site's whole update is limited in size, and noise is added",
            "a custom": "a custom defence is applied",
            "secure": "an honest coordinator sees only the sum of the sites' updates",
        }
        used = [
            text
            for start, text in plain.items()
            if any(each.startswith(start) for each in self.decision.defences)
        ]
        return f"In this setting {', and '.join(used) or 'there is no defence'}."

    @property
    def metric_meaning(self) -> str:
        meaning = utility_words.meaning(self.decision.metric)
        better = "lower" if self.decision.lower_is_better else "higher"
        text = (
            f"The model's {self.metric} is {meaning}; {better}"
            if meaning
            else f"{better.capitalize()} {self.metric}"
        )
        baseline = self.decision.settings[0].baseline
        guess = "" if baseline is None else f", and guessing gives {self._number(baseline)}"
        return f"{text} is better{guess}. Brackets hold 95% intervals."

    @property
    def settings(self) -> list[SettingRow]:
        return [
            SettingRow(
                each.label, self._score(each.utility), self._epsilon(each), *self.status(each)
            )
            for each in self.decision.settings[:MOST_SETTINGS]
        ]

    def status(self, setting: Assessment) -> tuple[str, str]:
        """A few words on where a setting stands, and their kind."""
        if setting.obstacles == ["no_limits"]:
            return wording.sentence(_OBSTACLES["no_limits"])[:-1], ""
        if setting.obstacles:
            return f"No: {self._obstacles(setting, 1)}", "failed"
        if setting is self.decision.settings[0]:
            return "Yes: recommended", "met"
        return "Yes: tied" if setting.tied else "Yes, but a worse model", "met"

    @property
    def cost_of_defence(self) -> str:
        decision, own = self.decision, self.decision.settings[0].utility
        if not decision.defences:
            return "No cost, as this setting has no defence."
        if decision.cost is None or decision.undefended is None or own is None:
            return "Not measured, as there is no run without the defence to compare with."
        scores = (
            f"The model's {self.metric} is {self._number(own.value)}, against "
            f"{self._number(decision.undefended.value)}"
        )
        change = _reversed(decision.cost)
        return f"{scores}: a change of {self._change(change)}{_reading(change)}"

    @property
    def cost_of_joining(self) -> str:
        gains = [site.gain for site in self.decision.sites if site.gain]
        if self.decision.gain is None or not gains:
            return "Not measured."
        tied = sum(each.is_tied for each in gains)
        better = sum(not each.is_tied and each.value > 0 for each in gains)
        counts = {
            "better joined": better,
            "better alone": len(gains) - tied - better,
            "tied": tied,
            "with too few test records to say": len(self.decision.sites) - len(gains),
        }
        sites = ", ".join(f"{count:,} {text}" for text, count in counts.items() if count)
        gain = self.decision.gain
        return (
            f"Joining changes a site's {self.metric} by {self._change(gain)} on average"
            f"{_reading(gain)} Sites: {sites}.{self._elsewhere}"
        )

    @property
    def _elsewhere(self) -> str:
        """A model that suits its own site may still fail at the others."""
        scores = [s.alone_on_all for s in self.decision.sites if s.alone_on_all is not None]
        if not scores:
            return ""
        span = " to ".join(dict.fromkeys(map(self._number, (min(scores), max(scores)))))
        return f" Tested on all sites' records, the sites' own models score {span}."

    @property
    def sites(self) -> list[SiteRow]:
        """All of them, or those that joining serves worst."""
        sites = self.decision.sites
        if len(sites) > MOST_SITES:
            sites = sorted(sites, key=_worst_off)[:MOST_SITES]
        return [self.site_row(each) for each in sites]

    def site_row(self, site: Comparison) -> SiteRow:
        gain, kind = "–", ""
        if site.gain:
            kind = "" if site.gain.is_tied else "met" if site.gain.value > 0 else "failed"
            word = {"": "tied", "met": "better", "failed": "worse"}[kind]
            gain = f"{self._difference(site.gain)}: {word}"
        name = site.name if site.column is None else f"{site.column}: {site.name}"
        joined = self._score(site.utility) if site.utility else "too few to say"
        alone = self._number(site.alone.value) if site.alone else "–"
        return SiteRow(name, f"{site.records:,}", joined, alone, gain, kind)

    @property
    def subgroups(self) -> str:
        groups = self.decision.groups
        scored = [(each.utility, each) for each in groups if each.utility]
        if not scored:
            return "Each has too few test records to say." * bool(groups)
        score, lowest = min(scored, key=lambda pair: pair[1].merit)
        name = shortened(self.site_row(lowest).name, 40)
        too_few = len(groups) - len(scored)
        rest = f" {too_few:,} had too few test records to say." * bool(too_few)
        worst = f"“{name}”, at {self._score(score)} on {wording.counted(lowest.records, 'record')}"
        return f"Of {len(groups):,}, the model does worst for {worst}.{rest}"

    def _epsilon(self, setting: Assessment) -> str:
        proof = setting.guarantee
        if proof is None or proof.epsilon is None:
            return "none"
        return wording.upper_bound(proof.epsilon) + ", vacuous" * proof.vacuous

    def _unless_useful(self, setting: Assessment) -> str:
        if setting.obstacles == ["no_limits"]:
            return ", the most private setting with a useful model"
        return f" ({self._obstacles(setting, 1)})"

    def _obstacles(self, setting: Assessment, most: int) -> str:
        texts = []
        for obstacle in setting.obstacles:
            if obstacle == "breaks_limits":
                texts += [self._breach(each) for each in setting.limits if not each.passed]
            elif obstacle != "no_limits" or len(setting.obstacles) == 1:
                texts.append(_OBSTACLES[obstacle])
        return _listed(texts, most, "; ")

    def _limit(self, limit: LimitResult) -> str:
        kind, _, subject = limit.name.partition(".")
        if kind == "epsilon":
            cheats = self.decision.against_malicious_server
            observer = MALICIOUS if cheats else OBSERVERS[self.decision.epsilon_against]
            return f"ε at most {limit.limit:g} for {self._unit(subject)}, against {observer}"
        if kind == "max_score":
            return f"the attack “{shortened(subject, 24)}” scores at most {limit.limit:g}"
        if kind == "no_leak":
            return f"no leak about {self._unit(subject)}"
        metric = self.metric if kind == "min_utility" else "accuracy"
        bound = "at most" if self.decision.lower_is_better else "at least"
        return f"the model's {metric} {bound} {limit.limit:g}"

    def _breach(self, limit: LimitResult) -> str:
        kind, _, subject = limit.name.partition(".")
        if kind == "epsilon":
            if not isinstance(limit.value, float):
                return f"no proof for {self._unit(subject)}"
            return f"ε is {wording.upper_bound(limit.value)} for {self._unit(subject)}"
        if kind == "max_score":
            is_high = isinstance(limit.value, float) and limit.value > float(limit.limit)
            found = f"may score {wording.number(limit.value)}" if is_high else "is no evidence"
            return f"attack “{shortened(subject, 24)}” {found}"
        if kind == "no_leak":
            found = "leaks" if limit.value == "leaks" else "a leak is not ruled out"
            return f"{found} about {self._unit(subject)}"
        fault = "too high" if self.decision.lower_is_better else "too low"
        return f"the model's {self.metric if kind == 'min_utility' else 'accuracy'} is {fault}"

    def _unit(self, unit: str) -> str:
        return f"a {({'person': self.subject, 'participant': 'site'}).get(unit, unit)}"

    def _number(self, value: float) -> str:
        return utility_words.value_text(self.decision.metric, value)

    def _score(self, score: Estimate | None) -> str:
        if score is None:
            return "–"
        return utility_words.with_interval(self.decision.metric, score.value, score.interval)

    def _difference(self, difference: Difference) -> str:
        return utility_words.gain_text(self.decision.metric, difference)

    def _change(self, gain: Difference) -> str:
        return self._difference(utility_words.as_change(gain, self.decision.lower_is_better))


def _reversed(difference: Difference) -> Difference:
    ends = difference.interval
    return Difference(value=-difference.value, interval=ends and (-ends[1], -ends[0]))


def _reading(change: Difference) -> str:
    """The end of a sentence that gives a difference."""
    if change.interval is None:
        return ", with no interval."
    if change.interval == (0, 0):
        return "."
    return (
        ", which could be chance."
        if change.is_tied
        else f", a clear {'gain' if change.value > 0 else 'loss'}."
    )


def _worst_off(site: Comparison) -> tuple[bool, bool, bool, float, float]:
    gain, score = site.gain, site.utility
    is_worse = gain is not None and not gain.is_tied and gain.value < 0
    values = gain.value if gain else 0, site.merit
    return not site.is_below_baseline, not is_worse, score is None, *values


def _listed(texts: Iterable[str], most: int, separator: str) -> str:
    listed = list(texts)
    more = f" (and {len(listed) - most:,} more)" if len(listed) > most else ""
    return separator.join(listed[:most]) + more
