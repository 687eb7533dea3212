"""Three sites, of which two share patients, and dp-accounting's ε for their steps."""

import functools

import numpy as np
import pytest
from dp_accounting import NeighboringRelation
from dp_accounting.pld import privacy_loss_distribution

PATIENTS = {"north": range(60), "south": range(40, 200), "island": range(1000, 1100)}


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """Each patient has one to three visits at each of their sites."""
    folder, rng = tmp_path_factory.mktemp("sites"), np.random.default_rng(0)
    for name, patients in PATIENTS.items():
        lines = ["patient,a,b,c,days,ill"]
        for patient in patients:
            for a, b, c in rng.normal(size=(1 + patient % 3, 3)):
                days, ill = rng.integers(1, 400), int(a + rng.normal() > 0)
                lines.append(f"p{patient},{a:.3f},{b:.3f},{c:.3f},{days},{ill}")
        (folder / f"{name}.csv").write_text("\n".join(lines))
    return {name: str(folder / f"{name}.csv") for name in PATIENTS}


@pytest.fixture
def consortium(sites):
    """A scenario; `dp_sgd` and `data` are merged in, and other sections replace their own."""

    def scenario(dp_sgd=None, privacy=None, data=None, **sections):
        return {
            "rounds": 3,
            "data": {"clients": sites, "label": "ill", "person": "patient"} | (data or {}),
            "model": {"name": "logistic"},
            "training": {"learning_rate": 0.3, "batch_size": 30, "steps": 4},
            "privacy": {"dp_sgd": {"unit": "person"} | (dp_sgd or {"target_epsilon": 3})}
            | (privacy or {}),
        } | sections

    return scenario


@pytest.fixture(scope="session")
def reference():
    """dp-accounting's composition of (noise multiplier, sample rate, steps) triples."""

    @functools.cache
    def steps_of(noise, rate, steps, replace):
        relation = NeighboringRelation["REPLACE_ONE" if replace else "ADD_OR_REMOVE_ONE"]
        return privacy_loss_distribution.from_gaussian_mechanism(
            noise,
            sampling_prob=rate,
            value_discretization_interval=2e-3,
            neighboring_relation=relation,
        ).self_compose(steps)

    def composed(*triples, replace=False):
        parts = [steps_of(*each, replace) for each in triples]
        return functools.reduce(lambda first, second: first.compose(second), parts)

    return composed
