"""Where games get their recordings: the scenario's own run, and copies with something changed."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fedpriv.federation.experiment import Experiment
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
            run = RecordedRun(experiment, [Capture.of(setting, watch)], Path(folder), projection)
            return run.train(
                self.transport,
                lambda _: self.on_round(experiment.label, run.server.round, experiment.rounds),
            )
