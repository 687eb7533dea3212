"""Input past a stated limit is refused from its header, before it is unpacked."""

import gzip
import struct
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from fedpriv.data.readers import bounds
from fedpriv.data.tables import delimited, workbook
from fedpriv.errors import InputError


@pytest.fixture
def refused(load):
    def check(path, message="limit", **keys):
        tracemalloc.start()
        try:
            with pytest.raises(InputError, match=message):
                load(path, **keys)
            assert tracemalloc.get_traced_memory()[1] < 30 * 2**20
        finally:
            tracemalloc.stop()

    return check


@pytest.mark.parametrize(("dtype", "shape"), [("u1", (10**6, 10**6)), ("<U100000", (10**6,))])
def test_npz(dtype, shape, refused, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    refused(tmp_path / "a.npz")


def test_idx(refused, save, as_idx, tmp_path):
    save(as_idx(np.zeros(2, np.uint8)), "train-labels-idx1-ubyte")
    save(struct.pack(">HBB3I", 0, 8, 3, 10**6, 999, 999), "train-images-idx3-ubyte.gz")
    refused(tmp_path)
    padded = as_idx(np.zeros((2, 2, 2), np.uint8)) + bytes(2**26)
    save(gzip.compress(padded, 1), "train-images-idx3-ubyte.gz")
    refused(tmp_path, "not the size")


@pytest.mark.parametrize("stated_size", [None, 10])
def test_packed_table(stated_size, refused, save, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_TABLE_BYTES", 2**20)
    packed = gzip.compress(b"1,0\n" * 2**24, 1)
    ending = struct.pack("<I", stated_size) if stated_size else packed[-4:]
    refused(save(packed[:-4] + ending, "a.csv.gz"), label="y")


def test_table_shape(refused, save, monkeypatch, tmp_path):
    refused(save([[f"c{at}" for at in range(10_001)], [0] * 10_001]), "10,000 columns", label="c0")
    monkeypatch.setattr(bounds, "MAX_CELLS", 1000)
    refused(save("a,y\n" + "1,0\n" * 600), "1,000 cells", label="y")
    pq.write_table(pa.table({"a": [1] * 600, "y": [0] * 600}), tmp_path / "a.parquet")
    refused(tmp_path / "a.parquet", "1,000 cells", label="y")


def test_workbook(refused, monkeypatch, tmp_path):
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2**21))
    refused(tmp_path / "a.xlsx", label="y")

    book = openpyxl.Workbook()
    for row in [["a", "y"], *(["x" * 30_000, at % 2] for at in range(100))]:
        book.active.append(row)
    book.save(tmp_path / "b.xlsx")
    refused(tmp_path / "b.xlsx", label="y")


@pytest.mark.parametrize("side", [8000, 100_000])
def test_image(side, refused, save, tmp_path):
    save(f"P5\n{side} {side}\n255\n", "a/1.pgm")
    refused(tmp_path, "limit of 50,000,000 pixels")
    Image.new("L", (2, 2)).save(tmp_path / "a/1.pgm")
    refused(tmp_path, r"smaller data\.image_size", image_size=[10**5, 10**5])
