"""The structural similarity of images (Wang, Bovik, Sheikh and Simoncelli 2004)."""

import numpy as np

WINDOW = 11
_DEVIATION = 1.5
_K1, _K2 = 0.01, 0.03


def ssim(originals: np.ndarray, guesses: np.ndarray) -> np.ndarray | None:
    """One value for each pair of images, which have the range 0 to 1 and their channels first.

    It is the mean over channels and over all places where the paper's Gaussian window fits.
    None if the images are smaller than that window.
    """
    if originals.ndim < 3 or min(originals.shape[-2:]) < WINDOW:
        return None
    return np.array([_of_pair(*pair) for pair in zip(originals, guesses, strict=True)])


def _of_pair(original: np.ndarray, guess: np.ndarray) -> float:
    from scipy.ndimage import gaussian_filter

    x, y, edge = original.astype(np.float64), guess.astype(np.float64), WINDOW // 2
    means = gaussian_filter([x, y, x * x, y * y, x * y], _DEVIATION, radius=edge, axes=(-2, -1))
    mean_x, mean_y, xx, yy, xy = means[..., edge:-edge, edge:-edge]
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    luminance = (2 * product + _K1**2) / (squares + _K1**2)
    structure = (2 * (xy - product) + _K2**2) / (xx + yy - squares + _K2**2)
    return float(np.mean(luminance * structure))
