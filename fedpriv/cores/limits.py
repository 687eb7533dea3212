"""How many cores a run may use, and one thread for each process."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedpriv.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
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
