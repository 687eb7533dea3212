"""Gradient leakage: recover the victim's training records from its updates."""

from collections.abc import Mapping
from itertools import islice
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from torch import Generator

from fedpriv.errors import InputError
from fedpriv.threat import (
    Attack,
    AttackOptions,
    Count,
    Network,
    NoGuess,
    Observer,
    Setting,
    Streams,
    Update,
    View,
    Watch,
    observed_updates,
    upload_decoder,
)
from fedpriv.threat.isolation import Isolating
from fedpriv.threat.reconstruction import (
    ReconstructionChallenge,
    ReconstructionGuess,
    ReconstructionQuestion,
)
from fedpriv_attacks.gradient_leakage.analytic import first_layer, read_update
from fedpriv_attacks.gradient_leakage.imprint import ImprintServer
from fedpriv_attacks.gradient_leakage.inversion import invert
from fedpriv_attacks.gradient_leakage.labels import count_labels, labels_of, last_layer
from fedpriv_attacks.gradient_leakage.mixture import Found, records_in, records_per_upload
from fedpriv_attacks.gradient_leakage.span import check_span, read_texts
from fedpriv_attacks.tampering.protocol import inner_adversary, require_head
from fedpriv_attacks.trials import require_input_gradient, trial

_WATCHERS: tuple[Observer, ...] = ("participant", "server")
_MOST_UNMIXED = 32
_PATIENCE = 5
_MOST_INVERTED = 64
_SAME_ERROR = 1e-4
_GOOD_FIT = 0.02
_IMPRINT_AUXILIARY = 256

_Findings = list[tuple[Found, np.ndarray | None]]
"""Records, with their targets where the task allows those to be read."""


class LeakageOptions(AttackOptions):
    rounds: Annotated[int, Field(ge=1, le=100_000)] = 100
    """Watch this many rounds, from the first. For `imprint`: pick the weights in so many."""
    updates: Count = 4
    """For `inversion` and `span`: the most updates to search."""
    iterations: Annotated[int, Field(ge=1, le=100_000)] = 500
    """For `inversion`: the steps of each search."""


class GradientLeakage(Attack):
    """Recover the victim's training records from its updates."""

    Options = LeakageOptions
    observers = _WATCHERS
    adapts = True
    tampering_methods = ("imprint",)
    methods: ClassVar[Mapping[str, tuple[Observer, ...]]] = {
        "analytic": _WATCHERS,
        "inversion": _WATCHERS,
        "span": _WATCHERS,
        "imprint": ("server",),
    }

    def __init__(self, *, observer: Observer, method: str | None, options: LeakageOptions) -> None:
        super().__init__(observer=observer, method=method, options=options)
        self._named = method

    def default_method(self) -> None:
        """It depends on the model, so `check` chooses."""

    def question(self) -> ReconstructionQuestion:
        rounds = frozenset(range(1, self.options.rounds + 1))
        if self.method == "imprint":
            return ReconstructionQuestion(watch=Watch(rounds=rounds), auxiliary=_IMPRINT_AUXILIARY)
        watch = Watch(
            models=True,
            uploads="victim" if self.threat.server else "none",
            rounds=rounds,
        )
        return ReconstructionQuestion(watch=watch)

    def check(self, setting: Setting, network: Network) -> None:
        if network.task.reads_text or self.method == "span":
            check_span(network, self._named)
            self.method = "span"
            return
        if self.method == "imprint":
            require_head(setting, network, "imprint", instead="analytic or inversion")
            return
        readable = first_layer(network, setting) is not None
        if self.method == "analytic" and not readable:
            raise InputError(
                "method: analytic needs a model that begins with a trained dense layer (with a "
                "bias, for a table). Use method: inversion."
            )
        # Where no method was named and none applies, the other attacks may as well still run.
        if self._named == "inversion" and (obstacle := _inversion_obstacle(setting, network)):
            raise InputError(f"method: {obstacle}")
        self.method = self.method or ("analytic" if readable else "inversion")
        if self.method == "inversion" and not _inversion_obstacle(setting, network):
            _try_inversion(setting, network)

    def server_adversary(self, view: View, challenge: ReconstructionChallenge) -> Isolating:
        return Isolating(ImprintServer(view, self.options.rounds), view.setting, view.network)

    def guess(
        self, view: View, challenge: ReconstructionChallenge
    ) -> ReconstructionGuess | NoGuess:
        if self.method == "imprint":
            return inner_adversary(view, ImprintServer).guess(challenge.most_guesses)
        if self.method == "span":
            most, updates = challenge.most_guesses, self.options.updates
            return read_texts(view, most, updates, is_noised=_noised(view))
        if self.method == "analytic":
            findings, shortfall = self._analytic(view)
        else:
            findings, shortfall = self._inversion(view, challenge.most_guesses)
        if not findings:
            return NoGuess(shortfall or "It saw no update that could be the victim's.")
        records = np.concatenate([found.records for found, _ in findings]).astype(np.float32)
        doubts = np.concatenate([found.doubts for found, _ in findings])
        kept = _distinct(records, doubts, challenge.most_guesses)
        labels = [each for _, each in findings if each is not None]
        notes: tuple[str, ...] = ()
        if view.setting.rounds > self.options.rounds:
            notes = (f"It watched the first {self.options.rounds} rounds only.",)
        if view.setting.training.optimizer == "adam":
            shortfall = "The attack is made for SGD. One made for Adam may recover more."
        return ReconstructionGuess(
            records=records[kept].reshape(-1, *view.setting.input_shape),
            labels=np.concatenate(labels)[kept] if labels else None,
            notes=notes,
            doubt=shortfall,
        )

    def _analytic(self, view: View) -> tuple[_Findings, str | None]:
        setting, findings, shortfall = view.setting, [], None
        layer = first_layer(view.network, setting)
        assert layer is not None
        failures, seen, decoder = 0, False, upload_decoder(view)
        thinned = decoder is not None and decoder.drops_values
        for number, update in enumerate(observed_updates(view)):
            stream = view.streams.numpy("unmix", number)
            # A failed search is the slowest, so after a few it is kept to small mixtures.
            most_unmixed = _MOST_UNMIXED if failures < _PATIENCE else _MOST_UNMIXED // 4
            parts = read_update(update, layer, setting, most_unmixed, stream, thinned=thinned)
            findings += [
                (found, labels_of(found, update, view.network, setting)) for found in parts
            ]
            seen = True
            mixed = records_in(update, setting) or records_per_upload(setting)
            stuck = not all(found.whole for found in parts)
            failures += stuck
            if stuck and mixed <= _MOST_INVERTED and not _noised(view):
                shortfall = (
                    f"An update mixes only about {mixed} records, which the attack could not take "
                    "apart. Try method: inversion."
                )
        if seen and not findings:
            shortfall = "The updates that it saw show no change in the first dense layer."
        return findings, shortfall

    def _inversion(self, view: View, most: int) -> tuple[_Findings, str | None]:
        setting, findings, shortfall = view.setting, [], None
        if obstacle := _inversion_obstacle(setting, view.network):
            return [], f"The model does not begin with a dense layer, and {obstacle}"
        for number, update in enumerate(islice(observed_updates(view), self.options.updates)):
            mixed = records_in(update, setting) or records_per_upload(setting)
            if mixed > _MOST_INVERTED:
                shortfall = f"An update mixes about {mixed:,} records, too many to search for."
                continue
            stream, steps = view.streams.torch("invert", number), self.options.iterations
            found, labels = _search(update, mixed, view.network, setting, steps, stream)
            findings.append((found, labels))
            if not _noised(view):
                shortfall = "The updates carry no noise, so a longer or better search may succeed."
            if mixed >= most and update.contributors == 1 and found.doubts.max() < _GOOD_FIT:
                break
        return findings, shortfall


