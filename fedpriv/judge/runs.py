"""Where games get their recordings: the scenario's own run, and copies with something changed."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from fedpriv.federation.experiment import Experiment
from fedpriv.federation.guarantees import ledger_against
from fedpriv.federation.transport.transports import Transport
from fedpriv.recording import Capture, Projection, RecordedRun, Recording
from fedpriv.threat import Setting, Watch


@dataclass(frozen=True, kw_only=True)
class Runs:
    honest: Recording
    scratch: Path
    transport: Transport
    on_round: Callable[[str, int, int], None]
    """Is told a copy's label, its rounds done and its rounds in all."""

    def against(self, setting: Setting) -> "Runs":
        """The same, with the ledger that bounds this setting's threat."""
        return replace(self, honest=_bounding(self.honest, setting))

    def train(
        self,
        experiment: Experiment,
        setting: Setting,
        watch: Watch,
        projection: Projection | None = None,
    ) -> Recording:
        """Train a copy, and record it for the setting's observer. It may run in `parallel_map`."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        # The logs are mapped into memory, so they stay readable once their files are deleted.
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
            captures = Capture.for_each_party(setting, watch)
            run = RecordedRun(experiment, captures, Path(folder), projection)
            recording = run.train(
                self.transport,
                lambda _: self.on_round(experiment.label, run.server.round, experiment.rounds),
            )
        return _bounding(recording, setting)


def _bounding(recording: Recording, setting: Setting) -> Recording:
    ledger = ledger_against(
        recording.experiment, recording.ledger, len(setting.attackers), tampers=setting.tampers
    )
    return recording if ledger is recording.ledger else replace(recording, ledger=ledger)
