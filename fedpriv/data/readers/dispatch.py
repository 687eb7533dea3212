"""Choose the reader for a scenario's `data` section, and join the sources of several sites."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from fedpriv.data.named.catalogue import read_named
from fedpriv.data.readers.bounds import require_values
from fedpriv.data.readers.idx import idx_files, read_idx_folder
from fedpriv.data.readers.npz import read_npz
from fedpriv.data.readers.source import Coded, ReadError, Source, unused_split_warning
from fedpriv.errors import InputError, suggestion
from fedpriv.scenario.schema import DataConfig

Kind = Literal["table", "npz", "idx", "images"]

_ROLE_KEYS = ("label", "owner", "person")
_TABLE_KEYS = (
    *("drop", "categorical", "categories", "ranges", "missing", "header"),
    *("decimal", "date_order", "encoding", "sheet", "drop_unlabelled", "repeated_columns"),
)
_APPLICABLE = (
    (_ROLE_KEYS, ("table", "npz"), "tables and .npz files"),
    (_TABLE_KEYS, ("table",), "tables"),
    (("image_size",), ("images",), "folders of images"),
)
_UNREAD = {
    ".pkl": "pickle", ".pickle": "pickle", ".pt": "pickle", ".pth": "pickle", ".joblib": "pickle",
    ".npy": "single array", ".zip": "zip archive", ".json": "JSON file", ".jsonl": "JSON file",
    ".ods": "OpenDocument spreadsheet", ".h5": "HDF5 file", ".png": "single image",
    ".jpg": "single image",
}  # fmt: skip


@contextmanager
def reading(config: DataConfig) -> Iterator[None]:
    """Report a source that cannot be read as bad input, under the key that named it."""
    keys = ("name", "path", "clients", "factory")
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


def read_source(config: DataConfig) -> Source:
    if config.name is not None:
        _refuse_unused_keys(config, "table" if config.name == "adult" else None)
        return read_named(config.name, config)
    if config.factory is not None:
        from fedpriv.data.readers.factory import read_factory

        _refuse_unused_keys(config, None)
        return read_factory(config.factory)
    if config.clients is None:
        return _read_paths([Path(str(config.path))], config)[0]
    if not config.clients:
        raise ReadError("the mapping is empty. Give each client's name and path.")
    if config.owner is not None:
        raise InputError(
            "data.owner: with data.clients each source is an owner already. "
            "Remove data.owner, and add the column to data.drop."
        )
    source, lengths = _read_paths([Path(path) for path in config.clients.values()], config)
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
            "an .npz file, or a folder."
        )
    return "npz" if path.suffix.lower() == ".npz" else "table"


def _refuse_unused_keys(config: DataConfig, kind: Kind | None) -> None:
    for keys, kinds, sources in _APPLICABLE:
        for key in keys:
            if getattr(config, key) and kind not in kinds:
                raise InputError(f"data.{key}: it applies only to {sources}. Remove it.")


def _read_paths(paths: Sequence[Path], config: DataConfig) -> tuple[Source, list[int]]:
    """The records of all the paths, and how many each gave."""
    kind = kind_of(paths[0])
    for path in paths[1:]:
        if kind_of(path) != kind:
            raise ReadError(f"{path} and {paths[0]} are different kinds of source. Use one kind.")
    _refuse_unused_keys(config, kind)
    if kind == "table":
        from fedpriv.data.tables.reading import read_sheet, read_table

        sheets = [read_sheet(path, config) for path in paths]
        return read_table(sheets, config), [len(sheet.row_numbers) for sheet in sheets]
    if kind == "images":
        from fedpriv.data.readers.images import read_image_folders

        return read_image_folders(paths, config.image_size)
    roles = {key: getattr(config, key) for key in _ROLE_KEYS}
    parts = [
        read_idx_folder(path) if kind == "idx" else read_npz(path, **roles, is_site=len(paths) > 1)
        for path in paths
    ]
    return _joined(parts, paths) if parts[1:] else parts[0], [len(part.x) for part in parts]


def _joined(parts: Sequence[Source], paths: Sequence[Path]) -> Source:
    first = parts[0]
    for part, path in zip(parts, paths, strict=True):
        if part.x.shape[1:] != first.x.shape[1:] or part.x.dtype != first.x.dtype:
            raise ReadError(
                f"records are {part.x.dtype} of shape {part.x.shape[1:]} in {path}, but "
                f"{first.x.dtype} of shape {first.x.shape[1:]} in {paths[0]}. Save them alike."
            )
    require_values((sum(len(part.x) for part in parts), *first.x.shape[1:]), "the clients' data")
    splits = [part.is_test for part in parts if part.is_test is not None]
    persons = [part.persons for part in parts if part.persons is not None]
    return Source(
        x=np.concatenate([part.x for part in parts]),
        labels=Coded.join([part.labels for part in parts]).in_order(),
        is_image=all(part.is_image for part in parts),
        is_test=np.concatenate(splits) if len(splits) == len(parts) else None,
        persons=Coded.join(persons) if persons else None,
        warnings=tuple(warning for part in parts for warning in part.warnings)
        + unused_split_warning(paths, [part.is_test is not None for part in parts]),
    )
