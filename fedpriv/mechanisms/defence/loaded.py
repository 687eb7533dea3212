"""A user's defence, fitted to one model: its layers, what it uses, and the events of its turns."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpriv.accounting import Event, UnprotectedEvent
from fedpriv.errors import RunError, describe_error
from fedpriv.mechanisms.defence.interface import Defence, Layers
from fedpriv.mechanisms.upload import NonFiniteError, Upload, finite_norm
from fedpriv.models.network import Slot
from fedpriv.streams import Streams

HOOKS = ("local_layers", "train", "protect", "decode")

_NO_PROOF = UnprotectedEvent(reason="the defence in privacy.defence has no proof")
# What the factory and the server draw is no secret from an attacker who knows the defence.
_PUBLIC_STREAMS = Streams.from_seed(0).child("defence")


class DefenceError(RunError):
    """The user's defence raised, or broke the interface."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LoadedDefence:
    factory: Any
    """Gives a `Defence` from the options."""
    options: dict[str, Any]
    slots: tuple[Slot, ...]
    hooks: frozenset[str] = frozenset()
    """The methods that it overrides."""
    local: frozenset[str] = frozenset()
    """The names of the slots that clients keep to themselves."""
    uses: frozenset[str] = frozenset()
    """The attributes of `DefenceTurn` that it was found to use."""
    is_undone: bool = False
    """In the trial, its `decode` gave back every update, and it did nothing else."""
    kept_bytes: int = 0
    """About how much one client keeps between turns."""

    @property
    def trains(self) -> bool:
        return "train" in self.hooks

    @property
    def decodes(self) -> bool:
        return "decode" in self.hooks

    @property
    def reads_records(self) -> bool:
        return "records" in self.uses

    @property
    def voids_training(self) -> str | None:
        """Why no noise in local training proves anything, as the rest of a sentence about it."""
        if self.trains:
            return "changes local training"
        return "reads the client's records" if self.reads_records else None

    def events_after(self, training: tuple[Event, ...]) -> tuple[Event, ...]:
        """A turn's events so far, from those of its training. Later steps add their own.

        Those steps bound and noise whatever they are given, so they need nothing of the defence.
        """
        if training and (cause := self.voids_training):
            reason = f"privacy.defence {cause}, which voids the guarantee of DP-SGD"
            return (UnprotectedEvent(reason=reason),)
        return (*training, _NO_PROOF)

    def without_coding(self) -> "LoadedDefence":
        """Its training and its local layers, without `protect` and `decode`."""
        return replace(self, hooks=self.hooks - {"protect", "decode"})

    def build(self) -> Defence:
        """A new instance, so that it cannot carry one client's values to the next.

        All get the same random draws, so that the clients and the server agree on a key.
        """
        with running("the factory", _PUBLIC_STREAMS):
            made = self.factory(**copy.deepcopy(self.options))
        if not isinstance(made, Defence):
            raise DefenceError(
                f"privacy.defence: the factory gave a {type(made).__name__}. Name a subclass of "
                "fedpriv.mechanisms.Defence, or use privacy.transform for a plain function."
            )
        return made

    def decode(self, upload: Upload, round_number: int, client: int | None) -> Upload:
        """What the server makes of one client's upload or, for None, of a mean of uploads."""
        if not self.decodes:
            return upload
        streams = _PUBLIC_STREAMS.child(round_number, str(client))
        defence, sent = self.build(), self.shared(torch.tensor(upload.dense()))
        with running("decode", streams):
            decoded = defence.decode(sent, round_number, client)
        values = self.flat(decoded, "decode").detach().numpy()
        finite_norm(values, "privacy.defence: the result of decode", "Keep it finite.")
        return Upload.compact(values)

    @cached_property
    def local_coordinates(self) -> np.ndarray:
        spans = [slot.span for slot in self.slots if slot.name in self.local]
        return np.concatenate([np.arange(0), *(np.arange(s.start, s.stop) for s in spans)])

    def layers(self, vector: Tensor) -> Layers:
        """Views of a flat vector, by name."""
        return {slot.name: vector[slot.span].view(slot.shape) for slot in self.slots}

    def shared(self, vector: Tensor) -> Layers:
        return {name: each for name, each in self.layers(vector).items() if name not in self.local}

    def flat(self, layers: object, hook: str, *, with_local: bool = False) -> Tensor:
        """The vector of what a hook returned. Without `with_local`, the local layers are 0."""
        wanted = {slot.name for slot in self.slots if with_local or slot.name not in self.local}
        start = f"privacy.defence: {hook} returned"
        if not isinstance(layers, Mapping):
            raise DefenceError(
                f"{start} a {type(layers).__name__}. Return a dict from each layer's name to a "
                "tensor."
            )
        if missing := sorted(wanted - set(layers)):
            raise DefenceError(
                f"{start} no {missing[0]!r}. Return every layer: zeros send nothing, and "
                "local_layers keeps a layer at the client."
            )
        if extra := sorted(map(str, set(layers) - wanted)):
            raise DefenceError(f"{start} {extra[0]!r}, which is no shared layer. Leave it out.")
        pieces = []
        for slot in self.slots:
            with running(f"the result of {hook}"):
                piece = torch.as_tensor(layers.get(slot.name, torch.zeros(()).expand(slot.shape)))
            if piece.shape != slot.shape:
                raise DefenceError(
                    f"{start} the shape {tuple(piece.shape)} for {slot.name!r}. Return the shape "
                    f"that the layer has, {slot.shape}."
                )
            pieces.append(piece.to("cpu", torch.float32).reshape(-1))
        return torch.cat(pieces)


@contextmanager
def running(what: str, streams: Streams | None = None) -> Iterator[None]:
    """Run the user's code, with the global generators seeded if there are streams."""
    try:
        if streams is None:
            yield
        else:
            with streams.as_global("defence", what):
                yield
    except (DefenceError, NonFiniteError):
        raise
    except Exception as error:
        raise DefenceError(f"privacy.defence: {what} raised {describe_error(error)}") from error
