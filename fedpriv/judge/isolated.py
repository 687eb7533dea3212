"""`isolate` for a method that only watches: a server that trains the victim and nobody else."""

from dataclasses import dataclass

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.recording.store import SightingLog
from fedpriv.threat import Dispatch, Response, Setting, Sighting, Watch


@dataclass(eq=False)
class VictimAlone:
    """Adds each of the victim's uploads to the model, and logs what the attack asked to watch."""

    setting: Setting
    watch: Watch
    weights: np.ndarray
    log: SightingLog

    def dispatch(self, round_number: int) -> Dispatch:
        return Dispatch({self.setting.victim or 0: self.weights})

    def receive(self, response: Response) -> None:
        number, watch = response.round, self.watch
        defence = self.setting.victim_recipe.defence
        for seen in response.sightings:
            if watch.covers(number) and watch.uploads != "none":
                sent = Upload.whole(self.weights)
                self.log.append(
                    Sighting(round=number, kind="download", clients=seen.clients, vector=sent)
                )
                self.log.append(seen)
            change = seen.vector
            if defence and defence.decodes:
                sender = seen.clients[0] if seen.kind == "upload" else None
                change = defence.decode(change, number, sender)
            self.weights = self.weights + change.dense()
        if watch.covers(number) and watch.models:
            model = Upload.whole(self.weights)
            self.log.append(Sighting(round=number, kind="model", clients=(), vector=model))
