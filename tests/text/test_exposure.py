"""Exposure, its interval and its bound, against brute force and closed forms."""

import math
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from fedpriv.accounting import GaussianEvent, Ledger
from fedpriv.judge.secrets.exposure import Ranks, allowed_by, chance_exposure
from fedpriv.judge.secrets.scoring import mean_rank, secrets_finding
from fedpriv.judge.secrets.space import Secrets
from fedpriv.threat.secrets import SecretsGuess


def test_ties_count_as_the_mean_over_every_way_to_break_them():
    scores = np.array([[2, 5, 2, 2, 0, 1], [7, 7, 1, 0, 3, 2], [9, 1, 2, 3, 4, 5], [0] * 6])
    found = Ranks.of(scores[:, 0], scores[:, 1:])
    for number, row in enumerate(scores):
        orders = (sorted(each, key=lambda at: -row[at]) for each in permutations(range(6)))
        ranks = np.array([order.index(0) + 1 for order in orders])
        assert found.exposure[number] == pytest.approx(np.mean(np.log2(6 / ranks)))
        assert found.first[number] == pytest.approx(np.mean(ranks == 1))
        assert found.beaten[number] == pytest.approx(np.mean((6 - ranks) / 5))


def test_chance_tends_to_1_44_bits():
    assert chance_exposure(4) == pytest.approx(2 - math.log2(24) / 4)
    assert chance_exposure(10**6) == pytest.approx(1 / math.log(2), abs=1e-4)


@pytest.mark.parametrize(("count", "among"), [(2, 1000), (16, 1000), (16, 3)])
def test_random_ranks_are_seldom_called_a_leak(count, among):
    trials = np.random.default_rng(0).integers(1, among + 1, size=(200, count))
    lows = np.array([mean_rank(Ranks(each, each, among), 0.95).low for each in trials])
    assert np.sum(lows > 0.5) <= stats.binom.ppf(0.999, 200, 0.025)
    first = np.ones(16, dtype=np.int64)
    assert mean_rank(Ranks(first, first, among), 0.95).low > 0.5


def noised(mechanism, noise_multiplier):
    ledger = Ledger(records=[10], delta=1e-5, accountant="prv")
    ledger.book(0, [GaussianEvent(mechanism=mechanism, noise_multiplier=noise_multiplier)])
    return ledger


@pytest.mark.parametrize(
    ("mechanism", "repeats", "shift"),
    [("dp_sgd", 1, 0.25), ("dp_sgd", 4, 1.0), ("client_dp_client", 4, 0.25)],
)
def test_the_bound_is_that_of_a_gaussian_which_every_repeat_shifts(mechanism, repeats, shift):
    """The secret's score is N(shift, 1), among others of N(0, 1). A client's clip covers all."""
    allowed = allowed_by(noised(mechanism, 4), "server", repeats=repeats, among=1000)
    reached = stats.norm.cdf(stats.norm.ppf(np.arange(1, 1001) / 1000) + shift)
    exposure = np.diff(reached, prepend=0) @ np.log2(1000 / np.arange(1, 1001))
    exact = (stats.norm.cdf(shift / math.sqrt(2)), exposure, reached[0])
    for found, least in zip((allowed.auc, allowed.exposure, allowed.first), exact, strict=True):
        assert least * 0.999 <= found <= least * 1.05


def test_no_guarantee_gives_no_bound():
    ledger = Ledger(records=[10], delta=1e-5, accountant="prv")
    ledger.book(0, [])
    assert allowed_by(ledger, "public", repeats=1, among=1000) is None


@pytest.mark.parametrize(
    ("right", "wrong", "tied", "verdict"),
    [
        (0, 0, 0, "not_detected"),
        (2, 0, 0, "leaks"),
        (2, 200, 0, "not_detected"),
        (0, 0, 599, "inconclusive"),
    ],
)
def test_a_few_secrets_that_are_written_out_are_a_leak(right, wrong, tied, verdict):
    """Unless the attack picks so many of the 100 candidates that luck accounts for them."""
    count, among = 600, 100
    planted = np.arange(count) % among
    secrets = Secrets(
        prompts=(np.zeros(1, dtype=np.int64),) * count,
        candidates=np.tile(np.arange(among)[:, None], (count, 1, 1)),
        planted=planted,
        unplanted=(planted + 50) % among,
        space=10**9,
    )
    written = np.full(count, among)
    written[: right + wrong] = (planted[: right + wrong] + 1) % among
    written[:right] = planted[:right]
    scores = np.tile(np.arange(among, dtype=float), (count, 1))
    scores[:tied] = 0
    case = SimpleNamespace(
        confidence=0.95,
        setting=SimpleNamespace(observer="public", victim=0),
        split=SimpleNamespace(sizes=[10]),
    )
    tokenizer = SimpleNamespace(vocabulary=200, ends=lambda _: ([0], [0]), decode=str)
    guess = SecretsGuess(scores=scores, completions=written[:, None])
    finding = secrets_finding(case, secrets, guess, tokenizer, noised("dp_sgd", 1), 1)
    assert finding.verdict == verdict
