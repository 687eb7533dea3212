"""From a scenario's `data` section to a Dataset."""

import hashlib
import json
from dataclasses import replace

import numpy as np

from fedpriv.data.cautions import cautions
from fedpriv.data.dataset import Dataset
from fedpriv.data.encoding_groups import encoding_groups
from fedpriv.data.holdout import cut_test_split, within_cap
from fedpriv.data.identifiers import unify
from fedpriv.data.label_copies import label_copies
from fedpriv.data.readers.bounds import MAX_CLASSES
from fedpriv.data.readers.dispatch import read_source, reading
from fedpriv.data.readers.source import ReadError, Source, folded
from fedpriv.data.site_differences import site_differences
from fedpriv.data.tables.encoding import encode_table
from fedpriv.records import Records
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams
from fedpriv.tasks import Labels, task_class
from fedpriv.tasks.fitting import fit_task


def load_dataset(config: DataConfig, streams: Streams) -> Dataset:
    """The streams cut the test split and cap persons; `sha256` does not depend on them."""
    with reading(config):
        source = _with_unified_identifiers(read_source(config), config)
        dataset = _prepare(source, config, streams)
    if config.name is not None:
        return dataset
    found = site_differences(source, has_classes=dataset.task.has_classes)
    found += label_copies(source) if dataset.task.has_classes else []
    found += cautions(dataset, sites=config.clients is not None)
    return replace(dataset, warnings=(*dataset.warnings, *found))


def _with_unified_identifiers(source: Source, config: DataConfig) -> Source:
    owners, persons, warnings = source.owners, source.persons, list(source.warnings)
    if owners is not None and config.owner is not None:
        owners, notes = unify(owners, source.is_test, "owner")
        warnings += notes
    if persons is not None:
        site = source.is_test if owners is None else owners.codes
        persons, notes = unify(persons, site, "person")
        warnings += notes
    return replace(source, owners=owners, persons=persons, warnings=tuple(warnings))


def _prepare(source: Source, config: DataConfig, streams: Streams) -> Dataset:
    kind = task_class(config.task)
    if kind.has_classes:
        _check_classes(source)
    person = None if source.persons is None else source.persons.codes
    is_test = source.is_test
    if is_test is None:
        # A table's test split decides its encoding, so every seed must get the same one: then
        # no record that shaped the features is a training record in another run.
        origin = Streams.from_seed(0) if source.fields else streams
        # For the same reason no label may decide it, or one record could change all features.
        strata = np.zeros_like(source.labels.codes) if source.fields else source.labels.codes
        if source.owners is not None:
            strata = source.owners.codes * len(source.labels.names) + strata
        is_test = cut_test_split(strata, person, config.test_fraction, origin.numpy("test split"))
    if is_test.all() or not is_test.any():
        raise ReadError("its training or test part is empty. Give records in both.")
    is_used = np.ones(len(is_test), dtype=bool)
    warnings = list(source.warnings)
    if person is not None and config.max_records_per_person is not None:
        is_used = within_cap(person, config.max_records_per_person, streams.numpy("person cap"))
        if not is_used.all():
            warnings.append(
                f"{(~is_used).sum():,} records were left out to keep data.max_records_per_person."
            )

    x, table = source.x, None
    if source.fields:
        table = encode_table(source, np.flatnonzero(is_test))
        x = table.x
        warnings += table.warnings
    elif x.dtype == np.uint8:
        x = np.divide(x, np.float32(255), dtype=np.float32)
    task, targets = fit_task(kind, Labels(source.labels.codes, source.labels.names), is_test)
    return Dataset(
        records=Records(x, targets),
        task=task,
        train_rows=np.flatnonzero(~is_test & is_used),
        test_rows=np.flatnonzero(is_test & is_used),
        test_is_random_split=source.is_test is None,
        class_names=source.labels.names if task.has_classes else (),
        sha256=_digest(source),
        is_image=source.is_image,
        columns=table.columns if table else (),
        owner=None if source.owners is None else source.owners.codes,
        owner_names=() if source.owners is None else source.owners.names,
        person=person,
        encoding_group=encoding_groups(source, table.columns, is_test) if table else None,
        class_is_person=source.class_is_person or config.class_is_person,
        column_readings=table.readings if table else (),
        warnings=tuple(warnings),
    )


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
            f"classes (the limit is {MAX_CLASSES:,}, and each should recur). Check data.label."
        )


def _digest(source: Source) -> str:
    """Of the values as read: pixels as bytes, and a table's columns before any scaling."""
    categories = [[folded(name) for name in field.categories or ()] for field in source.fields]
    digest = hashlib.sha256(json.dumps([source.x.shape, source.x.dtype.name, categories]).encode())
    digest.update(source.x.data)
    digest.update(source.labels.codes.astype("<i8").data)
    return digest.hexdigest()
