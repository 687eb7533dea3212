"""`.npz` files, IDX folders and factories."""

import gzip
import pickle

import numpy as np
import pytest

from fedpriv.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 3, 6, 5), dtype=np.uint8)
LABELS = np.arange(20) % 2


@pytest.fixture
def npz(tmp_path):
    def write(name="data.npz", **arrays):
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "x", [PIXELS, PIXELS.transpose(0, 2, 3, 1), PIXELS.astype(">i4"), PIXELS / 255]
)
def test_images_in_any_layout(x, load, npz):
    dataset = load(npz(x=x, y=LABELS))
    assert dataset.is_image and dataset.records.x.dtype == np.float32
    np.testing.assert_allclose(dataset.records.x, PIXELS / 255, rtol=1e-6)


def test_plain_features_text_labels_owners_and_persons(load, npz):
    x = np.arange(40.0).reshape(20, 2) * 10
    path = npz(x=x, y=np.array(["s10", "s2"])[LABELS], owner=np.arange(20) // 10 + 7, who=LABELS)
    dataset = load(path, person="who")
    assert not dataset.is_image and dataset.class_names == ("s2", "s10")
    np.testing.assert_array_equal(dataset.records.x, x)
    np.testing.assert_array_equal(dataset.records.y, 1 - LABELS)
    assert dataset.owner_names == ("7", "8") and dataset.person.tolist() == LABELS.tolist()
    assert any("used as they are" in warning for warning in dataset.warnings)


def test_an_archive_s_own_split_is_kept(load, npz):
    path = npz(x_train=PIXELS[:15], y_train=LABELS[:15], x_test=PIXELS[15:], y_test=LABELS[15:])
    dataset = load(path)
    assert dataset.test_rows.tolist() == [15, 16, 17, 18, 19] and not dataset.test_is_random_split


def test_digest_ignores_the_seed_and_the_split_does_not(load, npz):
    first, second = (load(npz(x=PIXELS, y=LABELS), seed=seed) for seed in (0, 1))
    assert first.sha256 == second.sha256 != load(npz(x=PIXELS, y=1 - LABELS)).sha256
    assert first.test_rows.tolist() != second.test_rows.tolist()


def test_sites_of_arrays_share_their_classes(load, npz):
    clients = {
        "a": str(npz("a.npz", x=PIXELS[:10], y=LABELS[:10] + 1)),
        "b": str(npz("b.npz", x=PIXELS[10:], y=LABELS[10:])),
    }
    assert load(clients=clients).records.y.tolist() == [1, 2] * 5 + [0, 1] * 5
    npz("b.npz", x=PIXELS[10:, :1], y=LABELS[10:])
    with pytest.raises(InputError, match="Save them alike"):
        load(clients=clients)


class Marker:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(load, npz, save, tmp_path):
    marker = Marker(tmp_path / "unpickled")
    for path, message in (
        (npz(x=np.array([marker] * 20), y=LABELS), "is pickled"),
        (save(pickle.dumps(marker), "bare.npz"), "not a readable"),
        (save(pickle.dumps(marker), "data.pkl"), "never read"),
    ):
        with pytest.raises(InputError, match=message):
            load(path)
    assert not marker.path.exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS}, "no array 'y'"),
        ({"x": PIXELS, "y": LABELS[1:]}, "there are 20 records"),
        ({"x": PIXELS, "y": LABELS + 0.5}, "0.5 in record 0"),
        ({"x": PIXELS, "y": LABELS * 0}, "two or more"),
        ({"x": np.where(np.arange(20) == 4, np.nan, 1), "y": LABELS}, "NaN.*record 4"),
        ({"x": np.full(20, 1e300), "y": LABELS}, "beyond float32"),
        ({"x": np.zeros(99), "y": np.arange(99)}, "too many to be classes"),
    ],
)
def test_bad_arrays(arrays, message, load, npz):
    with pytest.raises(InputError, match=message):
        load(npz(**arrays))


def test_idx_folder(load, save, as_idx, tmp_path):
    images, labels = PIXELS[:, 0], LABELS.astype(np.uint8)
    save(as_idx(images[:15]), "train-images.idx3-ubyte")
    save(gzip.compress(as_idx(labels[:15])), "train-labels-idx1-ubyte.gz")
    assert load(tmp_path).test_is_random_split
    save(as_idx(images[15:]), "t10k-images-idx3-ubyte")
    with pytest.raises(InputError, match="no test labels"):
        load(tmp_path)
    save(as_idx(labels[15:]), "t10k-labels-idx1-ubyte")
    dataset = load(tmp_path)
    np.testing.assert_allclose(dataset.records.x[:, 0], images / 255, rtol=1e-6)
    assert dataset.test_rows.tolist() == [15, 16, 17, 18, 19]
    save(as_idx(images[15:])[:-1], "t10k-images-idx3-ubyte")
    with pytest.raises(InputError, match="not the size that its header states"):
        load(tmp_path)


FACTORIES = """
import torch
from torch.utils.data import IterableDataset, TensorDataset, random_split

x, y = torch.arange(40.0).reshape(20, 2), torch.arange(20) % 2

class Stream(IterableDataset):
    def __iter__(self):
        buffer = torch.zeros(2)
        return ((buffer.copy_(row), int(label)) for row, label in zip(x, y))

def tensors():
    return TensorDataset(x[:15], y[:15]), TensorDataset(x[15:], y[15:]), ["a", "b", "c"] * 5

def streamed():
    return Stream(), None

def shuffled():
    return random_split(TensorDataset(x, y), [15, 5])

def ragged():
    return [(torch.zeros(2), 0), (torch.zeros(3), 1)], None

def lonely():
    return TensorDataset(x, y)

def broken():
    raise KeyError("scan 7")
"""


def test_factories(load, save):
    file = save(FACTORIES, "mine.py")
    dataset = load(factory=f"{file}:tensors")
    assert dataset.test_rows.tolist() == [15, 16, 17, 18, 19]
    assert dataset.owner.tolist() == [0, 1, 2] * 5 + [-1] * 5
    streamed = load(factory=f"{file}:streamed")
    assert streamed.sha256 == dataset.sha256 and streamed.test_is_random_split
    first, second = (load(factory=f"{file}:shuffled", seed=seed).sha256 for seed in (0, 1))
    assert first == second != dataset.sha256
    for name, message in (("ragged", "record 1"), ("lonely", "train, test"), ("broken", "scan 7")):
        with pytest.raises(InputError, match=rf"data\.factory: .*{message}"):
            load(factory=f"{file}:{name}")
