"""From what was seen in a run to the ledger's events."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.accounting import Declaration, Event, GaussianEvent, Ledger, UnprotectedEvent
from fedpriv.apps.batches import Step, steps_of, training_tables
from fedpriv.apps.sampling import Sampling, judge_sampling
from fedpriv.apps.transcript import Transcript, Turn
from fedpriv.apps.watching.observations import Mechanism, Table

_SAMPLED = Declaration(
    name="observed_dp_sgd",
    scope="client",
    unit="record",
    adjacency="add_remove",
    argument="The observed DP-SGD on Poisson samples.",
)
_UNSAMPLED = Declaration(
    name="observed_dp_sgd_unsampled",
    scope="client",
    unit="record",
    adjacency="add_remove",
    argument=(
        "The observed DP-SGD (with no credit for sampling, and an absent record as one that gives "
        "no gradient)."
    ),
)
_LOCAL = Declaration(
    name="observed_local_dp",
    scope="client",
    unit="participant",
    adjacency="replace",
    argument="Each node clips and noises its update, as observed in this run, over all its rounds.",
)
_CENTRAL = Declaration(
    name="observed_central_dp",
    scope="cohort",
    unit="participant",
    adjacency="add_remove",
    trusted=("server",),
    argument=(
        "The server noises the mean of clipped updates, as observed in this run, with no credit "
        "for sampling (an absent node is one whose update is zero)."
    ),
)
_NO_NOISE = UnprotectedEvent(reason="the audit saw training with no declared or known noise")


@dataclass(frozen=True, kw_only=True, eq=False)
class NodeAccount:
    """What one node did."""

    tables: list[Table]
    """Its training records."""
    records: int
    steps: int
    sampling: Sampling | None
    """None without DP-SGD."""
    events: dict[int, tuple[Event, ...]]
    """By round."""
    unprotected: Turn | None
    """Its first turn that trained without a mechanism."""


def node_account(transcript: Transcript, node: int, *, repeats_batches: bool) -> NodeAccount:
    turns = [turn for turn in transcript.by_node[node] if turn.is_training]
    tables = training_tables([turn.seen for turn in turns], transcript.tables_of(turns))
    noised = [(t, each) for t in turns for each in t.seen.of_kind("dp_sgd") if each.mechanism]
    mechanisms = [release.mechanism for _, release in noised if release.mechanism]
    steps = steps_of([release for _, release in noised], tables)
    events: dict[int, list[Event]] = defaultdict(list)
    sampling = _sampling(steps, mechanisms, turns, repeats_batches) if steps else None
    if sampling:
        rounds = [turn.round for turn, _ in noised]
        for round_number, event in _step_events(rounds, mechanisms, steps, sampling):
            events[round_number].append(event)
    has_mechanism = any(each.mechanism for turn in turns for each in turn.seen.releases)
    unprotected = []
    for turn in turns:
        events[turn.round] += [
            GaussianEvent(mechanism=_LOCAL, noise_multiplier=stated.noise_multiplier, sensitivity=2)
            for release in turn.seen.of_kind("local_dp")
            if (stated := release.mechanism)
        ]
        if not events[turn.round] and (turn.seen.gradients or not has_mechanism):
            events[turn.round].append(_NO_NOISE)
            unprotected.append(turn)
    held = len({(table.source, row) for table in tables[:1] for row in table.rows.tolist()})
    return NodeAccount(
        tables=tables,
        records=held or int(max((turn.count or 0 for turn in turns), default=0)),
        steps=len(steps),
        sampling=sampling,
        events={number: tuple(found) for number, found in sorted(events.items()) if found},
        unprotected=unprotected[0] if unprotected else None,
    )


def build_ledger(
    transcript: Transcript,
    accounts: Sequence[NodeAccount],
    weights: Mapping[int, float],
    delta: float,
    *,
    rounds: int | None = None,
) -> Ledger:
    """`weights` are `ServerFindings.weights`. With `rounds`, only the first so many count."""
    ledger = Ledger(records=[each.records for each in accounts], delta=delta, accountant="prv")
    last = transcript.rounds if rounds is None else rounds
    for node, account in enumerate(accounts):
        for number, events in account.events.items():
            if number <= last:
                ledger.book(node, events, round_number=number or None)
    by_round: dict[int, list[Event]] = defaultdict(list)
    for number, release in zip(
        transcript.server.rounds, transcript.server.seen.releases, strict=True
    ):
        if release.mechanism and number <= last:
            by_round[number].append(_server_event(release.mechanism, weights.get(number, 1.0)))
    for number, found in by_round.items():
        ledger.book_server(found, round_number=number)
    return ledger


def _sampling(
    steps: Sequence[Step | None], mechanisms: Sequence[Mechanism], turns: list[Turn], repeats: bool
) -> Sampling:
    found = judge_sampling(steps, list(map(_stated_rate, steps, mechanisms)))
    if found.rates is None or min(found.rates) == 1:
        return found
    if repeats:
        reason = "the same batches are drawn when a turn is run afresh, so they are no secret"
        return Sampling(None, reason, found.place)
    if skipped := next(filter(None, (turn.seen.skipped_empty for turn in turns)), None):
        return Sampling(None, "an empty batch is skipped, and so gets no noise", skipped)
    return found


def _stated_rate(step: Step | None, mechanism: Mechanism) -> float | None:
    """With a sampler of the app's own, Opacus's expected batch size says what is meant."""
    if mechanism.sample_rate or step is None or (mechanism.divisor or 1) == 1:
        return mechanism.sample_rate
    return min(1.0, (mechanism.divisor or 1) / step.population)


def _step_events(
    rounds: Sequence[int],
    mechanisms: Sequence[Mechanism],
    steps: Sequence[Step | None],
    sampling: Sampling,
) -> list[tuple[int, Event]]:
    """Without credit for sampling, these are the steps of the record that was used most."""
    multipliers = [each.noise_multiplier for each in mechanisms]
    declaration = _SAMPLED if sampling.rates else _UNSAMPLED
    rates = sampling.rates or [1.0] * len(steps)
    uses = [1] * len(steps) if sampling.rates else _uses_of_worst_record(steps, multipliers)
    counts = Counter(zip(rounds, multipliers, rates, uses, strict=True))
    return [
        (
            number,
            GaussianEvent(
                mechanism=declaration,
                noise_multiplier=multiplier,
                sample_rate=rate,
                sensitivity=used or 1,
                steps=count if used else 0,
            ),
        )
        for (number, multiplier, rate, used), count in counts.items()
    ]


def _uses_of_worst_record(steps: Sequence[Step | None], multipliers: Sequence[float]) -> list[int]:
    """How often it is in each step. Where a step's records are not known, it is there once.

    Rows of different sources may be one record, so each source's worst is taken to be the same.
    """
    costs: dict[int, Counter[int]] = defaultdict(Counter)
    for step, multiplier in zip(steps, multipliers, strict=True):
        if step is not None:
            for row, times in Counter(step.rows.tolist()).items():
                costs[step.source][row] += (times / max(multiplier, 1e-9)) ** 2  # type: ignore[assignment]
    worst = {source: cost.most_common(1)[0][0] for source, cost in costs.items() if cost}
    return [
        int(np.count_nonzero(step.rows == worst[step.source]))
        if step and step.source in worst
        else 1
        for step in steps
    ]


def _server_event(mechanism: Mechanism, weight: float) -> GaussianEvent:
    """An adaptive wrapper's count is one more Gaussian release, which a node moves by a half."""
    multiplier = mechanism.noise_multiplier / weight
    if mechanism.count_noise is not None and multiplier:
        count = 2 * mechanism.count_noise
        multiplier = multiplier * count / math.hypot(multiplier, count)
    return GaussianEvent(mechanism=_CENTRAL, noise_multiplier=multiplier)
