"""From a scenario's `data` section to a Dataset."""

import hashlib
from pathlib import Path

import numpy as np

from fedpriv.data.dataset import Dataset
from fedpriv.data.holdout import cut_test_split
from fedpriv.data.named import read_named
from fedpriv.data.npz import read_npz
from fedpriv.data.source import ReadError
from fedpriv.errors import InputError
from fedpriv.records import Records
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams


def load_dataset(config: DataConfig, streams: Streams) -> Dataset:
    try:
        source = read_named(config.name) if config.name else read_npz(Path(str(config.path)))
    except (ReadError, OSError) as error:
        raise InputError(f"data: {error}") from None
    x, y = source.x, source.labels.codes
    owner = None if source.owners is None else source.owners.codes
    is_test = source.is_test
    if is_test is None:
        strata = y if owner is None else owner * len(source.labels.names) + y
        is_test = cut_test_split(strata, None, config.test_fraction, streams.numpy("test split"))
    digest = hashlib.sha256(x.data)
    digest.update(y.data)
    if x.dtype == np.uint8:
        x = np.divide(x, np.float32(255), dtype=np.float32)
    return Dataset(
        records=Records(x, y),
        train_rows=np.flatnonzero(~is_test),
        test_rows=np.flatnonzero(is_test),
        test_is_random_split=source.is_test is None,
        class_names=source.labels.names,
        sha256=digest.hexdigest(),
        is_image=source.is_image,
        owner=owner,
        owner_names=() if source.owners is None else source.owners.names,
        class_is_person=source.class_is_person,
    )
