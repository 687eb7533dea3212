"""A pool of workers on the Ray cluster of the open session."""

import itertools
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from fedpriv.cores import Lost, Pool
from fedpriv.federation.transport.ray_cluster import open_session
from fedpriv.federation.transport.waits import ClusterError

_NUMBERS = itertools.count()


class RayPool(Pool):
    """It takes the cluster's free CPUs, up to `most`, and replaces workers that die."""

    def __init__(
        self, function: Callable[[Any], Any], most: int | None = None, *, on_gpu: bool = False
    ) -> None:
        self._session, self._number, self._idle = open_session(), next(_NUMBERS), 0
        buffers: list[pickle.PickleBuffer] = []
        code = cloudpickle.dumps(function, protocol=5, buffer_callback=buffers.append)
        arrays = [np.frombuffer(each.raw(), np.uint8) for each in buffers]
        try:
            self.size = self._call("open", (code, arrays), most, on_gpu)
        except BaseException:
            self.close()
            raise

    def has_room(self) -> bool:
        return self._idle > 0

    def submit(self, ticket: int, item: Any) -> None:
        self._call("submit", ticket, cloudpickle.dumps(item))

    def collect(self) -> Iterator[tuple[int, Any]]:
        for ticket, outcome in self._call("collect"):
            result, error = (outcome, None) if isinstance(outcome, Lost) else pickle.loads(outcome)
            if error is not None:
                raise error
            yield ticket, result

    def close(self) -> None:
        with suppress(ClusterError):  # a lost cluster has no workers left to end
            self._call("close")

    def _call(self, method: str, *arguments: Any) -> Any:
        result, self._idle = self._session(self._number, method, *arguments)
        return result
