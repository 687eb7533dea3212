"""A pool of child processes on this machine."""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from fedpriv.cores.limits import available_cores, limited_to, one_thread
from fedpriv.cores.pool import Lost, Pool, outcome_of

Item = TypeVar("Item")
Result = TypeVar("Result")

_PR_SET_PDEATHSIG = 1


class ProcessPool(Pool):
    """Child processes, started when needed. Forked ones share the parent's data at no cost."""

    def __init__(self, function: Callable[[Any], Any], size: int) -> None:
        self.size = size
        self._function = function
        self._processes: dict[Connection, Any] = {}
        self._tickets: dict[Connection, int] = {}

    def has_room(self) -> bool:
        return len(self._tickets) < self.size

    def submit(self, ticket: int, item: Any) -> None:
        idle = next((pipe for pipe in self._processes if pipe not in self._tickets), None)
        pipe = idle or self._start()
        self._tickets[pipe] = ticket
        try:
            pipe.send(item)
        except ConnectionError:
            self._processes[pipe].kill()  # `collect` then finds it lost

    def collect(self, timeout: float | None = None) -> Iterator[tuple[int, Any]]:
        ready = wait(list(self._tickets), timeout)
        for pipe in [pipe for pipe in self._tickets if pipe in ready]:
            ticket = self._tickets.pop(pipe)
            try:
                result, error = pipe.recv()
            except (EOFError, OSError):
                result, error = Lost(f"exit status {self._stop(pipe)}"), None
            if error is not None:
                raise error
            yield ticket, result

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()  # all at once, since each takes a while to give back its memory
        for pipe in list(self._processes):
            self._stop(pipe)
        self._tickets.clear()

    def _start(self) -> Connection:
        context: Any = multiprocessing.get_context("fork" if can_fork() else "spawn")
        ours, theirs = context.Pipe()
        function: Any = self._function
        if not can_fork():
            import cloudpickle

            function = cloudpickle.dumps(function)
        process = context.Process(target=_serve, args=(function, theirs, os.getpid()), daemon=True)
        process.start()
        theirs.close()
        self._processes[ours] = process
        return ours

    def _stop(self, pipe: Connection) -> int:
        process = self._processes.pop(pipe)
        process.kill()
        process.join()
        pipe.close()
        return process.exitcode


def can_fork() -> bool:
    """Neither macOS's libraries nor CUDA survive a fork."""
    torch = sys.modules.get("torch")
    return sys.platform == "linux" and not (torch and torch.cuda.is_available())


def _serve(function: Any, pipe: Connection, parent: int) -> None:
    import pickle

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and ends us
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    if isinstance(function, bytes):
        function = pickle.loads(function)
    with limited_to(1), one_thread():
        while True:
            try:
                item = pipe.recv()
            except EOFError:
                return
            pipe.send(outcome_of(function, item))


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on all cores. The function may be a closure; only its results are pickled."""
    listed = list(items)
    size = min(available_cores(), len(listed))
    if size < 2 or not can_fork():
        return [function(item) for item in listed]
    pool = ProcessPool(lambda index: function(listed[index]), size)
    try:
        return list(pool.map(range(len(listed))))
    finally:
        pool.close()
