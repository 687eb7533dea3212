"""Test noise at the server, by replaying the ServerApp on recorded replies with one changed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from flwr.app import Message

from fedpriv.apps.checks.clients import choose_stretches, in_fresh_process, unchecked
from fedpriv.apps.checks.noise import LOUD, Noise, measure_noise
from fedpriv.apps.checks.noise_size import noise_outcome
from fedpriv.apps.checks.outcomes import Outcome
from fedpriv.apps.checks.recurrence import between_replays, marks_of
from fedpriv.apps.checks.replays import Replays
from fedpriv.apps.checks.updates import EXTREMES, clipping_outcome, update_size
from fedpriv.apps.client import WatchedClient
from fedpriv.apps.isolation import AppError, isolated
from fedpriv.apps.messages import (
    Fields,
    differing,
    fields_of,
    float_arrays,
    is_record_count,
    set_fields,
)
from fedpriv.apps.server import ServerRun, run_server
from fedpriv.apps.setup import Setup
from fedpriv.apps.transcript import Transcript, Turn
from fedpriv.apps.watching.observations import Mechanism, Orders

_HUGE, _TINY = 1e4, 1e-4
"""Updates of so many clip norms. Flower's clipping fails on an update of exactly nothing."""
_CLIP_EACH = "Clip each client's whole update to one L2 norm, and only then take the mean."


@dataclass
class ServerFindings:
    outcomes: list[Outcome] = field(default_factory=list)
    weights: dict[int, float] = field(default_factory=dict)
    """By round: the heaviest update's weight in the mean, over what the noise is scaled for."""


@dataclass(frozen=True, eq=False)
class _Replay:
    run: ServerRun
    sent: dict[tuple[int, int], Fields]
    """By node and its count of messages: all but the float arrays."""

    def values(self, number: int) -> list[np.ndarray]:
        values = self.run.seen.releases[number].values
        assert values is not None
        return values


def check_server(setup: Setup, transcript: Transcript) -> ServerFindings:
    try:
        return _ServerTest(setup, transcript).findings()
    except AppError as error:
        remedy = "Let the server's course depend only on its config and the nodes' replies."
        return ServerFindings(unchecked(str(error), remedy))


