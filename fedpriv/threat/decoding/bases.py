"""The inverses of the usual fast linear maps, whose matrices are too large to measure."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import fft

from fedpriv.threat.decoding.blackbox import Map


def inverse_bases(size: int, block: int) -> Iterator[Map]:
    """Each map, on the whole vector and on blocks. `block` is a guess at their length."""
    yield lambda vector: vector
    yield lambda vector: np.diff(vector, prepend=0)
    yield lambda vector: -np.diff(vector, append=0)
    for inverse in (*_TRIGONOMETRIC, _hadamard):
        for length in dict.fromkeys((size, block)):
            if inverse is _hadamard:
                length = _power_of_two(length)
            if length > 1:
                yield partial(_in_blocks, inverse, length, False)
                if size % length > 1:
                    yield partial(_in_blocks, inverse, length, True)


def _in_blocks(inverse: Map, length: int, to_the_end: bool, vector: np.ndarray) -> np.ndarray:
    """What is left after the whole blocks is kept or, `to_the_end`, is made shorter blocks."""
    whole = len(vector) - len(vector) % length
    rest = vector[whole:]
    if to_the_end and len(rest) > 1:
        shorter = _power_of_two(len(rest)) if inverse is _hadamard else len(rest)
        rest = _in_blocks(inverse, shorter, True, rest)
    return np.concatenate([inverse(vector[:whole].reshape(-1, length)).ravel(), rest])


def _power_of_two(most: int) -> int:
    return 1 << (most.bit_length() - 1)


def _hadamard(rows: np.ndarray) -> np.ndarray:
    shape, half = rows.shape, 1
    while half < shape[1]:
        first, second = np.moveaxis(rows.reshape(-1, 2, half), 1, 0)
        rows, half = np.stack([first + second, first - second], axis=1), 2 * half
    return rows.reshape(shape) / shape[1] ** 0.5


def _hartley(rows: np.ndarray) -> np.ndarray:
    spectrum = fft.fft(rows, norm="ortho")
    return spectrum.real - spectrum.imag


def _packed_fourier(interleaved: bool, scale: float, rows: np.ndarray) -> np.ndarray:
    """From a real signal's spectrum, with its real and imaginary parts packed into one vector."""
    length = rows.shape[1]
    if interleaved:
        real, imaginary = np.hstack([rows[:, :1], rows[:, 1::2]]), rows[:, 2::2]
    else:
        real, imaginary = np.split(rows, [length // 2 + 1], axis=1)
    spectrum, paired = real.astype(complex), slice(1, 1 + imaginary.shape[1])
    spectrum[:, paired] = (spectrum[:, paired] + 1j * imaginary) / scale
    return fft.irfft(spectrum, length, norm="ortho")


_TRIGONOMETRIC: tuple[Map, ...] = (
    *(partial(fft.idct, type=kind, norm="ortho") for kind in (2, 3, 4)),
    partial(fft.idct, type=2),
    partial(fft.idst, type=2, norm="ortho"),
    _hartley,
    *(partial(_packed_fourier, each, scale) for each in (False, True) for scale in (1, 2**0.5)),
)
