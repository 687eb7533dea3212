"""Use every core that we may, one thread a process, with results in a fixed order."""

import ctypes
import math
import multiprocessing
import os
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from fedpriv.errors import InputError, RunError

Item = TypeVar("Item")
Result = TypeVar("Result")

_ATTEMPTS = 4
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_core_limit: int | None = None


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """`FEDPRIV_WORKERS`, or else the CPUs that affinity and the container's quota allow."""
    if _core_limit is not None:
        return _core_limit
    if asked := os.environ.get("FEDPRIV_WORKERS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise InputError(f"FEDPRIV_WORKERS is {asked!r}. Set it to a whole number from 1.")
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores


@contextmanager
def limited_to(cores: int | None) -> Iterator[None]:
    """Make `available_cores` answer this, if it is given."""
    global _core_limit
    before, _core_limit = _core_limit, cores or _core_limit
    try:
        yield
    finally:
        _core_limit = before


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums differ in their last bits between one thread and two, so all arithmetic uses one."""
    import torch
    from threadpoolctl import threadpool_limits

    _keep_freed_memory()
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)


def _keep_freed_memory() -> None:
    """glibc returns each freed weight vector to the kernel, and the page faults of getting it
    back cost as much as a small client's training."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)


@dataclass(frozen=True)
class Lost:
    """In place of a result: the worker died, so the item has to be tried again."""

    cause: str


class Pool(ABC):
    """Workers that apply one pure function, so an item whose worker dies is simply run again."""

    size: int

    @abstractmethod
    def has_room(self) -> bool: ...

    @abstractmethod
    def submit(self, ticket: int, item: Any) -> None: ...

    @abstractmethod
    def collect(self) -> Iterable[tuple[int, Any]]:
        """Wait for something to happen; return the tickets that ended, with their results."""

    @abstractmethod
    def close(self) -> None: ...

    def map(self, items: Iterable[Any]) -> Iterator[Any]:
        """Results in the items' order. Only a few for each worker are ever held at once."""
        source = enumerate(items)
        open_items: dict[int, Any] = {}
        results: dict[int, Any] = {}
        attempts: dict[int, int] = {}
        retries: list[int] = []
        wanted, exhausted = 0, False
        while not exhausted or open_items:
            while retries and self.has_room():
                self.submit(retries[-1], open_items[retries.pop()])
            while not exhausted and len(open_items) < 4 * self.size and self.has_room():
                if (entry := next(source, None)) is None:
                    exhausted = True
                else:
                    open_items[entry[0]] = entry[1]
                    self.submit(*entry)
            if wanted in results:
                del open_items[wanted]
                yield results.pop(wanted)
                wanted += 1
            elif open_items or not exhausted:
                for ticket, result in self.collect():
                    if not isinstance(result, Lost):
                        results[ticket] = result
                        continue
                    attempts[ticket] = attempts.get(ticket, 0) + 1
                    if attempts[ticket] == _ATTEMPTS:
                        raise RunError(
                            f"A worker died {_ATTEMPTS} times on the same work ({result.cause}). "
                            "It may be out of memory: try fewer workers or a smaller batch."
                        )
                    retries.append(ticket)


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

    def collect(self) -> Iterator[tuple[int, Any]]:
        ready = wait(list(self._tickets))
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
        for pipe in list(self._processes):
            self._stop(pipe)
        self._tickets.clear()

    def _start(self) -> Connection:
        context: Any = multiprocessing.get_context("fork" if _can_fork() else "spawn")
        ours, theirs = context.Pipe()
        function: Any = self._function
        if not _can_fork():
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


def _can_fork() -> bool:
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


def outcome_of(function: Callable[[Any], Any], item: Any) -> tuple[Any, Exception | None]:
    """A result or an error, in a form that survives the way back from a worker."""
    try:
        return function(item), None
    except (InputError, RunError, OSError) as error:
        return None, error
    except Exception as error:
        return None, RunError(f"{type(error).__name__}: {error}")


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on all cores. The function may be a closure; only its results are pickled."""
    listed = list(items)
    size = min(available_cores(), len(listed))
    if size < 2 or not _can_fork():
        return [function(item) for item in listed]
    pool = ProcessPool(lambda index: function(listed[index]), size)
    try:
        return list(pool.map(range(len(listed))))
    finally:
        pool.close()