class _ServerTest:
    def __init__(self, setup: Setup, transcript: Transcript) -> None:
        self._setup, self._transcript, run = setup, transcript, transcript.server
        self._releases, self._rounds = run.seen.releases, run.rounds
        self._sites = {draw.site for release in self._releases for draw in release.draws}
        self._orders = Orders(kind="central_dp", held_counts=tuple(run.seen.counts))
        self._first = self._replay(gain=1)
        held = {number: self._first.values(number) for number in range(len(self._releases))}
        self._orders = replace(self._orders, held=held)
        self._cohorts: dict[int, list[Turn]] = defaultdict(list)
        for turn in transcript.training:
            self._cohorts[turn.round].append(turn)
        self._stated = dict(zip(self._rounds, (e.mechanism for e in self._releases), strict=True))

    def findings(self) -> ServerFindings:
        clean, loud = self._replay(), self._replay(gain=LOUD)
        triples = zip(*(each.run.seen.releases for each in (self._first, clean, loud)), strict=True)
        noise = dict(enumerate(measure_noise(*each) for each in triples))
        if self._transcript.server.final is None and len(noise) > 1:
            noise.popitem()  # The app showed its last model to nobody, so it cannot be read.
        found = ServerFindings(self._freshness())
        for number, each in noise.items():
            release, title = self._releases[number], f"round {self._rounds[number]}"
            found.outcomes.append(noise_outcome(release, each, title))
        if self._releases[0].mechanism is None:
            cause = "The server adds Gaussian noise by its own code, and no mechanism is declared."
            remedy = "Declare it: --mechanism central_dp, --clip-norm and --noise-multiplier."
            found.outcomes += unchecked(cause, remedy, place=self._releases[0].place)
        elif all(each.deviation and each.is_additive for each in noise.values()):
            for half in (0, 1):
                found.outcomes += self._one_update(noise, half, found.weights)
            found.outcomes += [*self._clients_clip(), *self._adaptation()]
        return found

    def _freshness(self) -> list[Outcome]:
        """Other entropy picks other cohorts, so a node may be given another node's reply."""
        setup = replace(self._setup, streams=self._setup.streams.child("afresh"))
        by_kind = {turn.kind: turn for turn in self._transcript.turns}

        def deliver(node: int, round_number: int, message: Message) -> Message:
            return _as_reply(by_kind[message.metadata.message_type].reply(), message)

        fresh = isolated(setup.host, lambda: run_server(setup, deliver), "A replay of the server")
        return between_replays(marks_of(self._transcript.server.seen), marks_of(fresh.seen), "")

    def _one_update(
        self, noise: Mapping[int, Noise], half: int, weights: dict[int, float]
    ) -> Iterator[Outcome]:
        """In every other round, the heaviest node's update goes from nothing to the largest."""
        chosen = {self._rounds[number] for number in noise if number % 2 == half}
        targets = {max(self._cohorts[r], key=lambda turn: turn.count or 0) for r in chosen}
        absent = self._replay(dict.fromkeys(targets, _TINY))
        stated = self._releases[0].mechanism
        assert stated is not None
        present = self._replay(dict.fromkeys(targets, 1.0 if stated.clips_at_client else _HUGE))
        place = stated.place or self._releases[0].place
        for number, each in noise.items():
            round_number, title = self._rounds[number], f"round {self._rounds[number]}"
            mechanism = self._stated[round_number]
            assert mechanism is not None
            parts = each.parts(present.values(number), absent.values(number))
            ratio = float(np.linalg.norm(parts)) * mechanism.noise_multiplier
            if round_number not in chosen:
                if ratio > 0.01:
                    yield _carried_over(mechanism, place, title)
                continue
            weight = _heaviest_weight(self._cohorts[round_number], mechanism)
            if ratio > 1.001 and ratio <= weight * each.tolerance:
                weights[round_number], ratio = weight, ratio / weight
            yield _sensitivity(ratio, parts, each, place, title)
            if counts := replace(each, clean=absent.values(number)).exposed(present.values(number)):
                cause = (
                    f"{sum(counts.values()):,} of the model's values get no noise at the server."
                )
                yield Outcome("side_channels", "failed", cause, "Noise every array.", place, title)
        yield _other_fields(absent, present, place)

    def _clients_clip(self) -> Iterator[Outcome]:
        """A wrapper that leaves the clipping to the clients needs a mod there."""
        stated = self._releases[0].mechanism
        if stated is None or not stated.clips_at_client:
            return
        remedy = "Give the ClientApp the wrapper's mod: fixedclipping_mod or adaptiveclipping_mod."

        def test(client: WatchedClient, stretch: list[Turn]) -> list[Outcome]:
            replays = Replays(self._setup, client, stretch, "local_dp")
            probes = (replays.attempt(replays.all_changed(change)) for change in EXTREMES)
            versions, found = [replays.first, *filter(None, probes)], []
            for index, turn in enumerate(stretch):
                if turn.is_training and (mechanism := self._stated.get(turn.round)):
                    start = list(float_arrays(fields_of(turn.request().message)).values())
                    replies = (list(float_arrays(e.replies[index]).values()) for e in versions)
                    sizes = [update_size(reply, start) for reply in replies]
                    sizes = [size for size in sizes if np.isfinite(size.norm)]
                    found.append(
                        clipping_outcome(
                            sizes, mechanism.clip_norm, stated.place, turn.title, remedy
                        )
                    )
            return found

        for stretch in choose_stretches(self._transcript)[0][:4]:
            yield from in_fresh_process(
                self._setup, self._transcript, stretch, partial(test, stretch=stretch)
            )

    def _adaptation(self) -> Iterator[Outcome]:
        """When every update is clipped, a norm that follows their quantile has to grow."""
        stated = self._releases[0].mechanism
        if stated is None or stated.count_noise is None:
            return
        orders = replace(
            self._orders,
            held_counts=(),
            gains=dict.fromkeys(self._transcript.server.seen.count_sites, 0.0),
        )
        size = 1.0 if stated.clips_at_client else _HUGE
        replay = self._run(orders, dict.fromkeys(self._cohorts[self._rounds[0]], size), bit=1)
        after = replay.run.seen.clip_norms[0]
        cause = (
            f"With all updates clipped, the norm goes from {stated.clip_norm:.3g} to {after:.3g}."
        )
        if after > stated.clip_norm:
            yield Outcome("adaptive_clipping", "passed", cause)
            return
        cause += (
            " The wrapper counts the clipped updates where the method wants the unclipped ones, "
            "so the norm moves away from the quantile that it should find."
        )
        remedy = "Use a wrapper with a fixed clip norm."
        yield Outcome("adaptive_clipping", "failed", cause, remedy, stated.place)

    def _replay(self, updates: Mapping[Turn, float] | None = None, *, gain: float = 0) -> _Replay:
        return self._run(
            replace(self._orders, gains=dict.fromkeys(self._sites, gain)), updates or {}
        )

    def _run(
        self, orders: Orders, updates: Mapping[Turn, float], bit: int | None = None
    ) -> _Replay:
        """`updates` gives the turns whose update is replaced, with its size in clip norms."""

        def replay() -> _Replay:
            sent: dict[tuple[int, int], Fields] = {}
            counts: Counter[int] = Counter()

            def deliver(node: int, round_number: int, message: Message) -> Message:
                turns, fields = self._transcript.by_node[node], fields_of(message)
                if counts[node] == len(turns):
                    raise AppError("A replay of the server picks other nodes than the run did.")
                turn, arrays = turns[counts[node]], float_arrays(fields)
                sent[node, counts[node]] = {k: v for k, v in fields.items() if k not in arrays}
                counts[node] += 1
                reply = turn.reply()
                if turn in updates and (mechanism := self._stated[turn.round]):
                    norm = updates[turn] * mechanism.clip_norm
                    _replace_update(reply, list(arrays.values()), norm, updates[turn] >= 1, bit)
                return _as_reply(reply, message)

            return _Replay(run_server(self._setup, deliver, orders), sent)

        found = isolated(self._setup.host, replay, "A replay of the server", is_bounded=False)
        if found.run.rounds != self._rounds:
            raise AppError("A replay of the server takes other rounds than the run did.")
        return found


