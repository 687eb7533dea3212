"""Keep, for each set of corrupt parties, what they may see and what their attacks asked for."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.recording.capture import Capture
from fedpriv.recording.coverage import Coverage
from fedpriv.recording.plan import RecordingPlan
from fedpriv.recording.projection import Projection
from fedpriv.recording.store import SightingLog
from fedpriv.recording.sums import WindowSums
from fedpriv.threat import Sighting, Threat

LOGS = "tapes"
"""The folder of the sightings, and their key in a checkpoint. Stored checkpoints use this name."""
SUMS, CAPTURES = "window-sums", "captures"


class Recorder:
    """The server's listener. It writes one log for each threat, and the windows' sums."""

    def __init__(
        self, plan: RecordingPlan, folder: Path, projection: Projection | None = None
    ) -> None:
        self.projection, self._plan, self._folder = projection, plan, folder / LOGS
        threats = dict.fromkeys(capture.threat for capture in plan.captures)
        self.logs = {each.name: SightingLog(self._folder / each.name) for each in threats}
        self._divide(plan.summed)

    def wants(self, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        return self.sums.wants(kind, round_number, clients) or any(
            self._keeps(threat, kind, round_number, clients) for threat in self._logged
        )

    def record(self, sighting: Sighting) -> None:
        self.sums.add(sighting)
        for threat in self._logged:
            self._offer(threat, sighting)

    def record_download(self, download: Sighting, model: np.ndarray) -> None:
        """A client learns only what it was sent. The server also knows who else was sent it."""
        round_number, clients = download.round, download.clients
        if self.sums.wants("download", round_number, clients):
            self.sums.add(_laid_over(download, model))
        for threat in self._logged:
            if not threat.server:
                for client in (each for each in threat.clients if each in clients):
                    self._offer(threat, replace(download, clients=(client,)))
            # An audit reads only the uploads, so its projection leaves out the server's downloads.
            elif not self.projection and self._keeps(threat, "download", round_number, clients):
                self._offer(threat, _laid_over(download, model))

    def flush(self) -> dict[str, Any]:
        """Make all that was recorded durable, and describe it for a checkpoint."""
        return {
            CAPTURES: self._capture_names(),
            LOGS: {name: log.flush() for name, log in self.logs.items()},
            SUMS: self.sums.flush(),
        }

    def can_go_on_from(self, state: dict[str, Any]) -> bool:
        """Whether a checkpoint has all that these captures want of its rounds."""
        if CAPTURES not in state:
            return self.logs.keys() <= state[LOGS].keys()
        experiment = self._plan.experiment
        coverage = Coverage.of_state(
            state[CAPTURES],
            state.get(SUMS, {}),
            experiment.aggregator.reveals,
            clients=len(experiment.sizes),
            rounds=state["round"],
        )
        return coverage.covers(self._plan.captures)

    def damaged_files(self, state: dict[str, Any]) -> list[Path]:
        """Among those that these captures read."""
        found = [log.path for log, stored in self._stored_logs(state) if not log.is_intact(stored)]
        names = {each.name for each in self._plan.captures}
        sums = {name: each for name, each in state.get(SUMS, {}).items() if name in names}
        return found if self.sums.is_intact(sums) else [*found, self.sums.path]

    def restore(self, state: dict[str, Any]) -> None:
        """Each capture goes on in the form in which it began, whatever the plan would choose."""
        sums = state.get(SUMS, {})
        self._divide([each for each in self._plan.captures if each.name in sums])
        self.sums.restore(sums)
        for log, stored in self._stored_logs(state):
            log.restore(stored)

    def discard(self) -> None:
        """Delete the files before starting again, since a saved recording may be linked to them."""
        shutil.rmtree(self._folder, ignore_errors=True)

    def _stored_logs(self, state: dict[str, Any]) -> list[tuple[SightingLog, dict[str, Any]]]:
        return [(log, state[LOGS][name]) for name, log in self.logs.items() if name in state[LOGS]]

    def _capture_names(self) -> list[str]:
        return sorted({each.name for each in self._plan.captures if not each.threat.is_public})

    def _divide(self, summed: Sequence[Capture]) -> None:
        experiment, chosen = self._plan.experiment, dict.fromkeys(summed)
        self.sums = WindowSums(self._folder / SUMS, chosen, experiment.initial, experiment.rounds)
        self._logged: dict[Threat, list[Capture]] = {}
        for capture in dict.fromkeys(self._plan.captures):
            if capture not in chosen:
                self._logged.setdefault(capture.threat, []).append(capture)

    def _keeps(self, threat: Threat, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        return any(each.keeps(kind, round_number, clients) for each in self._logged[threat])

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
