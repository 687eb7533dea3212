"""An exact test of whether guesses point to the victim's records more than to unseen ones.

If the guesses owe nothing to membership, members and unseen records of one class are exchangeable.
So, of the records that the guesses pick in each class, a hypergeometric number are members.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import special

from fedpriv.judge.case import Case
from fedpriv.judge.statistics import Estimate, proportion

_CHUNK_VALUES = 1 << 21
_MOST_LOG_ODDS = 60.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Picks:
    """How many of some distinct records (or persons) are members, against what chance allows."""

    picked: int
    members: int
    held: int
    unseen: int
    """The numbers of members and of others to pick from."""
    log_chances: np.ndarray
    """Of each number of members from 0, if the picks are independent of membership."""

    @property
    def expected(self) -> float:
        return float(np.exp(self.log_chances) @ np.arange(len(self.log_chances)))

    @property
    def p_value(self) -> float:
        """The chance of this many members or more."""
        return min(1.0, float(np.exp(self.log_chances[self.members :]).sum()))

    def metrics(self) -> dict[str, float]:
        return {
            "singled_out": float(self.picked),
            "members_singled_out": float(self.members),
            "members_singled_out_by_chance": self.expected,
            "singling_out_p_value": self.p_value,
        }

    def describe(self) -> str:
        return (
            f"The guesses single out the victim's records: it holds {self.members:,} of the "
            f"{self.picked:,} that they are most like, where chance gives {self.expected:.1f} "
            f"(p = {max(self.p_value, 1e-300):.1g})."
        )

    def shares(self, tail: float, confidence: float) -> tuple[Estimate, Estimate]:
        """The share of the victim's records that the guesses pick, and the same for chance."""
        low, high = self.interval(tail)
        others = proportion(self.picked - self.members, self.unseen, confidence)
        expected = self.expected / self.held
        return (
            Estimate(self.members / self.held, low / self.held, high / self.held),
            Estimate(expected, min(others.low, expected), max(others.high, expected)),
        )

    def interval(self, tail: float) -> tuple[float, float]:
        """Cornfield's exact limits on the mean number of members. The lower one is above `expected`
        just if `p_value` is below `tail`."""
        counts = np.arange(len(self.log_chances))

        def limit(least: int, chance: float) -> float:
            low, high = -_MOST_LOG_ODDS, _MOST_LOG_ODDS
            for _ in range(60):
                middle = (low + high) / 2
                tilted = special.softmax(self.log_chances + middle * counts)
                low, high = (middle, high) if tilted[least:].sum() < chance else (low, middle)
            return float(tilted @ counts)

        low, high = limit(self.members, tail), limit(self.members + 1, 1 - tail)
        return min(low, self.members), max(high, self.members)


def singled_out(case: Case, members: np.ndarray, unseen: np.ndarray, guesses: np.ndarray) -> Picks:
    """Each guess picks the record that it correlates with most, in its values or their ranks.

    The first ignores scale and offset. The second ignores any monotone curve, as an outline needs.
    """
    dataset, stream = case.dataset, case.streams.numpy("ties")
    # In random order, so that a tie favours neither side.
    rows, x = stream.permutation(np.concatenate([members, unseen])), dataset.records.x
    centre, spread = 0.0, np.ones(1)
    if not dataset.is_image:
        # Otherwise a table's widest column would decide alone.
        centre, spread = x[rows].mean(axis=0), x[rows].std(axis=0)
        spread = np.where(spread > 0, spread, 1)
    theirs = _forms((guesses - centre) / spread)
    best, nearest = np.full(len(guesses), -1.0), np.zeros(len(guesses), dtype=np.int64)
    step = max(1, _CHUNK_VALUES // max(theirs[0].shape))
    for part in np.split(rows, np.arange(step, len(rows), step)):
        pairs = zip(_forms((x[part] - centre) / spread), theirs, strict=True)
        likeness = np.maximum(*(np.abs(ours @ other.T) for ours, other in pairs)).round(12)
        nearer = likeness.max(axis=0) > best
        nearest[nearer] = part[likeness.argmax(axis=0)[nearer]]
        best = np.maximum(best, likeness.max(axis=0))
    return count_picks(case, members, unseen, nearest[best > 0])


def count_picks(case: Case, members: np.ndarray, unseen: np.ndarray, picked: np.ndarray) -> Picks:
    """`picked` holds some of the rows, chosen by a rule that treats both sides alike."""
    dataset, rows = case.dataset, np.concatenate([members, unseen])
    units = rows if dataset.person is None else dataset.person[rows]
    _, first, unit_of, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    is_member = first < len(members)
    is_picked = np.bincount(unit_of, np.isin(rows, picked)) > 0
    # A person with more records is picked more often, so is compared with others who have as many.
    keys = [sizes]
    for key in _exchangeable_within(case, unseen):
        keys.append(np.full(len(sizes), np.iinfo(np.int64).max))
        np.minimum.at(keys[-1], unit_of, key[rows])
    strata = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()
    chances = np.ones(1)
    for stratum in np.unique(strata[is_picked]):
        inside = strata == stratum
        counts = inside.sum(), (inside & is_member).sum(), (inside & is_picked).sum()
        chances = np.convolve(chances, _hypergeometric(*counts))
    with np.errstate(divide="ignore"):
        log_chances = np.log(chances)
    return Picks(
        picked=int(is_picked.sum()),
        members=int((is_picked & is_member).sum()),
        held=int(is_member.sum()),
        unseen=int((~is_member).sum()),
        log_chances=log_chances,
    )


def _exchangeable_within(case: Case, unseen: np.ndarray) -> list[np.ndarray]:
    """For every row, what two must share to have been equally likely members."""
    dataset, dealing = case.dataset, case.split.dealing
    keys = [dataset.strata] if dealing is None else [dataset.strata, dealing.profile]
    if dataset.encoding_group is not None and np.isin(unseen, dataset.test_rows).any():
        keys.append(dataset.encoding_group)
    return keys


def _hypergeometric(total: int, members: int, picked: int) -> np.ndarray:
    def log_ways(size: int, chosen: np.ndarray) -> np.ndarray:
        return -special.gammaln(chosen + 1) - special.gammaln(size - chosen + 1)

    counts = np.arange(picked + 1)
    return special.softmax(log_ways(members, counts) + log_ways(total - members, picked - counts))


def _forms(records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each record's values and their ranks, as centred unit vectors."""
    values = _unit(records.reshape(len(records), -1).astype(np.float64))
    # Values that differ only by rounding share a rank. scipy.stats would take a second to import.
    rounded = values.round(6)
    ordered, given = torch.from_numpy(np.sort(rounded)), torch.from_numpy(rounded)
    ranks = torch.searchsorted(ordered, given) + torch.searchsorted(ordered, given, right=True)
    return values, _unit(ranks.numpy())


def _unit(rows: np.ndarray) -> np.ndarray:
    flat = rows - rows.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(flat, axis=1, keepdims=True)
    return np.divide(flat, lengths, out=np.zeros_like(flat), where=lengths > 1e-9)
