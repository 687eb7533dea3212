"""What one attack has asked to have recorded, within what its observer can see."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedpriv.scenario.schema import PrivacyConfig
from fedpriv.threat import Setting, Threat, Watch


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

    @property
    def name(self) -> str:
        """Tells this capture from others in a checkpoint."""
        watch = self.watch
        rounds = None if watch.rounds is None else sorted(map(int, watch.rounds))
        parts = (self.victim, watch.models, watch.uploads, rounds, watch.windows)
        return " ".join([self.threat.name, *map(str, parts)])

    def is_averaged(self, defences: PrivacyConfig) -> bool:
        """Whether the attack is shown only the means of its windows.

        Under a transform it never is, since it may have to decode single uploads.
        """
        watch = self.watch
        follows_one = self.victim is not None and watch.uploads == "victim" and not watch.models
        return self.threat.server and follows_one and bool(watch.windows) and not defences.transform

    def keeps(self, kind: str, round_number: int, clients: Sequence[int]) -> bool:
        watch = self.watch
        if not watch.covers(round_number):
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
