"""Members and non-members for the attacks, from the app's own data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from fedpriv.apps.booking import NodeAccount
from fedpriv.apps.transcript import Transcript
from fedpriv.apps.watching.observations import Change, Changes, Table
from fedpriv.streams import Streams

BLANK = Change(scale=0, label_shift=0)
_WITHHELD = 0.25
_FEWEST = 30
_LEAST_SHARE = 0.1
_ALIKE = 1e-3


@dataclass(frozen=True, eq=False)
class Part:
    """Some of a table's records."""

    table: Table
    chosen: np.ndarray
    """A mask."""

    def read(self, transcript: Transcript) -> tuple[np.ndarray, np.ndarray | None]:
        table = transcript.with_records(self.table)
        assert table.x is not None
        return table.x[self.chosen], None if table.y is None else table.y[self.chosen]


@dataclass(frozen=True, eq=False)
class Holding:
    """One node's training records, and records like them that it never trained on."""

    members: Part
    others: Part


def held_out(transcript: Transcript, accounts: Sequence[NodeAccount]) -> dict[int, Holding] | None:
    """By node, with its validation records as non-members. None unless every node has enough of
    its own, which look like its training records."""
    trained = np.concatenate([table.hashes for each in accounts for table in each.tables])
    found, taken = {}, np.empty(0, np.int64)
    for node, account in enumerate(accounts):
        if not account.tables:
            continue
        members = _distinct(account.tables[0])
        parts = [
            Part(table, ~np.isin(table.hashes, trained))
            for table in transcript.tables_of(transcript.by_node[node])
            if np.mean(np.isin(table.hashes, trained)) < 0.5
        ]
        others = min(parts, key=lambda part: part.chosen.sum(), default=None)
        least = max(_FEWEST, _LEAST_SHARE * members.chosen.sum())
        if others is None or others.chosen.sum() < least or len(account.tables) > 1:
            return None
        if np.mean(np.isin(others.table.hashes, taken)) > 0.5:  # One test set for all nodes.
            return None
        if not _look_alike(members.read(transcript)[0], others.read(transcript)[0]):
            return None
        found[node] = Holding(members, others)
        taken = np.concatenate([taken, others.table.hashes])
    return found


def withheld(
    accounts: Sequence[NodeAccount], streams: Streams
) -> tuple[dict[int, Holding], Changes]:
    """A random share of each node's records, and the changes that blank them in another run.

    Blank records keep each node's size, and so its steps, its sample rate and its ε.
    """
    tables = {node: each.tables[0] for node, each in enumerate(accounts) if each.tables}
    blank: dict[int, np.ndarray] = {}
    for source in dict.fromkeys(table.source for table in tables.values()):
        rows = np.unique(np.concatenate([t.rows for t in tables.values() if t.source == source]))
        stream = streams.numpy("withheld", len(blank))
        blank[source] = stream.permutation(rows)[: int(_WITHHELD * len(rows))]
    found = {}
    for node, table in tables.items():
        first, is_blank = _distinct(table).chosen, np.isin(table.rows, blank[table.source])
        found[node] = Holding(Part(table, first & ~is_blank), Part(table, first & is_blank))
    return found, {source: {BLANK: rows} for source, rows in blank.items()}


def _distinct(table: Table) -> Part:
    chosen = np.zeros(len(table.rows), dtype=bool)
    chosen[np.unique(table.rows, return_index=True)[1]] = True
    return Part(table, chosen)


def _look_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Augmentation or a split by date would let an attack tell the two apart without any leak."""
    if first.shape[1:] != second.shape[1:]:
        return False
    a, b = (each.reshape(len(each), -1).astype(np.float32) for each in (first, second))
    summaries = [lambda x: x.mean(axis=1), lambda x: x.std(axis=1), lambda x: x[:, 0]]
    overall = all(stats.ks_2samp(each(a), each(b)).pvalue > _ALIKE for each in summaries)
    error = np.sqrt(a.var(axis=0) * (1 / len(a) + 1 / len(b))) + 1e-12
    shifts = np.square((a.mean(axis=0) - b.mean(axis=0)) / error)[a.var(axis=0) > 0]
    return bool(overall and np.median(shifts) < 3)
