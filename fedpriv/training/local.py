"""One client's local training for one round: plain, or DP-SGD (Abadi et al. 2016)."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from fedpriv.accounting import Event
from fedpriv.mechanisms import gaussian
from fedpriv.mechanisms.canaries import GradientCanaries
from fedpriv.mechanisms.dp_sgd import DpSgd, sample_rate
from fedpriv.mechanisms.recipes import Recipe
from fedpriv.mechanisms.upload import finite_norm
from fedpriv.models import Network
from fedpriv.models.stacks import dense_stack, is_standard
from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.tasks.losses import UserLoss
from fedpriv.training.gradients.dense import DenseLearner
from fedpriv.training.gradients.general import GeneralLearner
from fedpriv.training.gradients.probing import refuse_unbounded_layers
from fedpriv.training.optimizers import Optimizer
from fedpriv.training.persons import Persons

Learner = DenseLearner | GeneralLearner


def train_locally(
    network: Network,
    start: np.ndarray,
    records: Records,
    recipe: Recipe,
    streams: Streams,
    *,
    proximal_mu: float = 0.0,
    canaries: GradientCanaries | None = None,
) -> tuple[np.ndarray, tuple[Event, ...]]:
    """Train from `start`, and return the change in the weights and the events of the steps taken.

    `network` is scratch space: load weights into it before using it again.
    """
    finite_norm(records.x, "a training record", "Mend or remove it.")
    training, dp_sgd = recipe.training, recipe.dp_sgd
    # Bare SGD is linear in the gradient, so gradients and noise can go straight into the weights.
    clips_batch = dp_sgd is not None and dp_sgd.clipping == "batch"
    fusable = training.is_bare_sgd and not proximal_mu and not clips_batch and canaries is None
    learner, may_draw = _learner(network, recipe, fusable)
    start = np.ascontiguousarray(start, dtype=np.float32)
    learner.begin(start)
    steps = _LocalSteps(learner, network.size, records, recipe, proximal_mu, canaries)
    # Overflow is reported once, by the check of the update below.
    with np.errstate(all="ignore"), streams.as_global("model") if may_draw else nullcontext():
        events = steps.run_private(dp_sgd, streams) if dp_sgd else steps.run_plain(streams)
        update = learner.update(start)
    if steps.idle_update is not None:
        update[learner.idle] = steps.idle_update
    finite_norm(update, "the update", "Lower training.learning_rate, or scale the features.")
    return update, events


def shuffled_batches(
    count: int, size: int, rng: np.random.Generator, least: int = 1
) -> Iterator[np.ndarray]:
    """Batches of row numbers, epoch after epoch. An epoch's last batch is filled up to `least`."""
    latest = max(count - least, 0)
    while count:
        order = rng.permutation(count)
        for first in range(0, count, size):
            yield order[min(first, latest) : first + size]


def _learner(network: Network, recipe: Recipe, fusable: bool) -> tuple[Learner, bool]:
    """The network's learner, and whether it runs code that may draw from the global generators."""
    key = (recipe.loss, fusable, recipe.dp_sgd is not None)
    if key not in network.workspace:
        learner: Learner
        stack = dense_stack(network.module, network.input_shape)
        if stack and network.device.type == "cpu":
            learner = DenseLearner(network, stack, recipe.loss, fused=fusable)
        else:
            if recipe.dp_sgd:
                refuse_unbounded_layers(network)
            learner = GeneralLearner(network, recipe.loss, private=recipe.dp_sgd is not None)
        may_draw = isinstance(recipe.loss, UserLoss) or not is_standard(network.module)
        network.workspace[key] = learner, may_draw
    return network.workspace[key]


