"""Choose the reader for a scenario's `data` section, and join the sources of several sites."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from fedpriv.data.named.catalogue import read_named
from fedpriv.data.named.tables import NAMED_TABLES
from fedpriv.data.readers.arrays import label_reader
from fedpriv.data.readers.bounds import require_values
from fedpriv.data.readers.idx import idx_files, read_idx_folder
from fedpriv.data.readers.npz import read_npz
from fedpriv.data.readers.outcomes import as_numerals
from fedpriv.data.readers.source import Coded, Field, ReadError, Source, unused_split_warning
from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.keys.data import SiteConfig
from fedpriv.scenario.schema import DataConfig
from fedpriv.tasks.labels import BETWEEN_CELLS
from fedpriv.usercode.objects import names_object

Kind = Literal["table", "npz", "idx", "images"]

_ROLE_KEYS = ("label", "event", "owner", "person", "test")
_TABLE_KEYS = (
    *("drop", "categorical", "categories", "ranges", "missing", "header", "values"),
    *("decimal", "date_order", "encoding", "sheet", "drop_unlabelled", "repeated_columns"),
    "text",
)
_APPLICABLE = (
    (_ROLE_KEYS, ("table", "npz"), "tables and .npz files"),
    (_TABLE_KEYS, ("table",), "tables"),
    (("image_size",), ("images",), "folders of images"),
)
_UNREAD = {
    ".pkl": "pickle", ".pickle": "pickle", ".pt": "pickle", ".pth": "pickle", ".joblib": "pickle",
    ".npy": "single array", ".zip": "zip archive",
    ".ods": "OpenDocument spreadsheet", ".h5": "HDF5 file", ".png": "single image",
    ".jpg": "single image",
}  # fmt: skip


@contextmanager
def reading(config: DataConfig) -> Iterator[None]:
    """Report a source that cannot be read as bad input, under the key that named it."""
    keys = ("name", "path", "frame", "clients", "factory")
    key = next(key for key in keys if getattr(config, key) is not None)
    try:
        yield
    except ReadError as error:
        raise InputError(f"data.{key}: {error}") from None
    except OSError as error:
        raise InputError(
            f"data.{key}: cannot use {error.filename or 'the file'} ({error.strerror or error}). "
            "Check the path and its permissions."
        ) from None


def read_source(config: DataConfig, groups: Sequence[str] = ()) -> Source:
    """`groups` are the columns of `evaluation.groups`."""
    if config.name is not None:
        _refuse_unused_keys(config, "table" if config.name in NAMED_TABLES else None, groups)
        return read_named(config.name, config, groups)
    if config.factory is not None:
        from fedpriv.data.readers.factory import read_factory

        _refuse_unused_keys(config, None, groups)
        return read_factory(config.factory, label_reader(config))
    if config.clients is None:
        site = SiteConfig(path=config.source or "", test=config.test)
        return _read_sites([site], config, groups)[0]
    if not config.clients:
        raise ReadError("the mapping is empty. Give each client's name and path.")
    if config.owner is not None:
        raise InputError(
            "data.owner: with data.clients each source is an owner already. "
            "Remove data.owner, and add the column to data.drop."
        )
    source, lengths = _read_sites(list(config.sites.values()), config, groups)
    return replace(source, owners=Coded.runs(list(config.clients), lengths))


def kind_of(path: Path) -> Kind:
    if "\0" in str(path) or not path.exists():
        near = [each.name for each in path.parent.glob("*")] if path.parent.is_dir() else []
        remedy = suggestion(path.name, near) if 0 < len(near) <= 20 else "Check the path."
        raise ReadError(f"{path} does not exist. {remedy}")
    if path.is_dir():
        return "idx" if idx_files(path) else "images"
    if not path.is_file():
        raise ReadError(f"{path} is neither a plain file nor a folder. Save the data to a file.")
    if (unread := _UNREAD.get(path.suffix.lower())) is not None:
        raise ReadError(
            f"{path} is a {unread}, which is never read. Give a CSV, TSV, Parquet or xlsx table, "
            "JSON Lines, an .npz file, or a folder."
        )
    return "npz" if path.suffix.lower() == ".npz" else "table"


def _refuse_unused_keys(config: DataConfig, kind: Kind | None, groups: Sequence[str]) -> None:
    for keys, kinds, sources in _APPLICABLE:
        for key in keys:
            if getattr(config, key) and kind not in kinds:
                raise InputError(f"data.{key}: it applies only to {sources}. Remove it.")
    for name, site in config.sites.items():
        for key in site.model_dump(exclude_defaults=True, exclude={"path"}):
            if kind != "table" and (kind != "npz" or key not in ("test", "local_persons")):
                raise InputError(
                    f"data.clients.{name}.{key}: it does not apply to {site.path}, which is no "
                    "table. Remove it."
                )
    if groups and kind not in ("table", "npz"):
        raise InputError(
            "evaluation.groups: only a table's columns and an .npz file's arrays can be groups. "
            "Remove it."
        )


def _read_sites(
    sites: Sequence[SiteConfig], config: DataConfig, groups: Sequence[str]
) -> tuple[Source, list[int]]:
    """The records of all the sites, and how many each gave."""
    files = [(at, path) for at, site in enumerate(sites) for path in (site.path, site.test) if path]
    paths = [Path(path) for _, path in files]
    site_of = np.array([at for at, _ in files])
    is_test_file = np.diff(site_of, prepend=-1) == 0
    is_frame = [names_object(path) for _, path in files]
    kinds: list[Kind] = [
        "table" if is_frame[at] else kind_of(path) for at, path in enumerate(paths)
    ]
    kind = kinds[0]
    for at, path in enumerate(paths[1:], start=1):
        if kinds[at] != kind:
            raise ReadError(f"{path} and {paths[0]} are different kinds of source. Use one kind.")
        before, are_files = paths[at - 1], not (is_frame[at] or is_frame[at - 1])
        if is_test_file[at] and (path.samefile(before) if are_files else path == before):
            raise ReadError(f"{path} is given for both training and testing. Remove `test`.")
    _refuse_unused_keys(config, kind, groups)
    if kind == "table":
        from fedpriv.data.tables.reading import read_table
        from fedpriv.data.tables.sites import read_sheets

        sheets = read_sheets(config)
        source = read_table(sheets, config, groups)
        lengths = [len(sheet.row_numbers) for sheet in sheets]
    elif kind == "images":
        from fedpriv.data.readers.images import read_image_folders

        source, lengths = read_image_folders(paths, config.image_size)
    else:
        parts = [_read_arrays(path, kind, config, groups, len(paths) > 1) for path in paths]
        for part, path in zip(parts, paths, strict=True):
            if part.is_test is not None and is_test_file.any():
                raise ReadError(
                    f"{path} holds a test split, and the scenario names a test file too. Give all "
                    "test records in one of these ways."
                )
        source = _joined(parts, paths) if parts[1:] else parts[0]
        lengths = [len(part.x) for part in parts]
    if is_test_file.any():
        is_unsplit = np.repeat(~np.isin(site_of, site_of[is_test_file]), lengths)
        source = replace(
            source,
            is_test=np.repeat(is_test_file, lengths),
            is_unsplit=is_unsplit if is_unsplit.any() else None,
        )
    return source, np.bincount(site_of, lengths).astype(np.int64).tolist()


def _read_arrays(
    path: Path, kind: Kind, config: DataConfig, groups: Sequence[str], is_site: bool
) -> Source:
    if kind == "idx":
        return read_idx_folder(path)
    return read_npz(
        path,
        label=[config.label] if isinstance(config.label, str) else config.label or (),
        event=config.event,
        owner=config.owner,
        person=config.person,
        groups=groups,
        is_site=is_site,
        read_labels=label_reader(config),
    )


def _joined(parts: Sequence[Source], paths: Sequence[Path]) -> Source:
    first = parts[0]
    for part, path in zip(parts, paths, strict=True):
        if part.x.shape[1:] != first.x.shape[1:] or part.x.dtype != first.x.dtype:
            raise ReadError(
                f"records are {part.x.dtype} of shape {part.x.shape[1:]} in {path}, but "
                f"{first.x.dtype} of shape {first.x.shape[1:]} in {paths[0]}. Save them alike."
            )
        if part.labels.names[0].count(BETWEEN_CELLS) != first.labels.names[0].count(BETWEEN_CELLS):
            raise ReadError(
                f"{path} and {paths[0]} differ in their labels' width. Save them alike."
            )
    require_values((sum(len(part.x) for part in parts), *first.x.shape[1:]), "the clients' data")
    splits = [part.is_test for part in parts if part.is_test is not None]
    owners = [part.owners for part in parts if part.owners is not None]
    persons = [part.persons for part in parts if part.persons is not None]
    return Source(
        x=np.concatenate([part.x for part in parts]),
        labels=Coded.join([part.labels for part in parts]).in_order(),
        label_columns=first.label_columns,
        groups={
            name: _joined_group([part.groups[name] for part in parts]) for name in first.groups
        },
        owners=Coded.join(owners).in_order() if len(owners) == len(parts) else None,
        is_image=all(part.is_image for part in parts),
        is_test=np.concatenate(splits) if len(splits) == len(parts) else None,
        persons=Coded.join(persons) if persons else None,
        warnings=tuple(warning for part in parts for warning in part.warnings)
        + unused_split_warning(paths, [part.is_test is not None for part in parts]),
    )


def _joined_group(parts: Sequence[tuple[Field, np.ndarray]]) -> tuple[Field, np.ndarray]:
    first = parts[0][0]
    if all(field.categories is None for field, _ in parts):
        return first, np.concatenate([values for _, values in parts])
    coded = Coded.join(
        [
            as_numerals(values)
            if field.categories is None
            else Coded(values.astype(np.int64), field.categories)
            for field, values in parts
        ]
    ).in_order()
    return replace(first, categories=coded.names), coded.codes.astype(np.float64)
