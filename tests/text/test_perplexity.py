"""Perplexity is computed as usual, and everything that compares it takes lower for better."""

import numpy as np
import pytest
import torch

from fedpriv.errors import InputError
from fedpriv.experiments.limits import check_limits, validate_min_utility
from fedpriv.report.run import utility as words
from fedpriv.scenario.schema import LimitsConfig
from fedpriv.tasks import LanguageModel
from fedpriv.utility.assessment import Assessor, HeldOut, Subset

TASK = LanguageModel(outputs=12, vocabulary=1000)


def outputs_at(perplexity, lengths, seed=0):
    """Texts differ in how hard they are, and tokens within a text do too."""
    stream = np.random.default_rng(seed)
    losses = stream.gamma(20, 1 / 20, (len(lengths), 1)) * stream.gamma(
        4, 1 / 4, (len(lengths), 12)
    )
    return -np.log(perplexity) * losses * (np.arange(12) < lengths[:, None])


def assessor_for(lengths):
    halves = np.array_split(np.arange(len(lengths)), 2)
    sites = [Subset(name, rows) for name, rows in zip("ab", halves, strict=True)]
    return Assessor(TASK, "perplexity", HeldOut(targets=lengths, sha256="", sites=sites))


@pytest.fixture(scope="module")
def lengths():
    return np.random.default_rng(1).integers(2, 13, 200)


def test_a_loss_is_a_text_s_mean_and_perplexity_is_over_all_tokens():
    outputs, targets = np.log([[1 / 2, 1, 1], [1 / 4, 1 / 8, 1 / 4]]), np.array([1, 3])
    losses = TASK.loss(torch.tensor(outputs), torch.tensor(targets))
    assert losses.exp().tolist() == pytest.approx([2, 128 ** (1 / 3)])
    assert TASK.score(outputs, targets) == pytest.approx(4)


def test_the_interval_covers_the_true_perplexity(lengths):
    assessor = Assessor(TASK, "perplexity", HeldOut(targets=lengths[:60], sha256=""))
    ends = [assessor.joint(outputs_at(50, lengths[:60], s)).utility.interval for s in range(100)]
    # 89 is three standard errors below 95.
    assert sum(low < 50 < high for low, high in ends) >= 89
    assert np.median([high / low for low, high in ends]) < 2.2


def test_gains_and_the_baseline_read_the_right_way_round(lengths):
    assessor = assessor_for(lengths)
    final = assessor.against_start(
        assessor.joint(outputs_at(50, lengths)), outputs_at(200, lengths)
    )
    utility = assessor.against_alone(
        final, [outputs_at(each, lengths) for each in (90, 30)]
    ).utility
    assert utility.baseline == pytest.approx(1000) == utility.sites[0].baseline
    assert utility.beats_baseline
    assert utility.training_gain.value == pytest.approx(utility.before_training - utility.value)
    assert "before training" in words.summary(utility)
    assert not words.cautions(utility)
    verdicts = [row[-1].rpartition(": ")[2] for row in words.listings(utility, 5)[0].rows]
    assert verdicts == ["better joined", "better alone"]
    assert [site.gain_on_all.value > 0 for site in utility.sites] == [True, False]


def test_a_model_that_got_worse_is_called_so(lengths):
    assessor = assessor_for(lengths)
    final = assessor.joint(outputs_at(5000, lengths))
    utility = assessor.against_start(final, outputs_at(200, lengths)).utility
    assert utility.beats_baseline is False
    first, second = words.cautions(utility)
    assert "no better than the baseline" in first
    assert "not measurably improved the pretrained model" in second


def test_a_large_fall_on_few_texts_is_no_tie(lengths):
    """Before training, the perplexity of so few texts is known only to a factor of five."""
    lengths, covered = lengths[:12], 0
    assessor = Assessor(TASK, "perplexity", HeldOut(targets=lengths, sha256=""))
    for seed in range(40):
        high, low = (outputs_at(each, lengths, seed) for each in (2000, 100))
        fall = assessor.against_start(assessor.joint(low), high).utility.training_gain
        rise = assessor.against_start(assessor.joint(high), low).utility.training_gain
        assert not fall.is_tied
        assert rise.interval == pytest.approx([-end for end in fall.interval[::-1]])
        covered += fall.interval[0] < 1900 < fall.interval[1]
    assert covered >= 34


def test_the_limit_is_the_highest_perplexity_allowed(lengths):
    utility = assessor_for(lengths).joint(outputs_at(50, lengths)).utility
    low, near, high = (
        check_limits(LimitsConfig(min_utility=limit), [], [], utility=utility)[0]
        for limit in (30.0, utility.value + 0.1, 100.0)
    )
    assert (low.passed, near.passed, high.passed) == (False, True, True)
    assert "reaches up to" in near.reason
    assert "whole 95% interval" in high.reason
    with pytest.raises(InputError, match="highest perplexity"):
        validate_min_utility(
            LimitsConfig(min_utility=0.7), "perplexity", TASK.metrics()["perplexity"]
        )
