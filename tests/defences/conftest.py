from pathlib import Path

import pytest
from safetensors.torch import load_file

from fedpriv.experiments.from_scenario import prepare
from fedpriv.scenario import load_scenario

OWN = Path(__file__).with_name("own.py")
EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = {"TopK": "top_k.py", "FedBN": "fedbn.py", "Pruning": "pruning.py"}


@pytest.fixture
def defence():
    """The `privacy.defence` for one of the examples, or a class in own.py."""

    def section(name, **options):
        file = EXAMPLES / FILES[name] if name in FILES else OWN
        return {"factory": f"{file}:{name}", "options": options}

    return section


@pytest.fixture
def normalised():
    return {"factory": f"{OWN}:normalised"}


@pytest.fixture
def prepared():
    return lambda scenario: prepare(load_scenario(scenario))


@pytest.fixture
def saved():
    return lambda results: load_file(results.folder / "model.safetensors")
