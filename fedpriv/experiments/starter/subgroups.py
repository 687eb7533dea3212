"""Choose the columns for whose values the model's usefulness is also reported."""

import re
from collections.abc import Iterable

from fedpriv.experiments.starter.names import phrase
from fedpriv.records import Column

_TRAITS = (
    re.compile(r"(patient )?(sex|gender)|(is )?(fe)?male"),
    re.compile(r"(patient )?age( (group|band|range|years|yrs|at \w+))?"),
    re.compile(r"(patient )?(race|ethnicity|ethnic group|race ethnicity)"),
)


def is_demographic(name: str) -> bool:
    return any(trait.fullmatch(phrase(name)) for trait in _TRAITS)


def likely_subgroups(columns: Iterable[Column]) -> list[str]:
    """At most one feature each for sex, age and race."""
    names = [column.name for column in columns]
    found = (next((n for n in names if trait.fullmatch(phrase(n))), None) for trait in _TRAITS)
    return [name for name in found if name is not None]
