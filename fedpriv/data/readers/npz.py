"""NumPy's `.npz` archives. Nothing in them is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from fedpriv.data.readers.arrays import LabelReader, as_features, as_labels
from fedpriv.data.readers.bounds import MAX_VALUES, require_bytes, require_values
from fedpriv.data.readers.source import Coded, Field, ReadError, Source
from fedpriv.errors import InputError, suggestion

# zipfile and NumPy's header parser have no one error for a damaged file.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError),
    *(ValueError, TypeError, SyntaxError, TokenError),
)
_FEATURES = ("x", "images", "image", "imgs", "img", "features", "data", "inputs", "arr_0")
_LABELS = ("y", "labels", "label", "targets", "target", "lbls", "arr_1")
_TRAINING_SPLITS = ("train", "training", "trn", "tr")
_TEST_SPLITS = ("test", "testing", "tst", "te", "val", "valid", "validation", "eval")


def read_npz(
    path: Path,
    *,
    label: Sequence[str] = (),
    event: str | None = None,
    owner: str | None = None,
    person: str | None = None,
    groups: Sequence[str] = (),
    is_site: bool = False,
    read_labels: LabelReader = as_labels,
) -> Source:
    """`label`, `event`, `owner` and `person` name arrays, where these do not have a usual name."""
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = _Arrays(archive, path)
            source = _read(arrays, label, event, owner, person, read_labels)
            source = replace(source, groups={name: _group(arrays, name, source) for name in groups})
            if person and is_site:
                _refuse_rounded(arrays, person)
            return source
    except _DAMAGE as error:
        raise ReadError(
            f"{path} is not a readable .npz file ({error}). Save it again with numpy.savez."
        ) from None


class _Arrays:
    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self.archive, self.path = archive, path
        self.members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

    def __contains__(self, name: str) -> bool:
        return name.lower() in self.members

    def find(self, name: str, split: str) -> str | None:
        """The array's name in that split, as in `x_train`, `train_images` or `trainX`."""
        spellings = (
            joint.join(filter(None, words))
            for joint in ("_", "-", "", ".")
            for words in ((name, split), (split, name))
        )
        return next((each for each in spellings if each in self), None)

    def in_split(self, name: str, split: str) -> np.ndarray:
        return self[self.find(name, split) or "_".join(filter(None, (name, split)))]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise ReadError(
                f"{self.path} has no array {name!r}, only {', '.join(self.members) or 'none'}. "
                "Save the features as x and the labels as y, or name the labels as data.label."
            )
        what = f"the array {name!r} of {self.path}"
        with self.archive.open(self.members[name.lower()]) as file:
            old = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
                file
            )
            if dtype.hasobject:
                raise ReadError(
                    f"{what} is pickled, and loading a pickle could run any code. "
                    "Save numbers or text, for example with array.astype(str)."
                )
            require_values(shape, what)
            require_bytes(math.prod(shape) * dtype.itemsize, 4 * MAX_VALUES, what)
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)


def _read(
    arrays: _Arrays,
    label: Sequence[str],
    event: str | None,
    owner: str | None,
    person: str | None,
    read_labels: LabelReader,
) -> Source:
    features, splits = _features(arrays)
    parts = [arrays[arrays.find(features, split) or features] for split in splits]
    x, is_image = as_features(np.concatenate(parts) if parts[1:] else parts[0], arrays.path)

    def coded(*names: str, read: LabelReader = as_labels) -> Coded:
        each = []
        for split, part in zip(splits, parts, strict=True):
            what = f"the values of {' and '.join(names)} in {arrays.path}"
            columns = [arrays.in_split(name, split) for name in names]
            if columns[1:] and any(column.shape[:1] != (len(part),) for column in columns):
                raise ReadError(f"{what} differ in length from the features. Give one for each.")
            each.append(
                read(np.column_stack(columns) if columns[1:] else columns[0], len(part), what)
            )
        return Coded.join(each).in_order()

    label = [*label] or [next((name for name in _LABELS if arrays.find(name, splits[0])), "y")]
    label += [event] if event else []
    owner = owner or ("owner" if arrays.find("owner", splits[0]) else None)
    unread = [
        name
        for split in ("train", *_TEST_SPLITS)
        if split not in splits and (name := arrays.find(features, split))
    ]
    return Source(
        x=x,
        labels=coded(*label, read=read_labels),
        label_columns=tuple(label),
        is_image=is_image,
        is_test=np.arange(len(x)) >= len(parts[0]) if parts[1:] else None,
        owners=coded(owner) if owner else None,
        persons=coded(person) if person else None,
        warnings=tuple(f"The array {name!r} of {arrays.path} was not used." for name in unread),
    )


def _group(arrays: _Arrays, name: str, source: Source) -> tuple[Field, np.ndarray]:
    """An array of `evaluation.groups`."""
    splits = _features(arrays)[1]
    if not arrays.find(name, splits[0]):
        raise InputError(
            f"evaluation.groups: {arrays.path} has no array {name!r}. "
            f"{suggestion(name, arrays.members)}"
        )
    values = np.concatenate([arrays.in_split(name, split) for split in splits])
    if values.dtype.kind in "iuf" and values.size == len(values) == len(source.x):
        numbers = values.astype(np.float64).ravel()
        return Field(name=name, reading="number"), np.where(np.isinf(numbers), np.nan, numbers)
    coded = as_labels(values, len(source.x), f"the values of {name} in {arrays.path}")
    field = Field(name=name, reading="category", categories=coded.names)
    return field, coded.codes.astype(np.float64)


def _refuse_rounded(arrays: _Arrays, person: str) -> None:
    """A long identifier that was stored as a float no longer matches its spelling elsewhere."""
    for split in _features(arrays)[1]:
        ids = arrays[arrays.find(person, split) or person]
        if ids.dtype.kind == "f" and np.abs(ids).max(initial=0) > 2 ** (
            np.finfo(ids.dtype).nmant + 1
        ):
            raise ReadError(
                f"the array {person!r} of {arrays.path} has lost its last digits by being stored "
                f"as {ids.dtype}, so the person cannot be matched between files. Save the "
                "identifiers as integers or text."
            )


def _features(arrays: _Arrays) -> tuple[str, tuple[str, ...]]:
    """The name that the features go by, and the splits that they come in: training first."""
    for name in _FEATURES:
        if name in arrays:
            return name, ("",)
        for train in _TRAINING_SPLITS:
            if arrays.find(name, train):
                tests = [split for split in _TEST_SPLITS if arrays.find(name, split)]
                return name, (train, *tests[:1])
    return "x", ("",)
