"""The keys that say what a run keeps for later attacks."""

from typing import Literal

from fedpriv.scenario.keys.base import Count, Index, Observer, Section


class RecordingConfig(Section):
    """What a run keeps for `fedpriv attack`. What its own attacks watch is kept as well."""

    enabled: bool = False
    """Keep a recording, as `--record` does. It holds the records and the uploads."""
    observers: list[Observer] = ["server", "participant"]
    """Whose views to keep. The public's, which is the final model, is always kept."""
    attackers: list[Index | str] | Literal["all"] | None = None
    """The participants whose views to keep, by number or name. By default all of them if there
    are at most 10, and otherwise the last."""
    victims: list[Index | str] | Literal["all"] = "all"
    """The clients whose uploads the server's view keeps."""
    rounds: Count | None = None
    """Keep only the first so many rounds. By default all."""
