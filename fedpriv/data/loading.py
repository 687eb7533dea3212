"""From a scenario's `data` section to a Dataset."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fedpriv.data.cautions import cautions, copied_texts
from fedpriv.data.dataset import Dataset
from fedpriv.data.encoding_groups import encoding_groups
from fedpriv.data.groups import group_rows
from fedpriv.data.holdout import rows_to_use
from fedpriv.data.label_copies import label_copies
from fedpriv.data.named.tables import NAMED_SITES, with_named_settings
from fedpriv.data.persons import with_unified_identifiers
from fedpriv.data.readers.bounds import MAX_CLASSES
from fedpriv.data.readers.dispatch import read_source, reading
from fedpriv.data.readers.outcomes import as_numerals
from fedpriv.data.readers.source import ReadError, Source, folded
from fedpriv.data.site_differences import site_differences
from fedpriv.data.tables.encoding import encode_table
from fedpriv.data.texts import Tokenized, tokenized
from fedpriv.records import Records
from fedpriv.scenario.keys.data import OUTCOME_TASKS
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams
from fedpriv.tasks import Labels, LanguageModel, task_class
from fedpriv.tasks.fitting import fit_task, for_tokens
from fedpriv.tasks.labels import BETWEEN_CELLS
from fedpriv.tasks.tokens import Tokenizer


def load_dataset(
    config: DataConfig,
    streams: Streams,
    groups: Sequence[str] = (),
    tokenizer: Callable[[], Tokenizer] | None = None,
) -> Dataset:
    """The streams cut the test split and cap persons; `sha256` does not depend on them.

    `groups` are the columns, or conditions on columns, that `Dataset.groups` is to hold.
    `tokenizer` loads the model's tokenizer, and is called only for text.
    """
    config = with_named_settings(config)
    with reading(config):
        source = with_unified_identifiers(read_source(config, groups), config)
        text = None
        if source.texts is not None:
            is_generative = issubclass(task_class(config.task), LanguageModel)
            text = tokenized(source.texts, config, tokenizer, language_model=is_generative)
            if is_generative:
                source = replace(source, labels=as_numerals(text.lengths - 1))
            source = replace(source, x=text.x, warnings=source.warnings + text.warnings)
        dataset = _prepare(source, text, config, streams)
    if config.name is not None:
        return replace(
            dataset, warnings=(*dataset.warnings, *filter(None, [copied_texts(dataset)]))
        )
    found = site_differences(source, config, has_classes=dataset.task.has_classes)
    found += label_copies(source, has_classes=dataset.task.has_classes)
    found += cautions(dataset, sites=config.clients is not None)
    return replace(dataset, warnings=(*dataset.warnings, *found))


def _prepare(
    source: Source, text: Tokenized | None, config: DataConfig, streams: Streams
) -> Dataset:
    kind = task_class(config.task)
    if kind.has_classes:
        _check_classes(source)
    person = None if source.persons is None else source.persons.codes
    is_test, is_used, notes = rows_to_use(source, config, streams, text)
    warnings = [*source.warnings, *notes]
    is_given_test = source.is_test if source.is_unsplit is not None else None

    x, table = source.x, None
    if source.fields:
        table = encode_table(source, np.flatnonzero(is_test))
        x = table.x
        warnings += table.warnings
    elif x.dtype == np.uint8:
        x = np.divide(x, np.float32(255), dtype=np.float32)
    labels = Labels(source.labels.codes, source.labels.names, _label_columns(source, config))
    task, targets = fit_task(kind, labels, is_test)
    if text is not None:
        task = for_tokens(task, text.vocabulary, x.shape[1])
    test_rows = np.flatnonzero(is_test & is_used)
    return Dataset(
        records=Records(x, targets),
        task=task,
        train_rows=np.flatnonzero(~is_test & is_used),
        test_rows=test_rows,
        test_is_random_split=source.is_test is None or source.is_unsplit is not None,
        is_given_test=is_given_test,
        groups={name: group_rows(*column, test_rows) for name, column in source.groups.items()},
        class_names=source.labels.names if task.has_classes else (),
        sha256=_digest(source, config),
        is_image=source.is_image,
        columns=table.columns if table else (),
        texts=text.texts if text else (),
        text_group=text.group if text else None,
        owner=None if source.owners is None else source.owners.codes,
        owner_names=() if source.owners is None else source.owners.names,
        person=person,
        person_links=source.person_links,
        local_owners=source.local_owners,
        owners_are_sites=config.name in NAMED_SITES and config.owner is None,
        encoding_group=encoding_groups(source, table.columns, is_test) if table else None,
        class_is_person=source.class_is_person or config.class_is_person,
        column_readings=table.readings if table else source.roles,
        warnings=tuple(warnings),
    )


def _label_columns(source: Source, config: DataConfig) -> tuple[str, ...]:
    """An array's columns have no names of their own."""
    width = source.labels.names[0].count(BETWEEN_CELLS) + 1
    if width in (1, len(source.label_columns)):
        return source.label_columns
    if config.task == "survival":
        return ("time", "event")
    return tuple(f"label {number}" for number in range(width))


def _check_classes(source: Source) -> None:
    classes, records = len(source.labels.names), len(source.x)
    if classes < 2:
        raise ReadError(
            f"every record is of the class {source.labels.names[0][:40]!r}, and a classifier "
            "needs two or more. Check data.label, or add the other classes."
        )
    if classes > MAX_CLASSES or classes > max(20, 0.9 * records):
        raise ReadError(
            f"{records:,} records have {classes:,} different labels, which is too many to be "
            f"classes (the limit is {MAX_CLASSES:,}, and each should recur). Check data.label, "
            "or, for a measurement, set data.task to regression."
        )


def _digest(source: Source, config: DataConfig) -> str:
    """Of the values as read: pixels as bytes, and a table's columns before any scaling."""
    categories = [[folded(name) for name in field.categories or ()] for field in source.fields]
    digest = hashlib.sha256(json.dumps([source.x.shape, source.x.dtype.name, categories]).encode())
    digest.update(source.x.data)
    digest.update(source.labels.codes.astype("<i8").data)
    if config.task in OUTCOME_TASKS or BETWEEN_CELLS in source.labels.names[0]:
        # The codes give only the order of such labels.
        digest.update(json.dumps(source.labels.names).encode())
    return digest.hexdigest()
