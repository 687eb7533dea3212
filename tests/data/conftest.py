import csv
import io
import struct

import numpy as np
import pytest

from fedpriv.data import load_dataset
from fedpriv.scenario.schema import DataConfig
from fedpriv.streams import Streams


@pytest.fixture(scope="session")
def load():
    def load_(path=None, *, seed=0, **keys):
        config = DataConfig(**keys, path=None if path is None else str(path))
        return load_dataset(config, Streams.from_seed(seed))

    return load_


@pytest.fixture(scope="session")
def as_csv():
    def text(rows, **dialect):
        out = io.StringIO()
        csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows(rows)
        return out.getvalue()

    return text


@pytest.fixture
def save(tmp_path, as_csv):
    """Write rows, text or bytes to a file."""

    def save_(content, name="table.csv"):
        content = as_csv(content) if isinstance(content, list) else content
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save_


@pytest.fixture(scope="session")
def patients():
    """A made-up table as rows of text: a header, then the records."""

    def rows(count=60, seed=0):
        draw = np.random.default_rng(seed)
        return [["age", "town", "dose", "outcome"]] + [
            [
                "" if row % 7 == 3 else str(draw.integers(20, 90)),
                "" if row % 11 == 5 else str(draw.choice(["Zürich", "Köln", "São Paulo"])),
                f"{draw.uniform(-500, 9000):.2f}",
                str(draw.choice(["ill", "well"])),
            ]
            for row in range(count)
        ]

    return rows


@pytest.fixture(scope="session")
def as_idx():
    def content(array):
        kind = {"uint8": 0x08, "int32": 0x0C}[array.dtype.name]
        header = struct.pack(f">HBB{array.ndim}I", 0, kind, array.ndim, *array.shape)
        return header + array.astype(array.dtype.newbyteorder(">")).tobytes()

    return content
