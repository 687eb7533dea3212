"""Train a reference federation: the run's protocol, on records that the attacker has.

It runs on the server's own loop, and is built from the view alone, so it knows nothing secret.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord

from fedpriv.accounting import Ledger
from fedpriv.errors import InputError, RunError
from fedpriv.federation import wire
from fedpriv.federation.clients import Clients, Download, Reply
from fedpriv.federation.clients.app import Node
from fedpriv.federation.instructions import as_instructed
from fedpriv.federation.server import Server
from fedpriv.federation.strategies import UpdateStrategy, build_strategy
from fedpriv.federation.transport.grids import PoolGrid
from fedpriv.federation.transport.worker import Worker
from fedpriv.mechanisms import NonFiniteError, Recipe, Upload, admit, apply_defences, clipped
from fedpriv.mechanisms.aggregators import Aggregator, ClippedSum, Mean
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.scenario.schema import StrategyConfig
from fedpriv.streams import Streams
from fedpriv.threat.view import View
from fedpriv.training.defended import ClientTurn, Memory, train_defended, usual_training

_SHARE_SCALE = 1_000_000  # turns a share into the whole record count that strategies weigh by


@dataclass(frozen=True, kw_only=True, eq=False)
class ShadowClient:
    """One turn of a client in a reference federation. It may stand for several real clients."""

    records: Records
    recipe: Recipe
    share: float
    """Its weight in the round's mean. Where clients take turns, each upload counts whole."""
    training_streams: Streams
    defence_streams: Streams
    client: int | None = None
    """The real client that it plays for `privacy.defence`, which keeps a state for each number.
    By default, its place among the round's shadow clients."""


def train_reference(
    view: View, shadows: Callable[[int], Sequence[ShadowClient]], most: int
) -> np.ndarray:
    """The final weights, after as many rounds as the run had, from its initial model.

    `shadows` gives up to `most` clients for a round, counted from 1, and the same ones if it is
    asked again. The server adds no noise, which would only blur the reference. A strategy that
    does more than add up the uploads is run as it is, unless it cannot work with so few clients.
    Raises NonFiniteError if training diverges.
    """
    setting, rounds = view.setting, lru_cache(maxsize=1)(shadows)
    is_whole = setting.traits.shares_model and setting.strategy.download_fraction == 1
    if is_whole and not setting.traits.adds_uploads and not setting.traits.picks_clients:
        try:
            streams = view.streams.child("reference strategy")
            real = build_strategy(setting.strategy, view.network, streams, noiseless=True)
            return _train(view, rounds, most, real)
        except NonFiniteError:
            raise
        except (InputError, RunError):
            pass
    return _train(view, rounds, most, _SumOfShares(view, rounds))


_Rounds = Callable[[int], Sequence[ShadowClient]]


def server_change(
    config: StrategyConfig, aggregator: Aggregator, network: Network, uploads: Sequence[np.ndarray]
) -> np.ndarray:
    """What a new server adds to a model of zeros in one round, for these uploads of equal weight.

    It neither clips nor adds noise. Raises RunError if the strategy cannot work on so few.
    """
    streams = Streams.from_seed(0).child("server change")
    if aggregator.adds_noise or aggregator.clips_uploads or isinstance(aggregator, ClippedSum):
        aggregator = Mean(secure=aggregator.hides_uploads_from_strategy)
    return _run(
        clients=_FixedUploads(uploads),
        most=len(uploads),
        strategy=build_strategy(config, network, streams, noiseless=True),
        schedule=_Schedule(1, lambda _: uploads),
        aggregator=aggregator,
        streams=streams,
        start=np.zeros(network.size, dtype=np.float32),
    )


def _train(view: View, rounds: _Rounds, most: int, strategy: UpdateStrategy) -> np.ndarray:
    return _run(
        clients=_ShadowClients(view, rounds),
        most=most,
        strategy=strategy,
        schedule=_Schedule(view.setting.rounds, rounds),
        aggregator=Mean(),
        streams=view.streams.child("reference server"),
        start=view.initial,
    )


