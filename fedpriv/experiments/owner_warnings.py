"""Where the attacks make the federation smaller than the one that the user will deploy."""

import numpy as np

from fedpriv.federation.experiment import Experiment
from fedpriv.scenario.schema import PartitionConfig


def left_out_warnings(partition: PartitionConfig, experiment: Experiment) -> list[str]:
    """Noise on a sum is shared by the cohort, so its price and proof depend on its size."""
    privacy, left_out = experiment.defences, experiment.split.left_out
    owner = experiment.dataset.owner
    is_asked = partition.clients is not None or isinstance(partition.records_per_client, list)
    is_on_sum = privacy.server_adds_noise or privacy.distributes_noise
    if is_asked or not is_on_sum or owner is None or left_out is None or not len(left_out.rows):
        return []
    clients = len(experiment.sizes)
    owners = clients + len(np.unique(owner[left_out.rows]))
    figures = "noise, ε and accuracy" if privacy.distributes_noise else "noise and accuracy"
    return [
        f"Only {clients:,} of the {owners:,} owners train, since the others are held back for "
        f"attacks on who took part. Cohorts are smaller for it, so the {figures} are not those "
        f"of the whole federation. For its figures, set partition.clients: {owners}."
    ]
