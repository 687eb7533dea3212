"""Choose a model and training settings that finish soon and learn under the noise."""

import math
from dataclasses import dataclass

import numpy as np

from fedpriv.data import Dataset
from fedpriv.scenario.schema import DataConfig
from fedpriv.tasks import Regression

_RECORDS_FOR_A_CLIENT = 1000
_UNITS_TO_LEARN_A_CLASS = 30
_LARGEST_CLIP_NORM = 8.0
_ROWS_FOR_CURVATURE = 1000


@dataclass(frozen=True, kw_only=True)
class Settings:
    by_owner: bool
    clients: int
    model: str
    batch_size: int
    steps: int
    learning_rate: float
    clip_norm: float
    delta: float
    is_small: bool


def choose_settings(dataset: Dataset, config: DataConfig) -> Settings:
    records = len(dataset.train_rows)
    by_owner = dataset.owners_are_sites or (dataset.owner is not None and config.name is None)
    clients = (
        len(dataset.owner_names) if by_owner else min(max(records // _RECORDS_FOR_A_CLIENT, 2), 5)
    )
    batch_size = min(max(records // clients // 4, 1), 256)
    # A smaller batch averages less of the noise away. The divisor is near the norm of an unclipped
    # gradient, so that the same rate also works without DP-SGD.
    learning_rate = math.sqrt(batch_size / 256) / (4 if dataset.is_image else 2)
    is_regression = isinstance(dataset.task, Regression)
    if dataset.columns or (is_regression and not dataset.is_image):
        # Above this, plain gradient descent swings, or with squared errors diverges.
        learning_rate = min(learning_rate, (0.7 if is_regression else 3) / _curvature(dataset))
    # A person's gradient is the sum over their records, and a batch holds fewer persons.
    units = len(np.unique(dataset.unit[dataset.train_rows]))
    units_in_a_batch = batch_size * units / records
    longest_step = min(math.sqrt(units_in_a_batch / 256), units_in_a_batch / 60)
    clip_norm = min(longest_step / learning_rate, _LARGEST_CLIP_NORM) * records / units
    return Settings(
        by_owner=by_owner,
        clients=clients,
        model="shokri_cnn" if dataset.is_image else "linear" if dataset.columns else "mlp",
        batch_size=batch_size,
        steps=min(math.ceil(records / clients / batch_size), 4 if dataset.is_image else 10),
        learning_rate=float(f"{learning_rate:.2g}"),
        clip_norm=float(f"{clip_norm:.2g}"),
        is_small=units / max(len(dataset.class_names), 2) < _UNITS_TO_LEARN_A_CLASS,
        delta=min(1e-5, 10.0 ** -math.ceil(math.log10(records))),
    )


def _curvature(dataset: Dataset) -> float:
    """The largest eigenvalue of the features' second moment, with the bias.

    It is taken from the test split, so that no training record shapes the settings.
    """
    rows = dataset.test_rows[:: len(dataset.test_rows) // _ROWS_FOR_CURVATURE + 1]
    x = np.column_stack([dataset.records.x[rows].reshape(len(rows), -1), np.ones(len(rows))])
    smaller = x.T @ x if x.shape[1] < len(x) else x @ x.T
    return float(np.linalg.eigvalsh(smaller)[-1]) / len(rows)
