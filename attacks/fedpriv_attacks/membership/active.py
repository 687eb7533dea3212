"""Membership inference by a server that picks the weights.

Each round the first dense layer gets new random units that seldom fire, so that every record has
a gradient of its own, which the server can compute. It then fits the update as a weighted sum of
the candidates' gradients: a member's weight is the same in every round, and a non-member's is 0.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from scipy import special

from fedpriv.threat import (
    Dispatch,
    NoGuess,
    NonFiniteError,
    Records,
    Response,
    Update,
    View,
    protect,
    train_locally,
)
from fedpriv.threat.isolation import mixed_with
from fedpriv.threat.membership import MembershipGuess
from fedpriv_attacks.gradient_leakage.mixture import gradient_part
from fedpriv_attacks.membership.joint_fit import MOST_CANDIDATES, JointFit, stand_ins
from fedpriv_attacks.tampering.features import Features
from fedpriv_attacks.tampering.head import find_head
from fedpriv_attacks.tampering.protocol import (
    ADAM_EPSILON,
    client_noise,
    decoded,
    distributed_noise,
)
from fedpriv_attacks.tampering.whitening import Whitening

_FIRING_UNITS = 8
_SOLVER_STEPS = 12
_MOST_REHEARSED = 2000
_RATIOS = (1e-6, 0.03, 0.3, 3.0, 30.0)
_CHUNK = 256
_LEAST_FILL = 0.5


@dataclass(frozen=True)
class _Scales:
    """Over several steps, small incoming weights drift, and so do small outgoing ones."""

    incoming: float
    """The deviation of a unit's input."""
    outgoing: float
    """The factor from a unit to the outputs."""


