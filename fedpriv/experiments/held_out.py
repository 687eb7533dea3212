"""An experiment's test records, with the persons, sites and subgroups that they belong to."""

import hashlib

import numpy as np

from fedpriv.federation.experiment import Experiment
from fedpriv.scenario.schema import EvaluationConfig
from fedpriv.utility.assessment import HeldOut, Subset


def held_out(experiment: Experiment, config: EvaluationConfig) -> HeldOut:
    dataset, split, rows = experiment.dataset, experiment.split, experiment.dataset.test_rows
    sites = []
    if split.owners is not None and dataset.owner is not None:
        owner = dataset.owner[rows]
        sites = [
            Subset(name, np.flatnonzero(owner == number))
            for name, number in zip(split.names, split.owners, strict=True)
        ]
    own_records = any(len(site.rows) for site in sites)
    if not own_records:
        every = np.arange(len(rows))
        sites = [Subset(name, every) for name in split.names if config.alone]
    groups = [
        Subset(name, np.flatnonzero(values.codes[rows] == code), column)
        for column, values in dataset.groups.items()
        for code, name in enumerate(values.names)
    ]
    return HeldOut(
        targets=experiment.test.y,
        sha256=hashlib.sha256(dataset.sha256.encode() + rows.astype("<i8").tobytes()).hexdigest(),
        persons=None if dataset.person is None else dataset.person[rows],
        sites=sites,
        own_records=own_records,
        groups=[group for group in groups if len(group.rows)],
    )
