"""The bundled `hospitals` study against pooled training in scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedpriv.cores import limited_to
from fedpriv.experiments.from_scenario import prepare
from fedpriv.experiments.simulation import carry_out, opened
from fedpriv.federation.transport.transports import in_process
from fedpriv.scenario import load_scenario


def joint_and_pooled(folder, seed, test_fraction):
    """The joint model's AUC, then scikit-learn's from the sites' records and from all records.

    The attacks hold records back, as in the sweep, but are not run.
    """
    changes = {"seed": seed, "data.test_fraction": test_fraction, "evaluation.alone": False}
    prepared = replace(prepare(load_scenario("hospitals", changes)), attacks=())
    with limited_to(1), opened(prepared, folder, resume=False):
        results = carry_out(prepared, folder, in_process, None, report=False, started=0)
    experiment, scores = prepared.experiment, [results.utility.value]
    for rows in (np.concatenate(experiment.split.rows), experiment.dataset.train_rows):
        train, test = experiment.dataset.records.take(rows), experiment.test
        pooled = LogisticRegression(max_iter=1000).fit(train.x, train.y)
        scores.append(roc_auc_score(test.y, pooled.decision_function(test.x)))
    return scores


@pytest.mark.large_data
@pytest.mark.statistical
@pytest.mark.parametrize(("seed", "test_fraction"), [(200, 0.2), (201, 0.3), (202, 0.4)])
def test_the_joint_model_is_within_two_hundredths_of_pooled_training(tmp_path, seed, test_fraction):
    joint, *pooled = joint_and_pooled(tmp_path / "run", seed, test_fraction)
    assert pooled == pytest.approx([joint, joint], abs=0.02)
