"""The bundled `hospitals` study against pooled training in scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedpriv.experiments.from_scenario import prepare
from fedpriv.scenario import load_scenario


@pytest.mark.large_data
@pytest.mark.statistical
@pytest.mark.parametrize(("seed", "test_fraction"), [(200, 0.2), (201, 0.3), (202, 0.4)])
def test_the_joint_model_is_within_two_hundredths_of_pooled_training(run, seed, test_fraction):
    changes = {"seed": seed, "data.test_fraction": test_fraction, "evaluation.alone": False}
    experiment = prepare(load_scenario("hospitals", changes)).experiment
    # The same records with no attack to run: they alone take time.
    sizes = {"attacks": [], "partition.records_per_client": list(experiment.sizes)}
    scenario = load_scenario("hospitals", changes | sizes)
    joint, experiment = run(scenario).utility.value, prepare(scenario).experiment
    dataset, test = experiment.dataset, experiment.test
    for rows in (np.concatenate(experiment.split.rows), dataset.train_rows):
        train = dataset.records.take(rows)
        pooled = LogisticRegression(max_iter=1000).fit(train.x, train.y)
        expected = roc_auc_score(test.y, pooled.decision_function(test.x))
        assert joint == pytest.approx(expected, abs=0.02)
