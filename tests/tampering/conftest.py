import numpy as np
import pytest


@pytest.fixture(scope="session")
def gaussian(tmp_path_factory):
    """Standard normal records in three classes that owe nothing to them."""
    stream, path = np.random.default_rng(0), tmp_path_factory.mktemp("data") / "gaussian.npz"
    x, y = stream.normal(size=(3000, 24)), stream.permutation(3000) % 3
    np.savez(path, x=x.astype(np.float32), y=y)
    return {"path": str(path)}


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """8-bit images of 8 × 8, with ink in about half of the pixels."""
    stream, path = np.random.default_rng(0), tmp_path_factory.mktemp("data") / "pictures.npz"
    x = stream.integers(256, size=(900, 1, 8, 8)) * (stream.random((900, 1, 8, 8)) < 0.45)
    np.savez(path, x=x.astype(np.uint8), y=stream.permutation(900) % 3)
    return {"path": str(path)}


@pytest.fixture
def attack(run, pictures):
    """Play one attack by the server on client 0; keyword arguments replace scenario sections."""

    def played(entry, clients=2, records=24, **sections):
        scenario = {
            "rounds": 6,
            "data": pictures,
            "partition": {"clients": clients, "records_per_client": records},
            "model": {"name": "mlp", "hidden": [48, 8]},
            "training": {"batch_size": 24},
            "attacks": [{"observer": "server", "victim": 0} | entry],
        }
        return run(scenario | sections).attacks[0]

    return played


@pytest.fixture
def model(code):
    """The `model` section for these layers, in which `classes` is the number of outputs."""

    def written(layers):
        source = f"from torch.nn import *\ndef build(shape, classes): return Sequential({layers})"
        return {"factory": code("build", source)}

    return written
