"""Local training under `privacy.defence`: the defence's hooks around the scenario's own steps."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.accounting import Event
from fedpriv.mechanisms.canaries import GradientCanaries
from fedpriv.mechanisms.defence import Defence, DefenceTurn, Layers, LoadedDefence
from fedpriv.mechanisms.defence.loaded import DefenceError, running
from fedpriv.mechanisms.defence.state import pack_state, unpack_state
from fedpriv.mechanisms.recipes import Recipe
from fedpriv.mechanisms.upload import finite_norm
from fedpriv.models import Loss, Network
from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.tasks.losses import UserLoss
from fedpriv.training.local import train_locally

Memory = MutableMapping[str, Any]
"""What one client keeps between turns for its defence, as bytes by name."""
Training = Callable[[np.ndarray, Streams], tuple[np.ndarray, tuple[Event, ...]]]
"""From the weights to start from, to the update and its events."""

_STATE, _LOCAL_LAYERS = "state", "local-layers"


@dataclass(frozen=True, kw_only=True, eq=False)
class ClientTurn:
    """All that a client has when its turn begins."""

    network: Network
    """Only ever cloned. It must not have trained, since a module may keep its last batch."""
    sent: np.ndarray
    """The weights to start from, before the client's local layers are laid over them."""
    records: Callable[[], Records]
    size: int
    recipe: Recipe
    streams: Streams
    round: int
    client: int
    memory: Memory
    proximal_mu: float = 0.0
    canaries: GradientCanaries | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Trained:
    start: np.ndarray
    update: np.ndarray
    """The change that training made to `start`."""
    protected: np.ndarray
    """What the defence hands to `apply_defences`. Without a defence, this is `update` itself."""
    events: tuple[Event, ...]
    uses: frozenset[str] = frozenset()


def with_local_layers(
    weights: np.ndarray, defence: LoadedDefence | None, memory: Memory, initial: np.ndarray
) -> np.ndarray:
    """A client's own model. Before its first turn, its local layers are those of `initial`."""
    if defence is None or not defence.local:
        return weights
    own, places, kept = weights.copy(), defence.local_coordinates, memory.get(_LOCAL_LAYERS)
    own[places] = initial[places] if kept is None else np.frombuffer(kept, "<f4")
    return own


def train_defended(
    turn: ClientTurn,
    usual: Training,
    *,
    is_fixed: bool = False,
    instance: Defence | None = None,
) -> Trained:
    """Train, apply the recipe's defence if it has one, and bring `turn.memory` up to date.

    `usual` is the scenario's own training. With `is_fixed`, no defence may take its place.
    """
    if (defence := turn.recipe.defence) is None:
        update, events = usual(turn.sent, turn.streams)
        return Trained(start=turn.sent, update=update, protected=update, events=events)
    shown, streams = _ShownTurn(turn, defence, usual), turn.streams
    start, own = shown.start, instance or defence.build()
    if defence.trains and not is_fixed:
        with running("train", streams), torch.enable_grad():
            result = own.train(shown)
        update = _update_from(result, defence, start)
        # They stand for whatever noise the hook did or did not add, and are voided below.
        events = turn.recipe.training_events(turn.size)
    else:
        update, events = usual(start, streams)
    if defence.local:
        kept = (start + update)[defence.local_coordinates]
        turn.memory[_LOCAL_LAYERS] = kept.astype("<f4").tobytes()
    with running("protect", streams):
        protected = _protected(own, defence, torch.tensor(update), shown).detach().numpy()
    finite_norm(protected, "privacy.defence: the result of protect", "Keep it finite.")
    if "state" in shown.uses:
        turn.memory[_STATE] = pack_state(shown.state)
    as_seen = replace(defence, uses=defence.uses | shown.uses)
    return Trained(
        start=start,
        update=update,
        protected=protected,
        events=as_seen.events_after(events),
        uses=as_seen.uses,
    )


def protection_of(turn: ClientTurn, uses: set[str]) -> Callable[[Tensor], Tensor]:
    """The defence's `protect` at this turn, as a function of the flat update, which attacks probe.

    It keeps no state between calls, and draws from the global generators as it finds them. What it
    reads of the turn is added to `uses`.
    """
    defence = turn.recipe.defence
    assert defence is not None
    own = defence.build()

    def protect(update: Tensor) -> Tensor:
        shown = _ShownTurn(turn, defence, usual_training(turn))
        try:
            return _protected(own, defence, update.clone(), shown)
        finally:
            uses.update(shown.uses)

    return protect


