"""The one place that decides what each observer sees of a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.scenario.schema import Observer
from fedpriv.threat import Setting, Sighting, Watch


@dataclass(frozen=True, kw_only=True)
class Viewpoint:
    """An observer, and the part of its view that one attack wants."""

    observer: Observer
    attacker: int | None
    victim: int | None
    secure_aggregation: bool
    watch: Watch

    @staticmethod
    def of(setting: Setting, watch: Watch) -> "Viewpoint":
        return Viewpoint(
            observer=setting.observer,
            attacker=setting.attacker,
            victim=setting.victim,
            secure_aggregation=setting.privacy.secure_aggregation,
            watch=watch,
        )

    def sees(self, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        watch = self.watch
        if watch.rounds is not None and round_number not in watch.rounds:
            return False
        if self.observer == "participant":
            own = kind in ("download", "upload") and tuple(clients) == (self.attacker,)
            return own and (watch.models or watch.uploads != "none")
        if self.observer != "server":
            return False
        if kind == "model":
            return watch.models
        if kind == ("upload" if self.secure_aggregation else "sum") or watch.uploads == "none":
            return False
        return watch.uploads == "all" or self.victim is None or self.victim in clients


@dataclass(frozen=True)
class Tap:
    """Where one observer's sightings go, if any of its attacks wants them."""

    viewpoints: tuple[Viewpoint, ...]
    sink: Callable[[Sighting], None]

    @property
    def observer(self) -> Observer:
        return self.viewpoints[0].observer

    def wants(self, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        return any(each.sees(kind, round_number, clients) for each in self.viewpoints)

    def offer(self, sighting: Sighting) -> None:
        if self.wants(sighting.kind, sighting.round, sighting.clients):
            self.sink(sighting)


@dataclass(frozen=True)
class Witness:
    """The server tells it all that happens, and it passes each thing to those who may see it."""

    taps: tuple[Tap, ...] = ()

    def wants_upload(self, round_number: int, client: int) -> bool:
        return any(tap.wants("upload", round_number, (client,)) for tap in self.taps)

    def downloads(
        self,
        round_number: int,
        model: np.ndarray,
        clients: Sequence[int],
        sent_to: Callable[[int], Upload],
    ) -> None:
        """The server knows the whole model; a participant only what it is sent."""
        for tap in self.taps:
            attacker = tap.viewpoints[0].attacker
            if tap.observer == "server":
                seen, vector = tuple(clients), Upload.whole(model)
            elif attacker is not None and attacker in clients:
                seen, vector = (attacker,), sent_to(attacker)
            else:
                continue
            tap.offer(Sighting(round=round_number, kind="download", clients=seen, vector=vector))

    def show(self, sighting: Sighting) -> None:
        for tap in self.taps:
            tap.offer(sighting)
