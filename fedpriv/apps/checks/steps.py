"""Test DP-SGD: how far one record can move a step, in deviations of the step's real noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.apps.batches import Step, steps_of
from fedpriv.apps.checks.noise import Noise
from fedpriv.apps.checks.outcomes import Outcome
from fedpriv.apps.checks.replays import Replay, Replays
from fedpriv.apps.watching.observations import Change, Changes, Mechanism, Table

_MILD = (Change(scale=1.5), Change(scale=-0.5, label_shift=2))
_EXTREME = (
    Change(scale=30),
    Change(scale=-1000, label_shift=2),
    Change(scale=1000, label_shift=3),
    Change(scale=-5, label_shift=1),
)
_ROUNDING = 0.01
"""Of what one record may move a step, the share that rounding could explain."""
_PER_RECORD = (
    "Clip each record's whole gradient to one L2 norm, sum the clipped gradients, and add noise "
    "of noise_multiplier × that norm to the sum."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Shift:
    """How far one changed record moved one release."""

    number: int
    change: Change
    parts: list[float]
    """For each array, in deviations of the noise."""
    total: float
    """The size of the whole step with that record, in the same unit."""

    @property
    def size(self) -> float:
        return float(np.linalg.norm(self.parts))


class StepTest:
    """Changes one record of each batch at once. The releases are held, so steps do not interact.

    The reference is a replay in which those records give no gradient. Where that cannot be had,
    it is the app's own records, from which a correct step can be twice as far.
    """

    def __init__(self, replays: Replays) -> None:
        self._replays, self._table = replays, replays.trained[0]
        self._steps = steps_of(replays.first.releases, replays.trained)
        self._targets = _one_in_each(self._steps, self._table, replays.numbers)
        absent = [replays.attempt(self._changes([each]), absent=True) for each in _MILD]
        self._absent = [each for each in absent if self._is_comparable(each)]
        self._probes = [
            (changes, replay)
            for changes in (_EXTREME[turn:] + _EXTREME[:turn] for turn in range(3))
            if (replay := replays.attempt(self._changes(changes)))
        ]
        self._is_removed = len(self._absent) == 2 and self._agree(*self._absent)
        self.shifts = list(self._shifts())

    @property
    def neighbours(self) -> list[Replay]:
        return [replay for _, replay in self._probes]

    def outcomes(self) -> Iterator[Outcome]:
        releases = self._replays.first.releases
        if not any(shift.size for shift in self.shifts):
            yield self._unreached()
        elif releases[0].mechanism is None:
            yield self._undeclared()
        else:
            yield from self._sensitivity()
            yield from self._carried_over()
            yield from self._shared_preparation()

    def _changes(self, changes: Sequence[Change]) -> Changes:
        rows = np.array(list(dict.fromkeys(self._targets.values())), dtype=np.int64)
        by_change = {change: rows[place :: len(changes)] for place, change in enumerate(changes)}
        return self._replays.everywhere(self._table, by_change)

    def _is_comparable(self, replay: Replay | None) -> bool:
        return replay is not None and replay.course == self._replays.clean.course

    def _agree(self, first: Replay | None, second: Replay | None) -> bool:
        """Whether records without a gradient really leave no trace, whatever they hold."""
        assert first and second
        return all(
            noise.distance(first.values(n), second.values(n)) <= _ROUNDING * self._allowed(n)
            for n, noise in self._replays.noise.items()
        )

    def _allowed(self, number: int) -> float:
        mechanism = self._replays.first.releases[number].mechanism
        return 1 / max(mechanism.noise_multiplier, 1e-9) if mechanism else 0.1

    def _shifts(self) -> Iterator[Shift]:
        replays = self._replays
        reference = self._absent[0] if self._is_removed else replays.clean
        assert reference is not None
        order = {row: place for place, row in enumerate(dict.fromkeys(self._targets.values()))}
        for changes, probe in self._probes:
            for number in self._targets if self._is_comparable(probe) else ():
                noise, values = replays.noise[number], probe.values(number)
                start = probe.releases[number].start or [0 * each for each in values]
                yield Shift(
                    number=number,
                    change=changes[order[self._targets[number]] % len(changes)],
                    parts=noise.parts(values, reference.values(number)),
                    total=noise.distance(values, start) if len(start) == len(values) else 0.0,
                )

    def _ratio(self, shift: Shift) -> float:
        """The shift over what the mechanism allows."""
        return shift.size / self._allowed(shift.number) / (1 if self._is_removed else 2)

    def _outcome(self, number: int, *parts: str, size: float = 0.0) -> Outcome:
        name, status, cause, remedy = parts
        place, turn = self._replays.first.releases[number].place, self._replays.turn_of(number)
        return Outcome(name, status, cause, remedy, place, turn.title, size)  # type: ignore[arg-type]

    def _sensitivity(self) -> Iterator[Outcome]:
        noise = self._replays.noise
        worst = max(self.shifts, key=lambda each: self._ratio(each) / noise[each.number].tolerance)
        ratio, mechanism = self._ratio(worst), self._replays.first.releases[worst.number].mechanism
        assert mechanism is not None
        stated = mechanism.noise_multiplier
        if ratio > noise[worst.number].tolerance:
            name, cause, remedy = self._diagnosis(worst, mechanism, noise[worst.number])
            measured = (
                f" One record moves a step by {ratio:.3g} times what the noise allows for, so the "
                f"real noise multiplier is at most {stated / ratio:.3g}, and not {stated:.3g}."
            )
            yield self._outcome(worst.number, name, "failed", cause + measured, remedy, size=ratio)
        elif mechanism.is_declared and not (self._is_removed and ratio > 0.5):
            cause = (
                "No changed record could be made to fill the declared clip norm."
                if self._is_removed
                else "A record could not be taken out of a step, so an excess of up to twice the "
                "clip norm would go unseen."
            )
            remedy = (
                "Declare the noise multiplier and clip norm that the code uses, and compute each "
                "record's gradient by calling a torch.nn.Module on it."
            )
            yield self._outcome(worst.number, "sensitivity", "not_checked", cause, remedy)
        else:
            cause = (
                f"Records with features up to 1,000 times as large, and other labels, move a step "
                f"by at most {ratio:.3f} of what its noise allows for."
            )
            yield Outcome("sensitivity", "passed", cause, size=ratio, topic="dp_sgd")

    def _diagnosis(self, worst: Shift, mechanism: Mechanism, noise: Noise) -> tuple[str, str, str]:
        """The check that failed, the likely cause and its remedy."""
        extreme = [each for each in self.shifts if abs(each.change.scale) > 10 and each.size]
        sizes, parts = [each.size for each in extreme], sorted(worst.parts, reverse=True)
        mild = [each.size for each in self.shifts if abs(each.change.scale) <= 30]
        if worst.size > 10 * max(mild, default=np.inf):
            return "sensitivity", "The gradient is not clipped, or not all of it.", _PER_RECORD
        if _are_equal([each.total for each in extreme]) and not _are_equal(sizes):
            cause = "The gradient is clipped after averaging, and not for each record."
            return "sensitivity", cause, _PER_RECORD
        if any(_has_equal_parts(each.parts) for each in extreme) and parts[0] < 0.99 * worst.size:
            cause = "Each tensor is clipped alone, so the whole gradient exceeds the clip norm."
            return "sensitivity", cause, f"Take the norm over all parameters. {_PER_RECORD}"
        if not self._is_removed:
            cause = "A record changes the gradients of the others in its batch."
            remedy = "Remove whatever mixes a batch's records, such as BatchNorm or mixup."
            return "sensitivity", cause, f"{remedy} {_PER_RECORD}"
        step = self._steps[worst.number]
        divisors = [
            mechanism.divisor,
            1,
            step and len(step.rows),
            step and _expected(step, mechanism),
        ]
        intended = mechanism.noise_multiplier * mechanism.clip_norm
        if any(each and abs(noise.deviation * each / intended - 1) < 0.03 for each in divisors):
            cause = "A record counts for more than the clip norm, as when it is used twice."
            return "sensitivity", cause, _PER_RECORD
        return (
            "noise",
            "The noise is too small for the norm that records are clipped to.",
            _PER_RECORD,
        )

    def _carried_over(self) -> Iterator[Outcome]:
        """A step whose batch holds no changed record must not change."""
        replays = self._replays
        for probe, number in self._steps_apart():
            moved = replays.noise[number].distance(
                probe.values(number), replays.clean.values(number)
            )
            if moved <= _ROUNDING * self._allowed(number):
                continue
            if replays.first.releases[number].at != "gradient":
                cause = "Steps share state, such as momentum, that a replay cannot hold fixed."
                remedy = "Put the noised gradient in `.grad`, and step a torch.optim optimizer."
                yield self._outcome(number, "side_channels", "not_checked", cause, remedy)
            else:
                cause = (
                    "A record changes steps whose batches do not hold it, as it does through "
                    "class weights, a scale or a model that is fitted without noise."
                )
                remedy = "Take such values from public data, or fix them beforehand."
                yield self._outcome(number, "side_channels", "failed", cause, remedy)
            return

    def _steps_apart(self) -> Iterator[tuple[Replay, int]]:
        """Replays, each with a step that holds none of its changed records.

        A few changed labels can cancel out, so the last replay changes most of the records.
        """
        replays, table = self._replays, self._table
        for probe in filter(self._is_comparable, self.neighbours):
            yield from ((probe, n) for n in replays.numbers if self._is_apart(n))
        number = replays.numbers[0]
        if (step := self._steps[number]) is None or step.source != table.source:
            return
        used = [table.hashes[np.isin(table.rows, step.rows)], replays.first.releases[number].inputs]
        others = np.unique(table.rows[~np.isin(table.hashes, np.concatenate(used))])
        changes = {Change(scale=1.5, label_shift=None): others[: len(others) * 3 // 4]}
        last = replays.attempt(replays.everywhere(table, changes))
        if last is not None and self._is_comparable(last):
            yield last, number

    def _is_apart(self, number: int) -> bool:
        step = self._steps[number]
        return step is not None and not np.isin(step.rows, list(self._targets.values())).any()

    def _shared_preparation(self) -> Iterator[Outcome]:
        """One record, changed as `--data` gives it, has to change one training sample alone."""
        replays = self._replays
        for table in replays.raw_tables:
            # From the middle, since the first row is in one sliding window only.
            rows = table.rows[len(table.rows) // 2 :: max(1, len(table.rows) // 8)][:3]
            change = Change(scale=-1000, label_shift=0)
            counts = (
                replays.samples_changed({table.source: {change: row}}) for row in rows[:, None]
            )
            if (count := next(filter(None, counts), 0)) <= 1:
                continue
            if count > len(self._table.rows) / 2:
                cause = (
                    "One record changes how the others are prepared, as when they are scaled by "
                    "their own mean and deviation."
                )
                remedy = "Prepare each record by itself, with constants that are public."
            else:
                cause = f"One record becomes {count} samples, and the ε protects one sample."
                remedy = "Make one sample of each record, and augment it as it is fetched."
            yield self._outcome(0, "sensitivity", "failed", cause, remedy)

    def _undeclared(self) -> Outcome:
        worst = max(self.shifts, key=lambda each: each.size)
        measured = (1 if self._is_removed else 2) / worst.size
        cause = (
            "The app adds Gaussian noise at each step by its own code, and no mechanism is "
            f"declared. The replays measure a noise multiplier of at most {measured:.3g}."
        )
        remedy = "Declare it: --mechanism dp_sgd, --clip-norm, --noise-multiplier, --sample-rate."
        return self._outcome(worst.number, "sensitivity", "not_checked", cause, remedy)

    def _unreached(self) -> Outcome:
        cause = "No changed record reached a step, or the app failed on all of them."
        remedy = "Name the function that returns the training records with --data."
        return self._outcome(0, "sensitivity", "not_checked", cause, remedy)


def _one_in_each(steps: Sequence[Step | None], table: Table, numbers: list[int]) -> dict[int, int]:
    """By step, the record to change. No step holds two, and some hold none if that is possible."""
    if any(step is None or step.source != table.source for step in steps):
        return dict.fromkeys(numbers, int(table.rows[0]))
    uses: dict[int, list[int]] = {}
    for number in numbers:
        for row in steps[number].rows.tolist():  # type: ignore[union-attr]
            uses.setdefault(row, []).append(number)
    spared = set(numbers[2::3])
    targets: dict[int, int] = {}
    for row, held in sorted(uses.items(), key=lambda use: len(use[1])):
        is_free = targets.keys().isdisjoint(held) and spared.isdisjoint(held)
        if is_free and len(set(held)) == len(held):
            targets |= dict.fromkeys(held, row)
    if not targets and uses:
        row = min(uses, key=lambda each: len(uses[each]))
        return dict.fromkeys(uses[row], row)
    return targets


def _expected(step: Step, mechanism: Mechanism) -> float:
    return step.population * (step.sample_rate or mechanism.sample_rate or 1)


def _are_equal(values: Sequence[float]) -> bool:
    """Whether most of at least two values are all but the same as the largest."""
    near = [each for each in values if each > 0.98 * max(values)]
    return len(near) >= max(2, len(values) / 2)


def _has_equal_parts(parts: Sequence[float]) -> bool:
    first, second, *_ = [*sorted(parts, reverse=True), 0.0]
    return second > 0.9995 * first > 0
