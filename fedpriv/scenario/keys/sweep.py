"""The keys that turn one scenario into many runs."""

from typing import Any

from fedpriv.scenario.keys.base import (
    Index,
    Section,
)


class SweepConfig(Section):
    """The runs of `fedpriv sweep`: every variant, at every point of the grid, with every seed."""

    seeds: list[Index] | None = None
    """By default the scenario's own seed."""
    grid: dict[str, list[Any]] = {}
    """Dotted key to the values to try."""
    variants: dict[str, dict[str, Any]] = {}
    """Name to overrides. A variant may have a `grid` of its own."""
