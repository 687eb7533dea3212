"""Paired differences between saved runs, from the replicates that lie beside their results."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from fedpriv.results import Difference, Results, Utility
from fedpriv.storage import write_atomically
from fedpriv.utility.intervals import Estimate, mean_of, over_seeds

REPLICATES = "replicates.safetensors"
_INDEX = "index"


@dataclass(frozen=True)
class Estimates:
    """What was measurable of one run. Sites go by name.

    A metric of which lower is better is negated here, so a difference above 0 is always a gain.
    """

    overall: Estimate | None = None
    sites: Mapping[str, Estimate] = field(default_factory=dict)
    alone: Mapping[str, Estimate] = field(default_factory=dict)
    """Each site's own model, on the records that `sites` is about."""


def save_estimates(folder: Path, estimates: Estimates, utility: Utility) -> None:
    entries = [("overall", "", estimates.overall)] if estimates.overall else []
    entries += [("sites", name, each) for name, each in estimates.sites.items()]
    entries += [("alone", name, each) for name, each in estimates.alone.items()]
    index = {
        "of": _identity(utility),
        "rows": [
            (kind, name, each.value, each.units, each.resolution) for kind, name, each in entries
        ],
    }
    arrays: dict[str, np.ndarray] = {
        _INDEX: np.frombuffer(json.dumps(index).encode(), dtype=np.uint8),
        "replicates": np.array([each.replicates for *_, each in entries], dtype=np.float32),
    }
    write_atomically(folder / REPLICATES, safetensors.numpy.save(arrays))


def load_estimates(results: Results) -> Estimates:
    """Empty if the run stored none, or if its file is damaged or belongs to other results."""
    found: dict[str, dict[str, Estimate]] = {"overall": {}, "sites": {}, "alone": {}}
    try:
        arrays = safetensors.numpy.load((results.folder / REPLICATES).read_bytes())
        index = json.loads(arrays[_INDEX].tobytes())
        if index["of"] != _identity(results.utility):
            return Estimates()
        rows = zip(index["rows"], arrays["replicates"], strict=True)
        for (kind, name, value, *precision), replicates in rows:
            found[kind][name] = Estimate(value, replicates.astype(np.float64), *precision)
    except (OSError, safetensors.SafetensorError, LookupError, TypeError, ValueError):
        return Estimates()
    return Estimates(found["overall"].get(""), found["sites"], found["alone"])


def difference(
    first: Results, second: Results, *, site: str | None = None, alone: bool = False
) -> Difference | None:
    """By how much the first run's model is better, on all test records or on one site's.

    With `alone`, the second run gives the models that its sites trained by themselves, and
    without a `site` the result is the mean over sites. None if the runs differ in their metric or
    test records, or if the difference is not measurable.
    """
    return mean_difference([(first, second)], site=site, alone=alone)


def mean_difference(
    pairs: Iterable[tuple[Results, Results]], *, site: str | None = None, alone: bool = False
) -> Difference | None:
    """The mean of `difference` over pairs of runs, one pair for each seed.

    The interval allows for the test records and for the seeds. None if any pair gives none.
    """
    paired = [_paired(first, second, site, alone) for first, second in pairs]
    found = [each for each in paired if each]
    return over_seeds(found) if found and len(found) == len(paired) else None


def mean_gain(gains: Mapping[str, Estimate], utility: Utility) -> Estimate | None:
    """The mean of the sites' gains, weighted by their test records."""
    sites = [site for site in utility.sites if site.name in gains]
    if not sites:
        return None
    mean = mean_of([gains[site.name] for site in sites], [site.records for site in sites])
    if not sites[0].own_records:
        return mean
    return replace(mean, units=sum(gains[site.name].units for site in sites))


def _paired(first: Results, second: Results, site: str | None, alone: bool) -> Estimate | None:
    ours, theirs = first.utility, second.utility
    if ours.test_sha256 is None or _identity(ours)[:2] != _identity(theirs)[:2]:
        return None
    one, other = load_estimates(first), load_estimates(second)
    if not alone:
        left, right = (e.overall if site is None else e.sites.get(site) for e in (one, other))
        return left - right if left and right else None
    records = {each.name: each.records for each in ours.sites}
    gains = {}
    for each in theirs.sites:
        joint = one.sites.get(each.name) if each.own_records else one.overall
        is_same = not each.own_records or records.get(each.name) == each.records
        if joint and is_same and each.name in other.alone:
            gains[each.name] = joint - other.alone[each.name]
    return mean_gain(gains, theirs) if site is None else gains.get(site)


def _identity(utility: Utility) -> list[object]:
    return [utility.test_sha256, utility.metric, utility.value]
