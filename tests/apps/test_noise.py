"""Measuring a release's noise."""

import numpy as np
import pytest

from fedpriv.apps.checks.noise import LOUD, measure_noise
from fedpriv.apps.watching.observations import Draw, Release


def release(values, drawn):
    draw = Draw(site=("app.py", 1), place="", size=drawn.size, values=drawn, seeding=None)
    return Release(
        kind="dp_sgd",
        at="gradient",
        mechanism=None,
        draws=[draw],
        names=["weight"],
        batches=[],
        inputs=np.empty(0),
        values=[values.astype(np.float32)],
    )


def test_a_draw_of_exactly_zero_is_noise_and_a_value_set_by_hand_is_not():
    stream = np.random.default_rng(0)
    clean, drawn = stream.normal(size=(2, 500))
    drawn[:2] = 0
    covered = np.arange(500) != 7
    versions = (release(clean + gain * 0.3 * drawn * covered, drawn) for gain in (1, 0, LOUD))
    noise = measure_noise(*versions)
    assert noise.deviation == pytest.approx(0.3, rel=1e-4) and noise.error == 0
    assert np.flatnonzero(noise.bare[0]).tolist() == [7]