class _Fit:
    """The weight of each of some records' gradients in the updates so far."""

    def __init__(self, server: "ActiveServer", records: Records) -> None:
        self._server, self._records = server, records
        inputs = _with_ones(server.features.of(records.x))
        self._lengths = np.linalg.norm(inputs, axis=1)
        self._inputs = server.whiten(inputs).astype(np.float32)
        self._weighted, self._precision = np.zeros(len(records)), np.zeros(len(records))

    @property
    def weights(self) -> np.ndarray:
        return self._weighted / self._precision.clip(min=1e-300)

    def _read(self, model: np.ndarray, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each record's errors, clipped as the victim would, and the units' whitened sums."""
        server = self._server
        errors = server.errors(model, self._records)
        if dp_sgd := server.setting.victim_recipe.dp_sgd:
            norms = np.linalg.norm(errors, axis=1) * self._lengths
            errors *= (dp_sgd.clip_norm / norms.clip(min=dp_sgd.clip_norm))[:, None]
        return errors, -server.whiten(server.features.sums(change))

    def add(self, model: np.ndarray, change: np.ndarray) -> None:
        server, inputs = self._server, self._inputs
        errors, sums = self._read(model, change)
        norms = np.linalg.norm(errors, axis=1) * np.linalg.norm(inputs, axis=1)
        if not (scale := np.abs(sums).max()):
            return
        # A gradient that is all but 0 must not be blown up to the size of the others.
        norms = np.maximum(norms, 0.1 * norms.mean() + 1e-300)
        errors = (errors / norms[:, None]).astype(np.float32)
        fitted = _ridge(errors, inputs, (sums / scale).astype(np.float32), server.ridge)
        self._weighted += norms * scale * fitted
        self._precision += np.square(norms)


class _TableFit(_Fit):
    """The same by a `JointFit`, which costs too much for the rehearsals."""

    def __init__(self, server: "ActiveServer", records: Records, stream: np.random.Generator):
        setting, victim = server.setting, server.setting.victim or 0
        summed = [victim] + ([] if setting.sees_each_upload else mixed_with(setting, {victim}))
        unknown = max(0, sum(setting.client_sizes[each] for each in summed) - len(records) // 2)
        others = stand_ins(records, unknown, setting.columns, stream)
        super().__init__(server, Records.join(records, others))
        self._joint = JointFit(self._inputs.astype(np.float64), len(records), unknown)

    @property
    def weights(self) -> np.ndarray:
        return self._joint.weights()

    def add(self, model: np.ndarray, change: np.ndarray) -> None:
        self._joint.add(*self._read(model, change))


class ActiveServer:
    """It calls only the victim, so it runs inside `Isolating`."""

    def __init__(self, view: View, candidates: Records, rounds: int) -> None:
        self._view, self.setting = view, view.setting
        self._rounds, self._read = min(rounds, view.setting.rounds), 0
        head = find_head(view.network)
        assert head is not None
        self._head, self._network = head, view.network.clone()
        sample = candidates.x[:_CHUNK]
        self.features = Features(view.network, head, sample, view.streams.child("filters"))
        self._inputs = self.features.of(self.features.sample)
        self._is_noised = client_noise(view.setting) > 0
        # Noise is as strong in every direction, so whitening would only amplify it.
        self.whiten = Whitening(_with_ones(self._inputs), floor=10.0 if self._is_noised else 0.3)
        self.ridge = 2.0 if self._is_noised else 0.05
        self._scales, self._fill = self._best_scales(candidates)
        self._model = view.initial
        is_table = self.features.are_records and not view.setting.is_image
        self._fit = (
            _TableFit(self, candidates, view.streams.numpy("stand-ins"))
            if is_table and len(candidates) <= MOST_CANDIDATES
            else _Fit(self, candidates)
        )

    def dispatch(self, round_number: int) -> Dispatch | None:
        if round_number > self._rounds:
            return None
        self._model = self._weights(self._scales, self._view.streams.numpy("units", round_number))
        return Dispatch({self.setting.victim or 0: self._model})

    def receive(self, response: Response) -> None:
        victim = self.setting.victim or 0
        for sighting in response.sightings:
            if victim in sighting.clients:
                change = decoded(self._view, sighting) / response.shares.get(victim, 1.0)
                self._fit.add(self._model, self._without_decay(self._model, change))
                self._read += 1

    def guess(self) -> MembershipGuess | NoGuess:
        scores = self._fit.weights
        if not self._read or not scores.any():
            return NoGuess("No upload of the victim changed the units that were to record it.")
        doubt = None
        if not self._is_noised:
            doubt = "The clients add no noise, so other weights or more rounds may reveal more."
        elif self._fill < _LEAST_FILL:
            doubt = (
                "Under its weights the victim's update stays far below the clip norm, for which "
                "the noise is scaled. Weights that make it larger may reveal more."
            )
        return MembershipGuess(
            scores=scores / np.abs(scores).max(),
            notes=(f"The server picked the weights in {self._rounds:,} of the rounds.",),
            doubt=doubt,
        )

    def errors(self, model: np.ndarray, records: Records) -> np.ndarray:
        """For each record, the gradient of its loss in the inputs of the first layer's units."""
        network, loss = self._network, self.setting.victim_recipe.loss
        network.load(model)
        seen, parts = [], []

        def keep(_layer: object, _given: object, output: torch.Tensor) -> torch.Tensor:
            seen.append(output.detach().requires_grad_())
            return seen[-1].clone()

        layer = network.module.eval().get_submodule(self._head.first.name)
        with layer.register_forward_hook(keep), torch.enable_grad():
            for first in range(0, len(records), _CHUNK):
                x, y = (torch.tensor(each[first:][:_CHUNK]) for each in (records.x, records.y))
                outputs = network.module(network.task.inputs(x, network.device))
                total = loss(outputs, y.to(network.device)).sum()
                parts.append(torch.autograd.grad(total, seen.pop())[0].cpu())
        return torch.cat(parts).double().numpy()

    def _without_decay(self, model: np.ndarray, change: np.ndarray) -> np.ndarray:
        update = Update(round=1, start=model, change=change, contributors=None)
        return gradient_part(update, self.setting)

    def _weights(self, scales: _Scales, stream: np.random.Generator) -> np.ndarray:
        head, inputs = self._head, self._inputs[:, self.features.shared]
        units, outputs = head.first.units, head.layers[-1].units
        spread = np.ptp(inputs, axis=0)
        rows = stream.standard_normal((units, inputs.shape[1]))
        rows /= np.where((spread > 0) & (not self.setting.is_image), spread, 1.0)
        values = inputs @ rows.T
        slopes = scales.incoming / values.std(axis=0).clip(min=1e-9)
        level = -special.ndtri(np.clip(_FIRING_UNITS / units, 0.05, 0.3))
        weights = self.features.weights()
        biases = -slopes * values.mean(axis=0) - level * scales.incoming
        self.features.write(weights, slopes[:, None] * rows, biases)
        outgoing = stream.choice([-1.0, 1.0], (outputs, units)) * scales.outgoing
        if outputs == 2 and self.setting.class_names:  # only the difference of two logits counts
            outgoing[1] = -outgoing[0]
        last = math.sqrt(scales.outgoing)
        offset = last * (1 + 4 * scales.incoming * math.sqrt(_FIRING_UNITS))
        is_on_at_0 = head.activation.kind == "saturating"
        head.connect(weights, outgoing, last=last, offset=0.0 if is_on_at_0 else offset)
        return weights

    def _filling_scale(self, length: float) -> float:
        """An outgoing factor from which the clients clip. Below it, their noise counts for more."""
        training, dp_sgd = self.setting.training, self.setting.victim_recipe.dp_sgd
        if dp_sgd:
            return dp_sgd.clip_norm / length
        steps = training.steps_per_round(self.setting.client_sizes[self.setting.victim or 0])
        change = training.learning_rate * length * math.sqrt(steps / training.batch_size)
        return self._update_clip / change

    @property
    def _update_clip(self) -> float:
        """The norm to which the victim clips its update, or 0."""
        client_dp = self.setting.privacy.client_dp
        return client_dp.clip_norm if client_dp and client_dp.noise_at != "server" else 0.0

    def _share_of_clip(self, model: np.ndarray, records: Records, change: np.ndarray) -> float:
        """How much of the bound that the noise is scaled for these weights use."""
        if dp_sgd := self.setting.victim_recipe.dp_sgd:
            lengths = np.linalg.norm(_with_ones(self.features.of(records.x)), axis=1)
            norms = np.linalg.norm(self.errors(model, records), axis=1) * lengths
            return float(np.quantile(norms, 0.75)) / dp_sgd.clip_norm
        return float(np.linalg.norm(change)) / self._update_clip if self._update_clip else 1.0

    def _with_distributed_noise(
        self, upload: np.ndarray, stream: np.random.Generator
    ) -> np.ndarray:
        """The aggregator's step at the clients, which is no part of a recipe."""
        clip_norm = self._update_clip
        noise = stream.normal(0, distributed_noise(self.setting) * clip_norm, len(upload))
        return np.asarray(upload * clip_norm / max(clip_norm, np.linalg.norm(upload)) + noise)

    def _options(self) -> list[_Scales]:
        length = float(np.linalg.norm(_with_ones(self._inputs), axis=1).mean())
        training, activation = self.setting.training, self._head.activation
        filling = self._filling_scale(length) if self._is_noised else 0.0
        if activation.kind != "kinked":
            factors = (filling, 10 * filling) if filling > 0.3 else (0.03, 0.3, 3.0)
            pairs = product((0.25, 1.0, 4.0), factors)
            return [_Scales(activation.width * incoming, outgoing) for incoming, outgoing in pairs]
        outgoing = max(1.0, filling) if self._is_noised else 1e-4
        options = [_Scales(ratio * length * outgoing, outgoing) for ratio in _RATIOS]
        if training.optimizer == "adam":
            tiny = 1e-3 * ADAM_EPSILON
            options += [_Scales(ratio * length * 1e-3, tiny) for ratio in (1e-8, 1e-3, 0.1)]
        return options

    def _best_scales(self, known: Records) -> tuple[_Scales, float]:
        """Those that best tell apart two halves of the known records, of which a client like the
        victim trains on one. Which candidates are members plays no part in this.

        Also gives their `_share_of_clip`. Scales that fill the clip come first, since in one
        noisy rehearsal the others can win by luck.
        """
        setting, streams = self.setting, self._view.streams.child("rehearsal")
        size = min(setting.client_sizes[setting.victim or 0], _MOST_REHEARSED)
        order = streams.numpy().permutation(len(known))
        half = min(size, len(known) // 2, _CHUNK)
        tested, filling = known.take(order[: 2 * half]), order[2 * half :]
        rows = np.concatenate([order[:half], filling if len(filling) else order[:half]])
        client, recipe = known.take(np.resize(rows, size)), setting.victim_recipe

        def rehearse(scales: _Scales) -> tuple[float, float]:
            model, fit = self._weights(scales, streams.numpy("units")), _Fit(self, tested)
            try:
                change, _ = train_locally(self._network, model, client, recipe, streams)
            except NonFiniteError:
                return -1.0, 0.0
            upload = protect(change, replace(recipe, transform=None), streams)[0].dense()
            if setting.privacy.distributes_noise:
                upload = self._with_distributed_noise(upload, streams.numpy("noise"))
            fit.add(model, self._without_decay(model, upload))
            separation = float(np.mean(fit.weights[:half, None] > fit.weights[half:]))
            return separation, self._share_of_clip(model, tested, change)

        tried = {scales: rehearse(scales) for scales in self._options()}
        if self._is_noised:
            tried = {each: r for each, r in tried.items() if r[1] >= _LEAST_FILL} or tried
        best = max(tried, key=lambda each: tried[each][0])
        return best, tried[best][1]


def _with_ones(features: np.ndarray) -> np.ndarray:
    return np.hstack([features, np.ones((len(features), 1))])


def _ridge(errors: np.ndarray, inputs: np.ndarray, sums: np.ndarray, ridge: float) -> np.ndarray:
    """The c for which Σ c[n] · errors[n] ⊗ inputs[n] is nearest `sums`, by conjugate gradients."""

    def correlations(matrix: np.ndarray) -> np.ndarray:
        return np.asarray(np.vecdot(errors, inputs @ matrix.T))

    rest = correlations(sums)
    fitted, direction, square = np.zeros_like(rest), rest.copy(), float(rest @ rest)
    for _ in range(_SOLVER_STEPS):
        if square < 1e-20:
            break
        image = correlations((errors * direction[:, None]).T @ inputs) + ridge * direction
        step = square / float(direction @ image)
        fitted += step * direction
        rest -= step * image
        before, square = square, float(rest @ rest)
        direction = rest + square / before * direction
    return fitted
