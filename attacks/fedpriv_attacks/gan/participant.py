"""The malicious participants: they train one set of generators, and each uploads their fakes."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from fedpriv.threat import Records, Setting, Sighting, Streams, Turn, Upload, own_share
from fedpriv_attacks.gan.generators import MOST_IMAGES, Generators
from fedpriv_attacks.gan.options import GanOptions
from fedpriv_attacks.gan.readings import ClassMoments, Reading, pool, weighted_by_sender
from fedpriv_attacks.gan.tripwire import Tripwire, lay_tripwire

_LEARNING_RATE = 0.03
_FINAL_STEPS = 120
_MOST_READINGS = 500


class Participant:
    """Plays every corrupt client."""

    def __init__(self, options: GanOptions, setting: Setting, target: int, streams: Streams):
        self._options, self._setting = options, setting
        self._target, self._streams = target, streams
        self.turns = 0
        """How many global models the attackers have had to work on."""
        self._round = 0
        self._images: dict[int, np.ndarray] = {}
        self._is_planted = False
        self.no_wire_because: str | None = None
        self._wire: Tripwire | None = None
        self._readings: list[Reading] = []
        recipe = setting.victim_recipe
        selective = recipe.selective
        self._thinned = bool(selective and (selective.select != "largest" or selective.bound))
        own = recipe.transform or (recipe.defence and not recipe.defence.is_undone)
        self._exact = not (self._thinned or recipe.dp_sgd or recipe.client_dp or own)
        self._in_turns = setting.traits.takes_turns

    def take_turn(self, turn: Turn) -> Upload:
        if turn.client not in self._images:
            self._meet(turn)
        # Attackers who train at once get the same model, so only the first has any to learn from.
        is_new, self._round = self._in_turns or turn.round > self._round, turn.round
        wire, downloaded = self._wire, turn.network.weights.cpu().numpy().copy()
        if is_new:
            self._learn(turn, downloaded)

        upload = turn.honest_upload(Records.join(turn.own_records, self._fakes(turn)))
        if not wire:
            return upload
        # The last upload removes the planted units from the final model.
        self._is_planted = not (wire.removable and turn.round == self._setting.rounds)
        wanted = wire.values if self._is_planted else 0
        share = 1.0 if self._in_turns else own_share(self._setting, turn.client)
        values = np.array(upload.dense())
        # The other attackers add nothing there, not even their defences' noise.
        values[wire.coordinates] = (wanted - downloaded[wire.coordinates]) / share if is_new else 0
        return Upload(values, None, upload.size)

    def read_uploads(self, received: Iterable[tuple[np.ndarray, Sighting]]) -> None:
        """Take the readings from the single uploads that the server saw, in place of the models'.

        Senders who do not hold the class then add no noise to them.
        """
        if (wire := self._wire) is None:
            return
        readings = [
            (sighting.round, sighting.clients, wire.read_change(sighting.vector.dense()))
            for start, sighting in received
            if wire.is_in(start)
        ]
        if by_round := weighted_by_sender(readings, self._typical):
            self._readings = []
            for reading in by_round:
                self._keep(reading)

    def samples(self) -> np.ndarray:
        if self._evidence() is None:
            return self._generators.sample(self._options.samples, averaged=True)
        self._train(np.geomspace(_LEARNING_RATE, 1e-3, _FINAL_STEPS).tolist())
        return self._generators.sample(self._options.samples)

    def _learn(self, turn: Turn, downloaded: np.ndarray) -> None:
        self.turns += 1
        self._network = turn.network
        if wire := self._wire:
            # Where clients train at once, the first planting is mixed with an ordinary update.
            if self._is_planted and self.turns > (1 if self._in_turns else 2):
                self._keep(wire.read(downloaded))
            turn.network.weights[torch.from_numpy(wire.coordinates)] = 0
        self._train([_LEARNING_RATE] * self._options.steps)

    def _meet(self, turn: Turn) -> None:
        """Add an attacker's images to those that the prior is fitted to."""
        self._images[turn.client] = turn.own_records.x
        own = np.concatenate(list(self._images.values()))
        self._typical = own.mean(axis=0).ravel()
        if len(self._images) == 1:
            self._prepare(turn)
        else:
            self._generators.fit_prior(own[:: len(own) // MOST_IMAGES + 1])

    def _prepare(self, turn: Turn) -> None:
        own, count = turn.own_records.x, self._options.generators
        stream = self._streams.torch("generators")
        self._generators = Generators(own, count, stream, turn.network.device)
        if not self._options.tripwire:
            return
        laid = lay_tripwire(turn.network, own, self._target, self._setting)
        if isinstance(laid, str):
            self.no_wire_because = laid
        else:
            self._wire = laid

    def _keep(self, reading: Reading) -> None:
        if reading.count == 0 and not reading.total.any():
            return
        if self._thinned:
            # The bias is seldom sent, or is clamped, so the attacker's own images give the scale.
            typical = self._typical
            reading = replace(reading, count=float(reading.total @ typical / (typical @ typical)))
        if len(self._readings) == _MOST_READINGS:
            older = self._readings.pop(0)
            reading = Reading(total=reading.total + older.total, count=reading.count + older.count)
        self._readings.append(reading)

    def _train(self, rates: list[float]) -> None:
        self._generators.train(self._network, self._target, self._evidence(), rates)

    def _fakes(self, turn: Turn) -> Records:
        """Samples labelled as the extra class, so the victim's training reveals the real one."""
        count = round(self._options.fakes * len(turn.own_records))
        images = self._generators.sample(count // self._options.generators + 1)
        images = images.swapaxes(0, 1).reshape(-1, *images.shape[2:])[:count]
        return Records(images, np.full(count, len(self._setting.class_names)))

    def _evidence(self) -> ClassMoments | None:
        return pool(self._readings, self._options.generators, self._streams, exact=self._exact)
