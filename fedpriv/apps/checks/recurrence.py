"""Find noise that recurs, or whose seed an observer could know. It can be subtracted again."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.apps.checks.outcomes import Outcome
from fedpriv.apps.messages import fields_of
from fedpriv.apps.transcript import Transcript, Turn
from fedpriv.apps.watching.observations import Observed

_FIRST = 8
_SMALL_SEED = 1 << 20
_CLOCK_SECONDS = 86_400
REMEDY = (
    "Draw the noise from a generator that only the system seeds. To fix the data or the first "
    "weights, give them a generator of their own instead of seeding the global one."
)


@dataclass(frozen=True)
class Mark:
    """The first values of some noise. Independent draws never share them."""

    values: tuple[float, ...]
    place: str
    seeded_at: str


def marks_of(seen: Observed) -> list[Mark]:
    found = []
    for release in seen.releases:
        long = [[draw] for draw in release.draws if draw.size >= _FIRST]
        for draws in long or [release.draws][: len(release.draws)]:
            values = np.concatenate([draw.values[:_FIRST] for draw in draws])[:_FIRST]
            seeded_at = draws[0].seeding.place if draws[0].seeding else ""
            if len(values) > 1 and values.any():
                digits = 3 if len(values) == _FIRST else 5
                found.append(Mark(tuple(values.round(digits).tolist()), release.place, seeded_at))
    return found


def recurring(mark: Mark, where: str, turn: str) -> Outcome:
    cause = f"The same noise comes again {where}, so whoever knows the code can subtract it."
    if mark.seeded_at:
        cause += f" Its generator gets a fixed seed at {mark.seeded_at}."
    place = mark.seeded_at or mark.place
    return Outcome("fresh_noise", "failed", cause, REMEDY, place, turn, size=len(where))


def between_replays(run: Sequence[Mark], replay: Iterable[Mark], turn: str) -> list[Outcome]:
    """`replay` had other entropy, so what it shares with the run owes nothing to the system."""
    known = {mark.values for mark in run}
    again = next((mark for mark in replay if mark.values in known), None)
    if again:
        return [recurring(again, "when the turn is run afresh", turn)]
    cause = "No noise recurs between steps, rounds, nodes or fresh runs of a turn."
    return [Outcome("fresh_noise", "passed", cause)]


def within_run(transcript: Transcript) -> Iterator[Outcome]:
    first: dict[tuple[float, ...], tuple[int | None, int]] = {}
    parties = [(turn.node, turn.round, turn.title, turn.seen) for turn in transcript.turns]
    for node, round_number, title, seen in [*parties, (None, 0, "", transcript.server.seen)]:
        own = set()
        for mark in marks_of(seen):
            before = first.setdefault(mark.values, (node, round_number))
            if mark.values in own:
                yield recurring(mark, "in another step" if title else "in another round", title)
            elif before != (node, round_number):
                yield recurring(
                    mark, "in another round" if before[0] == node else "at another node", title
                )
            own.add(mark.values)
    yield from _guessable_seeds(transcript)


def _guessable_seeds(transcript: Transcript) -> Iterator[Outcome]:
    """A fixed seed shows as noise that recurs. This is about seeds that change."""
    by_place: dict[str, dict[int, Turn | None]] = {}
    for turn in [*transcript.training, None]:
        seen = turn.seen if turn else transcript.server.seen
        for draw in (draw for release in seen.releases for draw in release.draws):
            if draw.seeding and draw.seeding.seed is not None:
                by_place.setdefault(draw.seeding.place, {})[draw.seeding.seed] = turn
    for place, seeds in by_place.items():
        if flaw := _flaw_of(seeds):
            cause = f"The noise's generator gets a seed that {flaw}."
            yield Outcome("fresh_noise", "failed", cause, REMEDY, place, topic="seed")


def _flaw_of(seeds: Mapping[int, Turn | None]) -> str | None:
    now = time.time()
    for unit in (1, 1e3, 1e6, 1e9):
        if all(abs(seed / unit - now) < _CLOCK_SECONDS for seed in seeds):
            return "is read from the clock, and so can be guessed"
    if len(seeds) > 1 and (largest := max(map(abs, seeds))) < _SMALL_SEED:
        return f"is small enough to guess (at most {largest:,})"
    for seed, turn in seeds.items():
        if turn and seed >= _SMALL_SEED:
            sent = [*fields_of(turn.request().message).values(), *fields_of(turn.reply()).values()]
            if any(isinstance(each, int | str) and str(each) == str(seed) for each in sent):
                return "travels in a message, where the server reads it"
    return None
