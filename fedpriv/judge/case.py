"""One attack on one victim, with the truth that the judge scores it against."""

from dataclasses import dataclass, replace

from fedpriv.data import Dataset, Split
from fedpriv.federation.experiment import Experiment
from fedpriv.models import Network
from fedpriv.recording import Recording
from fedpriv.records import Records
from fedpriv.streams import Streams
from fedpriv.threat import Attack, Setting, View, Watch


@dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    id: str
    attack: Attack
    setting: Setting
    experiment: Experiment
    streams: Streams
    """The judge's own, the same for all attacks on this victim, so that equal games draw equal
    candidates. Never hand these to an attack."""
    attack_streams: Streams
    """The attack's own, the same for all attacks of this observer on this victim."""
    confidence: float = 0.95
    """Higher where the worst of several victims is reported."""
    share: tuple[int, int] | None = None
    """Where victims are pooled into one game: this one's place, and how many there are."""

    @property
    def dataset(self) -> Dataset:
        return self.experiment.dataset

    @property
    def split(self) -> Split:
        return self.experiment.split

    @property
    def network(self) -> Network:
        """The untrained model. Clone it before use."""
        return self.experiment.network

    def copy(self, label: str) -> Experiment:
        """The experiment with random streams of its own, which `label` keys."""
        return replace(self.experiment, label=label, streams=self.streams.child("copy", label))

    def view(
        self,
        recording: Recording,
        watch: Watch,
        auxiliary: Records | None = None,
        *,
        hide_sizes: bool = False,
    ) -> View:
        """What this case's attack gets of a recording."""
        streams = self.attack_streams
        return recording.view(self.setting, watch, streams, auxiliary, hide_sizes=hide_sizes)
