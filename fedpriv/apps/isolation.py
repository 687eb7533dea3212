"""Run the app's code in a forked process, which is ended if it stops making progress.

A fork starts from an exact copy of its parent, so two replays differ only in what they are told.
"""

import ctypes
import faulthandler
import mmap
import os
import pickle
import random
import re
import signal
import struct
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

from fedpriv.apps.project import Project
from fedpriv.errors import InputError, RunError

Result = TypeVar("Result")

_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.2
_WAITS_FOR_ONE_ANSWER = 40
"""A loop that trains for ever keeps making progress, so one answer has a limit too."""

_pulse = mmap.mmap(-1, 8)


class AppError(RunError):
    """The app's own code failed or hung."""


@dataclass(frozen=True, kw_only=True)
class Host:
    """Where the app's processes run."""

    project: Project
    log: Path
    """Takes all that the app prints."""
    timeout: float
    """The seconds that the app may go without reading a batch or sending a message."""


def beat() -> None:
    """Tell the parent process that this one is making progress."""
    struct.pack_into("d", _pulse, 0, time.monotonic())


def send(pipe: Connection, value: Any) -> None:
    # Not `pipe.send`, whose pickler moves tensors to shared memory.
    pipe.send_bytes(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def receive(pipe: Connection) -> Any:
    return pickle.loads(pipe.recv_bytes())


@dataclass(frozen=True)
class _Failure:
    error: Exception


class Child:
    """Runs `main(pipe)`, and sends what it returns as its last answer."""

    def __init__(self, host: Host, main: Callable[[Connection], Any]) -> None:
        self._host, self._pulse = host, mmap.mmap(-1, 8)
        self._stack = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self.pipe, theirs = Pipe()
        parent, state = os.getpid(), random.getstate()
        self._pid: int | None = os.fork()
        if self._pid == 0:
            random.setstate(state)  # Python seeds it afresh in every fork
            self._serve(main, theirs, parent)
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._end()
        self.pipe.close()
        self._stack.close()

    def answer(self, doing: str, *, is_bounded: bool = True) -> Any:
        """The child's next message. `doing` starts the sentence of any error."""
        asked, timeout = time.monotonic(), self._host.timeout
        while not self.pipe.poll(_POLL_SECONDS):
            beat()
            now = time.monotonic()
            if now - max(asked, struct.unpack_from("d", self._pulse)[0]) > timeout:
                self._give_up(f"{doing} hangs: it made no progress for {timeout:g} seconds")
            if is_bounded and now - asked > _WAITS_FOR_ONE_ANSWER * timeout:
                self._give_up(f"{doing} has not finished after {now - asked:.0f} seconds")
        beat()
        try:
            found = receive(self.pipe)
        except (EOFError, OSError):
            raise AppError(
                f"{doing} ended its process ({self._end()}). It may have run out of memory. "
                f"Its output is in {self._host.log}."
            ) from None
        if isinstance(found, _Failure):
            raise found.error
        return found

    def _give_up(self, what: str) -> NoReturn:
        assert self._pid
        os.kill(self._pid, signal.SIGUSR1)
        time.sleep(_POLL_SECONDS)
        self._stack.seek(0)
        frames = re.findall(r'File "(.+)", line (\d+)', self._stack.read().decode(errors="replace"))
        place = _innermost(self._host.project, ((file, int(line)) for file, line in frames))
        raise AppError(f"{what}{place}. If it is only slow, raise --timeout.")

    def _end(self) -> str:
        if self._pid is None:
            return ""
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)
        status, self._pid = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1]), None
        return f"signal {-status}" if status < 0 else f"exit status {status}"

    def _serve(self, main: Callable[[Connection], Any], pipe: Connection, parent: int) -> NoReturn:
        global _pulse
        try:
            _pulse = self._pulse
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and ends us
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() == parent:
                faulthandler.register(signal.SIGUSR1, self._stack)
                _redirect_output(self._host.log)
                try:
                    send(pipe, main(pipe))
                except (InputError, RunError) as error:
                    send(pipe, _Failure(error))
                except BaseException as error:
                    traceback.print_exc()
                    send(pipe, _Failure(RunError(f"The audit failed: {error!r}.")))
        finally:
            os._exit(0)


def isolated(
    host: Host, function: Callable[[], Result], doing: str, *, is_bounded: bool = True
) -> Result:
    with Child(host, lambda _: function()) as child:
        return child.answer(doing, is_bounded=is_bounded)


def failure(host: Host, error: BaseException, doing: str) -> Exception:
    """What to tell the user about an exception from the app's code."""
    if isinstance(error, InputError | RunError):
        return error
    traceback.print_exception(error)
    frames = reversed(traceback.extract_tb(error.__traceback__))
    place = _innermost(host.project, ((each.filename, each.lineno or 0) for each in frames))
    cause = error if isinstance(error, ModuleNotFoundError) else error.__cause__
    if isinstance(cause, ModuleNotFoundError):
        return InputError(
            f"{doing} needs the module {cause.name!r}{place}, which is not installed. Install the "
            "app's dependencies in the environment that fedpriv runs in."
        )
    what = f"{type(error).__name__}: {str(error)[:500]}".rstrip(".")
    if isinstance(error, SystemExit):
        what = f"it called sys.exit({error.code!r})"
    return AppError(f"{doing} failed{place}: {what}. The traceback is in {host.log}.")


def _innermost(project: Project, frames: Iterable[tuple[str, int]]) -> str:
    places = (project.place(file, line) for file, line in frames if project.owns(file))
    return next((f" at {place}" for place in places), "")


def _redirect_output(log: Path) -> None:
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = sys.stderr = os.fdopen(output, "w", 1, "utf-8", "replace")
