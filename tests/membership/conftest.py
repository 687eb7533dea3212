import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def memorised(tmp_path):
    """A scenario whose labels are random, so that all the model can do is memorise."""
    stream = np.random.default_rng(1)
    path = tmp_path / "random-labels.npz"
    x = stream.normal(size=(900, 24)).astype(np.float32)
    np.savez(path, x=x, y=stream.integers(6, size=900))
    return {
        "rounds": 6,
        "data": {"path": str(path)},
        "partition": {"clients": 2, "records_per_client": 150},
        "model": {"name": "mlp", "hidden": [64]},
        "training": {"learning_rate": 0.3, "batch_size": 50, "epochs": 8},
    }


@pytest.fixture
def patients(tmp_path):
    """A scenario on a table: 300 patients with one to four visits each, at three sites."""
    stream = np.random.default_rng(2)
    patient = np.repeat(np.arange(300), stream.integers(1, 5, size=300))
    measures = stream.normal(size=(300, 12))[patient] + stream.normal(0, 0.3, (len(patient), 12))
    table = pd.DataFrame(measures.round(3)).add_prefix("measure_")
    table["blood_group"] = stream.choice(["A", "B", "AB", "O"], size=300)[patient]
    table["patient"] = [f"p{number}" for number in patient]
    table["site"] = [f"s{number % 3}" for number in patient]
    table["outcome"] = stream.choice(["home", "ward", "theatre"], size=300)[patient]
    table.to_csv(path := tmp_path / "patients.csv", index=False)
    return {
        "rounds": 5,
        "data": {"path": str(path), "label": "outcome", "person": "patient", "owner": "site"},
        "model": {"name": "mlp", "hidden": [64]},
        "training": {"learning_rate": 0.2, "batch_size": 32, "epochs": 4},
    }


@pytest.fixture
def table_of():
    """Read one of an attack's saved tables."""
    return lambda results, name, attack=0: pd.read_csv(
        results.folder / results.attacks[attack].files[name]
    )
