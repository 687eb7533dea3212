"""Honest clients, trained one after another on one copy of the network."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fedpriv.accounting import Event
from fedpriv.federation import wire
from fedpriv.federation.clients.base import KEEP_MODEL, LOCAL_MODEL, Clients, Download, Reply
from fedpriv.federation.instructions import as_instructed
from fedpriv.mechanisms import Upload, apply_defences
from fedpriv.streams import Streams
from fedpriv.training import train_locally
from fedpriv.training.defended import ClientTurn, train_defended

if TYPE_CHECKING:
    from fedpriv.federation.experiment import Experiment


class SequentialClients(Clients):
    """A subclass that replaces `local_update` keeps the defences on uploads, and their events."""

    def __init__(self, experiment: "Experiment") -> None:
        super().__init__(experiment)
        self.network = experiment.network.clone()
        """Scratch space: each turn loads its own weights."""
        self._streams_used: set[Streams] = set()

    def train(self, downloads: Sequence[Download]) -> Iterator[Reply]:
        return map(self._take_turn, downloads)

    def local_update(
        self, download: Download, start: np.ndarray, streams: Streams
    ) -> tuple[np.ndarray, tuple[Event, ...]]:
        """The change that this turn's training makes to `start`, and the events of its steps.

        Equal streams give equal noise, so a second call in one turn is given fresh ones.
        """
        while streams in self._streams_used:
            streams = streams.child("again")
        self._streams_used.add(streams)
        experiment, client = self.experiment, download.client
        return train_locally(
            self.network,
            start,
            experiment.records_of(client),
            as_instructed(experiment.recipes[client], download.config),
            streams,
            proximal_mu=download.proximal_mu,
            canaries=experiment.gradient_canaries.get(client),
        )

    def _take_turn(self, download: Download) -> Reply:
        experiment, client = self.experiment, download.client
        streams = self._streams_of(download)
        self._streams_used.clear()
        turn = ClientTurn(
            network=experiment.network,
            sent=download.start(experiment.initial),
            records=partial(experiment.records_of, client),
            size=experiment.sizes[client],
            recipe=as_instructed(experiment.recipes[client], download.config),
            streams=streams,
            round=download.round,
            client=client,
            memory=download.memory(),
            proximal_mu=download.proximal_mu,
            canaries=experiment.gradient_canaries.get(client),
        )
        if (fixed := experiment.fixed_updates.get(client)) is None:
            trained = train_defended(turn, partial(self.local_update, download))
        else:
            trained = train_defended(turn, lambda *_: (np.array(fixed.dense()), ()), is_fixed=True)
        download.remember(turn.memory)
        if download.config.get(KEEP_MODEL):
            download.state[LOCAL_MODEL] = wire.pack(trained.start + trained.update)
        upload, defended = apply_defences(trained.protected, turn.recipe, streams)
        return self._reply(download, upload, trained.events + defended, streams)

    def _streams_of(self, download: Download) -> Streams:
        return self.experiment.streams.child("clients", "client", download.client, download.round)

    def _reply(
        self, download: Download, upload: Upload, events: tuple[Event, ...], streams: Streams
    ) -> Reply:
        """Take the aggregator's step on an upload that has been through the defences."""
        experiment = self.experiment
        upload, prepared = experiment.aggregator.prepare(
            upload, download.announced, streams.child("aggregator")
        )
        return Reply(
            upload=None if download.model is None else upload,
            records=len(experiment.split.rows[download.client]),
            events=events + prepared,
        )
