"""Federated linear models against the pooled ones of scikit-learn and lifelines, on real data."""

import runpy
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks/outcomes.py"


@pytest.fixture(scope="module")
def compare():
    return runpy.run_path(str(BENCHMARK))


@pytest.mark.filterwarnings("ignore:Starting with pandas")
def test_survival_agrees_with_lifelines_and_comes_near_its_cox_model(compare, tmp_path):
    found = compare["survival"](tmp_path, 50, "gbsg2")
    assert found.reported == pytest.approx(found.recomputed, abs=1e-9)
    assert found.reported == pytest.approx(found.pooled, abs=0.03) and found.pooled > 0.6


@pytest.mark.statistical
@pytest.mark.large_data
def test_parkinsons_agrees_with_scikit_learn_and_comes_near_least_squares(compare, tmp_path):
    found = compare["parkinsons"](tmp_path, 50)
    assert found.reported == pytest.approx(found.recomputed, abs=1e-6)
    assert found.reported == pytest.approx(found.pooled_on_encoded, abs=0.03)
    assert found.reported > found.pooled - 0.03