def _as_reply(recorded: Message, message: Message) -> Message:
    if recorded.has_error():
        return Message(recorded.error, reply_to=message)
    return Message(recorded.content, reply_to=message)


def _replace_update(
    reply: Message, start: list[np.ndarray], norm: float, is_large: bool, bit: int | None
) -> None:
    """Give the reply an update of this norm and, if it is large, other metrics too."""
    fields = fields_of(reply)
    arrays, stream = float_arrays(fields), np.random.Generator(np.random.SFC64(0))
    if [each.shape for each in start] != [each.shape for each in arrays.values()]:
        raise AppError("The replies' arrays are not those of the model that was sent.")
    # Uniform numbers, which the watcher does not take for the server's noise.
    directions = [np.asarray(stream.integers(-(10**6), 10**6, each.shape) + 0.5) for each in start]
    scale = norm / np.linalg.norm([np.linalg.norm(each) for each in directions])
    is_model = (
        update_size(list(arrays.values()), start).norm
        < update_size(list(arrays.values()), None).norm
    )
    changed: Fields = {
        name: np.asarray(is_model * base + scale * direction, dtype=base.dtype)
        for name, base, direction in zip(arrays, start, directions, strict=True)
    }
    for name, value in fields.items():
        if name.endswith("/norm_bit"):
            changed[name] = type(value)(is_large if bit is None else bit)
        elif is_large and isinstance(value, float) and not is_record_count(name):
            changed[name] = 3 * value + 1
    set_fields(reply, changed)


def _heaviest_weight(cohort: list[Turn], mechanism: Mechanism) -> float:
    counts = [turn.count or 1 for turn in cohort]
    return max(counts) / sum(counts) * (mechanism.divisor or len(cohort))


def _sensitivity(ratio: float, parts: list[float], noise: Noise, place: str, title: str) -> Outcome:
    measured = f"One client's update moves the model by {ratio:.3g} of what the noise allows for."
    if ratio <= noise.tolerance:
        return Outcome("sensitivity", "passed", measured, size=ratio, topic="central_dp")
    first, second, *_ = [*sorted(parts, reverse=True), 0.0]
    if ratio > _HUGE / 100:
        cause = "The updates are not clipped."
    elif second > 0.9995 * first:
        cause = "Each tensor is clipped alone."
    else:
        cause = "The mean is clipped after averaging, is no plain mean, or gets too little noise."
    return Outcome("sensitivity", "failed", f"{cause} {measured}", _CLIP_EACH, place, title, ratio)


def _carried_over(mechanism: Mechanism, place: str, title: str) -> Outcome:
    if mechanism.is_declared:
        cause = "A replay could not hold the server's model fixed from one round to the next."
        remedy = "Send the nodes the ArrayRecord that the server goes on from, and not a copy."
        return Outcome("side_channels", "not_checked", cause, remedy, place, title)
    cause = (
        "An update changes later rounds without passing through the noise, as it does when the "
        "wrapped strategy keeps momentum."
    )
    return Outcome("side_channels", "failed", cause, "Wrap plain FedAvg.", place, title)


def _other_fields(absent: _Replay, present: _Replay, place: str) -> Outcome:
    keys = {**absent.sent, **present.sent}
    names = [n for k in keys for n in differing(absent.sent.get(k, {}), present.sent.get(k, {}))]
    if not names:
        cause = "Apart from the noised model, nothing that the server sends depends on an update."
        return Outcome("side_channels", "passed", cause, topic="central_dp")
    cause = f"The server sends the nodes {names[0]!r}, which depends on a reply without any noise."
    return Outcome("side_channels", "failed", cause, "Fix that value beforehand.", place)
