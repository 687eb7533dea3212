"""PyTorch Datasets from the user's own function."""

from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import IterableDataset, TensorDataset

from fedpriv.data.readers.arrays import LabelReader, as_features, as_labels
from fedpriv.data.readers.bounds import require_values
from fedpriv.data.readers.source import Coded, ReadError, Source
from fedpriv.streams import Streams
from fedpriv.usercode import load_factory

_CONTRACT = "Return (train, test) or (train, test, owners), where test may be None."


def read_factory(spec: str, read_labels: LabelReader = as_labels) -> Source:
    """Each record is read once, so a random transform is applied once."""
    name = spec.rpartition(":")[2]
    # The same draws whatever the seed, so that the seed does not change the data.
    with Streams.from_seed(0).as_global("data factory"):
        function = load_factory(spec, "data.factory")
        try:
            returned = function()
            if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
                raise ReadError(f"{name}() returned {type(returned).__name__}. {_CONTRACT}")
            train, test, owners = (*returned, None)[:3]
            parts = [_read(train, f"the training set of {name}()", read_labels)]
            if test is not None:
                parts.append(_read(test, f"the test set of {name}()", read_labels))
            owners = None if owners is None else _array(owners)
        except ReadError:
            raise
        except Exception as error:
            raise ReadError(
                f"{spec} or its Dataset raised {type(error).__name__}: {error}"
            ) from error

    (train_x, _), (last_x, _) = parts[0], parts[-1]
    if train_x.shape[1:] != last_x.shape[1:] or (train_x.dtype == "u1") != (last_x.dtype == "u1"):
        raise ReadError(
            f"training records are {train_x.dtype} of shape {train_x.shape[1:]}, and test records "
            f"{last_x.dtype} of shape {last_x.shape[1:]}. Give both the same transforms."
        )
    x, is_image = as_features(np.concatenate([x for x, _ in parts]), f"{name}()")
    return Source(
        x=x,
        labels=Coded.join([labels for _, labels in parts]).in_order(),
        is_image=is_image,
        is_test=np.arange(len(x)) >= len(train_x) if parts[1:] else None,
        owners=None if owners is None else _owners(owners, len(train_x), len(x), name),
    )


def _read(dataset: Any, what: str, read_labels: LabelReader) -> tuple[np.ndarray, Coded]:
    if type(dataset) is TensorDataset and len(dataset.tensors) == 2:
        x, y = map(_array, dataset.tensors)
        return x, read_labels(y, len(x), f"the labels of {what}")
    features: list[np.ndarray] = []
    labels = []
    for row, item in enumerate(_items(dataset, what)):
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise ReadError(
                f"record {row} of {what} is a {type(item).__name__}, not a pair. "
                "Make each record (features, label)."
            )
        # A copy, since a Dataset may reuse its buffer.
        features.append(_array(item[0]).copy())
        labels.append(_array(item[1]).copy())
        if features[row].shape != features[0].shape or labels[row].shape != labels[0].shape:
            raise ReadError(
                f"record {row} of {what} has shape {features[row].shape}, and record 0 has "
                f"{features[0].shape}, or their labels differ in shape. Give all one shape."
            )
        records = len(dataset) if isinstance(dataset, Sized) else row + 1
        require_values((records, *features[0].shape), what)
    if not features:
        raise ReadError(f"{what} is empty. {_CONTRACT}")
    return np.stack(features), read_labels(np.stack(labels), len(labels), f"the labels of {what}")


def _items(dataset: Any, what: str) -> Iterator[Any]:
    if isinstance(dataset, IterableDataset):
        return iter(dataset)
    if not isinstance(dataset, Sized) or not hasattr(dataset, "__getitem__"):
        raise ReadError(f"{what} is a {type(dataset).__name__}, not a Dataset. {_CONTRACT}")
    return map(dataset.__getitem__, range(len(dataset)))


def _array(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        return (value.float() if value.is_floating_point() else value).numpy(force=True)
    if isinstance(value, tuple | list) and any(isinstance(each, Tensor) for each in value):
        value = [_array(each) for each in value]
    array = np.asarray(value)
    # pandas keeps texts as objects.
    is_text = array.dtype == object and all(isinstance(each, str) for each in array.flat)
    return array.astype(str) if is_text else array


def _owners(values: np.ndarray, train: int, total: int, name: str) -> Coded:
    """One for each training record, or for each training and test record."""
    given = total if values.shape[:1] == (total,) else train
    owners = as_labels(values, given, f"the owners of {name}()")
    return Coded(np.append(owners.codes, np.full(total - given, -1)), owners.names)
