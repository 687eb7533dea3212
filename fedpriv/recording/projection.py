"""Keep only some coordinates of each vector, so that an audit can follow many rounds."""

from dataclasses import replace

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.threat import Sighting


class Projection:
    """Position i of a projected vector is the model's `coordinates[i]`.

    Clients from `real_clients` on are canaries, and only its own position is kept of the upload
    of each.
    """

    def __init__(self, coordinates: np.ndarray, parameters: int, real_clients: int) -> None:
        self.coordinates, self._real_clients = coordinates, real_clients
        self._positions = np.full(parameters, -1, dtype=np.int32)
        self._positions[coordinates] = np.arange(len(coordinates))

    def of_sighting(self, sighting: Sighting) -> Sighting:
        vector, coordinates = sighting.vector, self.coordinates
        if sighting.kind == "upload" and sighting.clients[0] >= self._real_clients:
            own = np.array([sighting.clients[0] - self._real_clients], dtype=np.int32)
            kept = Upload(vector.dense()[coordinates[own]], own, len(coordinates))
        elif vector.indices is None:
            kept = Upload.whole(vector.values[coordinates])
        else:
            positions = self._positions[vector.indices]
            places = np.flatnonzero(positions >= 0)
            places = places[np.argsort(positions[places])]
            kept = Upload(vector.values[places], positions[places], len(coordinates))
        return replace(sighting, vector=kept)
