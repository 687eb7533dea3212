"""Each round's thresholds, from what the earlier rounds have shown of one client or one sum.

There are three layouts:
- `bins` (Fowl et al. 2022): all units share a direction, and the difference of two neighbours holds
  the records between their thresholds. Only a turn's first batch is recorded.
- `windows`: the same for saturating units, each of which fires within its own bin.
- `traps` (Boenisch et al. 2023): each unit has its own direction and seldom fires. It records the
  first batch that has a record for it, so all of a turn's records can be reached.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import special

from fedpriv.threat import Streams
from fedpriv_attacks.gradient_leakage.imprint.circuit import Circuit, Side, Thresholds
from fedpriv_attacks.gradient_leakage.imprint.peeling import Peeling
from fedpriv_attacks.gradient_leakage.imprint.readings import Readings, RecordForm

_BELOW_ALL = -50.0
_FARTHEST = 3.5
_LOAD_WITH_PEELING = 1.3  # unknown records in a bin; a bin with two is often of use later
_TRAP_EFFICIENCY = 0.7  # traps favour unusual records
_TABLE_TRAP_EFFICIENCY = 0.35  # among few features, few records are unusual in any direction
_WOKEN_TRAP_EFFICIENCY = 0.1  # with no later layer to shut them out, later batches spoil most
_MOST_AVOIDED = 512
_AVOIDING_STEPS = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    weights: np.ndarray
    thresholds: Thresholds
    part: int
    """Which of the search's parts it is for."""
    filters: int
    rate: float
    """The share of the records that one unit or bin is meant to hold."""


@dataclass(kw_only=True, eq=False)
class _Part:
    """The records that one side shows, or any side in turn."""

    sides: list[Side]
    crowd: float
    """About how many records compete for the units in a round."""
    unknown: float
    """About how many are yet to be found."""
    peeling: Peeling | None = None
    totals: list[float] = field(default_factory=list)
    """How many records each round's sum held."""
    avoided: list[np.ndarray] = field(default_factory=list)
    visits: int = 0