def _run(
    *,
    clients: Clients,
    most: int,
    strategy: UpdateStrategy,
    schedule: "_Schedule",
    aggregator: Aggregator,
    streams: Streams,
    start: np.ndarray,
) -> np.ndarray:
    server = Server(
        names=[f"shadow {number}" for number in range(most)],
        work=[1] * most,
        strategy=strategy,
        schedule=schedule,
        aggregator=aggregator,
        streams=streams,
        ledger=Ledger(records=[1] * most, delta=0.5, accountant="naive"),
        weights=start.copy(),
    )
    node = Node(clients, len(start))
    worker = Worker(node=node, aggregator=aggregator, clients=most)
    server.run(PoolGrid(worker, None, None))
    return server.weights.copy()


@dataclass(frozen=True)
class _Schedule:
    rounds: int
    shadows: Callable[[int], Sized]

    def cohort(self, round_number: int) -> list[int]:
        return list(range(len(self.shadows(round_number))))


class _ShadowClients(Clients):
    def __init__(self, view: View, rounds: _Rounds) -> None:
        self._untrained, self._rounds = view.network.clone(), rounds
        self._untrained.load(view.initial)
        self._network = view.network.clone()
        self._memories: dict[int, Memory] = defaultdict(dict)
        aggregator = view.setting.aggregator
        adapts = isinstance(aggregator, ClippedSum) and aggregator.adaptive
        self._clip = _FollowingClip(cast(ClippedSum, aggregator)) if adapts else None

    def train(self, downloads: Sequence[Download]) -> Iterator[Reply]:
        for download in downloads:
            shadow = self._rounds(download.round)[download.client]
            upload = self._upload(shadow, download)
            if self._clip:
                upload = self._clip.admit(upload, download.round, shadow.share)
            else:
                upload = admit(upload, shadow.recipe)
            yield Reply(upload=upload, records=max(1, round(shadow.share * _SHARE_SCALE)))

    def _upload(self, shadow: ShadowClient, download: Download) -> Upload:
        """What the server has of this turn, once it has decoded it."""
        assert download.model is not None
        client = download.client if shadow.client is None else shadow.client
        turn = ClientTurn(
            network=self._untrained,
            sent=download.model.dense(),
            records=lambda: shadow.records,
            size=len(shadow.records),
            recipe=as_instructed(shadow.recipe, download.config),
            streams=shadow.training_streams,
            round=download.round,
            client=client,
            memory=self._memories[client],
            proximal_mu=download.proximal_mu,
        )
        trained = train_defended(turn, usual_training(turn, self._network))
        upload, _ = apply_defences(trained.protected, shadow.recipe, shadow.defence_streams)
        defence = shadow.recipe.defence
        return defence.decode(upload, download.round, client) if defence else upload


class _FollowingClip:
    """Adaptive clipping without noise. The norm follows the shadow clients' updates, as the
    run's followed the real ones."""

    def __init__(self, aggregator: ClippedSum) -> None:
        assert aggregator.adaptive is not None
        self._rule, self._clip_norm = aggregator.adaptive, aggregator.clip_norm
        self._round, self._count, self._shares = 0, 0.0, 0.0

    def admit(self, upload: Upload, round_number: int, share: float) -> Upload:
        if round_number != self._round and self._shares:
            count = self._count / self._shares * self._rule.expected_counts
            self._clip_norm = self._rule.next_clip_norm(self._clip_norm, count)
            self._count = self._shares = 0.0
        self._round = round_number
        self._count += share * self._rule.count(upload.norm(), self._clip_norm)
        self._shares += share
        return clipped(upload, self._clip_norm)


class _FixedUploads(Clients):
    def __init__(self, uploads: Sequence[np.ndarray]) -> None:
        self._uploads = uploads

    def train(self, downloads: Sequence[Download]) -> Iterator[Reply]:
        for download in downloads:
            values = self._uploads[download.client].astype(np.float32)
            yield Reply(upload=Upload.whole(values), records=1)


class _SumOfShares(UpdateStrategy):
    """Adds each upload times its share, since shadow clients stand for unequal numbers of real
    ones. The shares of a round need not add up to 1."""

    def __init__(self, view: View, rounds: _Rounds) -> None:
        super().__init__(view.setting.strategy)
        self._rounds, self._in_turns = rounds, view.setting.traits.takes_turns

    def turns(self, cohort: list[int], stream: np.random.Generator) -> list[list[int]]:
        return [[client] for client in cohort] if self._in_turns else [cohort]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        weights, shadows = self._weights.copy(), self._rounds(server_round)
        for reply in replies:
            share = 1.0 if self._in_turns else shadows[reply.metadata.src_node_id].share
            wire.vector_of(reply, len(weights)).add_to(weights, share)
        return wire.pack(weights), None
