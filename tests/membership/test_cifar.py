"""Published figures on CIFAR-100, on a seed of their own."""

import pytest

pytestmark = pytest.mark.large_data
SEED = {"seed": 7}


def test_a_cell_of_jayaraman_and_evans(run):
    # Their regression under RDP at ε = 10 loses 0.10 of its accuracy and leaks 0.064.
    private = run("jayaraman2019_quick", overrides=SEED)
    plain = run("jayaraman2019", overrides=SEED | {"privacy.dp_sgd": None, "attacks": []})
    assert 1 - private.accuracy / plain.accuracy == pytest.approx(0.10, abs=0.08)
    assert private.attacks[0].metrics["advantage"] == pytest.approx(0.064, abs=0.04)


@pytest.mark.statistical
def test_two_reference_models_expose_far_more_of_an_overfitted_network_than_its_loss(run):
    attacks = [
        {"name": "membership", "observer": "public", "method": "loss"},
        {"name": "membership", "observer": "public", "method": "rmia", "references": 2},
    ]
    loss, rmia = run("cifar_overfit", overrides=SEED | {"attacks": attacks}).attacks
    assert loss.metrics["advantage"] >= 0.55
    assert rmia.metrics["tpr_at_1%_fpr"] > 0.35 > 0.1 > loss.metrics["tpr_at_1%_fpr"]
