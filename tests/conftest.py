import itertools
import os
import textwrap

import numpy as np
import pytest

import fedpriv

os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _no_real_downloads(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDPRIV_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FEDPRIV_MIRROR", "file:///nonexistent")
        yield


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


@pytest.fixture
def small(blobs):
    """A quick scenario on made-up records; keyword arguments replace its sections."""
    path = blobs(records=1000)

    def scenario(**sections):
        return {
            "rounds": 3,
            "data": {"path": path},
            "partition": {"clients": 4, "records_per_client": [60, 100, 140, 100]},
            "model": {"name": "mlp", "hidden": [8]},
            "training": {"learning_rate": 0.1, "batch_size": 20},
        } | sections

    return scenario


@pytest.fixture
def code(tmp_path):
    """Write a user's Python file, and return the `file.py:name` that refers to it."""

    def write(name, source):
        path = tmp_path / f"{name.lower()}.py"
        path.write_text(textwrap.dedent(source))
        return f"{path}:{name}"

    return write
