"""The bundled selective-sharing scenarios against the paper's figures, in a few rounds."""

import pytest

from fedpriv.experiments.from_scenario import check
from fedpriv.scenario import load_scenario

pytestmark = pytest.mark.large_data


@pytest.mark.parametrize(
    ("fraction", "rounds", "published"), [(0.1, 3, 0.975), (0.01, 4, 0.955), (0.001, 5, 0.890)]
)
def test_accuracy_comes_within_two_points_of_the_paper(run, fraction, rounds, published):
    overrides = {"privacy.selective.upload_fraction": fraction, "rounds": rounds}
    assert run("shokri2015", overrides=overrides).accuracy >= published - 0.02


@pytest.mark.parametrize("rounds", [1, 10])
def test_the_sparse_vector_costs_10550_a_round(rounds):
    checked = check(load_scenario("shokri2015_sparse_vector", {"rounds": rounds}))
    assert {each.epsilon for each in checked.privacy.guarantees} == {10_550 * rounds}
