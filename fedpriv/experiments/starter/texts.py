"""Recognise a column of free text, and propose the roles of the columns beside it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from fedpriv.data.tables.delimited import first_lines
from fedpriv.errors import InputError
from fedpriv.experiments.starter.columns import Column
from fedpriv.experiments.starter.identifiers import is_identifier
from fedpriv.experiments.starter.names import phrase
from fedpriv.experiments.starter.proposals import Proposal, quoted
from fedpriv.experiments.starter.subgroups import is_demographic
from fedpriv.scenario.schema import DataConfig

_TEXT = re.compile(
    r"(.+ )?(text|sentence|utterance|message|review|tweet|post|content|body|document|prompt"
    r"|transcript|question|query|sms)s?"
)
_NO_PROSE = re.compile(r".*\b(name|address|street|url|path|file|id|agent|title of)\b.*")
_AUTHOR = re.compile(r"(speaker|author|writer|sender|user|client|device)( ?(id|name))?")
_LABEL = re.compile(
    r"(.+ )?(label|target|class|outcome|y|sentiment|polarity|category|topic|intent|act|emotion"
    r"|rating|stars|spam|toxic)( \w+)?"
)
_BOOKKEEPING = re.compile(r"split|fold|set|source|lang|language|year|month|day|version")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
"""Thai, Lao, Japanese and Chinese, in which about two characters make a word."""
_WORD = re.compile(r"(?<!\S)\W*[^\W\d_][^\s\d_]*(?!\S)")
_SAMPLE = 2000
_LEAST_WORDS = 3
_LEAST_DISTINCT_SHARE = 0.2
_ENOUGH_DISTINCT = 200
_LEAST_FILLED = 0.8
_MOST_FEATURES = {False: 1, True: 5}
"""Beside a text, by whether it is named like one. With more, the table is not about its text."""
_MOST_CLASSES = 100
_ROWS_FOR_AN_OWNER = 20


def propose_single_column(config: DataConfig) -> list[Proposal]:
    """For a file with one text a line, which would otherwise be cut at its commas or spaces."""
    path = config.path or next(iter(config.sites.values())).path
    lines = [] if config.header else first_lines(Path(path), config)
    if len(lines) < 3 or _mean_words(lines[1:]) < _LEAST_WORDS:
        return []
    for separator in ",;\t|":
        if np.mean([separator in line for line in lines]) > 0.9 and separator in lines[0]:
            return []
    name = lines[0].strip().strip('"')
    if name == config.text or (_TEXT.fullmatch(phrase(name)) and len(name.split()) <= 2):
        evidence = "It is the only column."
        return [Proposal(("text",), name, evidence, "seen")] * (config.text is None)
    widths = np.unique([len(line.split()) for line in lines], return_counts=True)[1]
    if widths.max() > 0.9 * len(lines) or config.label is not None:
        return []
    if re.fullmatch(r"\w+", name) and config.text is None:
        return [Proposal(("text",), name, "It is the only column, and holds free text.")]
    if any(separator in lines[0] for separator in ",;\t|") and _mean_words(lines[:1]) < 2:
        return []
    name, evidence = config.text or "text", "The file has no header, and each line is a text."
    header = Proposal(("header",), [name], evidence)
    return [header, Proposal(("text",), name, "It is the only column.", "seen")][
        : 2 - bool(config.text)
    ]


def propose_text(columns: Mapping[str, Column], config: DataConfig) -> Proposal | None:
    """`columns` are those without a role. A table of measurements with a remark stays a table."""
    is_required = config.task == "language_model"
    found = [column for column in columns.values() if is_free_text(column, is_required)]
    if not found:
        if is_required:
            raise InputError("data.text: no column holds free text. Name one with --text.")
        return None
    column = max(found, key=lambda each: (_is_named(each), _words_of(each)))
    features = [
        other
        for other in columns.values()
        if other not in found
        and len(other.values) > 1
        and not (other.is_date or is_identifier(other) or _AUTHOR.fullmatch(phrase(other.name)))
    ]
    has_features = len(features) - (config.label is None) > _MOST_FEATURES[_is_named(column)]
    if has_features and not is_required:
        return None
    evidence = (
        f"Free text: {len(column.values):,} different texts, of {_words_of(column):.0f} words on "
        "average. The other columns are no input to the model."
    )
    return Proposal(("text",), column.name, evidence)


def is_free_text(column: Column, is_expected: bool = False) -> bool:
    """As against an identifier, which is no words, or a category, which has few values."""
    if column.numbers is not None or column.is_date or column.filled < _LEAST_FILLED * len(column):
        return False
    if len(column.values) < min(_LEAST_DISTINCT_SHARE * column.filled, _ENOUGH_DISTINCT):
        return False
    if _is_named(column):
        return _words_of(column) >= 1.5
    is_prose = is_expected or not _NO_PROSE.fullmatch(phrase(column.name))
    return is_prose and _words_of(column) >= _LEAST_WORDS


def propose_author(columns: Mapping[str, Column], *, has_owners: bool) -> Iterator[Proposal]:
    """Those who wrote the texts are the clients, or else the persons within them."""
    for column in columns.values():
        if _AUTHOR.fullmatch(phrase(column.name)) and 2 <= len(column.values) < column.filled:
            if column.filled < len(column):
                evidence = f"{len(column) - column.filled:,} rows have none. Fill them in first."
                yield Proposal(("person",), column.name, evidence, "question")
            elif has_owners or np.sort(column.counts)[-2] < _ROWS_FOR_AN_OWNER:
                evidence = (
                    f"{len(column.values):,} authors, with up to {column.counts.max():,} texts."
                )
                yield Proposal(("person",), column.name, evidence)
            else:
                evidence = f"{len(column.values):,} authors, each of whom can be a client."
                yield Proposal(("owner",), column.name, evidence)
            return


def label_candidates(columns: Mapping[str, Column]) -> dict[str, Column]:
    """The columns that a text could be labelled by: those named so, or else the only one."""
    usable = {
        key: column
        for key, column in columns.items()
        if len(column.values) > 1
        and column.filled >= _LEAST_FILLED * len(column)
        and not (column.is_date or is_demographic(column.name) or is_free_text(column))
        and not _BOOKKEEPING.fullmatch(phrase(column.name))
    }
    classes = {
        key: column
        for key, column in usable.items()
        if len(column.values) <= min(_MOST_CLASSES, len(column) / 2)
    }
    named = [
        key
        for key, column in usable.items()
        if _LABEL.fullmatch(phrase(column.name)) and (key in classes or column.numbers is not None)
    ]
    if named:
        return {named[0]: usable[named[0]]}
    return classes if len(classes) == 1 else {}


def propose_language_model(columns: Mapping[str, Column]) -> Proposal:
    others = [quoted(each.name) for each in columns.values() if not is_identifier(each)][:3]
    evidence = "No column looks like a label, so the model learns to write such texts."
    if others:
        evidence += f" To predict {' or '.join(others)}, run init again with --label."
    return Proposal(("task",), "language_model", evidence, "guess" if others else "seen")


def _is_named(column: Column) -> bool:
    return bool(_TEXT.fullmatch(phrase(column.name)))


def _words_of(column: Column) -> float:
    return _mean_words(column.values[:: len(column.values) // _SAMPLE + 1])


def _mean_words(texts: Sequence[str]) -> float:
    counts = [
        len(_WORD.findall(text[:2000])) + len(_UNSPACED.findall(text[:2000])) / 2 for text in texts
    ]
    return float(np.mean(counts)) if counts else 0.0
