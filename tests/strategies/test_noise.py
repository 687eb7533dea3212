"""Noise that a strategy adds earns no guarantee, but is described and treated as a defence."""

from functools import partial

import numpy as np
import pytest
import torch

import fedpriv
from fedpriv.experiments.from_scenario import prepare
from fedpriv.threat.reference import server_change

slow = partial(pytest.param, marks=pytest.mark.statistical)
FIXED = "DifferentialPrivacyServerSideFixedClipping({}, 2.0, 0.5, 4)"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (f"in_closure({FIXED.format('FedAvg()')})", "standard deviation 0.25"),
        slow("DifferentialPrivacyServerSideAdaptiveClipping(FedAvg(), 0.1, 4)", "moves away"),
        slow(f"Lazy({FIXED.format('FedAvg()')!r})", "is random"),
        slow("OwnNoise(np.random.default_rng(0))", "is random"),
        slow("OwnNoise(np.random.default_rng())", "is random"),
    ],
)
def test_check_and_the_run_say_what_noise_there_is(check, run, scenario, source, said):
    planned = check(scenario(source)).privacy
    assert run(scenario(source)).privacy == planned
    for guarantee in planned.guarantees:
        assert guarantee.epsilon is None
        assert said in guarantee.reason and "privacy.client_dp" in guarantee.reason
        assert "No mechanism adds noise" not in guarantee.reason


@pytest.mark.statistical
def test_the_noise_has_the_size_that_is_stated(run, scenario, weights):
    wide = {"rounds": 1, "model": {"name": "mlp", "hidden": [400]}}
    noised, clipped = (
        weights(run(scenario(FIXED.format("FedAvg()").replace("2.0", multiplier), **wide)))
        for multiplier in ("2.0", "0.0")
    )
    noise = torch.cat([(noised[name] - clipped[name]).flatten() for name in noised])
    assert abs(noise.std() - 0.25) < 5 * 0.25 / (2 * len(noise)) ** 0.5


def test_a_random_choice_of_clients_is_no_noise(scenario):
    experiment = prepare(fedpriv.load_scenario(scenario("Picking(at_random)"))).experiment
    assert experiment.traits.picks_clients and not experiment.traits.is_defence


def test_the_control_is_the_wrapped_strategy_alone(run, scenario):
    attacks = [{"name": "membership", "observer": "public", "method": "loss"}]
    inner = "FedAvgM(server_learning_rate=2.0)"
    defended = run(scenario(FIXED.format(inner), attacks=attacks)).attacks[0]
    plain = run(scenario(inner, attacks=attacks)).attacks[0]
    assert defended.undefended == plain.score != defended.score


def test_an_attackers_reference_models_are_trained_without_the_noise(scenario):
    experiment = prepare(fedpriv.load_scenario(scenario(FIXED.format("FedAvg()")))).experiment
    size = experiment.network.size
    uploads = [np.ones(size)]
    change = server_change(experiment.strategy, experiment.aggregator, experiment.network, uploads)
    np.testing.assert_allclose(change, 0.5 / np.sqrt(size), rtol=1e-5)
