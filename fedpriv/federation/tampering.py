"""The server's loop where an adversary picks the cohorts and the models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.federation.exchange import Listener
from fedpriv.federation.server import Server
from fedpriv.mechanisms import NonFiniteError
from fedpriv.threat import Dispatch, Response, ServerAdversary, Sighting


@dataclass(kw_only=True, eq=False)
class MaliciousServer(Server):
    """It runs no strategy and releases nothing, so it adds no noise. What still holds is what
    honest clients do: their own defences, the secure sum, and their checks of a round.

    Its schedule holds every client that does not drop out.
    """

    adversary: ServerAdversary
    colluders: tuple[int, ...]
    least_cohort: int
    same_model_check: bool
    _has_ended: bool = False

    def _train_round(self, grid: Grid, number: int) -> None:
        dispatch = None if self._has_ended else self.adversary.dispatch(number)
        if dispatch is None:
            self._has_ended = True
            return
        self._check(dispatch, number)
        called = sorted(map(int, dispatch.models))
        honest = {each: dispatch.models[each] for each in called if each not in self.colluders}
        groups = distinct_models(honest)
        if refusal := honest and self._refusal(len(called), len(groups)):
            self.adversary.receive(Response(round=number, refusal=refusal))
            return
        stays = set(self.schedule.cohort(number))
        if honest and sum(each in stays or each not in honest for each in called) < (
            least := self.aggregator.least_cohort
        ):
            refusal = f"after dropouts, the secure sum had fewer than the {least:,} that it needs."
            self.adversary.receive(Response(round=number, refusal=refusal))
            return
        packed: dict[int, ArrayRecord] = {}
        for clients, model in groups:
            packed |= dict.fromkeys((each for each in clients if each in stays), wire.pack(model))
        self.adversary.receive(self._collect(grid, number, packed, dispatch.announced))

    def _collect(
        self, grid: Grid, number: int, models: dict[int, ArrayRecord], stated: Mapping[str, float]
    ) -> Response:
        self.clients_trained = len(models)
        if not models:
            return Response(round=number)
        inbox, aggregator = _Inbox(self.aggregator.reveals, self.listener), self.aggregator
        exchange = self._exchange(grid, number, inbox)
        announced = {**aggregator.announce(self.aggregator_state), **stated}
        shares = exchange.send_models(dict(sorted(models.items())), aggregator, announced)
        self.bytes_sent += exchange.bytes_sent
        return Response(round=number, sightings=tuple(inbox.seen), shares=shares)

    def _refusal(self, cohort: int, models: int) -> str | None:
        if self.same_model_check and models > 1:
            return "they were sent different models."
        if cohort < self.least_cohort:
            return f"the secure sum was to be over fewer than the usual {self.least_cohort:,}."
        return None

    def _check(self, dispatch: Dispatch, number: int) -> None:
        where = f"In round {number} the server's adversary"
        if not isinstance(dispatch, Dispatch):
            raise RunError(f"{where} gave a {type(dispatch).__name__}. Return a Dispatch or None.")
        for client in dispatch.models:
            if not isinstance(client, Integral) or not 0 <= int(client) < len(self.names):
                raise RunError(f"{where} called client {client!r}. Use 0 to {len(self.names) - 1}.")
        for model in {id(each): each for each in dispatch.models.values()}.values():
            if np.shape(model) != self.weights.shape:
                raise RunError(
                    f"{where} sent weights of shape {np.shape(model)}. It cannot change the "
                    f"architecture, which has {len(self.weights):,} in one flat array."
                )
            if not np.isfinite(np.asarray(model, dtype=np.float32)).all():
                raise NonFiniteError(f"{where} sent weights that are not finite.")


def distinct_models(models: Mapping[int, np.ndarray]) -> list[tuple[list[int], np.ndarray]]:
    """Each model once, after the clients that are sent it. Models are compared bit for bit."""
    groups: dict[bytes, tuple[list[int], np.ndarray]] = {}
    keys: dict[int, bytes] = {}
    for client, model in models.items():
        values = np.asarray(model, dtype=np.float32)
        if id(model) not in keys:
            keys[id(model)] = values.tobytes()
        groups.setdefault(keys[id(model)], ([], values))[0].append(client)
    return list(groups.values())


@dataclass
class _Inbox:
    """Keeps all that the aggregator reveals, and passes everything on to the run's listener."""

    revealed: str
    listener: Listener | None
    seen: list[Sighting] = field(default_factory=list)

    def wants(self, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        return kind == self.revealed

    def record(self, sighting: Sighting) -> None:
        self.seen.append(sighting)
        if self.listener:
            self.listener.record(sighting)

    def record_download(self, download: Sighting, model: np.ndarray) -> None:
        if self.listener:
            self.listener.record_download(download, model)
