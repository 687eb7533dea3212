"""Choose a model and training settings that finish soon and learn under the noise."""

import math
from dataclasses import dataclass

from fedpriv.data import Dataset
from fedpriv.scenario.schema import DataConfig

_RECORDS_FOR_A_CLIENT = 1000
_RECORDS_TO_LEARN_A_CLASS = 30


@dataclass(frozen=True, kw_only=True)
class Settings:
    by_owner: bool
    clients: int
    model: str
    rounds: int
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
    # Near the norm of an unclipped gradient, so that the same rate also works without DP-SGD.
    clip_norm = 4.0 if dataset.is_image else 2.0
    return Settings(
        by_owner=by_owner,
        clients=clients,
        model="shokri_cnn" if dataset.is_image else "linear",
        rounds=10,
        batch_size=batch_size,
        steps=min(math.ceil(records / clients / batch_size), 4 if dataset.is_image else 10),
        # A smaller batch averages less of the noise away.
        learning_rate=float(f"{math.sqrt(batch_size / 256) / clip_norm:.2g}"),
        clip_norm=clip_norm,
        is_small=records / max(len(dataset.class_names), 1) < _RECORDS_TO_LEARN_A_CLASS,
        delta=min(1e-5, 10.0 ** -math.ceil(math.log10(records))),
    )
