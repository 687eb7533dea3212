"""`init` leaves no client a step on a few leftover records."""

import numpy as np
import pytest

from fedpriv.experiments.starter.settings import choose_batches


@pytest.mark.parametrize(
    "sizes", [[653, 652, 655], [1001], [490, 653, 815], [242, 235, 98, 160], [257, 5000], [3, 9]]
)
def test_no_batch_of_a_round_is_small(sizes):
    batch, steps = choose_batches(np.array(sizes), most_steps=10)
    assert 0.7 * min(np.mean(sizes), 2560) <= batch * steps <= 1.4 * np.mean(sizes)
    for size in sizes:
        one_pass = [len(range(size)[first : first + batch]) for first in range(0, size, batch)]
        assert min(one_pass[:steps]) >= min(batch / 5, size)


def test_settings_that_leave_no_small_batch_stay():
    assert choose_batches(np.array([6000, 7000]), most_steps=10) == (256, 10)