def _search(
    update: Update, count: int, network: Network, setting: Setting, steps: int, stream: Generator
) -> tuple[Found, np.ndarray | None]:
    """`count` records and their targets. Classes are read first, and other outcomes afterwards."""
    if not network.task.has_classes:
        found = invert(update, count, network, setting, steps, stream)
        return found, labels_of(found, update, network, setting)
    layer = last_layer(network)
    assert layer is not None
    labels = count_labels(update, network, layer, setting, count)
    return invert(update, labels, network, setting, steps, stream), labels


def _inversion_obstacle(setting: Setting, network: Network) -> str | None:
    if network.task.has_classes and last_layer(network) is None:
        return "inversion needs a trained dense last layer, for the labels. Remove the attack."
    if (mixed := records_per_upload(setting)) > _MOST_INVERTED:
        return (
            f"inversion searches for at most {_MOST_INVERTED} records at once, and an upload mixes "
            f"{mixed:,}. Lower training.batch_size and set training.steps, or remove the attack."
        )
    return None


def _try_inversion(setting: Setting, network: Network) -> None:
    """One step of the search, which needs second derivatives that some layers lack."""
    subject, remedy = "name: gradient_leakage", "Remove the attack."
    require_input_gradient(network, subject, remedy)
    with trial(subject, remedy) as stream:
        start = network.weights.cpu().numpy().copy()
        change = 1e-3 * stream.standard_normal(len(start), dtype=np.float32)
        update = Update(round=1, start=start, change=change, contributors=1)
        count = min(2, records_per_upload(setting))
        _search(update, count, network, setting, 1, Streams.from_seed(0).torch())


def _noised(view: View) -> bool:
    """Whether the observer sees the victim's update through noise."""
    setting, decoder = view.setting, upload_decoder(view)
    at_server = setting.aggregator.adds_noise and not setting.threat.server
    by_transform = decoder is not None and decoder.is_random and not decoder.drops_values
    return setting.victim_recipe.adds_noise or at_server or by_transform


def _distinct(records: np.ndarray, doubts: np.ndarray, most: int) -> list[int]:
    """The surest guesses, without repeats: a record turns up in many units and rounds."""
    kept: list[int] = []
    chosen = np.empty((most, records.shape[1]), dtype=records.dtype)
    for index in np.argsort(doubts, kind="stable"):
        errors = np.square(chosen[: len(kept)] - records[index]).mean(axis=1)
        if not (errors < _SAME_ERROR * np.square(records[index]).mean()).any():
            chosen[len(kept)] = records[index]
            kept.append(int(index))
        if len(kept) == most:
            break
    return kept
