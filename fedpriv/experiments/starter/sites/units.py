"""Find the numeric columns that a site measures in another unit."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.experiments.starter.columns import Column, Table
from fedpriv.experiments.starter.names import phrase
from fedpriv.experiments.starter.proposals import Standing, quoted
from fedpriv.scenario.keys.data import ConversionConfig

_FEWEST_ROWS = 15
_FEWEST_VALUES = 5
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_UNMISTAKABLE = (38.67, 60, 100, 365.25, 1000)
"""Ratios too large for case mix, and far enough from the others to be told from them."""
_NOT_MEASURES = re.compile(r"\b(id|code|number|no|nbr|mrn|zip|year|date)\b")


@dataclass(frozen=True)
class Conversion:
    steps: dict[str, float]
    """The keys of a site's `convert` that give the other sites' unit."""
    evidence: str
    standing: Standing

    def of(self, values: np.ndarray) -> np.ndarray:
        steps = ConversionConfig(**self.steps)
        return (values - steps.subtract) * steps.multiply / steps.divide + steps.add


@dataclass(frozen=True)
class _Ratio:
    """One `large` unit is `factor` of the `small` one, in columns whose names match `subject`."""

    small: str
    large: str
    factor: float
    subject: str
    most: float = math.inf
    """Values that are typically above so many large units are not written in the small one."""

    def suits(self, names: str) -> bool:
        return bool(re.search(rf"\b({self.subject})\b", names))


_STAY = r"stay|los|time|duration|wait|delay|hours?|days?"
_TIME = r"time|duration|follow ?up|survival|tenure|futime|weeks?|months?"
_RATIOS = (
    _Ratio("hours", "days", 24, _STAY, 20),
    _Ratio("minutes", "hours", 60, f"{_STAY}|minutes"),
    _Ratio("days", "weeks", 7, rf"{_TIME}|gestation\w*"),
    _Ratio("days", "months", 30.4375, _TIME),
    _Ratio("months", "years", 12, f"{_TIME}|age|years?"),
    _Ratio("days", "years", 365.25, f"{_TIME}|age|years?"),
    _Ratio("lb", "kg", 2.20462, r"\w*weight|wt\w*|mass"),
    _Ratio("g", "kg", 1000, r"\w*weight|wt\w*|mass"),
    _Ratio("cm", "inches", 2.54, "height|ht|waist|circumference"),
    _Ratio("cm", "m", 100, "height|ht"),
    _Ratio("mm", "cm", 10, r"\w*size|diameter|radius|length(?! (of )?stay)|width|thickness"),
    _Ratio("mg/dL", "mmol/L", 18.016, r"gluc?\w*|sugar"),
    _Ratio("mg/dL", "mmol/L", 38.67, r"chol\w*|hdl|ldl"),
    _Ratio("mg/dL", "mmol/L", 88.57, r"trig\w*"),
    _Ratio("µmol/L", "mg/dL", 88.42, r"creat\w*"),
    _Ratio("µmol/L", "mg/dL", 17.1, r"bili\w*"),
    _Ratio("g/L", "g/dL", 10, r"ha?emoglobin|hb|hgb|albumin|protein"),
    _Ratio("mmHg", "kPa", 7.50062, r"pressure|\w*bps?|pa?c?o 2"),
    _Ratio("percent", "fractions", 100, r"percent\w*|pct|fraction|share|rate|saturation"),
)
_SPELLINGS = {
    "hours": "hours|hrs?|h", "days": "days|d", "minutes": "minutes|mins", "years": "years|yrs",
    "lb": "lbs?|pounds", "kg": "kgs?", "g": "g|grams", "inches": "in|inch|inches",
    "percent": "pct|percent", "fractions": "fraction", "µmol/L": "[uμ]mol l", "mmHg": "mm ?hg",
    "mmol/L": "mmol( l)?", "mg/dL": "mg ?dl", "°F": "f|fahrenheit", "°C": "c|celsius",
}  # fmt: skip


def find_conversions(tables: Sequence[Table], key: str) -> Iterator[tuple[Table, Conversion]]:
    """For each site that seems to have another unit than most do."""
    having = [t for t in tables if key in t.columns and t.columns[key].known.any()]
    if sum(_is_measured(table.columns[key]) for table in having) < 2:
        return
    sizes = {table.site: math.log(_sizes(table.columns[key])[2]) for table in having}

    def peers(table: Table) -> list[Table]:
        return [each for each in having if abs(sizes[each.site] - sizes[table.site]) < 0.55]

    usual = peers(max(having, key=lambda t: (len(peers(t)), sum(each.rows for each in peers(t)))))
    reference = Column.joined([table.columns[key] for table in usual])
    odd = [table for table in having if table not in usual]
    found = {table.site: find_conversion(table.columns[key], reference) for table in odd}
    for table in odd:
        if conversion := found[table.site]:
            yield table, conversion
            continue
        # Converting one site and not another with the same scale would set the two apart.
        for peer in peers(table):
            like = found.get(peer.site)
            if like and like.standing != "question":
                evidence = f"Its values are about as large as those at {quoted(peer.site)}."
                yield table, Conversion(like.steps, evidence, "guess")
                break


def find_conversion(column: Column, reference: Column) -> Conversion | None:
    if not (_is_measured(column) and _is_measured(reference)):
        return None
    if found := _temperature(column, reference):
        return found
    own, usual = _sizes(column), _sizes(reference)
    is_larger = own[2] > usual[2]
    small_unit, large_unit = (column, reference) if is_larger else (reference, column)
    observed = abs(float(np.median(np.log(own / usual))))
    widths = sorted(math.log(each[-1] / each[0]) for each in (own, usual))
    # A change of unit keeps the ratios between quantiles, and a different population seldom does.
    has_one_shape = widths[1] <= 1.3 * widths[0] + 0.03
    names = f"{phrase(column.name)} {phrase(reference.name)}"

    fitting: list[tuple[int, float, Standing, str, _Ratio]] = []
    for ratio in _RATIOS:
        size = math.log(ratio.factor)
        error = abs(observed - size)
        suits = ratio.suits(names) and min(own[2], usual[2]) <= ratio.most
        standing: Standing
        if _states(small_unit, ratio.small) and _states(large_unit, ratio.large):
            if error < size / 2:
                fitting.append((0, error, "seen", "The names give the units", ratio))
        elif error < 0.25 * size and _are_multiples(small_unit, large_unit, ratio.factor):
            reason = f"The larger are all multiples of {ratio.factor:g}"
            fitting.append((2 - suits, error, "seen" if suits else "guess", reason, ratio))
        elif has_one_shape and suits and error < min(0.4, 0.16 * size):
            fitting.append((3, error, "guess", "The name suits those units", ratio))
        elif has_one_shape and error < 0.06 and not _NOT_MEASURES.search(names):
            standing = "guess" if ratio.factor in _UNMISTAKABLE else "question"
            fitting.append(
                (4 + (standing != "guess"), error, standing, "The name gives no hint", ratio)
            )
    if not fitting:
        return None
    _, _, best, reason, ratio = min(fitting, key=lambda each: each[:2])
    units = (ratio.small, ratio.large) if is_larger else (ratio.large, ratio.small)
    is_known = best == "seen" or ratio.suits(names)
    example = f"{units[0]} against {units[1]}" if is_known else f"a ratio of {ratio.factor:g}"
    evidence = f"{_medians(column, reference)}, as with {example}. {reason}."
    return Conversion({"divide" if is_larger else "multiply": ratio.factor}, evidence, best)


def _temperature(column: Column, reference: Column) -> Conversion | None:
    celsius, fahrenheit = sorted((column, reference), key=lambda each: np.median(each.known))
    low, high = (float(np.median(each.known)) for each in (celsius, fahrenheit))
    is_named = _states(celsius, "°C") and _states(fahrenheit, "°F")
    is_subject = re.search(
        r"\b(temp\w*|fever)\b", f"{phrase(column.name)} {phrase(reference.name)}"
    )
    is_body = 35 < low < 40 and np.ptp(np.quantile(celsius.known, [0.1, 0.9])) < 5
    error = abs(high - (1.8 * low + 32))
    if not ((is_named and error < 25) or (is_subject and error < 6) or (is_body and error < 2)):
        return None
    standing: Standing = "seen" if is_named or (is_subject and is_body) else "guess"
    medians = _medians(column, reference)
    if column is fahrenheit:
        return Conversion(
            {"subtract": 32, "divide": 1.8}, f"{medians}, as with °F against °C.", standing
        )
    return Conversion({"multiply": 1.8, "add": 32}, f"{medians}, as with °C against °F.", standing)


def _is_measured(column: Column) -> bool:
    return (
        int(np.count_nonzero(column.known)) >= _FEWEST_ROWS and len(column.values) >= _FEWEST_VALUES
    )


def _sizes(column: Column) -> np.ndarray:
    """Quantiles of the absolute values. A zero is the same in every unit, and is left out."""
    return np.quantile(np.abs(column.known[column.known != 0]), _QUANTILES)


def _medians(column: Column, reference: Column) -> str:
    own, usual = (_sizes(each)[2] for each in (column, reference))
    return f"A typical value is {own:.4g} here and {usual:.4g} elsewhere"


def _states(column: Column, unit: str) -> bool:
    spellings = _SPELLINGS.get(unit, phrase(unit))
    return bool(re.search(rf"(^| )({spellings})$", phrase(column.name)))


def _are_multiples(small_unit: Column, large_unit: Column, factor: float) -> bool:
    """Whether the one column holds whole numbers, and the other only multiples of the factor."""
    if not (large_unit.is_whole and small_unit.is_whole and factor == int(factor)):
        return False
    return not (small_unit.known % factor).any() and bool((large_unit.known % factor).any())
