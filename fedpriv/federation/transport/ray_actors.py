"""Stateless Ray actors. Code and data reach them through Ray's object store.

Items and results stay pickled here, so the process that drives Ray needs no PyTorch.
"""

import pickle
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import metadata
from typing import Any

import cloudpickle
import numpy as np
import ray

from fedpriv.cores import Lost, limited_to, one_thread, outcome_of
from fedpriv.errors import RunError
from fedpriv.federation.transport import waits
from fedpriv.federation.transport.waits import ClusterError

Payload = tuple[bytes, list[np.ndarray]]
"""A pickled function, and the large buffers that were left out of the pickle."""

_WORKERS_PER_GPU = 4
_POLL_SECONDS = 0.5
_MOST_FAILED_STARTS = 4


class _Actor:
    def __init__(self) -> None:
        self._context = ExitStack()

    def load(self, payload: Payload) -> str:
        """Its arrays stay in the node's shared memory, however many workers the node has."""
        self._function = pickle.loads(payload[0], buffers=payload[1])
        self._context.enter_context(limited_to(1))
        self._context.enter_context(one_thread())
        return metadata.version("fedpriv")

    def apply(self, item: bytes) -> bytes:
        return cloudpickle.dumps(outcome_of(self._function, pickle.loads(item)))


class ActorPools:
    """The pools of one connection to Ray, by number.

    While a method waits, it calls `on_contact` each time that the cluster's head has answered.
    """

    def __init__(self, on_contact: Callable[[], None] = lambda: None) -> None:
        self._on_contact = on_contact
        self._pools: dict[int, _Actors] = {}

    def call(self, number: int, method: str, *arguments: Any) -> tuple[Any, int]:
        """What this pool's method returns, and how many of its workers are idle after it."""
        if method == "open":
            self._pools[number] = _Actors(self._on_contact)
        pool = self._pools.pop(number) if method == "close" else self._pools[number]
        return getattr(pool, method)(*arguments), pool.idle_workers


class _Actors:
    def __init__(self, on_contact: Callable[[], None]) -> None:
        self._on_contact, self._patience = on_contact, waits.RAY.seconds()
        self._idle: list[Any] = []
        self._starting: dict[Any, Any] = {}
        self._running: dict[Any, tuple[int, Any]] = {}
        self._failed_starts = 0

    @property
    def idle_workers(self) -> int:
        return len(self._idle)

    def open(self, payload: Payload, most: int | None, on_gpu: bool) -> int:
        """Start a worker for each free CPU, up to `most`, and say how many that is."""
        self._gpu_share = 1 / _WORKERS_PER_GPU if on_gpu else 0
        free = self._wait_for_room()
        self._size = min(free, most or free)
        self._payload = ray.put(payload)
        for _ in range(self._size):
            self._start()
        self._await_first_workers()
        return self._size

    def submit(self, ticket: int, item: bytes) -> None:
        actor = self._idle.pop(0)
        self._running[actor.apply.remote(item)] = (ticket, actor)

    def collect(self) -> list[tuple[int, bytes | Lost]]:
        """Wait until a worker has started or has ended an item. One that dies is replaced."""
        deadline = time.monotonic() + waits.RAY_START_SECONDS + self._patience
        while not (ready := ray.wait([*self._running, *self._starting], timeout=_POLL_SECONDS)[0]):
            self._free_resources()
            if not self._running and time.monotonic() > deadline:
                raise ClusterError(
                    "Every Ray worker is gone, and the cluster has no room for a new one. "
                    "Add a node or free a CPU, and resume the run."
                )
        if ready[0] in self._starting:
            self._register(ready[0])
            return []
        ticket, actor = self._running.pop(ready[0])
        try:
            outcome = ray.get(ready[0])
        except ray.exceptions.RayError as death:
            ray.kill(actor)
            self._start()
            return [(ticket, Lost(type(death).__name__))]
        self._idle.append(actor)
        return [(ticket, outcome)]

    def close(self) -> None:
        busy = [actor for _, actor in self._running.values()]
        for actor in (*self._idle, *self._starting.values(), *busy):
            ray.kill(actor)
        self._idle, self._starting, self._running = [], {}, {}

    def _free_resources(self) -> dict[str, float]:
        """Only the head knows them, so this also shows that it is alive."""
        free = ray.available_resources()
        self._on_contact()
        return free

    def _wait_for_room(self) -> int:
        deadline = time.monotonic() + self._patience
        while True:
            free = self._free_resources()
            room = free.get("CPU", 0)
            if self._gpu_share:
                room = min(room, free.get("GPU", 0) / self._gpu_share)
            if room >= 1:
                return int(room)
            if time.monotonic() > deadline:
                wanted = "CPU with a share of a GPU" if self._gpu_share else "CPU"
                raise ClusterError(
                    f"--ray: the cluster is busy, with no free {wanted} for {self._patience:g} s. "
                    "Free one or raise FEDPRIV_RAY_WAIT_SECONDS, and resume the run."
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
            self.collect()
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
            if self._failed_starts >= _MOST_FAILED_STARTS * self._size:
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
