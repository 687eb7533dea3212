"""Keep, for each set of corrupt parties, what they may see and what their attacks asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.recording.projection import Projection
from fedpriv.recording.store import SightingLog
from fedpriv.threat import Setting, Sighting, Threat, Watch


@dataclass(frozen=True, kw_only=True)
class Capture:
    """The part of a run that one attack wants. It can only narrow what the threat can see."""

    threat: Threat
    revealed: str
    """What the aggregator shows the server."""
    victim: int | None
    watch: Watch

    @staticmethod
    def of(setting: Setting, watch: Watch) -> "Capture":
        revealed = setting.aggregator.reveals
        return Capture(threat=setting.threat, revealed=revealed, victim=setting.victim, watch=watch)

    def keeps(self, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        watch = self.watch
        if watch.rounds is not None and round_number not in watch.rounds:
            return False
        if not self.threat.can_see(kind, clients, self.revealed):
            return False
        if not self.threat.server:
            return watch.models or watch.uploads != "none"
        if kind == "model":
            return watch.models
        if watch.uploads == "none":
            return False
        return watch.uploads == "all" or self.victim is None or self.victim in clients


class Recorder:
    """The server's listener. It writes one log for each threat, in `folder`."""

    def __init__(
        self, captures: Sequence[Capture], folder: Path, projection: Projection | None = None
    ) -> None:
        self.projection = projection
        self._captures: dict[Threat, list[Capture]] = {}
        for capture in dict.fromkeys(captures):
            self._captures.setdefault(capture.threat, []).append(capture)
        self.logs = {threat.name: SightingLog(folder / threat.name) for threat in self._captures}

    def wants(self, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        return any(self._keeps(threat, kind, round_number, clients) for threat in self._captures)

    def record(self, sighting: Sighting) -> None:
        for threat in self._captures:
            self._offer(threat, sighting)

    def record_download(
        self, round_number: int, clients: tuple[int, ...], sent: Upload, model: np.ndarray
    ) -> None:
        """A client learns only what it was sent. The server also knows who else was sent it."""
        download = Sighting(round=round_number, kind="download", clients=clients, vector=sent)
        for threat in self._captures:
            if not threat.server:
                for client in (each for each in threat.clients if each in clients):
                    self._offer(threat, replace(download, clients=(client,)))
            # An audit reads only the uploads, so its projection leaves out the server's downloads.
            elif not self.projection and self._keeps(threat, "download", round_number, clients):
                self._offer(threat, _laid_over(download, model))

    def _keeps(self, threat: Threat, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        return any(each.keeps(kind, round_number, clients) for each in self._captures[threat])

    def _offer(self, threat: Threat, sighting: Sighting) -> None:
        if self._keeps(threat, sighting.kind, sighting.round, sighting.clients):
            kept = self.projection.of_sighting(sighting) if self.projection else sighting
            self.logs[threat.name].append(kept)


def _laid_over(download: Sighting, model: np.ndarray) -> Sighting:
    """A partial download, with the global model's values wherever nothing was sent."""
    sent = download.vector
    if sent.indices is None:
        return download
    whole = model.copy()
    whole[sent.indices] = sent.values
    return replace(download, vector=Upload.whole(whole), sent=sent.indices)
