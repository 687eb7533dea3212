"""A federation's state between two rounds, in one file that is replaced atomically."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fedpriv.environment import seconds_from
from fedpriv.errors import InputError
from fedpriv.federation.strategies.state import UnsavableError, restore_strategy, save_strategy
from fedpriv.recording.run import LOGS, RecordedRun
from fedpriv.results import RoundResult
from fedpriv.storage import write_atomically

_FORMAT = 1
_AGGREGATOR = "aggregator."  # the start of the names of its arrays
_PAUSE_PER_SAVING_TIME = 25


class Checkpoint:
    """Every draw is keyed by its round, so whatever is redone after a resume comes out the same."""

    def __init__(self, path: Path, run: RecordedRun) -> None:
        self._path, self._server, self._states = path, run.server, run.states
        self._logs = run.recorder.logs
        self._pause = seconds_from("FEDPRIV_CHECKPOINT_SECONDS", default=2)
        self._due = time.monotonic() + self._pause

    def save_if_due(self, history: list[RoundResult]) -> None:
        """Saving takes at most a twenty-fifth of the run's time, unless the pause is set to 0."""
        started = time.monotonic()
        if started < self._due and self._server.round < self._server.schedule.rounds:
            return
        self._save(history)
        ended = time.monotonic()
        if self._pause:
            self._due = ended + max(self._pause, _PAUSE_PER_SAVING_TIME * (ended - started))

    def _save(self, history: list[RoundResult]) -> None:
        server = self._server
        arrays = {"weights": server.weights}
        for name, array in server.aggregator_state.items():
            arrays[_AGGREGATOR + name] = np.array(array, order="C")
        try:
            strategy = save_strategy(server.strategy, arrays)
        except UnsavableError:
            if server.round < server.schedule.rounds:
                return
            strategy = {}
        versions = self._states.flush()
        state = {
            "format": _FORMAT,
            "round": server.round,
            "bytes_sent": server.bytes_sent,
            "ledger": server.ledger.state(),
            "strategy": strategy,
            "clients": list(versions.items()),
            LOGS: {name: log.flush() for name, log in self._logs.items()},
            "history": [result.model_dump() for result in history],
        }
        arrays["state"] = np.frombuffer(json.dumps(state).encode(), dtype=np.uint8)
        write_atomically(self._path, safetensors.numpy.save(arrays))
        self._states.commit(versions)

    def restore(self) -> list[RoundResult]:
        """Put the federation back as it was saved, if it was, and return its rounds so far."""
        if not self._path.exists():
            return []
        try:
            arrays = safetensors.numpy.load(self._path.read_bytes())
            state: dict[str, Any] = json.loads(arrays["state"].tobytes())
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise InputError(
                f"{self._path} is damaged ({error}). Delete it, and --resume starts afresh."
            ) from None
        if state["format"] != _FORMAT:
            raise InputError(f"{self._path} is from a later release. Upgrade fedpriv.")
        versions = dict(state["clients"])
        logs_whole = all(log.holds(state[LOGS][name]) for name, log in self._logs.items())
        if not logs_whole or not self._states.holds(versions):
            return []
        server = self._server
        server.weights = arrays["weights"]
        server.aggregator_state = {
            name.removeprefix(_AGGREGATOR): array
            for name, array in arrays.items()
            if name.startswith(_AGGREGATOR)
        }
        server.round, server.bytes_sent = state["round"], state["bytes_sent"]
        server.ledger.restore(state["ledger"])
        restore_strategy(server.strategy, state["strategy"], arrays)
        self._states.commit(versions)
        for name, log in self._logs.items():
            log.restore(state[LOGS][name])
        return [RoundResult(**result) for result in state["history"]]
