import numpy as np
import pytest
from skimage.metrics import structural_similarity

from fedpriv.judge.reconstruction.ssim import ssim


def reference(original, guess):
    """scikit-image's settings for the definition of Wang et al."""
    return structural_similarity(
        original.astype(float),
        guess.astype(float),
        data_range=1.0,
        channel_axis=0,
        gaussian_weights=True,
        sigma=1.5,
        use_sample_covariance=False,
    )


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 17, 32), (1, 11, 11)])
def test_ssim_is_that_of_scikit_image(shape):
    generator = np.random.default_rng(0)
    originals = generator.random((5, *shape), dtype=np.float32).cumsum(-1) / shape[-1]
    noise = generator.normal(size=originals.shape) * np.reshape([0, 0.01, 0.3, 0, 0], (5, 1, 1, 1))
    guesses = (originals + noise).astype(np.float32)
    guesses[3], guesses[4] = 0, 1 - originals[4]
    found = ssim(originals, guesses)
    assert found == pytest.approx(list(map(reference, originals, guesses)), abs=1e-9)
    assert found[0] == pytest.approx(1) and found[0] > found[1] > found[2]


def test_images_smaller_than_the_window_have_no_ssim():
    assert ssim(np.zeros((2, 1, 10, 30)), np.zeros((2, 1, 10, 30))) is None


def test_a_reconstruction_reports_the_ssim_of_its_saved_pairs(run, tmp_path):
    generator = np.random.default_rng(0)
    x = generator.integers(0, 256, (120, 1, 12, 12), dtype=np.uint8)
    np.savez(path := tmp_path / "images.npz", x=x, y=np.arange(120) % 3)
    results = run(
        {
            "rounds": 1,
            "data": {"path": path},
            "partition": {"clients": 2, "records_per_client": 1},
            "model": {"name": "mlp", "hidden": [8]},
            "privacy": {"transform": lambda update: update.bfloat16().float()},
            "attacks": [{"name": "gradient_leakage", "observer": "server"}],
        }
    )
    (attack,) = results.attacks
    pairs = [np.load(results.folder / attack.files[key]) for key in ("originals", "matched")]
    assert attack.metrics["ssim"] == pytest.approx(np.median(list(map(reference, *pairs))))
    assert 0.9 < attack.metrics["ssim"] < 1
