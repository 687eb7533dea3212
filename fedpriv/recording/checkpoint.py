"""A federation's state between two rounds, in one file that is replaced atomically."""

import json
import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fedpriv.environment import seconds_from
from fedpriv.errors import InputError, describe_error
from fedpriv.federation.strategies.state import (
    KEPT,
    UnsavableError,
    restore_strategy,
    save_strategy,
)
from fedpriv.recording.run import RecordedRun
from fedpriv.results import RoundResult
from fedpriv.storage import checksum, write_atomically

_FORMAT = 1
_AGGREGATOR = "aggregator."  # the start of the names of its arrays
_CHECKSUM = "checksum"
_TRIED = "strategy_tried"  # a strategy that cannot be saved has no state to show it
_PAUSE_PER_SAVING_TIME = 25

_log = logging.getLogger(__name__)


class _UnusableError(Exception):
    """Says why training cannot go on from the checkpoint."""


class Checkpoint:
    """Every draw is keyed by its round, so whatever is redone after a resume comes out the same.

    `inputs` is a checksum of what the run began with, which tells its state from another run's.
    """

    def __init__(self, path: Path, run: RecordedRun, inputs: int | None = None) -> None:
        self._path, self._server, self._states = path, run.server, run.states
        self._recorder, self._inputs, self._experiment = run.recorder, inputs, run.experiment
        self._was_tidied = False
        self._pause = seconds_from("FEDPRIV_CHECKPOINT_SECONDS", default=2)
        self._due = time.monotonic() + self._pause

    def is_due(self) -> bool:
        """Saving takes at most a twenty-fifth of the run's time, unless the pause is set to 0."""
        server = self._server
        return time.monotonic() >= self._due or server.round >= server.schedule.rounds

    def save_if_due(self, history: list[RoundResult]) -> None:
        if not self.is_due():
            return
        started = time.monotonic()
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
            "inputs": self._inputs,
            "round": server.round,
            "bytes_sent": server.bytes_sent,
            "ledger": server.ledger.state(),
            "strategy": strategy,
            _TRIED: True,
            "clients": list(versions.items()),
            "client_checksums": list(self._states.checksums.items()),
            **self._recorder.flush(),
            "history": [result.model_dump() for result in history],
        }
        arrays["state"] = np.frombuffer(json.dumps(state).encode(), dtype=np.uint8)
        arrays[_CHECKSUM] = np.array([_checksum_of(arrays)], dtype=np.int64)
        write_atomically(self._path, safetensors.numpy.save(arrays))
        self._states.commit(versions)
        self._recorder.sums.commit()

    def restore(
        self, *, trust_unnamed_captures: bool = True, was_tidied: bool = False
    ) -> list[RoundResult]:
        """Put the federation back as it was saved, and return its rounds so far.

        If there is no checkpoint, or any file of it is damaged, it stays at its start.
        `was_tidied` is for a run that may have finished, and so deleted its clients' states.
        """
        self._was_tidied = was_tidied
        if not self._path.exists():
            self._recorder.discard()
            return []
        try:
            arrays, state = self._read()
            self._verify(state, trust_unnamed_captures)
            return self._apply(arrays, state)
        except _UnusableError as reason:
            _log.warning("Warning: %s, so training starts again from the first round.", reason)
            self._path.unlink()  # the new rounds overwrite the files that it describes
            self._states.restore({}, {})
            self._recorder.discard()
            return []
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # Only a checkpoint without checksums gets here, and it may be half restored.
            raise InputError(
                f"--resume: {self._path} is damaged ({describe_error(error)}), or from a later "
                "release. Delete it, and --resume starts afresh; or upgrade fedpriv."
            ) from None

    def _read(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        damaged = _UnusableError(f"{self._path} is damaged")
        try:
            arrays = safetensors.numpy.load(self._path.read_bytes())
            state = json.loads(arrays["state"].tobytes())
            version = state["format"]
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
            raise damaged from None
        if version != _FORMAT:
            raise ValueError(f"its format is {version!r}")
        if _CHECKSUM in arrays or "client_checksums" in state:
            if not np.array_equal(arrays.pop(_CHECKSUM, ()), [_checksum_of(arrays)]):
                raise damaged
        else:
            _log.warning(
                "Warning: %s was written without checksums, so not all damage to it would be "
                "noticed. Delete it to train again from the first round.",
                self._path,
            )
        return arrays, state

    def _verify(self, state: dict[str, Any], trust_unnamed_captures: bool) -> None:
        if None not in (state.get("inputs"), self._inputs) and state["inputs"] != self._inputs:
            raise _UnusableError(f"{self._path} belongs to another run")
        is_known = trust_unnamed_captures or "captures" in state
        if not is_known or not self._recorder.can_go_on_from(state):
            raise _UnusableError(f"The attacks need other sightings than {self._path} has")
        damaged = self._recorder.damaged_files(state)
        damaged += self._states.damaged_files(*self._needed_states(state))
        if damaged:
            fault = "damaged" if damaged[0].exists() else "gone"
            if fault == "gone" and self._was_tidied:
                fault += " (a finished run keeps it only with --record)"
            raise _UnusableError(f"{damaged[0]} is {fault}")

    def _needed_states(self, state: dict[str, Any]) -> tuple[dict[int, int], dict[int, int]]:
        """The clients' versions and checksums. After training, only own models are read."""
        is_trained = state["round"] == self._experiment.rounds
        if self._was_tidied and is_trained and not self._experiment.has_own_models:
            return {}, {}
        return dict(state["clients"]), dict(state.get("client_checksums", ()))

    def _apply(self, arrays: dict[str, np.ndarray], state: dict[str, Any]) -> list[RoundResult]:
        server, weights = self._server, arrays["weights"]
        if (weights.shape, weights.dtype) != (server.weights.shape, server.weights.dtype):
            raise ValueError("its weights do not fit the model")
        server.weights = weights
        server.aggregator_state = {
            name.removeprefix(_AGGREGATOR): array
            for name, array in arrays.items()
            if name.startswith(_AGGREGATOR)
        }
        server.round, server.bytes_sent = state["round"], state["bytes_sent"]
        server.ledger.restore(state["ledger"])
        restore_strategy(server.strategy, state["strategy"], arrays)
        self._states.restore(*self._needed_states(state))
        self._recorder.restore(state)
        return [RoundResult(**result) for result in state["history"]]


def predates_strategy_trials(path: Path) -> bool:
    """Whether a Flower strategy's checkpoint is from a release that ignored the strategy's own
    sampling, learning rate and config. False if it cannot be read, which restoring reports."""
    try:
        with safetensors.safe_open(path, framework="np") as file:
            state = json.loads(file.get_tensor("state").tobytes())
        return _TRIED not in state and KEPT not in state["strategy"]
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return False


def _checksum_of(arrays: dict[str, np.ndarray]) -> int:
    """Names, types and shapes count too, since damage to the file's header would change them."""
    total = 0
    for name, array in sorted(arrays.items()):
        total = checksum(f"{name} {array.dtype.name} {array.shape}".encode(), total)
        total = checksum(array.reshape(-1).data, total)
    return total