def usual_training(turn: ClientTurn, scratch: Network | None = None) -> Training:
    """The recipe's training on the turn's records, in `scratch` or else in a new copy."""

    def train(start: np.ndarray, streams: Streams) -> tuple[np.ndarray, tuple[Event, ...]]:
        network = scratch or turn.network.clone()
        run = partial(train_locally, proximal_mu=turn.proximal_mu, canaries=turn.canaries)
        return run(network, start, turn.records(), turn.recipe, streams)

    return train


def _protected(own: Defence, defence: LoadedDefence, update: Tensor, shown: DefenceTurn) -> Tensor:
    layers = defence.shared(update)
    with torch.enable_grad():
        sent = own.protect(layers, shown) if "protect" in defence.hooks else layers
    return defence.flat(sent, "protect")


def _update_from(result: object, defence: LoadedDefence, start: np.ndarray) -> np.ndarray:
    is_model = isinstance(result, nn.Module)
    if isinstance(result, nn.Module):
        named = dict(result.named_parameters()) | dict(result.named_buffers())
        result = {slot.name: named[slot.name] for slot in defence.slots if slot.name in named}
    values = defence.flat(result, "train", with_local=True).detach().numpy()
    update = values - start if is_model else values
    finite_norm(update, "privacy.defence: the update from train", "Lower its learning rate.")
    return update


class _ShownTurn(DefenceTurn):
    """Notes in `uses` each attribute that is read. The records have no other way out of it."""

    def __init__(self, turn: ClientTurn, defence: LoadedDefence, usual: Training) -> None:
        self._facts, self._defence, self._usual = turn, defence, usual
        self._trainings = 0
        self.uses: set[str] = set()
        self.start = turn.sent
        if defence.local:
            initial = turn.network.weights.detach().cpu().numpy()
            self.start = with_local_layers(turn.sent, defence, turn.memory, initial)

    @property
    def round(self) -> int:
        self.uses.add("round")
        return self._facts.round

    @property
    def client(self) -> int:
        self.uses.add("client")
        return self._facts.client

    @property
    def size(self) -> int:
        self.uses.add("size")
        return self._facts.size

    @property
    def weights(self) -> Layers:
        self.uses.add("weights")
        return self._defence.layers(torch.tensor(self.start))

    @cached_property
    def model(self) -> nn.Module:
        self.uses.add("weights")
        network = self._facts.network.clone()
        network.load(self.start)
        return network.module.cpu()

    @property
    def loss(self) -> Loss:
        return self._facts.recipe.loss

    @property
    def records(self) -> tuple[Tensor, Tensor]:
        self.uses.add("records")
        records, task = self._facts.records(), self._facts.network.task
        return task.inputs(torch.tensor(records.x), torch.device("cpu")), torch.tensor(records.y)

    @cached_property
    def state(self) -> dict[str, Any]:
        self.uses.add("state")
        kept = self._facts.memory.get(_STATE)
        return {} if kept is None else unpack_state(kept)

    def train(
        self, records: tuple[Tensor, Tensor] | None = None, loss: Loss | None = None
    ) -> Layers:
        self.uses.add("records")
        turn, streams = self._facts, self._facts.streams
        # Equal streams give equal noise, so only the `train` hook's first call has the turn's.
        if self._trainings or not self._defence.trains:
            streams = streams.child("defence", self._trainings)
        self._trainings += 1
        if records is not None:
            turn = replace(turn, records=partial(_as_records, *records))
        if loss is not None:
            own = UserLoss(loss, apart=turn.recipe.dp_sgd is not None)
            turn = replace(turn, recipe=replace(turn.recipe, loss=own))
        train = self._usual if turn is self._facts else usual_training(turn)
        return self._defence.layers(torch.from_numpy(train(self.start, streams)[0]))


def _as_records(features: Tensor, targets: Tensor) -> Records:
    x, y = (torch.as_tensor(each).detach().cpu() for each in (features, targets))
    if len(x) != len(y):
        raise DefenceError(
            f"privacy.defence: turn.train was given {len(x)} records and {len(y)} targets. "
            "Give one target a record."
        )
    return Records((x.float() if x.is_floating_point() else x).numpy(), y.numpy())
