"""Choose which turns to replay, and run the clients' checks on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from fedpriv.apps.checks.noise_size import noise_outcome, varying_noise
from fedpriv.apps.checks.outcomes import Outcome
from fedpriv.apps.checks.preparation import earlier_statistics
from fedpriv.apps.checks.recurrence import between_replays, marks_of
from fedpriv.apps.checks.replays import Replay, Replays
from fedpriv.apps.checks.side_channels import side_channels
from fedpriv.apps.checks.steps import StepTest
from fedpriv.apps.checks.updates import EXTREMES, update_outcomes
from fedpriv.apps.client import WatchedClient
from fedpriv.apps.isolation import AppError, isolated
from fedpriv.apps.setup import Setup
from fedpriv.apps.transcript import Transcript, Turn
from fedpriv.apps.watching.observations import Change, Kind
from fedpriv.cores import parallel_map
from fedpriv.report.audit.results import CheckName

T = TypeVar("T")
Stretch = list[Turn]
"""Successive turns of one node, which are replayed together so that its state is carried on."""

_BUDGET_SECONDS = 80
"""Of processor time, for replays beyond those that cover every path through the app's code."""
_REPLAYS = 12
_SECONDS_TO_FORK = 0.1
_MOST_STRETCHES = 12
_EVERYTHING = (Change(scale=1.5), Change(scale=-3, label_shift=None))
_BY_REPLAY: tuple[CheckName, ...] = ("sensitivity", "noise", "side_channels")
NAME_THE_DATA = "Name the function that returns the training records, with --data module:function."


@dataclass
class ClientFindings:
    outcomes: list[Outcome] = field(default_factory=list)
    repeats_batches: bool = False
    """A fresh run of a turn drew the same batches, so they are no secret."""
    turns: int = 0
    """How many turns of training were replayed."""


def check_clients(setup: Setup, transcript: Transcript, kinds: Sequence[Kind]) -> ClientFindings:
    stretches, uncovered = choose_stretches(transcript)
    jobs = [
        (stretch, kind)
        for stretch in stretches
        for kind in [k for k in kinds if any(t.seen.of_kind(k) for t in stretch)] or kinds[:1]
    ]

    def run(job: tuple[Stretch, Kind]) -> ClientFindings:
        return in_fresh_process(
            setup, transcript, job[0], lambda client: _check(setup, transcript, client, *job)
        )

    found = parallel_map(run, jobs)
    outcomes = [outcome for each in found for outcome in each.outcomes]
    if uncovered:
        cause = f"The turns take more paths through the code than {_MOST_STRETCHES} replays cover."
        outcomes += unchecked(cause, "Audit fewer rounds or nodes at a time.", uncovered.title)
    trained = sum(turn.is_training for stretch in stretches for turn in stretch)
    return ClientFindings(outcomes, any(each.repeats_batches for each in found), trained)


def in_fresh_process(
    setup: Setup, transcript: Transcript, stretch: Stretch, work: Callable[[WatchedClient], T]
) -> T:
    """Import the app anew, with other entropy than the run had."""
    streams = setup.streams.child("replay", stretch[0].node, stretch[0].round)
    return isolated(
        setup.host,
        lambda: work(WatchedClient(setup, streams, transcript.answers)),
        f"The replays of {stretch[0].title}",
        is_bounded=False,
    )


def unchecked(cause: str, remedy: str, turn: str = "", place: str = "") -> list[Outcome]:
    return [Outcome(name, "not_checked", cause, remedy, place, turn) for name in _BY_REPLAY]


def choose_stretches(transcript: Transcript) -> tuple[list[Stretch], Turn | None]:
    """First those that cover every path through the code, then as many as the budget allows.

    Also returns a turn whose path is left out, if there is one.
    """
    stretches = [each for turns in transcript.by_node for each in _cut(turns)]
    # The first and the last round, and different nodes, come first.
    stretches.sort(
        key=lambda each: (each[0].round > 1 and each[-1].round < transcript.rounds, each[0].node)
    )
    chosen: list[Stretch] = []
    paths = {_path(turn): turn for turn in transcript.turns}
    while paths and len(chosen) < _MOST_STRETCHES:
        chosen.append(max(stretches, key=lambda each: len(paths.keys() & map(_path, each))))
        stretches.remove(chosen[-1])
        paths = {path: turn for path, turn in paths.items() if path not in map(_path, chosen[-1])}
    spent = sum(map(_cost, chosen))
    for stretch in stretches[: _MOST_STRETCHES - len(chosen)]:
        if (spent := spent + _cost(stretch)) <= _BUDGET_SECONDS:
            chosen.append(stretch)
    return chosen, next(iter(paths.values()), None)


