"""Measure a dense rotation whole, if its code also takes a matrix of updates, as `Q @ u` does."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from fedpriv.errors import RunError
from fedpriv.threat.decoding.blackbox import BlackBox, Map, relative_error, root_mean_square

_LARGEST = 13_000  # the matrix then takes 680 MB
_CHUNK = 512


def rotation_decoders(box: BlackBox) -> Iterator[Map]:
    probes = box.typical * box.streams.numpy("rotation").standard_normal((3, box.size))
    wanted = np.stack([box(each) - box.offset for each in probes])
    gains = [root_mean_square(y) / root_mean_square(x) for x, y in zip(probes, wanted, strict=True)]
    if box.size > _LARGEST or box.is_random or np.ptp(gains) > 1e-4 * gains[0]:
        return
    of_rows = _many_at_once(box, probes, wanted)
    if of_rows is None:
        return
    columns = np.empty((box.size, box.size), dtype=np.float32)
    for first in range(0, box.size, _CHUNK):
        part = columns[first : first + _CHUNK]
        part[:] = of_rows(np.eye(len(part), box.size, k=first)) / gains[0] ** 2
    yield lambda upload: columns @ (upload - box.offset).astype(np.float32)


def _many_at_once(box: BlackBox, probes: np.ndarray, wanted: np.ndarray) -> Map | None:
    """The transform of each row, if it gives the right results on rows or on columns."""
    for of_rows in (
        lambda rows: box.on_matrix(rows) - box.offset,
        lambda rows: box.on_matrix(rows.T).T - box.offset,
    ):
        with suppress(RunError, ValueError):
            if relative_error(of_rows(probes), wanted) < 1e-4:
                return of_rows
    return None
