"""How long a run waits for Ray or for Flower's runtime. No wait is endless."""

from dataclasses import dataclass

from fedpriv.environment import seconds_from
from fedpriv.errors import RunError


class ClusterError(RunError):
    """The run failed for want of a working Ray cluster, so it can be resumed as it is."""


@dataclass(frozen=True)
class Wait:
    """A time limit that an environment variable can change."""

    variable: str
    default: float

    def seconds(self) -> float:
        return seconds_from(self.variable, default=self.default)


RAY = Wait("FEDPRIV_RAY_WAIT_SECONDS", 20)
"""For a cluster that is busy, or whose head cannot be reached."""
RAY_START_SECONDS = 60
"""On top of that, for a Ray worker to start, or for the head to answer."""
FLOWER_START = Wait("FEDPRIV_FLOWER_START_SECONDS", 180)
"""For Flower's next node to connect, or to say which client it plays."""
FLOWER_REPLY = Wait("FEDPRIV_FLOWER_REPLY_SECONDS", 3600)
"""For the next reply in a round, which takes as long as a client's training."""
