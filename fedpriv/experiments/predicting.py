"""What a finished run's model says of each record, in the outcome's own units."""

from pathlib import Path

import numpy as np

from fedpriv.data.loading import load_dataset
from fedpriv.errors import InputError
from fedpriv.models import build_network
from fedpriv.models.pretrained import tokenizer_loader
from fedpriv.results import load_results
from fedpriv.scenario import load_scenario
from fedpriv.scenario.overrides import Overrides
from fedpriv.streams import Streams

_OWN_COLUMNS = ("record", "is_test")


def predict(folder: str | Path, *, overrides: Overrides = ()) -> dict[str, np.ndarray]:
    """Columns with a row for each record of the run's data, which has to be where it was.

    `record` is the number that the run's other files use, and `is_test` marks the test split.
    The task's predictions follow. `pandas.DataFrame` takes the result as it is.
    `overrides` give again what the run was passed from Python, or the data's new place.
    """
    results = load_results(folder)
    scenario = load_scenario(Path(folder) / "scenario.yaml", overrides)
    streams = Streams.from_seed(scenario.seed)
    model = scenario.model.model_copy(update={"weights": str(Path(folder) / "model.safetensors")})
    dataset = load_dataset(scenario.data, streams.child("data"), (), tokenizer_loader(model))
    if dataset.sha256 != results.data.sha256:
        raise InputError(
            f"{folder}: the data have changed since this run, so its model may no longer fit "
            "their encoding. Restore the data, or run the scenario again."
        )
    task = dataset.task
    network = build_network(
        model, dataset.input_shape, task.outputs, streams.child("model"), "cpu", task
    )
    outputs = network.logits(dataset.records.x)
    if task.has_classes:
        found = dict(zip(dataset.class_names, outputs.double().softmax(1).numpy().T, strict=True))
    else:
        found = task.predictions(outputs.numpy())
    records = np.arange(len(outputs))
    own = dict(zip(_OWN_COLUMNS, (records, np.isin(records, dataset.test_rows)), strict=True))
    return own | {f"predicted {k}" if k in own else k: values for k, values in found.items()}
