"""A model's utility in words and tables, for the terminal and the HTML report alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from fedpriv.report import wording
from fedpriv.results import Difference, SiteUtility, SubsetUtility, Utility

NOT_MEASURABLE = "not measurable"
_NAMES = {
    "auc": "AUC",
    "micro_auc": "micro-averaged AUC",
    "r2": "R²",
    "c_index": "C-index",
    "rmse": "RMSE",
    "mae": "MAE",
    "f1": "F1",
}
_MEANINGS = {
    "accuracy": "the share of records that get the right answer",
    "balanced_accuracy": "the share of right answers, with every class counted equally",
    "auc": "the chance that a record with the outcome is ranked above one without it",
    "r2": "the share of the outcome's variance that the model explains",
    "c_index": "the chance that, of two records, the one whose event comes first is given the "
    "higher risk",
    "perplexity": "the number of equally likely tokens among which it would be as unsure of the "
    "next one",
}
_PERCENTAGES = ("accuracy", "balanced_accuracy", "accuracy_per_label")
_Subset = TypeVar("_Subset", bound=SubsetUtility)


@dataclass(frozen=True)
class Listing:
    title: str
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]


def name(metric: str) -> str:
    if metric.startswith("auc of "):
        return "AUC" + metric.removeprefix("auc")
    return _NAMES.get(metric) or metric.replace("_", " ")


def meaning(metric: str) -> str:
    """A phrase that says what the metric is, or nothing for the user's own."""
    return _MEANINGS.get(metric, "")


def value_text(metric: str, value: float | None) -> str:
    if value is None:
        return NOT_MEASURABLE
    if metric in _PERCENTAGES:
        return f"{value:.1%}"
    return f"{value:z.3f}" if metric in _MEANINGS and abs(value) < 10 else wording.number(value)


def interval_text(metric: str, interval: tuple[float, float] | None) -> str:
    return " to ".join(value_text(metric, end) for end in interval) if interval else NOT_MEASURABLE


def with_interval(metric: str, value: float | None, interval: tuple[float, float] | None) -> str:
    text = value_text(metric, value)
    return f"{text} ({interval_text(metric, interval)})" if interval else text


def gain_text(metric: str, gain: Difference | None) -> str:
    """With its sign and interval. A difference of percentages is in points."""
    if gain is None:
        return NOT_MEASURABLE
    scale, digits, unit = (100, 1, " points") if metric in _PERCENTAGES else (1, 3, "")
    value, *ends = (f"{scale * each:+z.{digits}f}" for each in (gain.value, *(gain.interval or ())))
    return f"{value}{unit}" + f" ({' to '.join(ends)})" * bool(ends)


def as_change(gain: Difference, lower_is_better: bool) -> Difference:
    """What a gain adds to the metric."""
    ends = gain.interval and (-gain.interval[1], -gain.interval[0])
    return Difference(value=-gain.value, interval=ends) if lower_is_better else gain


def summary(utility: Utility) -> str:
    """The main metric, its interval and the baseline, in one line."""
    metric = utility.metric
    text = f"{name(metric)} {with_interval(metric, utility.value, utility.interval)}"
    if utility.before_training is not None:
        text += f", from {value_text(metric, utility.before_training)} before training"
    if utility.baseline is None:
        return text
    return f"{text}; a model that knows nothing gets {value_text(metric, utility.baseline)}"


def other_metrics(utility: Utility) -> dict[str, str]:
    """By name. Those of single columns are left out, since they quote the data."""
    return {
        name(metric): value_text(metric, value)
        for metric, value in utility.metrics.items()
        if metric != utility.metric and " " not in metric
    }


def cautions(utility: Utility) -> list[str]:
    """Why the model may be of no use. They hold aggregates only, so any report may show them."""
    metric, found = utility.metric, []
    score = f"{name(metric)} is {with_interval(metric, utility.value, utility.interval)}"
    if utility.one_answer:
        text = "The model always gives the same answer, whatever the test record."
        if utility.beats_baseline:
            text += (
                f" Its scores still rank the records: its {score}. It is of use only with a "
                "threshold that you choose for them."
            )
        elif metric.endswith("accuracy") and "auc" in utility.metrics:
            text += " To judge how its scores rank the records, set evaluation.metric to auc."
        found.append(text)
    if utility.beats_baseline is False:
        how = shortfall(utility)
        found.append(
            f"The model is {how} than the baseline, a model that knows nothing: its {score}, "
            f"against {value_text(metric, utility.baseline)}. A useful model may leak more, and "
            "lose more to a defence."
        )
    elif utility.interval is None and utility.resampled:
        found.append(
            f"The test {utility.resampled} are too few, or too few have the rarer outcome, to give "
            f"the model's {name(metric)} an interval. It may be no better than the baseline."
        )
    if (gain := utility.training_gain) and (gain.value <= 0 or (gain.interval and gain.is_tied)):
        found.append(
            f"Training has not measurably improved the pretrained model: its {score}, against "
            f"{value_text(metric, utility.before_training)} before. A model that learns more may "
            "leak more."
        )
    return found


