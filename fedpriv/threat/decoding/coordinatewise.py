"""Decoders for transforms in which each value of the upload comes from one value of the update."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fedpriv.threat.decoding.blackbox import BlackBox, Map

_BITS = 32
_LARGEST = np.float32(1e30).view(np.int32)


def coordinatewise_decoders(box: BlackBox) -> Iterator[Map]:
    """For a reordering, with a line, a monotone curve or a change of bits at each place."""
    # All probes have values of one size, so a scale that depends on a norm stays the same.
    base = box.typical * box.streams.numpy("signs").choice([-1.0, 1.0], box.size)
    plus, minus = box(base), box(-base)
    sources = np.zeros(box.size, dtype=np.int64)
    for bit in range((box.size - 1).bit_length()):
        seen = box(np.where(np.arange(box.size) >> bit & 1, -base, base))
        sources |= (np.abs(seen - minus) < np.abs(seen - plus)).astype(np.int64) << bit
    live = np.flatnonzero((plus != minus) & (sources < box.size))
    if not len(live) or len(np.unique(sources[live])) < 0.9 * len(live):
        return
    places = np.zeros(box.size, dtype=np.int64)
    places[sources[live]] = live
    known = np.zeros(box.size, dtype=bool)
    known[sources[live]] = True

    def in_order(update: np.ndarray) -> np.ndarray:
        return box(update)[places]

    slopes = np.where(known, (plus - minus)[places] / (2 * base), np.inf)
    centre = box.offset[places]
    yield lambda upload: (upload[places] - centre) / slopes
    yield lambda upload: known * _bisect(in_order, centre, np.sign(slopes), upload[places])
    if bits := _bit_decoder(in_order, np.abs(base)):
        yield lambda upload: bits(upload[places])


def _bisect(curves: Map, centre: np.ndarray, slopes: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Invert all the curves at once. Positive floats are ordered as their bits are."""
    side = np.sign(seen - centre)
    signs = (side * slopes).astype(np.float32)
    low, high = np.zeros(len(seen), np.int32), np.full(len(seen), _LARGEST)
    for _ in range(_BITS - 1):
        middle = low + (high - low) // 2
        short = side * (curves(signs * middle.view(np.float32)) - seen) < 0
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return signs * high.view(np.float32)


def _bit_decoder(scramble: Map, base: np.ndarray) -> Map | None:
    """None unless flipping each bit of a float changes the result's bits in its own way."""

    def on_words(words: np.ndarray) -> np.ndarray:
        return _words(scramble(words.view(np.float32)))

    start = _words(base)
    before = int(on_words(start)[0])
    rows = [
        (int(on_words(start ^ np.uint32(1 << bit))[0]) ^ before, 1 << bit) for bit in range(_BITS)
    ]
    # Gauss-Jordan elimination over GF(2), on pairs of (bits changed, bits flipped).
    for bit in range(_BITS):
        pivot = next((row for row in range(bit, _BITS) if rows[row][0] >> bit & 1), None)
        if pivot is None:
            return None
        rows[bit], rows[pivot] = rows[pivot], rows[bit]
        changed, flipped = rows[bit]
        rows = [
            (c ^ changed, f ^ flipped) if row != bit and c >> bit & 1 else (c, f)
            for row, (c, f) in enumerate(rows)
        ]
    return partial(_unscramble, on_words, start, [flipped for _, flipped in rows])


def _unscramble(on_words: Map, start: np.ndarray, flips: list[int], seen: np.ndarray) -> np.ndarray:
    """One pass undoes XOR and moved bits. With sums and products, each pass settles another bit."""
    words, wanted = start.copy(), _words(seen)
    for _ in range(_BITS):
        wrong = on_words(words) ^ wanted
        if not wrong.any():
            break
        for bit, flip in enumerate(flips):
            words ^= (wrong >> np.uint32(bit) & np.uint32(1)) * np.uint32(flip)
    return words.view(np.float32)


def _words(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).view(np.uint32)
