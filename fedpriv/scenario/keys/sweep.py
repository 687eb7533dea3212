"""The keys that turn one scenario into many runs."""

from typing import Annotated, Any, Literal

from pydantic import Field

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
    require: Literal["all_runs", "recommendation"] = "all_runs"
    """For exit status 0: every run keeps its limits, or one setting can be recommended."""
    subject: Annotated[str, Field(min_length=1, max_length=20)] = "person"
    """The report's word for whom a record is about, such as `patient` or `customer`."""
