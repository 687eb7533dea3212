"""Broken files give usable records or an InputError, never a traceback."""

import gzip
import io
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from fedpriv.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FEDPRIV_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=3
)
ODD_CELLS = [
    *("", "?", "-", ".", "0", "-0", "1,234", "1.234", "1 234,5", "(5)", "5-", "1e308", "-1e308"),
    *(
        "1e-320",
        "inf",
        "9" * 400,
        "5 kg",
        "$5",
        "5%",
        "٣",
        "²",
        "１",
        "Total",
        "y",
        '"',
        "\n",
        "\0",
    ),
    *("2024-02-30", "0001-01-01", "9999-12-31 23:59", "01/02/2024", "2024-01-01T00:00+25:00"),
]
CELLS = st.sampled_from(ODD_CELLS) | st.text(max_size=4)


def edited(content, edits):
    for place, removed, added in edits:
        at = int(place * len(content))
        content = content[:at] + added + content[at + removed :]
    return content


@pytest.fixture
def survives(load):
    def check(path, **keys):
        try:
            dataset = load(path, **keys)
        except InputError as error:
            assert str(error).startswith("data.")
        else:
            assert dataset.records.x.dtype == np.float32 and np.isfinite(dataset.records.x).all()
            assert (
                0 <= dataset.records.y.min() <= dataset.records.y.max() < len(dataset.class_names)
            )
            assert len(dataset.train_rows) and len(dataset.test_rows)

    return check


@pytest.fixture(scope="module")
def samples(patients, as_csv, as_idx):
    text = as_csv(patients(12))
    frame = pd.read_csv(io.StringIO(text))
    pixels = np.arange(12 * 16, dtype=np.uint8).reshape(12, 4, 4)
    writers = {
        "a.parquet": frame.to_parquet,
        "a.xlsx": lambda out: frame.to_excel(out, index=False),
        "a.npz": lambda out: np.savez(out, x=pixels, outcome=np.arange(12) % 2),
        **{
            f"a/1.{kind}": lambda out, kind=kind: Image.fromarray(pixels[0]).save(out, kind)
            for kind in ("png", "jpeg", "tiff")
        },
    }
    found = {
        "a.csv": text.encode(),
        "utf16.csv": text.encode("utf-16"),
        "a.csv.gz": gzip.compress(text.encode(), mtime=0),
        "train-images-idx3-ubyte": as_idx(pixels),
    }
    for name, write in writers.items():
        write(out := io.BytesIO())
        found[name] = out.getvalue()
    return found


@pytest.mark.parametrize("name", ["a.csv", "utf16.csv", "a.csv.gz", "a.parquet", "a.npz"])
@seeded
@given(edits=EDITS)
def test_damaged_files(name, edits, samples, save, survives):
    survives(save(edited(samples[name], edits), name), label="outcome")


@pytest.mark.parametrize(
    ("name", "member"), [("a.xlsx", "xl/worksheets/sheet1.xml"), ("a.npz", "x.npy")]
)
@seeded
@given(edits=EDITS)
def test_damage_inside_a_sound_archive(name, member, edits, samples, survives, tmp_path):
    with (
        zipfile.ZipFile(io.BytesIO(samples[name])) as old,
        zipfile.ZipFile(tmp_path / name, "w") as new,
    ):
        for each in old.namelist():
            new.writestr(each, edited(old.read(each), edits if each == member else []))
    survives(tmp_path / name, label="outcome")


@pytest.mark.parametrize("name", ["a/1.png", "a/1.jpeg", "a/1.tiff", "train-images-idx3-ubyte"])
@seeded
@given(edits=EDITS)
def test_damaged_folders(name, edits, samples, as_idx, save, survives, tmp_path):
    save(edited(samples[name], edits), name)
    if name.startswith("train"):
        save(as_idx(np.arange(12, dtype=np.uint8) % 2), "train-labels-idx1-ubyte")
    else:
        save(samples["a/1.png"], "b/1.png")
    survives(tmp_path, **{} if name.startswith("train") else {"image_size": [4, 4]})


@settings(seeded, max_examples=4 * seeded.max_examples)
@given(
    columns=st.lists(st.lists(CELLS, min_size=1, max_size=3), min_size=1, max_size=2),
    labels=st.just(["a", "b"]) | st.lists(CELLS, min_size=2, max_size=3),
    names=st.just(["c", "d"]) | st.lists(CELLS, min_size=2, max_size=2),
    keys=st.sampled_from(
        [{}, {}, {"person": "c"}, {"owner": "c"}, {"ranges": {"c": [0, 1e-320]}}, {"decimal": ","}]
    ),
)
def test_odd_cells(columns, labels, names, keys, save, survives):
    rows = [[values[at % len(values)] for values in (*columns, labels)] for at in range(15)]
    survives(save([[*names[: len(columns)], "y"], *rows]), label="y", **keys)


@seeded
@given(
    x=arrays.arrays(
        arrays.scalar_dtypes(),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0).map(lambda shape: (4, *shape)),
    ),
    y=st.just(np.arange(4) % 2) | arrays.arrays(arrays.scalar_dtypes(), st.sampled_from([(), 4])),
)
def test_odd_arrays(x, y, survives, tmp_path):
    np.savez(tmp_path / "a.npz", x=x, y=y)
    survives(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["nothing.csv", "a\0b", "x" * 5000, "."])
def test_odd_paths(name, load, tmp_path):
    with pytest.raises(InputError, match=r"^data\.path: "):
        load(tmp_path / name)