def shortfall(utility: Utility) -> str:
    """How a model that does not beat the baseline compares with it."""
    is_ahead = (
        utility.baseline is not None and utility.sign * (utility.value - utility.baseline) > 0
    )
    return "not measurably better" if is_ahead else "no better"


def mean_gain(utility: Utility) -> str:
    """What joining does for the sites on average, or nothing if they were not trained alone."""
    if utility.gain is None:
        return ""
    change = as_change(utility.gain, utility.lower_is_better)
    gain = f"{gain_text(utility.metric, change)} in {name(utility.metric)}"
    measured = sum(site.gain is not None for site in utility.sites)
    which = "the sites" if measured == len(utility.sites) else f"{measured} of the sites"
    return f"On average over {which}, joining gives {gain}: {_verdict(utility.gain)}."


def listings(utility: Utility, most: int, *, narrow: bool = False) -> list[Listing]:
    """Tables of sites and subgroups, each of at most so many rows. They quote the data."""
    metric, sites, found = utility.metric, utility.sites, []
    shown, notes = _worst(sites, most, "site", utility.sign)
    is_own = bool(sites) and sites[0].own_records
    if any(site.alone is not None or site.alone_on_all is not None for site in sites):
        notes.append("Alone is the model that a site trains by itself, with no defence.")
        notes += [f"{_site(each)}: {each.reason}." for each in shown if each.reason]
        whose = "its own" if is_own else "all"
        found.append(
            Listing(
                f"{wording.sentence(name(metric))[:-1]} for each site, on {whose} test records",
                ["Site", "Records", "Joined", "Alone", "Gain from joining"],
                [_compared(metric, site, narrow) for site in shown],
                notes,
            )
        )
        if is_own:
            rows = [
                [_site(s), value_text(metric, s.alone_on_all), _judged(metric, s.gain_on_all)]
                for s in shown
            ]
            title = "Each site's own model, on the test records of all sites"
            joint = (
                f"The joint model's {name(metric)} there is {value_text(metric, utility.value)}."
            )
            found.append(Listing(title, ["Site", "Alone", "Gain from joining"], rows, [joint]))
    elif sites:
        rows = [[_site(site), *_measured(metric, site)] for site in shown]
        title = f"For each site, on {'its own' if is_own else 'all'} test records"
        found.append(Listing(title, ["Site", *_headings(metric)], rows, notes))
    for column in dict.fromkeys(group.column for group in utility.groups):
        own = [group for group in utility.groups if group.column == column]
        groups, notes = _worst(own, most, "group", utility.sign)
        rows = [[group.name, *_measured(metric, group)] for group in groups]
        found.append(Listing(f"By {column}", [column, *_headings(metric)], rows, notes))
    return found


def _worst(
    subsets: Sequence[_Subset], most: int, noun: str, sign: int
) -> tuple[list[_Subset], list[str]]:
    """Those to show, in their own order, and a note on the rest."""
    if len(subsets) <= most:
        return list(subsets), []
    ranked = sorted(subsets, key=lambda each: (each.value is None, sign * (each.value or 0)))
    kept = {each.name for each in ranked[:most]}
    rest = wording.counted(len(subsets) - most, f"more {noun}")
    unknown = sum(each.value is None for each in ranked[most:])
    no_worse = f"with a {'lower' if sign > 0 else 'higher'} value"
    if unknown == len(ranked) - most:
        known = "none of them measurable"
    elif unknown:
        known = f"{unknown:,} of them {NOT_MEASURABLE}, and no other {no_worse}"
    else:
        known = f"none {no_worse}"
    note = f"results.json lists {rest}, {known}."
    return [each for each in subsets if each.name in kept], [note]


def _site(site: SiteUtility) -> str:
    return f"client {site.name}" if site.name.isdecimal() else site.name


def _headings(metric: str) -> list[str]:
    return ["Records", f"{wording.sentence(name(metric))[:-1]} (95% interval)", "Baseline"]


def _measured(metric: str, subset: SubsetUtility) -> list[str]:
    if subset.value is None:
        return [f"{subset.records:,}", f"{NOT_MEASURABLE}: {subset.reason}", ""]
    value = with_interval(metric, subset.value, subset.interval)
    return [f"{subset.records:,}", value, value_text(metric, subset.baseline)]


def _compared(metric: str, site: SiteUtility, narrow: bool) -> list[str]:
    records, joined, _ = _measured(metric, site)
    if site.value is None:
        return [_site(site), records, NOT_MEASURABLE, "", ""]
    alone = with_interval(metric, site.alone, None if narrow else site.alone_interval)
    gain = _judged(metric, site.gain)
    return [_site(site), records, joined, alone, gain.replace(": ", "\n") if narrow else gain]


def _judged(metric: str, gain: Difference | None) -> str:
    return f"{gain_text(metric, gain)}: {_verdict(gain)}" if gain else NOT_MEASURABLE


def _verdict(gain: Difference) -> str:
    return "tied" if gain.is_tied else "better joined" if gain.value > 0 else "better alone"
