"""Train an experiment while recording it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from flwr.serverapp import Grid

from fedpriv.federation.clients.states import ClientStates
from fedpriv.federation.evaluation import Score, own_models, score_model
from fedpriv.federation.experiment import Experiment
from fedpriv.federation.transport.transports import Transport
from fedpriv.recording.capture import Capture
from fedpriv.recording.plan import RecordingPlan
from fedpriv.recording.projection import Projection
from fedpriv.recording.recorder import Recorder
from fedpriv.recording.views import Recording

CLIENTS = "clients"
"""The folder of the clients' states. Stored checkpoints use this name."""


class RecordedRun:
    """A federation in training. Its logs and its clients' states are files in `folder`."""

    def __init__(
        self,
        experiment: Experiment,
        captures: Sequence[Capture],
        folder: Path,
        projection: Projection | None = None,
    ) -> None:
        self.experiment, self.captures = experiment, captures
        self.shown = sorted({0} | {each.victim or 0 for each in captures if each.threat.is_public})
        """The clients whose own models the recording gets, where they keep any."""
        coordinates = len(projection.coordinates) if projection else None
        plan = RecordingPlan(experiment, captures, coordinates)
        self.recorder = Recorder(plan, folder, projection)
        self.server = experiment.server(self.recorder if captures else None)
        self.states = ClientStates(folder / CLIENTS)
        self._scored: tuple[int, Score] | None = None

    def score(self, grid: Grid) -> Score:
        """The model as it is now, on the test split."""
        server = self.server
        if self._scored is None or self._scored[0] != server.round:
            score = score_model(self.experiment, server.weights, grid, server.round)
            self._scored = server.round, score
        return self._scored[1]

    def train(self, transport: Transport, after_round: Callable[[Grid], None]) -> Recording:
        """Train the rounds that are still to do."""
        experiment, server = self.experiment, self.server
        with transport(experiment.worker(), self.states) as grid:
            server.run(grid, after_round)
            is_shared = experiment.traits.shares_model
            return Recording(
                experiment=experiment,
                ledger=server.ledger,
                utility=self.score(grid).utility,
                bytes_sent=server.bytes_sent,
                weights=server.weights,
                own_models={} if is_shared else own_models(experiment, grid, self.shown),
                sightings={name: log.read() for name, log in self.recorder.logs.items()},
                windows=self.recorder.sums.read(),
                projection=self.recorder.projection,
            )
