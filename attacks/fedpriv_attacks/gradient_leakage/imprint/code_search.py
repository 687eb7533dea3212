"""Each round's units where records have codes: a tree that is split until each leaf holds one.

A unit fires for the codes of one leaf. The bits that a mixture's records differ in can be read
from it, so the next round takes it apart. A leaf with one record keeps its unit until that record
has been read under enough filter sets.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, product

import numpy as np

from fedpriv_attacks.gradient_leakage.imprint.circuit import Circuit, Thresholds
from fedpriv_attacks.gradient_leakage.imprint.codes import CodedFeatures
from fedpriv_attacks.gradient_leakage.imprint.readings import Readings
from fedpriv_attacks.gradient_leakage.imprint.search import Plan

_PURE = 0.02  # how far a single record's bits may be from ±1
_REACH = 0.4  # of the distance to a code with one wrong bit
_DEEPEST = 3
_PRIOR_RECORDS = 3.0


@dataclass(eq=False)
class _Leaf:
    pattern: np.ndarray
    """-1 or 1 for the bits that it fixes, and 0 for the rest."""
    codes: list[np.ndarray] = field(default_factory=list)
    """Of the single records that have been read in it."""
    visits: int = 0

    def split(self, bits: Sequence[int]) -> list["_Leaf"]:
        leaves = []
        for values in product((-1, 1), repeat=len(bits)):
            pattern = self.pattern.copy()
            pattern[list(bits)] = values
            leaves.append(_Leaf(pattern, [e for e in self.codes if (e * pattern >= 0).all()]))
        return leaves


class CodeSearch:
    def __init__(self, circuit: Circuit, features: CodedFeatures) -> None:
        self._circuit, self._features = circuit, features
        level = circuit.level_side()
        self._sides = [level] if level else circuit.sides()
        self._leaves = _first_leaves(features.bits(features.of(features.sample)), circuit.capacity)
        self._sets: dict[bytes, set[int]] = defaultdict(set)
        """By code: the filter sets under which it has been read."""
        self._sent: tuple[Plan, list[_Leaf]] | None = None
        self._readings: list[Readings] = []

    def plan(self) -> Plan:
        features, number = self._features, len(self._readings)
        filters = number % (3 * features.sets_needed) if features.sets_needed > 1 else 0
        leaves = sorted(self._leaves, key=lambda each: self._rank(each, filters))
        leaves = leaves[: self._circuit.capacity]
        directions = np.array([each.pattern for each in leaves]) / (features.high - features.low)
        levels = np.maximum(directions * features.high, directions * features.low).sum(axis=1)
        reach = np.full(len(leaves), _REACH)
        thresholds = Thresholds(directions=directions, levels=levels, reach=reach)
        weights = self._circuit.model(thresholds, self._sides[number % len(self._sides)], filters)
        plan = Plan(weights=weights, thresholds=thresholds, part=0, filters=filters, rate=0.0)
        self._sent = plan, leaves
        return plan

    def read(self, plan: Plan, change: np.ndarray, clients: Sequence[int]) -> None:
        sums = self._circuit.sums(change, len(plan.thresholds.levels))
        filled = np.flatnonzero(np.abs(sums[:, -1]) > 1e-4 * np.abs(sums[:, -1]).max())
        features = sums[filled, :-1] / sums[filled, -1:]
        bits = self._features.bits(features)
        errors = np.abs(np.abs(bits) - 1).max(axis=1, initial=0)
        # Under noise no reading is pure, and the guesses are the least impure ones.
        kept = errors < _PURE if (errors < _PURE).any() else np.ones(len(errors), dtype=bool)
        filters = np.full(kept.sum(), plan.filters)
        self._readings.append(
            Readings(features[kept].astype(np.float32), errors[kept] + 0.01, filters)
        )
        for code in np.sign(bits[errors < _PURE]):
            self._sets[code.tobytes()].add(plan.filters)
        if self._sent is not None and self._sent[0] is plan:
            for leaf in self._sent[1]:
                leaf.visits += 1
            self._grow({self._sent[1][i]: each for i, each in zip(filled, bits, strict=True)})

    def can_read_plans_of(self, other: object) -> bool:
        return isinstance(other, CodeSearch)

    def readings(self) -> list[Readings]:
        return self._readings

    def _rank(self, leaf: _Leaf, filters: int) -> tuple[int, int]:
        """New leaves, then records that need this set, then those that one more would help."""
        if not leaf.codes and leaf.visits < len(self._sides):
            return 0, 0
        sets = [self._sets[each.tobytes()] for each in leaf.codes]
        fewest = min((len(each) for each in sets if filters not in each), default=math.inf)
        if fewest < self._features.sets_needed:
            return 1, -int(fewest)
        return (2, 0) if fewest == self._features.sets_needed else (3, leaf.visits)

    def _grow(self, seen: dict[_Leaf, np.ndarray]) -> None:
        """Split the leaves that hold several records: more finely, if there are units to spare."""
        balances = {}
        for leaf, bits in seen.items():
            differ = np.abs(np.abs(bits) - 1) >= _PURE
            if not differ.any():
                if not any((each == np.sign(bits)).all() for each in leaf.codes):
                    leaf.codes.append(np.sign(bits))
                bits = np.mean(leaf.codes, axis=0)
                differ = np.abs(bits) < 1
            if (free := np.flatnonzero(differ & (leaf.pattern == 0))).size:
                balances[leaf] = free[np.argsort(np.abs(bits[free]), kind="stable")].tolist()
        if not balances:
            return
        others = [each for each in self._leaves if each not in balances]
        spare = self._circuit.capacity - sum(bool(e.codes) or not e.visits for e in others)
        depth = min(_DEEPEST, int(math.log2(max(2, spare / len(balances)))))
        self._leaves = others + [
            each for leaf, bits in balances.items() for each in leaf.split(bits[:depth])
        ]


def _first_leaves(sample: np.ndarray, leaves: int) -> list[_Leaf]:
    """Leaves of about equal probability. Where a node has few of the sample's codes, its parent's
    means count for more."""
    order = count()
    done: list[_Leaf] = []
    heap = [
        (-1.0, next(order), _Leaf(np.zeros(sample.shape[1])), sample, np.zeros(sample.shape[1]))
    ]
    while heap and len(heap) + len(done) < leaves:
        mass, _, leaf, inside, prior = heapq.heappop(heap)
        if leaf.pattern.all():
            done.append(leaf)
            continue
        means = (inside.sum(axis=0) + _PRIOR_RECORDS * prior) / (len(inside) + _PRIOR_RECORDS)
        bit = int((np.abs(means) + np.abs(prior) / 2 + 2 * np.abs(leaf.pattern)).argmin())
        for child in leaf.split([bit]):
            sign = child.pattern[bit]
            share, rows = (1 + sign * means[bit]) / 2, inside[inside[:, bit] * sign > 0]
            heapq.heappush(heap, (mass * share, next(order), child, rows, means))
    return done + [each[2] for each in heap]
