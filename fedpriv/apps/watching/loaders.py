"""Watch the app's DataLoaders and Datasets, and the function that `--data` names."""

import copy
import importlib
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np
import torch
from opacus.utils.batch_memory_manager import BatchSplittingSampler
from opacus.utils.uniform_sampler import UniformWithReplacementSampler
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter

from fedpriv.apps.isolation import beat
from fedpriv.apps.watching.observations import Batch
from fedpriv.apps.watching.patching import around
from fedpriv.apps.watching.sources import Selection
from fedpriv.apps.watching.watcher import Watcher
from fedpriv.errors import InputError


def watch_loaders(watcher: Watcher) -> None:
    @around(TensorDataset, "__init__")
    def tensors(original: Any, self: TensorDataset, *args: Any) -> None:
        original(self, *args)
        watcher.select(self)

    def subclassed(kind: type, **keywords: Any) -> None:
        """The app's own Dataset is changed as soon as it is built, before anything reads it."""
        super(Dataset, kind).__init_subclass__(**keywords)  # type: ignore[misc]
        code = getattr(vars(kind).get("__init__"), "__code__", None)
        if code and watcher.owns(code.co_filename):

            @around(kind, "__init__")
            def own(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
                original(self, *args, **kwargs)
                if type(self).__init__ is vars(kind)["__init__"]:
                    watcher.select(self)

    Dataset.__init_subclass__ = classmethod(subclassed)  # type: ignore[assignment, method-assign]

    @around(DataLoader, "__init__")
    def built(original: Any, self: DataLoader[Any], *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _selection_of(watcher, self)

    @around(DataLoader, "__iter__")
    def iterate(original: Any, self: DataLoader[Any]) -> Any:
        # Workers would fetch out of the watcher's sight. They do not change which rows are drawn.
        self.num_workers, self.timeout, self.pin_memory = 0, 0, False
        batches: Any = _SingleProcessDataLoaderIter(self)
        if not watcher.is_paused and (selection := _selection_of(watcher, self)):
            _watch_fetcher(watcher, batches._dataset_fetcher, selection, _poisson_rate(self))
        return batches


def watch_named_data(watcher: Watcher, name: str) -> None:
    """Treat whatever `module:function` returns as records. Call this before the app's import."""
    module_name, _, function = name.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"--data: the app has no module {module_name!r}. Check it.") from None
    if not callable(getattr(module, function, None)):
        raise InputError(f"--data: {module_name} has no function {function!r}. Check it.")

    @around(module, function)
    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = original(*args, **kwargs)
        found = [_named_selection(watcher, each) for each in _datasets_in(loaded)]
        if not any(found):
            raise InputError(
                f"--data: {name} returned a {type(loaded).__name__}. It has to return DataLoaders, "
                "Datasets, or tensors or arrays with one row for each record."
            )
        for selection in filter(None, found):
            selection.source.is_named = True
        return loaded


def _named_selection(watcher: Watcher, data: Any) -> Selection | None:
    if isinstance(data, DataLoader):
        return _selection_of(watcher, data)
    # A function that caches its arrays returns the same ones again, which must not change twice.
    return watcher.select(watcher.arrays_as_dataset(data) if isinstance(data, list) else data)


def _datasets_in(loaded: Any) -> Iterator[Any]:
    """Loaders, datasets, and lists of arrays that have one length."""
    if isinstance(loaded, Mapping):
        loaded = tuple(loaded.values())
    items = loaded if isinstance(loaded, tuple | list) else [loaded]
    arrays = [each for each in items if isinstance(each, np.ndarray | torch.Tensor) and each.ndim]
    for _, equal in groupby(sorted(arrays, key=len, reverse=True), len):
        columns = list(equal)
        # Features start a new dataset, as in x_train, y_train, x_test, y_test.
        starts = [i for i, each in enumerate(columns) if each.shape == columns[0].shape]
        if len(columns) % len(starts) or len(starts) == len(columns):
            starts = [0]
        is_interleaved = starts == list(range(len(starts)))
        for number, start in enumerate(starts):
            step = len(columns) // len(starts)
            yield columns[number :: len(starts)] if is_interleaved else columns[start:][:step]
    for each in items:
        if isinstance(each, tuple | Mapping) or (isinstance(each, list) and len(each) < 10):
            yield from _datasets_in(each)
        elif isinstance(each, DataLoader | Dataset):
            yield each


def _selection_of(watcher: Watcher, loader: DataLoader[Any]) -> Selection | None:
    return watcher.select(loader.dataset, loader.collate_fn if loader.batch_sampler else None)


def _poisson_rate(loader: DataLoader[Any]) -> float | None:
    sampler: Any = loader.batch_sampler
    if type(sampler) is BatchSplittingSampler:
        sampler = sampler.sampler
    return sampler.sample_rate if type(sampler) is UniformWithReplacementSampler else None


def _watch_fetcher(
    watcher: Watcher, fetcher: Any, selection: Selection, sample_rate: float | None
) -> None:
    source, place = selection.source, watcher.place()

    @around(fetcher, "fetch")
    def fetch(original: Any, indices: Any) -> Any:
        beat()
        with watcher.busy():
            fetched = original(indices)
        rows = selection.rows[np.asarray(indices, dtype=np.int64).ravel()]
        if source.changes:
            fetched = copy.deepcopy(fetched)  # it may be the dataset's own memory
            source.change_batch(fetched, rows)
        batch = Batch(
            source=source.key,
            rows=rows,
            population=len(selection.rows),
            sample_rate=sample_rate,
            place=place,
        )
        watcher.fetched(batch)
        return fetched
