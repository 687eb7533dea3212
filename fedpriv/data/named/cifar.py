"""CIFAR-100 from its binary archive, which needs no unpickling, and its principal components."""

import io
import tarfile
from pathlib import PurePosixPath

import numpy as np

from fedpriv.data.named import published
from fedpriv.data.named.download import fetch, own_copy
from fedpriv.data.readers.npz import read_npz
from fedpriv.data.readers.source import Coded, Source
from fedpriv.environment import cache_folder
from fedpriv.storage import write_atomically
from fedpriv.streams import Streams

_COMPONENTS = 50
_FITTING_SHARE = 0.4
_PCA_FILE = "cifar100-pca50.npz"


def read_cifar100() -> Source:
    parts = {}
    with tarfile.open(fileobj=io.BytesIO(fetch(published.CIFAR100)), mode="r|gz") as archive:
        for member in archive:
            if file := archive.extractfile(member):
                parts[PurePosixPath(member.name).name] = file.read()
    # A record is its coarse class, its fine class, and three planes of 32 × 32 pixels.
    train, test = (
        np.frombuffer(parts[name], np.uint8).reshape(-1, 2 + 3 * 32 * 32)
        for name in ("train.bin", "test.bin")
    )
    return Source(
        x=np.concatenate([train[:, 2:], test[:, 2:]]).reshape(-1, 3, 32, 32),
        labels=Coded.of(np.concatenate([train[:, 1], test[:, 1]])),
        is_image=True,
        is_test=np.arange(len(train) + len(test)) >= len(train),
    )


def read_cifar100_pca50() -> Source:
    path = own_copy(_PCA_FILE) or cache_folder() / _PCA_FILE
    if not path.exists():
        images = read_cifar100()
        rows = np.flatnonzero(~np.asarray(images.is_test))
        rows = Streams.from_seed(0).numpy("cifar100-pca50").permutation(rows)
        fitting, kept = np.split(rows, [round(_FITTING_SHARE * len(rows))])
        pixels = images.x.reshape(len(images.x), -1)
        content = io.BytesIO()
        x = principal_components(pixels[fitting], pixels[kept], _COMPONENTS)
        np.savez(content, x=x, y=images.labels.codes[kept])
        write_atomically(path, content.getvalue())
    return read_npz(path)


def principal_components(fitting: np.ndarray, records: np.ndarray, count: int) -> np.ndarray:
    """Project the records on axes that other records gave, and scale each to unit length."""
    from scipy.sparse.linalg import svds

    mean = fitting.mean(axis=0).astype(np.float32)
    start = np.ones(min(fitting.shape), dtype=np.float32)
    _, strengths, axes = svds(fitting - mean, k=count, v0=start)
    axes = axes[np.argsort(-strengths)]
    # The solver may return an axis or its negative.
    axes *= np.sign(axes[np.arange(count), np.abs(axes).argmax(axis=1)])[:, None]
    projected = (records - mean) @ axes.T
    return projected / np.linalg.norm(projected, axis=1, keepdims=True)
