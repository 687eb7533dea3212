"""The scenario keys of the `gan` attack."""

from typing import Annotated

from pydantic import Field

from fedpriv.threat import AttackOptions, Count, Index


class GanOptions(AttackOptions):
    target_class: Index | str | None = None
    """The class to reconstruct, by number or name. By default one of the victim's own."""
    victim_records: Count | None = None
    """Cut the victim's records of that class down to this many."""
    tripwire: bool = True
    """Also plant units that only the class moves. With `false`, the attack is as published."""
    generators: Annotated[int, Field(ge=2, le=1000)] = 80
    """Separately started generators. With fewer than 75, the verdict is never `not_detected`."""
    samples: Annotated[int, Field(ge=1, le=100)] = 2
    """Samples that each generator hands in."""
    steps: Annotated[int, Field(ge=1, le=1000)] = 10
    """The generators' steps on each turn."""
    fakes: Annotated[float, Field(ge=0, le=10)] = 0.2
    """Fakes in each turn's training, as a share of the attacker's own records."""
