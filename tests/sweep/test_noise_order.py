"""More noise is not marked worse than less by luck, and no real leak is averaged away."""

import numpy as np
import pytest

from fedpriv.report.sweep.groups import group_runs
from fedpriv.report.sweep.noise_order import reconcile
from fedpriv.report.sweep.pooled import Pooled


def verdicts(*settings):
    return [each.verdict for each in reconcile([Pooled(results) for results in settings])]


def test_a_lucky_leak_under_more_noise_is_judged_with_less_noise(made_up_sweep, attack):
    def setting(noise, score, **keys):
        return {"noise": noise, "auc": [0.8], "attacks": [[attack(score)]], "keys": keys}

    settings = {
        "weak": setting(2, 0.51),
        "strong": setting(4, 0.545),
        "other": setting(4, 0.545, rounds=3),
    }
    found = {group.label: group.attacks["m"] for group in group_runs(made_up_sweep(settings))}
    assert found["other"].verdict == "leaks"
    assert found["strong"].verdict == found["weak"].verdict == "inconclusive"
    assert found["strong"].score.mean == 0.545 and "judged together" in found["strong"].tally


def test_a_real_leak_stands_and_less_noise_gets_no_comfort(attack):
    assert verdicts([attack(0.7)], [attack(0.5)]) == ["leaks", "inconclusive"]
    assert reconcile([Pooled([attack(0.7)]), Pooled([attack(0.5)])])[1].highest > 0.7
    assert verdicts([attack(0.56)], [attack(0.525)]) == ["leaks", "leaks"]
    copied = attack(0.01, metric="recovered", chance=0.0, verdict="leaks")
    none = attack(0.0, metric="recovered", chance=0.0, verdict="not_detected")
    assert verdicts([copied], [none]) == ["leaks", "inconclusive"]
    broken = attack(0.5, doubtful=True, verdict="inconclusive")
    assert verdicts([attack(0.535)], [broken]) == ["leaks", "inconclusive"]


def test_more_noise_lends_no_comfort_to_less(attack):
    assert verdicts([attack(0.5)], [attack(0.6)]) == ["not_detected", "leaks"]
    assert verdicts([attack(0.47, 0.04)], [attack(0.52, 0.04)])[1] == "inconclusive"


@pytest.mark.parametrize("truth", [(0.5, 0.5, 0.5), (0.52, 0.525, 0.53)])
def test_sweeps_are_almost_never_out_of_order(attack, truth):
    scores = np.random.default_rng(0).normal(np.array(truth)[:, None], 0.03 / 1.96, (200, 3, 2))
    apart = together = over_limit = 0
    for sweep in scores:
        pooled = [Pooled([attack(each) for each in seeds], settings=3) for seeds in sweep]
        seeds = [any(each.verdict == "leaks" for each in one.results) for one in pooled]
        standings = reconcile(pooled)
        red = [each.verdict == "leaks" for each in standings]
        high = [each.highest > 0.55 for each in standings]
        apart += seeds != sorted(seeds)
        together += red != sorted(red)
        over_limit += high != sorted(high)
    assert apart > 20 and together <= 2 and over_limit <= 2