class _LocalSteps:
    """The steps of one round. Numbers past the real records, or persons, are the canaries'."""

    def __init__(
        self,
        learner: Learner,
        size: int,
        records: Records,
        recipe: Recipe,
        proximal_mu: float,
        canaries: GradientCanaries | None,
    ) -> None:
        self._learner, self._training, self._canaries = learner, recipe.training, canaries
        self._size, self._records = size, records
        self._real = len(records)
        self._present = self._real + (0 if canaries is None else len(canaries))
        self._counted = self._real + (0 if canaries is None else canaries.counted)
        self._steps = recipe.training.steps_per_round(self._counted)
        self._optimizer, self._gain = None, -recipe.training.learning_rate
        if learner.gradient is not learner.parameters:
            self._optimizer = Optimizer(learner.parameters, recipe.training, proximal_mu)
            self._gain = 1.0
            learner.gradient.zero_()
        self.idle_update: np.ndarray | None = None

    def run_plain(self, streams: Streams) -> tuple[Event, ...]:
        size, rng = self._training.batch_size, streams.numpy("batches")
        batches = shuffled_batches(self._present, size, rng, self._learner.least_batch)
        for rows in islice(batches, self._steps):
            self._accumulate(rows, self._gain / len(rows), None)
            self._step()
        return ()

    def run_private(self, dp_sgd: DpSgd, streams: Streams) -> tuple[Event, ...]:
        persons = None
        if dp_sgd.unit == "person" and self._records.person is not None:
            persons = Persons(self._records.person)
        else:
            # The ledger must not be told that persons were clipped where none were known.
            dp_sgd = replace(dp_sgd, unit="record")
        units = self._present - self._real + (self._real if persons is None else len(persons))
        sampler, noise = streams.numpy("batches"), streams.numpy("step noise")
        rate = sample_rate(self._training, self._counted)
        gradient, per_record = self._learner.gradient, dp_sgd.clipping == "per_record"
        # The real batch's size is secret, so the expected one divides.
        scale = self._gain / max(min(self._training.batch_size, self._counted), 1)
        deviation = dp_sgd.noise_multiplier * dp_sgd.clip_norm * (abs(scale) if per_record else 1)
        for _ in range(self._steps):
            chosen = gaussian.poisson_sample(units, rate, sampler)
            if per_record:
                self._accumulate(chosen, scale, dp_sgd.clip_norm, persons)
            elif len(chosen):
                self._accumulate(chosen, 1 / len(chosen), None)
                norm = torch.linalg.vector_norm(gradient, dtype=torch.float64)
                gradient.mul_(gaussian.clip_factors(norm, dp_sgd.clip_norm))
            gaussian.add_noise(gradient, deviation, noise)
            # An audit may plant its canaries on any weight, and has to be able to find them.
            if isinstance(self._learner, GeneralLearner) and self._canaries is None:
                self._learner.clear_padding()
            self._step()
        if len(self._learner.idle):
            # No step reads these weights, so all their noise is one draw with the summed variance.
            total = torch.zeros(len(self._learner.idle))
            gaussian.add_noise(total, deviation * math.sqrt(self._steps), noise)
            self.idle_update = total.numpy()
        return (dp_sgd.event(rate, self._steps),)

    def _accumulate(
        self,
        chosen: np.ndarray,
        scale: float,
        clip_norm: float | None,
        persons: Persons | None = None,
    ) -> None:
        """`chosen` numbers the records or, if they are given, the persons."""
        if self._canaries is not None:
            real = self._real if persons is None else len(persons)
            planted = chosen[chosen >= real] - real
            self._learner.add_to_gradient(
                scale * self._canaries.summed(planted, self._size, clip_norm)
            )
            chosen = chosen[chosen < real]
        if len(chosen):
            rows, sizes = (chosen, None) if persons is None else persons.batch(chosen)
            batch = self._records.take(rows)
            self._learner.accumulate(batch.x, batch.y, scale, clip_norm, sizes)

    def _step(self) -> None:
        if self._optimizer:
            self._optimizer.step(self._learner.gradient)
            self._learner.gradient.zero_()
