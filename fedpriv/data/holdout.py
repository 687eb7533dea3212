"""Choose the test rows, and cap the records of each person."""

import numpy as np

from fedpriv.data.copies import with_copies_together
from fedpriv.data.grouping import places
from fedpriv.data.readers.source import ReadError, Source
from fedpriv.data.texts import Tokenized
from fedpriv.scenario.keys.data import OUTCOME_TASKS
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams


def rows_to_use(
    source: Source, config: DataConfig, streams: Streams, text: Tokenized | None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Masks of the test rows and of the rows in use, and a note on each kind that is left out.

    Test rows beyond a cap stay marked as such, since they too may shape the encoding.
    """
    is_test, is_used = choose_test_rows(source, config, streams, text)
    notes = []
    if shared := int((~is_used).sum()):
        notes.append(
            f"{shared:,} records of the test files were left out, since they are about "
            "people who have training records too. Testing on those would flatter the model, and "
            "no ε covers a test record."
        )
    remedy = ", of different people." if shared else "."
    if text is not None:
        is_used = is_used & text.is_used
        is_copy = is_test & is_used & np.isin(text.group, text.group[is_used & ~is_test])
        is_used = is_used & ~is_copy
        if is_copy.any():
            notes.append(
                f"Test texts that are copies of a training text were left out: {is_copy.sum():,}."
            )
        if len(np.unique(text.group)) < len(text.group):
            remedy = ", with texts that are not copies of one another."
    is_test = is_test & is_used
    if not is_test.any() or is_test[is_used].all():
        raise ReadError(f"its training or test part is empty. Give records in both{remedy}")
    if source.persons is not None and config.max_records_per_person is not None:
        person, cap = source.persons.codes[is_used], config.max_records_per_person
        is_kept = within_cap(person, cap, streams.numpy("person cap"))
        is_used[np.flatnonzero(is_used)[~is_kept]] = False
        if capped := int((~is_kept).sum()):
            notes.append(f"{capped:,} records were left out to keep data.max_records_per_person.")
    if config.max_test_records is not None:
        tested = streams.numpy("test cap").permutation(np.flatnonzero(is_test & is_used))
        is_used[tested[config.max_test_records :]] = False
    return is_test, is_used, notes


def choose_test_rows(
    source: Source, config: DataConfig, streams: Streams, text: Tokenized | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether it is a test row, and whether it is used at all.

    A test file's rows about a person who is trained on are not used.
    """
    person = None if source.persons is None else source.persons.codes
    if person is not None and source.spelling_links is not None:
        person = source.spelling_links[person]
    is_used = np.ones(len(source.x), dtype=bool)
    is_test = ~is_used if source.is_test is None else source.is_test.copy()
    if (is_open := is_used if source.is_test is None else source.is_unsplit) is not None:
        if text is not None:
            is_open = is_open & text.is_used
        if person is not None and source.is_test is not None:
            is_trained = np.isin(person, person[~is_open & ~is_test])
            is_test |= is_open & ~is_trained & np.isin(person, person[is_test])
            is_open = is_open & ~is_trained & ~is_test
        if is_open.any():
            is_test[is_open] = _cut(source, is_open, config, streams)
            if text is not None and person is None:
                is_test[is_open] = with_copies_together(is_test[is_open], text.group[is_open])
    if person is not None and source.is_test is not None and config.has_test_files:
        is_used = ~(source.is_test & np.isin(person, person[~is_test]))
    return is_test, is_used


def _cut(source: Source, rows: np.ndarray, config: DataConfig, streams: Streams) -> np.ndarray:
    # Test rows decide a table's encoding and a target's scale, so every seed must get the same
    # ones: then no record that shaped those is a training record in another run.
    is_learned_from = bool(source.fields) or config.task in OUTCOME_TASKS
    origin = Streams.from_seed(0) if is_learned_from else streams
    # For the same reason no label may decide them, or one record could change all the others.
    strata = np.zeros_like(source.labels.codes) if is_learned_from else source.labels.codes
    if source.owners is not None:
        strata = source.owners.codes * len(source.labels.names) + strata
    person = None if source.persons is None else source.persons.codes[rows]
    return cut_test_split(strata[rows], person, config.test_fraction, origin.numpy("test split"))


def cut_test_split(
    strata: np.ndarray, person: np.ndarray | None, fraction: float, stream: np.random.Generator
) -> np.ndarray:
    """Mark `fraction` of the records, or of the persons, evenly over the strata.

    A systematic sample along the sorted strata gives every unit the same chance, however small
    its stratum, so test records and training records are exchangeable.
    """
    unit = np.arange(len(strata)) if person is None else person
    shuffled = stream.permutation(len(unit))
    units, first = np.unique(unit[shuffled], return_index=True)
    if len(units) < 2:
        raise ReadError("there is only one person, so none can be kept for testing. Add more.")
    order = np.lexsort((stream.permutation(len(units)), strata[shuffled[first]]))
    wanted = min(max(round(fraction * len(units)), 1), len(units) - 1)
    marks = (np.arange(len(units) + 1) * wanted + stream.integers(len(units))) // len(units)
    return np.isin(unit, units[order[np.diff(marks) > 0]])


def within_cap(person: np.ndarray, cap: int, stream: np.random.Generator) -> np.ndarray:
    """Mark at most `cap` records of each person, chosen at random."""
    order = np.argsort(stream.permutation(len(person)))
    kept = np.empty(len(person), dtype=bool)
    kept[order] = places(person[order]) < min(cap, len(person))
    return kept
