"""The datasets that the app builds, known by their content so that replays can find them again."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, default_collate

from fedpriv.apps.isolation import beat
from fedpriv.apps.watching.changes import change_features, change_labels, change_stored, largest
from fedpriv.apps.watching.observations import Change, Changes, Table

_CHUNK = 512
_LABEL_NAMES = ("label", "labels", "target", "targets", "y")


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """Equal for equal values, whatever their type and shape. They hold for one run of Python."""
    flat = np.ascontiguousarray(rows, dtype=np.float32).reshape(len(rows), rows[:1].size)
    return np.fromiter((hash(row.tobytes()) for row in flat), np.int64, len(flat))


def columns_of(batch: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """The arrays in a batch of any nesting, each with its key. They share the batch's memory."""
    if isinstance(batch, torch.Tensor):
        yield name, batch.detach().numpy()
    elif isinstance(batch, np.ndarray):
        yield name, batch
    elif isinstance(batch, Mapping):
        for key, value in batch.items():
            yield from columns_of(value, str(key))
    elif isinstance(batch, list | tuple):
        for value in batch:
            yield from columns_of(value, name)


def features_and_labels(batch: Any, size: int) -> tuple[np.ndarray | None, np.ndarray | None]:
    columns = [(name, each) for name, each in columns_of(batch) if each.shape[:1] == (size,)]
    x = largest([each for _, each in columns])
    others = sorted(
        ((n, e) for n, e in columns if e is not x), key=lambda c: c[0] not in _LABEL_NAMES
    )
    return x, others[0][1] if others else None


@dataclass(kw_only=True, eq=False)
class Source:
    """A dataset that is no `Subset` of another."""

    dataset: Any
    key: int
    is_named: bool = False
    changes: Mapping[Change, np.ndarray] = field(default_factory=dict)
    stored_features_changed: bool = False
    stored_labels_changed: bool = False

    def apply(self, changes: Mapping[Change, np.ndarray]) -> None:
        self.changes = changes
        if changes:
            changed = change_stored(self.dataset, len(self.dataset), changes)
            self.stored_features_changed, self.stored_labels_changed = changed

    def change_batch(self, batch: Any, rows: np.ndarray) -> None:
        """Make those changes in a fetched batch that could not be made where it is stored."""
        x, y = features_and_labels(batch, len(rows))
        for change, changed in self.changes.items():
            here = np.flatnonzero(np.isin(rows, changed))
            if x is not None and not self.stored_features_changed:
                change_features(x, here, change)
            if y is not None and len(y) and not self.stored_labels_changed:
                change_labels(y, here, change)


@dataclass(frozen=True, eq=False)
class Selection:
    """The rows of a source that one dataset or loader shows."""

    source: Source
    rows: np.ndarray
    collate: Callable[[Any], Any] = default_collate

    @property
    def key(self) -> tuple[int, int]:
        return self.source.key, hash(self.rows.tobytes())

    def read(self) -> Table | None:
        """None if the records are not arrays of one shape."""
        dataset, xs, ys = self.source.dataset, [], []
        try:
            for rows in np.array_split(self.rows, -(-len(self.rows) // _CHUNK)):
                beat()
                many = getattr(dataset, "__getitems__", None)
                samples = many(rows.tolist()) if many else [dataset[row] for row in rows.tolist()]
                x, y = features_and_labels(self.collate(samples), len(rows))
                xs.append(x)
                ys.append(y)
            x = np.concatenate(xs)  # type: ignore[arg-type]
            y = None if ys[0] is None else np.concatenate(ys)  # type: ignore[arg-type]
            hashes = row_hashes(x)
        except Exception:  # The dataset's own code may raise anything.
            return None
        source = self.source
        return Table(
            source=source.key,
            rows=self.rows,
            hashes=hashes,
            is_named=source.is_named,
            stored_rows=_stored_rows(dataset),
            x=x,
            y=y,
        )


class Sources:
    """Every dataset of this process. Each is changed once, when it is first seen."""

    def __init__(self) -> None:
        self._known: dict[int, Source] = {}
        self.widths: set[int] = set()
        """How many feature values a record has, in each source."""

    def select(
        self, dataset: Any, changes: Changes, collate: Callable[[Any], Any] | None = None
    ) -> Selection | None:
        """None for a dataset that cannot be indexed, or is empty."""
        try:
            base, rows = _unwrapped(dataset)
            source = self._known.get(id(base)) or self._add(base, changes)
        except Exception:  # The dataset's own code may raise anything.
            return None
        selection = Selection(source, rows)
        return replace(selection, collate=collate) if collate else selection

    def change_known(self, changes: Changes) -> None:
        """For datasets that were built when the app was imported."""
        for source in self._known.values():
            source.apply(changes.get(source.key, {}))

    def _add(self, base: Any, changes: Changes) -> Source:
        ends = [list(_values(base[row])) for row in (0, len(base) // 2, len(base) - 1)]
        self.widths.add(max(each.size for each in ends[0]))
        key = hash((len(base), *(each.tobytes() for end in ends for each in end)))
        source = self._known[id(base)] = Source(dataset=base, key=key)
        source.apply(changes.get(key, {}))
        return source


class Arrays:
    """Arrays of equal length as a dataset."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.arrays = tuple(arrays)

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, row: int) -> tuple[Any, ...]:
        return tuple(each[row] for each in self.arrays)


def _stored_rows(dataset: Any) -> int | None:
    """Sliding windows and augmented copies show as samples that no stored array lines up with."""
    held = list(getattr(dataset, "__dict__", {}).values())
    others = (
        e for e in held if isinstance(e, Sized) and not isinstance(e, np.ndarray | torch.Tensor)
    )
    if any(len(each) == len(dataset) for each in others):
        return None
    arrays = [each for each in held if isinstance(each, np.ndarray | torch.Tensor) and each.ndim]
    rows = [len(each) for each in arrays]
    is_data = bool(rows) and max(rows) >= len(dataset) / 100 and max(rows) > 10
    return max(rows) if is_data and len(dataset) not in rows else None


def _unwrapped(dataset: Any) -> tuple[Any, np.ndarray]:
    """The dataset beneath, and the row in it of each record. A repeated record repeats its row."""
    if type(dataset) is Subset:
        base, rows = _unwrapped(dataset.dataset)
        return base, rows[np.asarray(dataset.indices, dtype=np.int64)]
    if type(dataset) is ConcatDataset:
        parts = [_unwrapped(each) for each in dataset.datasets]
        if all(base is parts[0][0] for base, _ in parts):
            return parts[0][0], np.concatenate([rows for _, rows in parts])
    return dataset, np.arange(len(dataset))


def _values(sample: Any) -> Iterator[np.ndarray]:
    """A record's numbers, with pictures and lists of tokens as arrays."""
    if isinstance(sample, Mapping):
        sample = tuple(sample.values())
    is_nested = isinstance(sample, list | tuple) and not all(map(np.isscalar, sample))
    if is_nested:
        for each in sample:
            yield from _values(each)
    elif (array := np.asarray(sample.detach() if torch.is_tensor(sample) else sample)).dtype != "O":
        yield array
