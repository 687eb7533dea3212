"""The keys that say what a run must meet."""

from typing import Annotated, Self

from pydantic import Field, model_validator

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
    malicious_server: bool = False
    """The ε limits, and `no_leak` for records, also hold against a server that picks the weights
    and the cohorts."""
    max_score: dict[str, float] = {}
    """Attack id to the largest upper end allowed for its interval."""
    no_leak: list[Level] = []
    """Levels that need an attack, and `not_detected` from every attack there."""
    min_accuracy: Annotated[float, Field(ge=0, le=1)] | None = None
    """The least test accuracy."""
    min_utility: float | None = None
    """The worst value of `evaluation.metric` that is allowed on the test records: the least, or
    the highest perplexity. The result says so if the interval reaches beyond it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.malicious_server and self.observer != "server":
            raise ValueError(
                f"malicious_server holds the limits against a server, and observer is "
                f"{self.observer}. Remove one of the two"
            )
        return self
