"""A decoder is fitted on simulated updates, and tested here on vectors that it has never met."""

import numpy as np
import pytest

from fedpriv.mechanisms import Upload
from fedpriv.mechanisms.transform import Transform
from fedpriv.streams import Streams
from fedpriv.threat.decoding.blackbox import BlackBox
from fedpriv.threat.decoding.search import best_decoder
from fedpriv.usercode import load_factory


def round_trip(section, size=1501):
    """An update, and what is decoded from the upload that a client makes of it."""
    generator = np.random.default_rng(size)
    updates = generator.standard_t(4, (4, size)) * (generator.random((4, size)) < 0.7) / 300
    sample, held_out, larger, update = updates.astype(np.float32)
    transform = Transform(load_factory(section["factory"], "tests"), section.get("options", {}))
    with np.errstate(all="ignore"):
        box = BlackBox(transform, sample, Streams.from_seed(0))
        decode = best_decoder(box, [held_out, 5 * larger], None)
        upload = transform.apply(Upload.whole(2 * update), Streams.from_seed(1)).dense()
        return 2 * update, decode(upload.astype(np.float64))


def error(section, **arguments):
    update, decoded = round_trip(section, **arguments)
    return np.linalg.norm(decoded - update) / np.linalg.norm(update)


def test_each_invertible_transform_is_undone(defence, invertible):
    errors = {name: error(defence(name)) for name in invertible}
    assert {name: each for name, each in errors.items() if not each < 1e-4} == {}


@pytest.mark.parametrize(
    "names",
    [
        "flip+hadamard",
        "dct+permute",
        "flip+dct+flip",
        "permute+pairs+scales",
        "asinh+dct",
        "flip+dct+asinh",
        "permute+offset+cube",
        "flip+by_norm",
        "permute+xor",
        "own_generator",
        "dct+faint_noise",
    ],
)
def test_compositions_are_undone(defence, names):
    assert error(defence(names)) < 1e-3


@pytest.mark.parametrize("name", ["dense_rotation", "numpy_rotation"])
def test_a_rotation_that_is_too_wide_to_probe_is_undone(defence, monkeypatch, name):
    monkeypatch.setattr("fedpriv.threat.decoding.linear._MOST_ENTRIES", 10_000)
    assert error(defence(name), size=301) < 1e-4


def test_what_is_left_by_a_lossy_transform_is_put_back_in_its_place(defence):
    update, decoded = round_trip(defence("sign+permute+flip"))
    assert np.array_equal(np.sign(decoded), np.sign(update))


def test_fresh_noise_is_not_mistaken_for_a_key(defence):
    update, decoded = round_trip(defence("flip+loud_noise"), size=20_001)
    # Subtracting the draw that the decoder was fitted under would raise this to 4.2.
    assert np.std(decoded - update) == pytest.approx(3, rel=0.03)


@pytest.mark.statistical
def test_a_large_model_is_no_obstacle(defence, invertible):
    errors = {name: error(defence(name, key=1), size=150_001) for name in invertible}
    assert {name: each for name, each in errors.items() if not each < 1e-3} == {}
