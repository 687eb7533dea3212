"""Look for traces of the records from before the point at which replays can change them."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedpriv.apps.booking import NodeAccount
from fedpriv.apps.checks.outcomes import Outcome
from fedpriv.apps.checks.replays import Replays
from fedpriv.apps.checks.side_channels import listed, place_of
from fedpriv.apps.messages import differing, is_record_count
from fedpriv.apps.project import Project
from fedpriv.apps.setup import FIRST_NODE_ID
from fedpriv.apps.transcript import Transcript, Turn
from fedpriv.apps.watching.observations import Change

_FEWEST_RECORDS = 20
_EXACT = 1e-5
_MOST_NODES = 5


def earlier_statistics(
    project: Project, transcript: Transcript, replays: Replays
) -> Iterator[Outcome]:
    """Replay the same messages and releases as another node of the same size.

    A value that then differs, although no record that the audit can change moves it, was
    computed from the node's data earlier on.
    """
    node, ours = replays.turns[0].node, next((e for e in replays.turns if e.is_training), None)
    twins = (
        turn for turn in transcript.training if ours and turn.node != node and _alike(turn, ours)
    )
    if (twin := next(twins, None)) is None:
        return
    every = {table.source: np.empty(0, np.int64) for table in replays.first.tables}
    for table in replays.first.tables:
        every[table.source] = np.union1d(every[table.source], table.rows)
    changed = replays.attempt({source: {Change(scale=1.5): rows} for source, rows in every.items()})
    other = replays.as_node(twin.node)
    if changed is None or other is None or other.course != replays.clean.course:
        return
    for index, turn in enumerate(replays.turns):
        clean = replays.clean.replies[index]
        explained = differing(clean, changed.replies[index]) + differing(
            clean, replays.first.replies[index]
        )
        names = [
            name
            for name in differing(clean, other.replies[index])
            if name not in explained and not _is_plain(name, clean.get(name), turn)
        ]
        if names:
            yield Outcome(
                "side_channels",
                "not_checked",
                f"{listed(names)} in the {turn.kind} reply differs from node to node, and no noise "
                "covers it. It may be computed from the records before they reach a Dataset, where "
                "the audit cannot change them.",
                "Leave it out, or name the function that returns the raw records with --data.",
                place_of(project, turn, names[0]),
                turn.title,
            )


def own_scale(transcript: Transcript, accounts: Sequence[NodeAccount]) -> Iterator[Outcome]:
    """No records have a mean of exactly 0 and a deviation of exactly 1, unless scaled by them."""
    for node, account in list(enumerate(accounts))[:_MOST_NODES]:
        if not (account.steps and account.tables):
            continue
        x = transcript.with_records(account.tables[0]).x
        if x is None or x.dtype.kind != "f" or len(x) < _FEWEST_RECORDS:
            continue
        columns = x.reshape(len(x), -1).astype(np.float64)
        varying = columns[:, columns.std(axis=0) > 0]
        if varying.size and _is_standard(varying).mean() >= 0.5:
            yield _scaled(node, "Each feature has")
        elif _is_standard(columns.reshape(-1, 1)).all() and columns.mean(axis=1).std() > _EXACT:
            yield _scaled(node, "The features have")


def repeated_rows(accounts: Sequence[NodeAccount]) -> Iterator[Outcome]:
    """For an audit without `--data`, which would say what a record is."""
    for node, account in enumerate(accounts):
        for table in (each for each in account.tables if account.steps and each.stored_rows):
            cause = (
                f"A Dataset makes {len(table.rows):,} training samples from {table.stored_rows:,} "
                "stored rows. The ε protects one sample, and a row that is in several pays more."
            )
            remedy = "Name the function that returns the rows with --data."
            yield Outcome("sensitivity", "not_checked", cause, remedy, turn=f"node {node}")


def _is_standard(columns: np.ndarray) -> np.ndarray:
    is_centred = np.abs(columns.mean(axis=0)) < _EXACT
    deviations = (columns.std(axis=0, ddof=ddof) for ddof in (0, 1))
    return is_centred & np.any([np.abs(each - 1) < 10 * _EXACT for each in deviations], axis=0)


def _scaled(node: int, subject: str) -> Outcome:
    return Outcome(
        "sensitivity",
        "failed",
        f"{subject} a mean of exactly 0 and a deviation of 1 over the training records, so they "
        "were scaled by their own statistics. One record then changes all the others.",
        "Prepare each record by itself, with constants that are public.",
        turn=f"node {node}",
    )


def _alike(first: Turn, second: Turn) -> bool:
    def settings(turn: Turn) -> object:
        return turn.count, [release.mechanism for release in turn.seen.releases]

    return settings(first) == settings(second)


def _is_plain(name: str, value: object, turn: Turn) -> bool:
    """The node's own number or name, or a count of records."""
    if isinstance(value, np.ndarray):
        return False
    is_id = str(value).removesuffix(".0") in (str(turn.node), str(FIRST_NODE_ID + turn.node))
    return is_id or isinstance(value, str) or is_record_count(name)