def _cut(turns: list[Turn]) -> list[Stretch]:
    """A cheap node is replayed whole. Otherwise a stretch has two turns of training if the node
    keeps state, and one if it does not, with the other turns that follow."""
    if _cost(turns) <= _BUDGET_SECONDS / 4:
        return [turns] if turns else []
    starts = [0, *[index for index, turn in enumerate(turns) if turn.is_training][1:], len(turns)]
    length = 2 if any(turn.kept_state for turn in turns) and len(starts) > 2 else 1
    return [turns[start:end] for start, end in zip(starts, starts[length:], strict=False)]


def _cost(stretch: Stretch) -> float:
    return _REPLAYS * (_SECONDS_TO_FORK + sum(turn.seen.seconds for turn in stretch))


def _path(turn: Turn) -> object:
    return turn.kind, turn.keys, turn.seen.lines


def _check(
    setup: Setup, transcript: Transcript, client: WatchedClient, stretch: Stretch, kind: Kind
) -> ClientFindings:
    title = stretch[0].title
    try:
        replays = Replays(setup, client, stretch, kind)
        found = ClientFindings(_freshness(replays), _repeats_batches(replays))
        found.outcomes += _obstacle(replays) or _on_neighbours(setup, replays)
        if replays.trained and transcript.training[0] in stretch:
            found.outcomes += earlier_statistics(setup.project, transcript, replays)
    except AppError as error:
        remedy = "Make each turn depend only on its message, its records and context.state."
        return ClientFindings(unchecked(str(error), remedy, title))
    return found


def _freshness(replays: Replays) -> list[Outcome]:
    """A secret generator that the node keeps in its state rightly repeats from that state."""
    if replays.turns[0].kept_state:
        return []
    run = [mark for turn in replays.turns for mark in marks_of(turn.seen)]
    replay = (mark for seen in replays.first.seen for mark in marks_of(seen))
    return between_replays(run, replay, replays.turns[0].title)


def _repeats_batches(replays: Replays) -> bool:
    run = [each for turn in replays.turns for each in turn.seen.of_kind("dp_sgd")]
    pairs = list(zip(run, replays.first.releases, strict=False))
    if replays.turns[0].kept_state or replays.kind != "dp_sgd":
        return False
    fetched = [
        [np.concatenate([[], *(b.rows for b in each.batches)]) for each in pair] for pair in pairs
    ]
    inputs = [(a.inputs, b.inputs) for a, b in pairs]
    same = [a for a, b in [*fetched, *inputs] if len(a) and np.array_equal(a, b)]
    return sum(map(len, same)) >= 10


def _obstacle(replays: Replays) -> list[Outcome]:
    releases, title = replays.first.releases, replays.turns[0].title
    if not replays.first.course == replays.clean.course == replays.loud.course:
        cause = "Replays of the same records do not take the same steps."
        return unchecked(
            cause, "Let no step depend on the time, or on files that a turn writes.", title
        )
    if not replays.trained and (releases or any(turn.is_training for turn in replays.turns)):
        return unchecked("The training records were not found.", NAME_THE_DATA, title)
    obstacles = (each.mechanism.obstacle for each in releases if each.mechanism)
    if obstacle := next(filter(None, obstacles), None):
        return unchecked(obstacle, "Use a fixed clip norm.", title, releases[0].place)
    return []


def _on_neighbours(setup: Setup, replays: Replays) -> list[Outcome]:
    releases = replays.first.releases
    outcomes = [
        noise_outcome(releases[number], noise, replays.turn_of(number).title)
        for number, noise in replays.noise.items()
    ]
    changed = [replays.attempt(replays.all_changed(change)) for change in _EVERYTHING]
    neighbours = list(filter(None, changed))
    if not neighbours:
        cause = "The app fails when its records are changed."
        return [*outcomes, *unchecked(cause, NAME_THE_DATA, replays.turns[0].title)]
    if not releases:
        return side_channels(setup.project, replays, neighbours)
    if not all(noise.deviation and noise.is_additive for noise in replays.noise.values()):
        cause = "The sensitivity is measured in units of the noise, which could not be read."
        outcomes.append(Outcome("sensitivity", "not_checked", cause, "Mend the noise first."))
    elif replays.kind == "dp_sgd":
        test = StepTest(replays)
        outcomes += test.outcomes()
        neighbours += test.neighbours
    else:
        neighbours += filter(None, (replays.attempt(replays.all_changed(e)) for e in EXTREMES))
        outcomes += update_outcomes(replays, neighbours)
    noised = replays.attempt(replays.all_changed(_EVERYTHING[0]), gain=1)
    outcomes += varying_noise(replays, changed[0], noised)
    if all(_is_unmoved(replays, each) for each in neighbours):
        cause = "Changing the records changes nothing, so the app trains on others."
        return [*outcomes, *unchecked(cause, NAME_THE_DATA, replays.turns[0].title)]
    return [*outcomes, *side_channels(setup.project, replays, neighbours)]


def _is_unmoved(replays: Replays, neighbour: Replay) -> bool:
    return neighbour.course == replays.clean.course and all(
        np.array_equal(ours, theirs)
        for number in replays.numbers
        for ours, theirs in zip(replays.clean.values(number), neighbour.values(number), strict=True)
    )
