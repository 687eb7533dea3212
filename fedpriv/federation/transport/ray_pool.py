"""A pool of stateless Ray actors. Code and data reach them through Ray's object store."""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import metadata
from typing import Any

import cloudpickle
import numpy as np
import ray

from fedpriv.cores import Lost, Pool, limited_to, one_thread, outcome_of
from fedpriv.environment import seconds_from
from fedpriv.errors import RunError

_WORKERS_PER_GPU = 4
_POLL_SECONDS = 0.5
_START_SECONDS = 60
_MOST_FAILED_STARTS = 4


class _Actor:
    def __init__(self) -> None:
        self._context = ExitStack()

    def load(self, payload: tuple[bytes, list[np.ndarray]]) -> str:
        """Its arrays stay in the node's shared memory, however many workers the node has."""
        self._function = pickle.loads(payload[0], buffers=payload[1])
        self._context.enter_context(limited_to(1))
        self._context.enter_context(one_thread())
        return metadata.version("fedpriv")

    def apply(self, item: bytes) -> tuple[Any, Exception | None]:
        return outcome_of(self._function, pickle.loads(item))


class RayPool(Pool):
    """It takes the cluster's free CPUs, up to `most`, and replaces workers that die."""

    def __init__(
        self, function: Callable[[Any], Any], most: int | None = None, *, on_gpu: bool = False
    ) -> None:
        self._patience = seconds_from("FEDPRIV_RAY_WAIT_SECONDS", default=20)
        self._gpu_share = 1 / _WORKERS_PER_GPU if on_gpu else 0
        free = self._wait_for_room()
        self.size = min(free, most or free)
        buffers: list[pickle.PickleBuffer] = []
        code = cloudpickle.dumps(function, protocol=5, buffer_callback=buffers.append)
        self._payload = ray.put((code, [np.frombuffer(each.raw(), np.uint8) for each in buffers]))
        self._idle: list[Any] = []
        self._starting: dict[Any, Any] = {}
        self._running: dict[Any, tuple[int, Any]] = {}
        self._failed_starts = 0
        try:
            for _ in range(self.size):
                self._start()
            self._await_first_workers()
        except BaseException:
            self.close()
            raise

    def has_room(self) -> bool:
        return bool(self._idle)

    def submit(self, ticket: int, item: Any) -> None:
        actor = self._idle.pop(0)
        self._running[actor.apply.remote(cloudpickle.dumps(item))] = (ticket, actor)

    def collect(self) -> Iterator[tuple[int, Any]]:
        deadline = time.monotonic() + _START_SECONDS + self._patience
        while not (ready := ray.wait([*self._running, *self._starting], timeout=_POLL_SECONDS)[0]):
            if not self._running and time.monotonic() > deadline:
                raise RunError(
                    "Every Ray worker is gone, and the cluster has no room for a new one. "
                    "Add a node or free a CPU, and continue with --resume."
                )
        if ready[0] in self._starting:
            self._register(ready[0])
            return
        ticket, actor = self._running.pop(ready[0])
        try:
            result, error = ray.get(ready[0])
        except ray.exceptions.RayError as death:
            ray.kill(actor)
            self._start()
            yield ticket, Lost(type(death).__name__)
            return
        self._idle.append(actor)
        if error is not None:
            raise error
        yield ticket, result

    def close(self) -> None:
        busy = [actor for _, actor in self._running.values()]
        for actor in (*self._idle, *self._starting.values(), *busy):
            ray.kill(actor)
        self._idle, self._starting, self._running = [], {}, {}

    def _wait_for_room(self) -> int:
        deadline = time.monotonic() + self._patience
        while True:
            free = ray.available_resources()
            room = free.get("CPU", 0)
            if self._gpu_share:
                room = min(room, free.get("GPU", 0) / self._gpu_share)
            if room >= 1:
                return int(room)
            if time.monotonic() > deadline:
                wanted = "CPU with a share of a GPU" if self._gpu_share else "CPU"
                raise RunError(
                    f"--ray: the cluster is busy, with no free {wanted} for {self._patience:g} s. "
                    "Free one or raise FEDPRIV_RAY_WAIT_SECONDS, and continue with --resume."
                )
            time.sleep(_POLL_SECONDS)

    def _start(self) -> None:
        options = {"num_cpus": 1, "num_gpus": self._gpu_share, "scheduling_strategy": "SPREAD"}
        remote: Any = ray.remote(_Actor)
        actor = remote.options(**options).remote()
        self._starting[actor.load.remote(self._payload)] = actor

    def _await_first_workers(self) -> None:
        """Give all a moment to start once the first has, so that short runs use every node."""
        while not self._idle:
            list(self.collect())
        waiting = list(self._starting)
        for ready in ray.wait(waiting, num_returns=len(waiting), timeout=10)[0] if waiting else ():
            self._register(ready)

    def _register(self, ready: Any) -> None:
        actor = self._starting.pop(ready)
        try:
            version = ray.get(ready)
        except ray.exceptions.RayError as error:
            ray.kill(actor)
            self._failed_starts += 1
            if self._failed_starts >= _MOST_FAILED_STARTS * self.size:
                raise RunError(
                    f"Ray's workers cannot start: {str(error).strip().splitlines()[-1]}. Every "
                    "node needs fedpriv, and the packages that your factory files import."
                ) from error
            self._start()
            return
        self._idle.append(actor)
        self._failed_starts = 0
        if version != (ours := metadata.version("fedpriv")):
            raise RunError(
                f"A Ray worker has fedpriv {version}, and this is {ours}. "
                "Install the same release on every node."
            )
