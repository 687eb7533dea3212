"""Replay some of a node's turns, with other records or other noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedpriv.apps.batches import training_tables
from fedpriv.apps.checks.noise import LOUD, Noise, measure_noise
from fedpriv.apps.client import Answer, WatchedClient
from fedpriv.apps.isolation import AppError, isolated
from fedpriv.apps.messages import Fields
from fedpriv.apps.setup import Setup
from fedpriv.apps.transcript import Turn
from fedpriv.apps.watching.observations import (
    Change,
    Changes,
    Kind,
    Observed,
    Orders,
    Release,
    Table,
)

_MOST_VALUES_KEPT = 8e6
_MOST_STEPS_KEPT = 100


@dataclass(frozen=True, eq=False)
class Replay:
    seen: list[Observed]
    replies: list[Fields]
    tables: list[Table]
    kind: Kind

    @cached_property
    def releases(self) -> list[Release]:
        """Those of the mechanism under test, by number."""
        return [release for seen in self.seen for release in seen.of_kind(self.kind)]

    def values(self, number: int) -> list[np.ndarray]:
        values = self.releases[number].values
        assert values is not None
        return values

    @cached_property
    def course(self) -> list[object]:
        """Equal for replays whose releases can be compared."""
        return [
            [(each.at, [v.shape for v in each.values or ()]) for each in seen.of_kind(self.kind)]
            for seen in self.seen
        ]

    @cached_property
    def is_finite(self) -> bool:
        return all(np.isfinite(v).all() for each in self.releases for v in each.values or ())


class Replays:
    """Every replay is a fork of this process, in which the app is imported but has not run.

    Each release is replaced by the first replay's. The app then goes on from the same values in
    all of them, so anything else that differs has got past the mechanism.
    """

    def __init__(
        self, setup: Setup, client: WatchedClient, turns: Sequence[Turn], kind: Kind
    ) -> None:
        self._setup, self._client, self.turns, self.kind = setup, client, turns, kind
        known = [release for turn in turns for release in turn.seen.of_kind(kind)]
        self._sites = {draw.site for release in known for draw in release.draws}
        values = sum(draw.size for release in known for draw in release.draws)
        stride = int(max(values / _MOST_VALUES_KEPT, len(known) / _MOST_STEPS_KEPT)) + 1
        self._orders = Orders(kind=kind, stride=stride)
        self.first = self._run(replace(self._orders, reads_tables="hashes"))
        held = {n: each.values for n, each in enumerate(self.first.releases) if each.values}
        self._orders = replace(self._orders, held=held)
        self.numbers = list(held)
        """The releases whose values are kept."""
        self.trained = training_tables(self.first.seen, self.first.tables)

    @cached_property
    def clean(self) -> Replay:
        return self.run()

    @cached_property
    def loud(self) -> Replay:
        return self.run(gain=LOUD)

    @cached_property
    def noise(self) -> dict[int, Noise]:
        first, clean, loud = self.first.releases, self.clean.releases, self.loud.releases
        return {n: measure_noise(first[n], clean[n], loud[n]) for n in self.numbers}

    def run(
        self, changes: Changes | None = None, *, gain: float = 0, absent: bool = False
    ) -> Replay:
        """Without noise, by default. With `absent`, the changed records give no gradient."""
        inputs = frozenset().union(*(seen.inputs for seen in self.first.seen))
        orders = replace(
            self._orders,
            gains=dict.fromkeys(self._sites, gain),
            changes=changes or {},
            only_inputs=inputs if absent else None,
        )
        return self._run(orders)

    def attempt(self, changes: Changes, *, gain: float = 0, absent: bool = False) -> Replay | None:
        """None if the app cannot train on such records, as when its loss refuses a NaN."""
        try:
            replay = self.run(changes, gain=gain, absent=absent)
        except AppError:
            return None
        return replay if replay.is_finite else None

    def samples_changed(self, changes: Changes) -> int:
        """How many of the training samples are new after these changes."""
        try:
            replay = self._run(replace(self._orders, changes=changes, reads_tables="hashes"))
        except AppError:
            return 0
        known = np.concatenate([table.hashes for table in self.first.tables])
        trained = training_tables(replay.seen, replay.tables)[:1]
        return sum(int((~np.isin(table.hashes, known)).sum()) for table in trained)

    def as_node(self, node: int) -> Replay | None:
        """The same turns without noise, by another node and so on its records."""
        try:
            return self._run(replace(self._orders, gains=dict.fromkeys(self._sites, 0)), node)
        except AppError:
            return None

    def everywhere(self, table: Table, rows: Mapping[Change, np.ndarray]) -> Changes:
        """These changes to a table's records, and to their copies in the app's other datasets."""
        changes = {table.source: dict(rows)}
        for other in self.first.tables:
            if other.source in changes or not _share_records(table, other):
                continue
            changes[other.source] = {
                change: other.rows[np.isin(other.hashes, table.hashes[np.isin(table.rows, here)])]
                for change, here in rows.items()
            }
        return changes

    def all_changed(self, change: Change) -> Changes:
        """Every training record changed, and those that `--data` gives before they are prepared."""
        changes: dict[int, Mapping[Change, np.ndarray]] = {}
        for table in [*self.raw_tables, *self.trained]:
            rows = np.unique(np.concatenate([table.rows, *changes.get(table.source, {}).values()]))
            changes |= self.everywhere(table, {change: rows})
        return changes

    @cached_property
    def raw_tables(self) -> list[Table]:
        """The largest table from `--data`, if the app trains on records that it derives from it."""
        named = [table for table in self.first.tables if table.is_named]
        if any(_share_records(each, table) for each in named for table in self.trained):
            return []
        return sorted(named, key=lambda table: -len(table.rows))[:1]

    def turn_of(self, number: int) -> Turn:
        counts = np.cumsum([len(seen.of_kind(self.kind)) for seen in self.first.seen])
        return self.turns[int(np.searchsorted(counts, number, "right"))]

    def _run(self, orders: Orders, node: int | None = None) -> Replay:
        def replay() -> Replay:
            self._client.watcher.obey(orders)
            answers: list[Answer] = []
            for turn in self.turns:
                request = replace(turn.request(), node=turn.node if node is None else node)
                request = replace(request, state=answers[-1].state) if answers else request
                answers.append(self._client.answer(request))
            tables = [table for answer in answers for table in answer.tables]
            return Replay([a.seen for a in answers], [a.fields for a in answers], tables, self.kind)

        return isolated(self._setup.host, replay, f"A replay of {self.turns[0].title}")


def _share_records(training: Table, other: Table) -> bool:
    """Equal rows also turn up by chance, so a few of them make no copy."""
    is_part = np.isin(other.hashes, training.hashes).mean() >= 0.9
    is_whole = np.isin(training.hashes, other.hashes).mean() >= 0.9
    is_varied = len(np.unique(training.hashes)) > len(training.hashes) / 2
    return bool(is_part or is_whole) and (
        is_varied or np.array_equal(training.hashes, other.hashes)
    )
