"""Only Poisson samples earn credit, and they nearly always do."""

import numpy as np
import pytest

from fedpriv.apps.batches import Step
from fedpriv.apps.sampling import judge_sampling

RECORDS, RATE, STEPS = 400, 0.1, 40


def judged(batches, records=RECORDS, rate=RATE):
    steps = [Step(source=0, rows=np.asarray(rows), population=records) for rows in batches]
    return judge_sampling(steps, [rate] * len(steps))


def poisson(stream, rates, records=RECORDS, steps=STEPS):
    return [np.flatnonzero(stream.random(records) < rates) for _ in range(steps)]


@pytest.mark.parametrize(
    ("records", "rate", "steps"), [(400, 0.1, 40), (50, 0.5, 8), (5000, 0.002, 200), (30, 0.9, 20)]
)
def test_true_poisson_samples_earn_their_rate(records, rate, steps):
    stream = np.random.default_rng(records)
    for _ in range(25):
        assert judged(poisson(stream, rate, records, steps), records, rate).rates == (rate,) * steps


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda s: [b for _ in range(4) for b in np.split(s.permutation(RECORDS), 10)], "shuffled"),
        (lambda s: [s.permutation(RECORDS)[:40] for _ in range(STEPS)], "hardly vary"),
        (lambda s: [s.integers(RECORDS, size=40) for _ in range(STEPS)], "more than once"),
        (lambda s: poisson(s, RATE, steps=1) * STEPS, "share far more"),
        (lambda s: poisson(s, 1.25 * RATE), "and not 0.1"),
        (lambda s: poisson(s, np.where(np.arange(RECORDS) == 7, 1, RATE)), "one record is in 40"),
        (lambda s: poisson(s, np.where(np.arange(RECORDS) % 2, 0.14, 0.06)), "more often"),
    ],
)
def test_other_batches_earn_nothing(draw, words):
    found = judged(draw(np.random.default_rng(1)))
    assert found.rates is None and found.is_known and words in found.reason


def test_too_few_batches_are_no_evidence_either_way():
    found = judged(poisson(np.random.default_rng(2), RATE, steps=2))
    assert found.rates is None and not found.is_known
