"""Propose the column to predict, and the task that suits it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from fedpriv.data.tables.sheet import column_key
from fedpriv.errors import InputError
from fedpriv.experiments.starter.columns import Column, Table, holders
from fedpriv.experiments.starter.identifiers import is_identifier
from fedpriv.experiments.starter.names import names_a_person, phrase, words
from fedpriv.experiments.starter.proposals import Proposal, listed, quoted
from fedpriv.experiments.starter.subgroups import is_demographic
from fedpriv.experiments.starter.survival import propose_survival
from fedpriv.scenario.schema import DataConfig

_LABEL = re.compile(r"label|target|class|outcome|y")
_LIKELY_LABEL = re.compile(
    r".*\b(label|target|outcome|diagnosis|readmi\w+|mortality|died|churn\w*|survived|species"
    r"|default(ed)?|fraud|price|cost|charges)( \d+)?"
)
_CODE = re.compile(r"\b(id|code|class|category|type|group|cluster|digit|icd|drg|zip|postcode)\b")
_MOST_CLASSES = 100
_MOST_GRADES = 10
_MOST_SEVERITIES = 6
_NEAR_COPY = 0.9


def propose_outcome(
    tables: Sequence[Table], columns: Mapping[str, Column], config: DataConfig, has_task: bool
) -> list[Proposal]:
    """`columns` are pooled over the sites, without the owner and the person."""
    if isinstance(config.label, list):
        return []
    if config.task == "multilabel":
        raise InputError("--task multilabel: name each label's column with a --label of its own.")
    named = [c for c in columns.values() if _LABEL.fullmatch(phrase(c.name)) and c.values[1:]]
    is_survival = config.task == "survival"
    could_be = is_survival or not (has_task or (named and config.label is None))
    if could_be and (found := propose_survival(columns, config, is_required=is_survival)):
        return found
    if is_survival:
        return []
    proposals = []
    if config.label is None:
        everywhere = [c for k, c in columns.items() if len(holders(tables, k)) > len(tables) / 2]
        label, evidence = _choose(named, everywhere or list(columns.values()), config, has_task)
        proposals.append(Proposal(("label",), label.name, evidence))
    elif (given := columns.get(column_key(config.label))) is not None:
        label = given
    else:
        return []
    others = [column for column in columns.values() if column is not label]
    is_categorical = column_key(label.name) in map(
        column_key, (*config.categorical, *config.categories)
    )
    is_regression = config.task == "regression"
    if not (has_task or is_categorical) and is_continuous(label, others):
        is_regression = True
        evidence = (
            f"{quoted(label.name)} has {len(label.values):,} values, from {label.known.min():g} to "
            f"{label.known.max():g}. If they are classes, use classification."
        )
        proposals.append(Proposal(("task",), "regression", evidence))
    if is_regression:
        return [*proposals, *_near_copies(label, others)]
    if config.task == "classification" and not is_categorical:
        for derived in _presence(label, tables):
            if derived.is_applied and proposals:
                return [replace(derived, evidence=f"{proposals[0].evidence} {derived.evidence}")]
            proposals.append(derived)
    return proposals


def is_continuous(column: Column, others: Sequence[Column]) -> bool:
    """A quantity, as against an identifier, the codes of classes, or a few ordered grades."""
    if column.numbers is None or len(column.values) <= _MOST_GRADES:
        return False
    if not column.is_whole:
        return not re.search(r"\b(code|icd|diag\w*)\b", phrase(column.name))
    if _CODE.search(phrase(column.name)) or names_a_person(column.name):
        return False
    is_dense = np.ptp(column.known) < 1.05 * len(column.values)
    if is_dense and column.counts.max() == 1:
        return False
    if is_dense and column.known.min() in (0, 1):
        # A count's frequencies rise and fall smoothly. Those of classes are level, or jump about.
        jumps = np.diff(np.sqrt(column.counts.astype(float)))
        is_smooth = np.square(jumps).mean() < 0.6 * np.sqrt(column.counts).var()
        return bool(is_smooth) or max(_rank_correlations(column, others), default=0) > 0.6
    return True


def _choose(
    named: Sequence[Column], columns: Sequence[Column], config: DataConfig, has_task: bool
) -> tuple[Column, str]:
    if named:
        return min(named, key=lambda each: each.filled < len(each)), "Its name says so."
    if not columns:
        raise InputError("data.label: the table has no column left to predict. Name one.")
    last = columns[-1]

    def is_filled(column: Column) -> bool:
        # A label seldom has many gaps, but the last column is likely to be it even so.
        return len(column) - column.filled <= max(
            1, len(column) * (0.2 if column is last else 0.02)
        )

    usable = [c for c in columns if is_filled(c) and not is_identifier(c) and not c.is_date]
    quantities = [c for c in usable if c.numbers is not None and len(c.values) > _MOST_GRADES]
    classes = [c for c in usable if 2 <= len(c.values) <= min(_MOST_CLASSES, len(c) / 2)]
    if has_task:
        usable = quantities if config.task == "regression" else classes
        classes = [] if config.task == "regression" else classes
    usable = [column for column in usable if column in classes or column in quantities]
    likely = [column for column in usable if _LIKELY_LABEL.fullmatch(phrase(column.name))]
    if likely and (last not in classes or last in likely):
        return likely[-1], "Its name suggests an outcome."
    few = [c for c in classes if c not in quantities and not is_demographic(c.name)]
    if last in usable and not is_demographic(last.name) and (last in classes or len(few) != 1):
        return last, "It is the last column."
    if few or classes:
        return (few or classes)[-1], "It is the last column with few values."
    return (usable or columns)[-1], "It is the last column that could be."


def _presence(label: Column, tables: Sequence[Table]) -> Iterator[Proposal]:
    """Grades from 0 up, where the question is often only whether there is any disease."""
    grades = [str(grade) for grade in range(len(label.values))]
    if not 3 <= len(grades) <= _MOST_SEVERITIES or list(label.values) != grades:
        return
    key, higher = column_key(label.name), 1 - label.shares["0"] - label.shares["1"]
    binary = [
        table.site
        for table in holders(tables, key)
        if table.columns[key].values == ("0", "1")
        and table.columns[key].counts[1] * higher / (1 - label.shares["0"]) >= 10
    ]
    condition = f"{label.name} > 0"
    if binary:
        evidence = (
            f"{quoted(label.name)} runs from 0 to {grades[-1]}, but is only 0 or 1 at "
            f"{listed(binary)}. So the sites share only whether it is above 0."
        )
        yield Proposal(("label",), condition, evidence)
    elif label.counts[0] > 1.5 * label.counts[1:].max():
        evidence = (
            f"{label.shares['0']:.0%} of the rows are 0. Does that mean none, and are 1 to "
            f"{grades[-1]} grades of one condition?"
        )
        yield Proposal(("label",), condition, evidence, "question")


def _near_copies(label: Column, others: Sequence[Column]) -> Iterator[Proposal]:
    for column, correlation in zip(others, _rank_correlations(label, others), strict=True):
        is_namesake = bool(set(words(column.name)) & set(words(label.name)))
        if correlation > (_NEAR_COPY if is_namesake else 0.98):
            evidence = (
                f"Its rank correlation with the label is {correlation:.2f}. Is it part of the "
                "label, or known only after it?"
            )
            yield Proposal(("drop",), column.name, evidence, "question", is_item=True)


def _rank_correlations(column: Column, others: Sequence[Column]) -> Iterator[float]:
    """The size of each one's correlation with the column, or 0 if it has none."""
    for other in others:
        both = np.flatnonzero((column.codes >= 0) & (other.codes >= 0))
        both = both[:: len(both) // 10_000 + 1]
        pair = column.codes[both], other.codes[both]
        varies = other.numbers is not None and len(both) > 2 and all(map(np.ptp, pair))
        yield abs(float(spearmanr(*pair).statistic)) if varies else 0.0
