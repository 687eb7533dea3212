"""Weights under which each unit of the first dense layer records the records past its threshold.

Three choices make the reading exact, whatever the local training:
- The weights are far smaller than their update, so rounding them loses nothing.
- The update lowers a unit's input, so a unit that has fired stays off for the rest of the turn.
  With features of both signs it may not, and a later hidden layer has to shut the gradient out.
- One output's bias is so large that the loss has one slope for all the records that it gets wrong.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from fedpriv.threat import Recipe, Records, Setting, Streams, Task, train_locally
from fedpriv.threat.membership import output_slopes
from fedpriv_attacks.tampering.features import Features
from fedpriv_attacks.tampering.protocol import ADAM_EPSILON

_OUTPUT_BIAS = 1e5
_LEVEL_BIAS = 1e25
_GAIN = 100.0  # the first layer then has nearly all of an update's norm
_WEIGHT_OVER_UPDATE = 1e-12
_UPDATE_OVER_WEIGHT = 1e4  # where the activation needs large weights
_RAMP_SLOPE = 1e5
_WINDOW_REACH = 8.0  # in float32 a tanh has no gradient past 9
_MISSED = 1e-3
_SHUTTER = 100.0  # the last layer's factor, over the gain


@dataclass(frozen=True, kw_only=True)
class Side:
    """One output, driven up (`sign` 1), driven down (-1) or left alone (0).

    A record whose target agrees with that has no gradient, so a classifier needs two sides.
    """

    output: int
    sign: int
    share: float
    """Of the records, those that have a gradient."""
    slope: float
    """The loss's commonest slope in the output, without its sign."""
    example: int
    """A record of the sample with that slope."""
    is_level: bool = False
    """All outputs have one bias, so large that they round to it. A softmax is then uniform."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Thresholds:
    """Unit i fires for features f if `directions[i] · f` is above `levels[i]`.

    A saturating unit fires within `reach[i]` of its level. Directions have a deviation of about 1.
    """

    directions: np.ndarray
    levels: np.ndarray
    reach: np.ndarray | None = None
    whole_turn: bool = False
    """Units that do not fire in the first step should still be able to later."""


class Circuit:
    def __init__(self, setting: Setting, features: Features, sample: Records, task: Task) -> None:
        self.setting, self.features, self.head = setting, features, features.head
        self._task = task
        targets = task.probe_targets(task.outputs).numpy()
        self._sample = sample
        self._targets = np.concatenate([sample.y, targets.astype(sample.y.dtype)])

    @cached_property
    def copies(self) -> int:
        """The units that share a threshold, so that random selection omits no value in all."""
        selective = self.setting.privacy.selective
        if not selective or selective.select != "random" or selective.upload_fraction == 1:
            return 1
        needed = math.ceil(math.log(_MISSED) / math.log1p(-selective.upload_fraction))
        return max(1, min(needed, self.head.first.units // 3))

    @cached_property
    def capacity(self) -> int:
        """The most thresholds in a round. Under selective sharing, all that they change fits."""
        units, selective = self.head.first.units // self.copies, self.setting.privacy.selective
        if not selective or selective.select == "random":
            return units
        live = np.count_nonzero(self.features.of(self._sample.x).any(axis=0))
        size = len(self.features.weights())
        room = selective.upload_fraction * size / (1.1 * live + self._task.outputs + 1)
        return min(units, max(2, int(room)))

    @cached_property
    def wakes_units(self) -> bool:
        """Whether a record's update can switch its unit on for an unlike one in a later step."""
        setting = self.setting
        if setting.is_image or setting.training.steps_per_round(max(setting.client_sizes)) == 1:
            return False
        features = self.features.of(self._sample.x)
        return bool((features @ features.T < -1).any())

    @cached_property
    def shuts_after_one_step(self) -> bool:
        """Whether the first step is to switch off the next layer so far that no woken unit counts.

        That takes most of the update's norm, so it is not done where the size of an update matters.
        """
        recipe = self.setting.victim_recipe
        is_plain = recipe.training.optimizer == "sgd" and not self.setting.privacy.selective
        is_plain = is_plain and not self.is_clipped and not self.head.activation.leaks
        return self.head.is_deep and is_plain and self.wakes_units

    @property
    def is_clipped(self) -> bool:
        recipe = self.setting.victim_recipe
        return bool(recipe.dp_sgd or (recipe.client_dp and recipe.client_dp.noise_at != "server"))

    def side(self, output: int, sign: int) -> Side:
        outputs = torch.zeros(len(self._targets), self._task.outputs)
        outputs[:, output] = sign * _OUTPUT_BIAS
        loss, targets = self.setting.victim_recipe.loss, torch.tensor(self._targets)
        slopes = output_slopes(loss, outputs, targets)[:, output].abs().double().numpy()
        shown = np.flatnonzero(slopes > 1e-6 * slopes.max())
        if not len(shown):
            return Side(output=output, sign=sign, share=0.0, slope=1.0, example=0)
        levels = np.log(slopes[shown]).round(2)
        values, counts = np.unique(levels, return_counts=True)
        example = int(shown[levels == values[counts.argmax()]][0])
        share = len(shown) / len(slopes)
        return Side(output=output, sign=sign, share=share, slope=slopes[example], example=example)

    def sides(self) -> list[Side]:
        """As few as show every record, the one that shows most first."""
        rarest = 0
        if self._task.has_classes:
            rarest = int(np.bincount(self._targets, minlength=self._task.outputs).argmin())
        both = sorted((self.side(rarest, sign) for sign in (1, -1)), key=lambda each: -each.share)
        return both[:1] if both[0].share == 1 or not both[1].share else both

    def level_side(self) -> Side | None:
        """One side that shows every record, if the loss ignores a shift of all the outputs."""
        loss, targets = self.setting.victim_recipe.loss, torch.tensor(self._targets)
        zeros = torch.zeros(len(targets), self._task.outputs)
        slopes = [output_slopes(loss, zeros + each, targets) for each in (0.0, _LEVEL_BIAS)]
        side = self.side(self.sides()[0].output, 0)
        return (
            replace(side, is_level=True)
            if side.share == 1 and slopes[0].allclose(slopes[1])
            else None
        )

    def model(self, thresholds: Thresholds, side: Side, filters: int = 0) -> np.ndarray:
        activation, count = self.head.activation, len(thresholds.levels)
        if activation.kind == "kinked":
            gain = self._gain
            slopes = np.full(count, _WEIGHT_OVER_UPDATE * gain * self._step)
        else:
            slopes = np.full(count, _RAMP_SLOPE)
            if thresholds.reach is not None:
                slopes = _WINDOW_REACH * activation.width / thresholds.reach
            gain = _UPDATE_OVER_WEIGHT * slopes.max() / self._step
        weights = self.features.weights(filters)
        self.features.write(
            weights,
            (slopes[:, None] * thresholds.directions).repeat(self.copies, axis=0),
            (-slopes * thresholds.levels).repeat(self.copies),
        )
        self._connect(weights, count * self.copies, gain / side.slope, side, thresholds.whole_turn)
        return weights

    def sums(self, change: np.ndarray, count: int) -> np.ndarray:
        """For each threshold, the weighted sum of the features that fired it, and its weight."""
        sums = -self.features.sums(change)[: count * self.copies].reshape(count, self.copies, -1)
        sent = np.abs(sums).argmax(axis=1, keepdims=True)
        return np.take_along_axis(sums, sent, axis=1)[:, 0]

    def record_weight(self, side: Side, size: int) -> float:
        """The weight in `sums` of a record in the first batch of a client with so many."""
        recipe, training = self.setting.victim_recipe, self.setting.training
        steps = {"steps": training.steps_per_round(size), "epochs": None}
        plain = Recipe(training=training.model_copy(update=steps), loss=recipe.loss)
        width = self.features.of(self._sample.x[:1])[:, self.features.shared].shape[1]
        on_and_off = Thresholds(directions=np.zeros((2, width)), levels=np.array([-1.0, 1.0]))
        records = Records(self._sample.x[[0, 0]], self._targets[[side.example] * 2])
        network, weights = self.features.network(0), self.model(on_and_off, side)
        change, _ = train_locally(network, weights, records, plain, Streams.from_seed(0))
        on, off = self.sums(change, 2)[:, -1]
        return float(on - off) / min(training.batch_size, size)

    @property
    def _step(self) -> float:
        """What one record's gradient of 1 does to a weight."""
        training = self.setting.training
        rate = training.learning_rate / training.batch_size
        return rate / ADAM_EPSILON if training.optimizer == "adam" else rate

    @cached_property
    def _gain(self) -> float:
        """The gradient of a record's loss in the input of a unit that it fires."""
        training, selective = self.setting.training, self.setting.privacy.selective
        largest = max(1.0, float(np.abs(self.features.of(self._sample.x)).max()))
        gain = 1e-5 * ADAM_EPSILON / largest if training.optimizer == "adam" else _GAIN
        if selective and selective.bound:
            most = self._step * training.batch_size * largest / (1 - training.momentum)
            gain = min(gain, selective.bound / (2 * most))
        return gain

    def _connect(
        self, weights: np.ndarray, units: int, gain: float, side: Side, whole_turn: bool
    ) -> None:
        outgoing = np.zeros((self._task.outputs, self.head.first.units))
        sign, bias = side.sign or 1, _OUTPUT_BIAS
        outgoing[side.output, :units] = sign * gain
        match self.head.activation.kind:
            case "saturating":
                last, offset = sign * gain * units, 0.0
                bias = max(bias, 4 * gain * units) if side.slope <= 10 else bias
            case "ramp":
                last, offset = sign, 10.0
            case _ if whole_turn:
                # With both factors negative, training switches the later units further on.
                last, offset = -sign * 1e-3, 1e-3
            case _ if self.shuts_after_one_step:
                last, offset = sign * _SHUTTER * gain, 1e-4
            case _:
                last, offset = sign, 1e-4
        self.head.connect(weights, outgoing, last=last, offset=offset)
        self.head.layers[-1].biases_in(weights)[side.output] = side.sign * bias
        if side.is_level:
            self.head.layers[-1].biases_in(weights)[:] = _LEVEL_BIAS
