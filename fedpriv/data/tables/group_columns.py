"""Read the columns that utility is broken down by."""

from collections.abc import Callable, Mapping

import numpy as np

from fedpriv.data.readers.source import Field, folded
from fedpriv.data.tables.conditions import COMPARISONS, Term, readings
from fedpriv.data.tables.labels import find_term
from fedpriv.data.tables.matching import as_text, offer
from fedpriv.data.tables.sheet import column_key
from fedpriv.errors import InputError
from fedpriv.scenario.schema import DataConfig

_KEY = "evaluation.groups"


def group_column(
    text: str,
    names: Mapping[str, str],
    column: Callable[[str], tuple[Field, np.ndarray]],
    config: DataConfig,
) -> tuple[Field, np.ndarray]:
    """A column, or whether a condition holds. `column` reads the one with a given key."""
    if (term := find_term(text, names)) is None:
        name = readings(text)[-1].column
        remedy = offer(name, list(names.values())).replace("It has", "The table has")
        raise InputError(f"{_KEY}: there is no column {name!r}. {remedy}")
    if column_key(term.column) == column_key(config.person or ""):
        raise InputError(
            f"{_KEY}: {term.column!r} is data.person, and the report would name each person. "
            "Choose another column."
        )
    if column_key(term.column) == column_key(config.text or ""):
        raise InputError(
            f"{_KEY}: {term.column!r} is data.text, and the report would quote the texts. "
            "Choose another column."
        )
    field, values = column(column_key(term.column))
    if not term.operator:
        return field, values
    holds = _holds(term, field, values)
    answer = Field(name=text, reading="category", categories=("no", "yes"))
    return answer, np.where(np.isnan(values), np.nan, holds)


def _holds(term: Term, field: Field, values: np.ndarray) -> np.ndarray:
    if field.reading == "date" or (field.categories and term.operator in COMPARISONS):
        raise InputError(
            f"{_KEY}: {term.text!r} needs numbers, which {field.name!r} does not hold. Name the "
            "column alone."
        )
    if field.categories is None:
        wanted = term.numbers(_KEY)
        if term.operator in COMPARISONS:
            return COMPARISONS[term.operator](values, wanted[0])
    else:
        codes = {folded(name): code for code, name in enumerate(field.categories)}
        for value in term.values:
            if folded(as_text(value)) not in codes:
                raise InputError(
                    f"{_KEY}: no cell of the column {field.name!r} is {value[:60]!r}. "
                    f"{offer(value, field.categories)}"
                )
        wanted = [codes[folded(as_text(value))] for value in term.values]
    return np.isin(values, wanted) == (term.operator == "in")
