"""Clients of whom some are played by an attack's adversary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedpriv.accounting import UnprotectedEvent
from fedpriv.federation.clients.base import Clients, Download, Reply
from fedpriv.federation.instructions import as_instructed
from fedpriv.mechanisms import Upload, apply_defences
from fedpriv.mechanisms.upload import check_upload
from fedpriv.records import Records
from fedpriv.threat import Turn
from fedpriv.training import train_locally
from fedpriv.training.defended import ClientTurn, train_defended, usual_training

_MALICIOUS = UnprotectedEvent(reason="It is malicious.")


class AdversarialClients(Clients):
    """An adversary's upload is sent as it is. Checking and clipping it is the server's job.

    Where the server undoes `privacy.defence`, the adversary plays as without it, and its upload is
    coded last, so that the server decodes what it meant.
    """

    runs_in_driver = True

    def __init__(self, honest: Clients) -> None:
        super().__init__(honest.experiment)
        self._honest = honest

    def train(self, downloads: Sequence[Download]) -> Iterator[Reply]:
        corrupt = self.experiment.threat.adversaries
        honest = iter(self._honest.train([d for d in downloads if d.client not in corrupt]))
        for download in downloads:
            yield self._tamper(download) if download.client in corrupt else next(honest)

    def _tamper(self, download: Download) -> Reply:
        """The adversary gets copies and streams of its own. The closures hold no experiment."""
        experiment, client, announced = self.experiment, download.client, download.announced
        assert experiment.threat.streams is not None
        streams = experiment.threat.streams.child("turn", download.round)
        if client != experiment.threat.clients[0]:
            streams = streams.child("colluder", client)
        recipe = as_instructed(experiment.recipes[client], download.config)
        aggregator = experiment.aggregator
        plain, start = replace(recipe, dp_sgd=None), download.start(experiment.initial).copy()
        network, scratch = experiment.network.clone(), experiment.network.clone()
        network.load(start)
        defence, own_records, kept = (
            recipe.defence,
            experiment.records_of(client),
            download.memory(),
        )
        defended = ClientTurn(
            network=experiment.network.clone() if defence else scratch,
            sent=start,
            records=lambda: own_records,
            size=len(own_records),
            recipe=recipe,
            streams=streams,
            round=download.round,
            client=client,
            memory=download.memory(),
        )
        is_undone = defence is not None and defence.is_undone
        if is_undone:
            recipe = replace(recipe, defence=None)

        def honest_upload(chosen: Records) -> Upload:
            """Each call starts from the defence's earlier state, and the last one's is kept."""
            own = replace(
                defended,
                records=lambda: chosen,
                size=len(chosen),
                recipe=recipe,
                memory=dict(defended.memory),
            )
            trained = train_defended(own, usual_training(own, scratch))
            kept.update(own.memory)
            upload, _ = apply_defences(trained.protected, recipe, streams)
            return aggregator.prepare(upload, announced, streams.child("aggregator"))[0]

        turn = Turn(
            round=download.round,
            client=client,
            network=network,
            own_records=own_records,
            honest_upload=honest_upload,
            honest_update=lambda chosen: train_locally(scratch, start, chosen, plain, streams)[0],
        )
        upload = experiment.threat.adversaries[client].take_turn(turn)
        download.remember(kept)
        if is_undone:
            check_upload(upload)
            meant = np.array(upload.dense(), dtype=np.float32)
            upload = Upload.compact(train_defended(defended, lambda *_: (meant, ())).protected)
        return Reply(
            upload=upload,
            records=len(experiment.split.rows[client]),
            events=(_MALICIOUS,),
        )
