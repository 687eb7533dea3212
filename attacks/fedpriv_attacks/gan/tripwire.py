"""A few hidden units, rewired so that only records of the target class move them.

The wire is a path through the model's dense layers that pushes the target's logit far down.
Records of other classes do not mind, so they send no gradient along it. Those of the target
class do, and the path's first row then changes by their sum, and its bias by their number. That
step also switches the path off, so the rest of the victim's turn is ordinary training. Under
DP-SGD the steps are small, the path stays on, and it takes nearly all of each clipped gradient.
"""

from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from fedpriv.threat import DEFAULT_BOUND, Network, Recipe, Setting
from fedpriv_attacks.dense_layers import Dense, DirectInput, dense_layers, direct_input
from fedpriv_attacks.gan.readings import Reading

_PULL = 100.0  # the last weight of the path
_LEVEL = 0.2  # the least activity of its last unit, so the logit falls by 20 or more
_OFF = -100.0  # a bias that holds a unit at its activation's floor
_MOST_WIRES = 8
_NARROWEST = 8


class Tripwire:
    def __init__(
        self, layers: list[Dense], pixels: DirectInput, size: int, target: int, setting: Setting
    ) -> None:
        self.layer, self._pixels = layers[0], pixels
        self._planted = np.full(size, np.nan, dtype=np.float32)
        if len(layers) == 1:
            # Softmax regression has no hidden unit, but its own row for the class does the job.
            self._rows, self._sign = slice(target, target + 1), 1.0
            self.layer.weights_in(self._planted)[target] = 0
            # Low enough to outlast the turn, yet small enough for float32 to show one step.
            self.layer.biases_in(self._planted)[target] = (
                -30 - _pace(setting) * self.layer.inputs / 16
            )
        else:
            self._sign = -1.0
            self._lay_path(layers, target, setting)
        self.coordinates = np.flatnonzero(~np.isnan(self._planted))
        self.values = self._planted[self.coordinates]
        self.removable = len(layers) > 1
        """Zeroing a hidden path leaves a working model. Zeroing a class's own row need not."""

    def read(self, weights: np.ndarray) -> Reading:
        """What has been added to the wire since it was planted."""
        total = self.layer.weights_in(weights)[self._rows].sum(axis=0)
        moved = self.layer.biases_in(weights) - self.layer.biases_in(self._planted)
        count = self._sign * float(moved[self._rows].sum())
        pixels = self._pixels
        total = (self._sign * total[pixels.columns] - count * pixels.offset) / pixels.scale
        return Reading(total=total.astype(np.float32), count=count)

    def read_change(self, change: np.ndarray) -> Reading:
        """What one upload adds to the wire."""
        return self.read(np.nan_to_num(self._planted) + change)

    def is_in(self, weights: np.ndarray) -> bool:
        """Whether these weights are nearer to the planted ones than to zeros."""
        return bool(2 * weights[self.coordinates] @ self.values > self.values @ self.values)

    def _lay_path(self, layers: list[Dense], target: int, setting: Setting) -> None:
        recipe = setting.victim_recipe
        # Selection drops or blurs each value on its own, so several copies tell more than one.
        wires = 1
        if recipe.selective and recipe.selective.select == "sparse_vector":
            wires = self.layer.units // 2
        elif recipe.selective:
            wires = min(_MOST_WIRES, self.layer.units // _NARROWEST)
        self._rows = slice(0, wires)
        level, gain = _LEVEL, _gain(recipe, len(setting.class_names))
        if recipe.dp_sgd:
            # High enough to stay on while the turn's clipped steps push it down.
            reach = _pace(setting) * recipe.dp_sgd.clip_norm
            level = float(np.clip(reach * self.layer.inputs**0.5 / 12, _LEVEL, 2.0))
        width = wires
        for depth, (layer, following) in enumerate(pairwise(layers)):
            last = following is layers[-1]
            # The last hidden layer gives one more unit, which cancels a floor such as tanh's -1.
            taken = width + last
            weights, biases = layer.weights_in(self._planted), layer.biases_in(self._planted)
            weights[:taken] = 0
            biases[:width] = _LEVEL if depth else level
            if depth:
                weights[0, : wires if depth == 1 else 1] = gain if depth == 1 else 1
            onward = following.weights_in(self._planted)
            onward[:, :taken] = 0
            if last:
                biases[width] = _OFF
                onward[target, :width] = -_PULL / width
                onward[target, width] = _PULL
            width = 1


def _pace(setting: Setting) -> float:
    """The learning rate, times the steps of the victim's turn."""
    training = setting.training
    return training.learning_rate * training.steps_per_round(
        setting.client_sizes[setting.victim or 0]
    )


def _gain(recipe: Recipe, classes: int) -> float:
    """The weight from the wire to the next hidden layer."""
    selective = recipe.selective
    if selective and (selective.bound or selective.select == "sparse_vector"):
        # One step should just fill the range that uploads are clamped to.
        step = recipe.training.learning_rate * _PULL / classes
        return min(1.0, (selective.bound or DEFAULT_BOUND) / max(step, 1e-12))
    return 1.0


def lay_tripwire(
    network: Network, own: np.ndarray, target: int, setting: Setting
) -> Tripwire | str:
    """A wire that has worked on the attacker's own images, or the reason why there is none."""
    strategy = setting.strategy
    if setting.aggregator.clips_uploads:
        return "the server clips every upload"
    if not setting.traits.adds_uploads:
        return f"{strategy.title} does not simply add up the uploads"
    if setting.training.optimizer != "sgd":
        return "Adam's steps are not sums of records"
    if strategy.schedule == "async" or strategy.download_fraction < 1:
        return "downloads are stale or partial"
    layers = dense_layers(network)
    pixels = direct_input(network, layers[0]) if layers else None
    if pixels is None:
        return "the model does not begin with a dense layer"
    widths = [layer.units for layer in layers]
    chained = widths == [*(layer.inputs for layer in layers[1:]), network.num_classes]
    narrow = any(width < _NARROWEST for width in widths[:-1])
    if not chained or narrow or not all(layer.bias for layer in layers):
        return (
            f"the model is not a chain of dense layers with biases and {_NARROWEST} units or more"
        )
    wire = Tripwire(layers, pixels, network.size, target, setting)
    if not _works(wire, network.clone(), own[:16], target):
        return "no gradient passes cleanly through the model's layers"
    return wire


def _works(wire: Tripwire, trial: Network, images: np.ndarray, target: int) -> bool:
    """Whether one step on these images, under the target's label, leaves their mean on the wire."""
    weights = trial.weights.cpu().numpy().copy()
    weights[wire.coordinates] = wire.values
    trial.load(weights)
    logits = trial.module.eval()(torch.tensor(images, device=trial.device))
    labels = torch.full((len(images),), target, device=trial.device)
    loss = functional.cross_entropy(logits, labels)
    gradients = torch.autograd.grad(loss, trial.parameters, materialize_grads=True)
    weights[: trial.trained_size] -= torch.cat([g.flatten() for g in gradients]).cpu().numpy()
    reading, mean = wire.read(weights), images.mean(axis=0).ravel()
    error = np.linalg.norm(reading.total - reading.count * mean)
    return bool(error < 0.05 * reading.count * np.linalg.norm(mean))
