"""The keys that say what a run must meet."""

from typing import Annotated

from pydantic import Field

from fedpriv.scenario.keys.base import (
    Level,
    NonNegative,
    Observer,
    Section,
    Unit,
)


class LimitsConfig(Section):
    """What a run must meet, or exit with status 3. A limit never passes for want of evidence."""

    epsilon: dict[Unit, NonNegative] = {}
    """The largest ε allowed for each unit."""
    observer: Observer = "server"
    """The observer that the ε limits hold against."""
    max_score: dict[str, float] = {}
    """Attack id to the largest upper end allowed for its interval."""
    no_leak: list[Level] = []
    """Levels that need an attack, and `not_detected` from every attack there."""
    min_accuracy: Annotated[float, Field(ge=0, le=1)] | None = None
    """The least test accuracy."""
    min_utility: float | None = None
    """The worst value of `evaluation.metric` that is allowed on the test records: the least, or
    the highest perplexity. The result says so if the interval reaches beyond it."""
