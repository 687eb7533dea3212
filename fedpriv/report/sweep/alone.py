"""Set a run's model beside the sites' own, which another run of the sweep may have trained."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fedpriv.results import Results
from fedpriv.utility.comparison import load_estimates, mean_gain
from fedpriv.utility.intervals import Estimate


@dataclass(frozen=True)
class AloneModels:
    scores: Mapping[str, tuple[float | None, tuple[float, float] | None]]
    """By site: its own model's value, and the interval."""
    gains: Mapping[str, Estimate]
    """By site, where it is measurable: the joint model's value less its own model's."""
    mean_gain: Estimate | None
    on_all: Mapping[str, float | None]
    """By site: its own model's value on the test records of all sites."""


def shares_nothing(results: Results) -> bool:
    """Whether each site kept its model to itself, as under the strategy `standalone`."""
    return not results.bytes_sent


def alone_models(joint: Results, sources: Iterable[Results | None]) -> AloneModels | None:
    """From the first source that has the sites' own models, scored on the same test records."""
    if shares_nothing(joint):
        return None
    for source in filter(None, sources):
        theirs, ours = source.utility, joint.utility
        if (theirs.test_sha256, theirs.metric) != (ours.test_sha256, ours.metric):
            continue
        is_standalone = shares_nothing(source)
        scores = {
            s.name: (s.value, s.interval) if is_standalone else (s.alone, s.alone_interval)
            for s in theirs.sites
        }
        if all(value is None for value, _ in scores.values()):
            continue
        together, other = load_estimates(joint), load_estimates(source)
        apart, gains = other.sites if is_standalone else other.alone, {}
        for site in theirs.sites:
            joined = together.sites.get(site.name) if site.own_records else together.overall
            if joined and site.name in apart:
                gains[site.name] = joined - apart[site.name]
        on_all = {site.name: site.alone_on_all for site in theirs.sites if site.own_records}
        return AloneModels(scores, gains, mean_gain(gains, theirs), on_all)
    return None
