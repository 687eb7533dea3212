"""Which records really reached each noised step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.apps.watching.observations import Observed, Release, Table


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    source: int
    rows: np.ndarray
    """A row appears as often as it was used. Of records with equal features, a step that is known
    only by its model's inputs lists none."""
    population: int
    """How many records could have been listed."""
    sample_rate: float | None = None
    """Set if Opacus's Poisson sampler drew the batch."""
    place: str = ""


def training_tables(turns: Sequence[Observed], tables: Sequence[Table]) -> list[Table]:
    """The tables that these turns trained on, by their loaders or else by the models' inputs."""
    loaded = {(e.source, e.population): e.rows for seen in turns for e in seen.trained_on}
    found = [
        table
        for table in tables
        if (key := (table.source, len(table.rows))) in loaded
        and np.isin(loaded[key], table.rows).all()
    ]
    if found:
        return found
    inputs = np.fromiter(set().union(*(seen.inputs for seen in turns)), np.int64)
    hits = [np.isin(table.hashes, inputs).sum() for table in tables]
    if max(hits, default=0):
        best = [table for table, count in zip(tables, hits, strict=True) if count == max(hits)]
        return [min(best, key=lambda table: len(table.rows))]
    return sorted((table for table in tables if table.is_named), key=lambda e: -len(e.rows))[:1]


def steps_of(releases: Sequence[Release], tables: Sequence[Table]) -> list[Step | None]:
    """None for a step whose records are not known. `tables` are those trained on."""
    lookups = [_Lookup(table) for table in tables]
    return [_step(release, lookups) for release in releases]


class _Lookup:
    def __init__(self, table: Table) -> None:
        self.source, hashes = table.source, table.hashes.tolist()
        self.hash_of = dict(zip(table.rows.tolist(), hashes, strict=True))
        self.copies = Counter(self.hash_of.values())
        self.row_of = {each: row for row, each in self.hash_of.items() if self.copies[each] == 1}


def _step(release: Release, lookups: Sequence[_Lookup]) -> Step | None:
    """What was fetched counts, unless the model's inputs show that other records were used."""
    inputs, fetched = release.inputs.tolist(), _fetched(release)
    lookup = next((e for e in lookups if all(each in e.copies for each in inputs)), None)
    if fetched and lookup and inputs:
        if {lookup.hash_of.get(row) for row in fetched.rows.tolist()} >= set(inputs):
            return fetched
    elif fetched and (not inputs or len(inputs) % max(len(fetched.rows), 1) == 0):
        return fetched
    if lookup is None:
        return None
    rows = np.array([lookup.row_of[each] for each in inputs if each in lookup.row_of], np.int64)
    if len(rows) and (np.unique(rows, return_counts=True)[1] > 1).all():
        rows = np.unique(rows)  # The batch went through the model more than once.
    return Step(source=lookup.source, rows=rows, population=len(lookup.row_of))


def _fetched(release: Release) -> Step | None:
    batches = release.batches
    if len({(each.source, each.population, each.sample_rate) for each in batches}) != 1:
        return None
    return Step(
        source=batches[0].source,
        rows=np.concatenate([each.rows for each in batches]),
        population=batches[0].population,
        sample_rate=batches[0].sample_rate,
        place=batches[0].place,
    )
