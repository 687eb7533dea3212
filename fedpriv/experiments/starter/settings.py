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
_LEAST_SHARE_OF_A_BATCH = 0.2
_SIZE_MARGIN = 1.03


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
    chosen_owners: int | None = None
    """Where only so many of the owners take part."""
    records_per_client: int | None = None


def choose_settings(dataset: Dataset, config: DataConfig) -> Settings:
    records = len(dataset.train_rows)
    by_owner = dataset.owners_are_sites or (dataset.owner is not None and config.name is None)
    clients = (
        len(dataset.owner_names) if by_owner else min(max(records // _RECORDS_FOR_A_CLIENT, 2), 5)
    )
    sizes = np.array([records // clients])
    if by_owner and dataset.owner is not None:
        sizes = np.unique(dataset.owner[dataset.train_rows], return_counts=True)[1]
    batch_size, steps = choose_batches(sizes, most_steps=4 if dataset.is_image else 10)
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
        steps=steps,
        learning_rate=float(f"{learning_rate:.2g}"),
        clip_norm=float(f"{clip_norm:.2g}"),
        is_small=units / max(len(dataset.class_names), 2) < _UNITS_TO_LEARN_A_CLASS,
        delta=min(1e-5, 10.0 ** -math.ceil(math.log10(records))),
    )


def choose_batches(sizes: np.ndarray, most_steps: int) -> tuple[int, int]:
    """A batch size, and the steps for about one pass over a client of the mean size.

    Without DP-SGD, a pass ends with the records that are left over, at the full learning rate. A
    step on a few records would spoil that model, and flatter every defence beside it. So this is
    the choice nearest to four batches a pass that leaves no client a small one, or else the best.
    """
    mean = float(sizes.mean())
    usual = min(max(int(mean) // 4, 1), 256)
    # Another seed may deal a client a few more records.
    possible = np.concatenate([sizes, (sizes * _SIZE_MARGIN).astype(int)])

    def smallest_share(choice: tuple[int, int]) -> float:
        batch, steps = choice
        left = possible[(batch < possible) & (possible < batch * steps)] % batch
        return min(float(left[left > 0].min(initial=batch)) / batch, _LEAST_SHARE_OF_A_BATCH)

    near = sorted(range(usual - usual // 4, usual + usual // 4 + 1), key=lambda b: abs(b - usual))
    choices = [
        (batch, min(max(whole(mean / batch), 1), most_steps))
        for batch in near
        for whole in (math.ceil, math.floor)
    ]
    return max(choices, key=smallest_share)


def _curvature(dataset: Dataset) -> float:
    """The largest eigenvalue of the features' second moment, with the bias.

    It is taken from the test split, so that no training record shapes the settings.
    """
    rows = dataset.test_rows[:: len(dataset.test_rows) // _ROWS_FOR_CURVATURE + 1]
    x = np.column_stack([dataset.records.x[rows].reshape(len(rows), -1), np.ones(len(rows))])
    smaller = x.T @ x if x.shape[1] < len(x) else x @ x.T
    return float(np.linalg.eigvalsh(smaller)[-1]) / len(rows)