class Search:
    def __init__(
        self, circuit: Circuit, clients: Sequence[int], rounds: int, streams: Streams
    ) -> None:
        """`clients` are those whose updates are summed in what it is given to read."""
        self._circuit, self._clients, self._streams = circuit, set(clients), streams
        setting, self._features = circuit.setting, circuit.features
        self._form = RecordForm(setting, self._features)
        self._sample = self._features.of(self._features.sample)[:, self._features.shared]
        spread = np.ptp(self._sample, axis=0)
        self._scale = np.where((spread > 0) & (not setting.is_image), spread, 1.0)
        self._sizes = sizes = np.array([setting.client_sizes[each] for each in clients])
        steps, batch = map(setting.training.steps_per_round, sizes), setting.training.batch_size
        self._held, self._first = int(sizes.sum()), int(np.minimum(sizes, batch).sum())
        self._used = int(np.minimum(sizes, batch * np.fromiter(steps, int)).sum())
        sides = circuit.sides()
        self.layout = self._best_layout(sides[0])
        self._seen = self._used if self.layout == "traps" else self._first
        self._parts = self._plan_parts(sides, rounds)
        self._readings: list[Readings] = []

    def plan(self) -> Plan:
        number = max(range(len(self._parts)), key=lambda each: self._promise(self._parts[each]))
        part, sets = self._parts[number], self._features.sets_needed
        side, filters = part.sides[part.visits % len(part.sides)], 0
        # To be read under several filter sets, a record has to stay in reach for several rounds.
        stay = 1
        if sets > 1:
            filters = part.visits % (3 * sets)
            stay = 2 * sets if part.crowd > self._circuit.capacity else 1
        stream = self._streams.numpy(number, part.visits // stay)
        if self.layout == "traps":
            thresholds, rate = self._traps(part, stream)
        else:
            thresholds, rate = self._bins(part, stream, self._streams.numpy("shift", part.visits))
        weights = self._circuit.model(thresholds, side, filters)
        return Plan(weights=weights, thresholds=thresholds, part=number, filters=filters, rate=rate)

    def read(self, plan: Plan, change: np.ndarray, clients: Sequence[int]) -> None:
        """`change` is the sum of these clients' updates, each times the aggregator's weight."""
        part, thresholds = self._parts[plan.part], plan.thresholds
        sums = self._circuit.sums(change, len(thresholds.levels))
        largest = np.abs(sums[:, -1]).max()
        if self.layout == "bins":
            sums[:-1] -= sums[1:].copy()
            sums[-1] *= not self._circuit.head.activation.leaks
        filled = np.abs(sums[:, -1]) > (1e-6 if self.layout == "bins" else 1e-9) * largest
        features = sums[filled, :-1] / sums[filled, -1:]
        doubts, sizes = self._form.doubts(features), np.abs(sums[filled, -1])
        if self.layout != "windows" and len(sizes):
            doubts += 0.02 * (sizes > 1.5 * np.quantile(sizes, 0.25))
        filters = np.full(len(features), plan.filters)
        self._readings.append(Readings(features.astype(np.float32), doubts + 0.01, filters))
        part.visits += 1
        if part.peeling is not None:
            holds_all = self._first == self._held and self._clients == set(clients)
            self._peel(part, thresholds, sums, holds_all=holds_all)
            return
        part.unknown *= 1 - self._chance(part)
        part.crowd = min(self._seen, max(1.0, -math.log(1.02 - filled.mean()) / plan.rate))
        if self.layout == "traps" and self._features.sets_needed == 1:
            found = features[self._form.may_be_records(features)]
            part.avoided.extend(found)
            distinct = len(np.unique((found @ thresholds.directions[0]).round(3)))
            part.crowd = max(1.0, part.crowd - distinct * self._seen / self._held)

    def can_read_plans_of(self, other: object) -> bool:
        if not isinstance(other, Search):
            return False
        sides = [[part.sides for part in each._parts] for each in (self, other)]
        return self.layout == other.layout and sides[0] == sides[1]

    def readings(self) -> list[Readings]:
        """The records that are certain have no doubt at all."""
        known = [part.peeling.records for part in self._parts if part.peeling is not None]
        certain = [
            Readings(each.astype(np.float32), np.zeros(len(each)), np.zeros(len(each), dtype=int))
            for each in known
        ]
        return certain + self._readings

    def _best_layout(self, side: Side) -> Literal["bins", "windows", "traps"]:
        head, units = self._circuit.head, self._circuit.capacity
        if head.activation.kind == "saturating":
            return "windows"
        if head.drops_units or self._circuit.copies > 1:
            # A value that is missing from one unit would spoil the bins on both sides of it.
            return "traps"
        # Later steps spoil traps if an idle unit has a gradient, or if the loss is a steep one.
        if head.activation.kind != "kinked" or head.activation.leaks or side.slope > 10:
            return "bins"
        by_bins = min(self._first, units) * math.exp(-min(self._first / units, 1))
        by_traps = -self._used * math.expm1(-units * self._trap_load()[1] / self._used)
        return "traps" if self._trap_efficiency() * by_traps > by_bins else "bins"

    def _trap_efficiency(self) -> float:
        if self._circuit.shuts_after_one_step:
            return _TABLE_TRAP_EFFICIENCY
        is_spoilt = self._circuit.wakes_units and not self._circuit.head.is_deep
        return _WOKEN_TRAP_EFFICIENCY if is_spoilt else _TRAP_EFFICIENCY

    def _trap_load(self) -> tuple[float, float]:
        """The best mean number of records for a trap, and the chance that it then holds one."""
        loads = np.linspace(0.5, 4, 15)
        for_client = loads / len(self._clients)
        for_batch = for_client * self._first / self._used
        alone = -np.expm1(-for_client) * for_batch / np.expm1(for_batch)
        chances = len(self._clients) * alone * np.exp(for_client - loads)
        return float(loads[chances.argmax()]), float(chances.max())

    def _plan_parts(self, sides: list[Side], rounds: int) -> list[_Part]:
        circuit, setting = self._circuit, self._circuit.setting
        outputs, is_clipped = circuit.head.layers[-1].units, circuit.is_clipped
        peels = self.layout == "bins" and self._features.sets_needed == 1 and not is_clipped
        one_step = setting.training.steps_per_round(int(self._sizes.max())) == 1
        groups = [[each] for each in sides]
        if rounds == 1 and one_step and circuit.head.activation.kind == "kinked":
            groups, peels = [[circuit.side(sides[0].output, 0)]], False
        elif len(sides) > 1 and len(setting.class_names) > 2 and not peels:
            groups = [[circuit.side(output, 1) for output in range(min(outputs, rounds))]]
        return [
            _Part(
                sides=group,
                crowd=max(1.0, group[0].share * self._seen),
                unknown=group[0].share * self._held,
                peeling=self._peeling(group[0]) if peels else None,
            )
            for group in groups
        ]

    def _peeling(self, side: Side) -> Peeling | None:
        weight, sizes = self._circuit.setting.aggregator.weight, set(map(int, self._sizes))
        weights = np.array([weight(n) * self._circuit.record_weight(side, n) for n in sizes])
        return Peeling(weights, self._form, self._sample) if weights.all() else None

    def _chance(self, part: _Part) -> float:
        """That one more round finds a given record."""
        load = part.crowd / self._circuit.capacity
        alone = math.exp(-min(load, 1)) / max(load, 1)
        return alone * self._seen / self._held / self._features.sets_needed

    def _promise(self, part: _Part) -> float:
        return part.unknown * self._chance(part)

    def _peel(
        self, part: _Part, thresholds: Thresholds, sums: np.ndarray, *, holds_all: bool
    ) -> None:
        assert part.peeling is not None
        part.peeling.add(thresholds.directions[0], thresholds.levels, sums, holds_all=holds_all)
        part.totals.append(min(self._seen, abs(sums[:, -1].sum()) / part.peeling.mean_weight))
        seen_share = self._seen / self._held
        held = float(np.mean(part.totals)) / seen_share
        # The count is exact only if every record is in every round.
        least = 0.01 if seen_share == 1 else 0.1 * held
        part.unknown = max(held - len(part.peeling.records), least / part.visits)
        part.crowd = max(1.0, part.unknown * seen_share)
        for other in self._parts:
            if not other.visits:
                other.unknown = max(self._held - held, 0.1)
                other.crowd = max(1.0, other.unknown * seen_share)

    def _directions(self, count: int, stream: np.random.Generator) -> np.ndarray:
        return np.asarray(stream.standard_normal((count, len(self._scale))) / self._scale)

    def _standardised(
        self, directions: np.ndarray, sample: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Directions in which the sample has a deviation of 1, and its mean in each."""
        values = sample @ directions.T
        deviations = values.std(axis=0).clip(min=1e-9)
        return directions / deviations[:, None], values.mean(axis=0) / deviations

    def _bins(
        self, part: _Part, stream: np.random.Generator, shifts: np.random.Generator
    ) -> tuple[Thresholds, float]:
        """Bins of equal probability under a normal law. If too few, they cover part of it."""
        units, sample = self._circuit.capacity, self._sample
        if part.peeling is not None:
            sample = np.concatenate([sample, part.peeling.records[-len(sample) :]])
        direction, mean = self._standardised(self._directions(1, stream), sample)
        load = 1.0 if part.peeling is None else _LOAD_WITH_PEELING
        rate = min(1 / units, load / part.crowd)
        room = max(0.0, 1 - units * rate)
        start = min(room, stream.uniform(0, room) + shifts.uniform(0, rate))
        edges = special.ndtri((start + rate * np.arange(units + 1)).clip(0, 1))
        directions = direction.repeat(units, axis=0)
        if self.layout == "bins":
            levels = np.append(_BELOW_ALL, edges[1:-1])
            if self._circuit.head.activation.leaks:
                levels[-1] = -_BELOW_ALL  # it records what leaks into every unit
            return Thresholds(directions=directions, levels=mean + levels), rate
        edges = edges.clip(-_FARTHEST, _FARTHEST)
        levels, reach = (edges[1:] + edges[:-1]) / 2, (np.diff(edges) / 2).clip(min=1e-5)
        return Thresholds(directions=directions, levels=mean + levels, reach=reach), rate

    def _traps(self, part: _Part, stream: np.random.Generator) -> tuple[Thresholds, float]:
        rate = min(0.3, self._trap_load()[0] / part.crowd)
        level = -float(special.ndtri(rate))
        directions = self._directions(self._circuit.capacity, stream)
        directions, means = self._standardised(directions, self._sample)
        if part.avoided:
            # As a perceptron would, turn each direction away from the known records that fire it.
            known = np.array(part.avoided[-_MOST_AVOIDED:])
            away = (known - self._sample.mean(axis=0)) / self._scale
            away /= np.square(away).sum(axis=1, keepdims=True).clip(min=1e-12) * self._scale
            for _ in range(_AVOIDING_STEPS):
                excess = (known @ directions.T - means - level + 0.3).clip(min=0)
                excess /= np.sqrt(np.count_nonzero(excess, axis=0).clip(min=1))
                directions, means = self._standardised(directions - excess.T @ away, self._sample)
        return Thresholds(directions=directions, levels=means + level, whole_turn=True), rate
