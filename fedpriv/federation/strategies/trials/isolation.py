"""Run a trial so that it leaves nothing behind: no state, no output and no files.

This guards against a strategy's logging and checkpoints. It is no sandbox.
"""

import builtins
import io
import logging
import os
import pickle
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
import torch

Result = TypeVar("Result")


class StoppedError(Exception):
    """The trial's process ended without a result."""

    def __init__(self, *, timed_out: bool) -> None:
        self.timed_out = timed_out


def isolated(work: Callable[[], Result], seconds: float, *, fork: bool) -> Result:
    """With `fork`, `work` runs in a process of its own, which is ended after so many seconds."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:

        def quiet_work() -> Result:
            with _quietly(), _writing_to(Path(folder)):
                return work()

        return _in_child(quiet_work, seconds) if fork else quiet_work()


def can_fork() -> bool:
    """Neither macOS's libraries nor CUDA survive a fork."""
    return sys.platform == "linux" and not torch.cuda.is_initialized()


def _in_child(work: Callable[[], Result], seconds: float) -> Result:
    """Not through multiprocessing, which lets no worker of a sweep start a process."""
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside other threads
        child = os.fork()
    if not child:
        try:
            os.close(reading)
            torch.set_num_threads(1)  # the parent's threads do not exist here
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                outcome: tuple[Any, Any] = work(), None
            except Exception as error:
                outcome = None, error
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump(outcome, pipe)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as answers:
            result, failure = pickle.load(answers)
    except (EOFError, pickle.UnpicklingError):
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        raise StoppedError(timed_out=status == -signal.SIGALRM) from None
    except BaseException:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        raise
    os.waitpid(child, 0)
    if failure:
        raise failure
    return result


@contextmanager
def _quietly() -> Iterator[None]:
    before, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stdout(sink), redirect_stderr(sink), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with np.errstate(all="ignore"):
                yield
    finally:
        logging.disable(before)


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    """Files that are opened for writing go to this folder, where later calls find them.

    A strategy that saves its best model would otherwise replace a real one with made-up weights.
    """
    moved: dict[Path, Path] = {}
    real_open, real_save, real_replace = io.open, torch.save, os.replace

    def place(file: Any, writes: bool) -> Any:
        if not isinstance(file, str | os.PathLike):
            return file
        path = Path(os.fsdecode(file)).absolute()
        if writes and path not in moved:
            moved[path] = folder / str(len(moved))
        return moved.get(path, file)

    def open_file(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        writes = not set(mode).isdisjoint("wax+") and not options.get("opener")
        return real_open(place(file, writes), mode, *arguments, **options)

    def save(value: Any, f: Any, *arguments: Any, **options: Any) -> None:
        real_save(value, place(f, True), *arguments, **options)

    def rename(source: Any, target: Any, **options: Any) -> None:
        real_replace(place(source, False), place(target, True), **options)

    with ExitStack() as stack:
        stack.enter_context(patch.object(builtins, "open", open_file))
        stack.enter_context(patch.object(io, "open", open_file))
        stack.enter_context(patch.object(torch, "save", save))
        stack.enter_context(patch.multiple(os, replace=rename, rename=rename))
        yield
