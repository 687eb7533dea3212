from pathlib import Path

import numpy as np
import pytest

from fedpriv.usercode import load_factory

TRANSFORMS = Path(__file__).with_name("transforms.py")


@pytest.fixture
def defence():
    """The `privacy.transform` for a factory in transforms.py, or for its transforms joined by +."""

    def section(names, key=0):
        if names in ("dense_rotation", "numpy_rotation", "own_generator", "three_layers"):
            return {"factory": f"{TRANSFORMS}:{names}"}
        options = {"names": names.split("+"), "key": key}
        return {"factory": f"{TRANSFORMS}:chain", "options": options}

    return section


@pytest.fixture
def invertible():
    return load_factory(f"{TRANSFORMS}:invertible_names", "tests")()


@pytest.fixture
def undoing_server():
    return {"factory": f"{TRANSFORMS}:UndoLayers"}


@pytest.fixture
def memorised(tmp_path):
    """Labels that can only be learnt by heart, of enough records to earn `not_detected`."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(7000, 40)).astype(np.float32)
    np.savez(tmp_path / "noise.npz", x=x, y=np.arange(len(x)) % 10)

    def scenario(transform=None, observers=("server",), secure=False, **sections):
        return {
            "rounds": 2,
            "data": {"path": str(tmp_path / "noise.npz")},
            "partition": {"clients": 2, "records_per_client": 1800},
            "model": {"name": "mlp", "hidden": [32]},
            "training": {"learning_rate": 0.5, "batch_size": 300, "epochs": 3},
            "privacy": {"transform": transform, "secure_aggregation": secure},
            "attacks": [{"name": "membership", "observer": each} for each in observers],
        } | sections

    return scenario
