import itertools
import os

import numpy as np
import pytest

import fedpriv

os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    if not os.environ.get("FEDPRIV_DATA"):
        for item in items:
            if item.get_closest_marker("large_data"):
                item.add_marker(pytest.mark.skip(reason="FEDPRIV_DATA is not set"))


@pytest.fixture
def run(tmp_path):
    """Simulate a scenario in a new folder, on one worker and without the HTML report."""
    numbers = itertools.count()

    def simulate(scenario, **arguments):
        defaults = {"out": tmp_path / f"run-{next(numbers)}", "workers": 1, "report": False}
        return fedpriv.simulate(scenario, **defaults | arguments)

    return simulate


@pytest.fixture
def blobs(tmp_path):
    """Write made-up records, one Gaussian cloud a class, and return the file's path."""
    numbers = itertools.count()

    def write(records=400, features=8, classes=3, owners=None, seed=0):
        generator = np.random.default_rng(seed)
        y = generator.permutation(records) % classes
        x = generator.normal(size=(classes, features))[y]
        x += generator.normal(size=(records, features))
        extra = {"owner": generator.permutation(records) % owners} if owners else {}
        path = tmp_path / f"blobs-{next(numbers)}.npz"
        np.savez(path, x=x.astype(np.float32), y=y, **extra)
        return str(path)

    return write
