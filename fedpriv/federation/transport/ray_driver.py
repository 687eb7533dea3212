"""The process that is connected to Ray, and the parent's handle on it.

Ray reads its token once in a process, ends that process without an exception when its node or the
head is lost, and has calls that never return. In a process of its own, none of this harms a run.
"""

import _thread
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from fedpriv.errors import InputError, RunError, describe_error
from fedpriv.federation.transport import waits
from fedpriv.federation.transport.waits import ClusterError

_STOP_SECONDS = 10
_PROGRAM = f"from {__name__} import serve; serve()"
# Each message to the parent is one of these kinds, with a value.
_RESULT, _ERROR, _CONTACT, _END = "result", "error", "contact", "end"


class RayDriver:
    """Starts the process, and passes it calls for `ray_actors.ActorPools`."""

    def __init__(self, settings: Mapping[str, str], log: Path) -> None:
        self._silence = waits.RAY_START_SECONDS + waits.RAY.seconds()
        self._log, self._usable = log, True
        path = os.pathsep.join(entry or str(Path.cwd()) for entry in sys.path)
        with log.open("wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM],
                env={**os.environ, "PYTHONPATH": path, **settings},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,  # the parent handles Ctrl-C, and ends it
            )
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._read_answers, daemon=True).start()

    def connect(self, options: Mapping[str, Any]) -> None:
        """Call `ray.init` with these options."""
        try:
            # Ray itself allows its processes a minute to start.
            self._ask((options, sys.argv[:1]), waits.RAY_START_SECONDS + self._silence)
        except ClusterError:
            lines = self._log.read_text(errors="replace").strip().splitlines()
            raise RunError(lines[-1] if lines else "Ray did not answer.") from None

    def call(self, *request: Any) -> Any:
        return self._ask(request, self._silence)

    def stop(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _ask(self, request: Any, seconds: float) -> Any:
        answer: tuple[str, Any] = (_END, None)
        if self._usable:
            # After an interruption, the next answer would belong to this request.
            self._usable = False
            with suppress(OSError, queue.Empty):
                _send(self._process.stdin, request)
                while (message := self._answers.get(timeout=seconds))[0] == _CONTACT:
                    pass
                answer = message
            if answer[0] == _END:
                self._process.kill()
        kind, value = answer
        if kind == _END:
            raise ClusterError(
                "--ray: lost the cluster's head, or this machine's Ray node. The last checkpoint "
                "is whole: resume the run when Ray is running again."
            )
        self._usable = True
        if kind == _ERROR:
            raise value
        return value

    def _read_answers(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            _forward(pipe, self._answers)
        self._answers.put((_END, None))


def _send(pipe: IO[bytes] | None, message: Any) -> None:
    assert pipe
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


def _forward(pipe: IO[bytes], messages: queue.SimpleQueue[Any]) -> None:
    """Queue what comes through the pipe, until its other end is closed."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))


def serve() -> None:
    """The process's program. It leaves Ray and ends when its standard input is closed."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Neither Ray's output nor its child processes may touch the pipes to the parent.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def read_requests() -> None:
        _forward(incoming, requests)
        _thread.interrupt_main()
        time.sleep(_STOP_SECONDS)  # without the head, Ray's shutdown never returns
        os._exit(1)

    threading.Thread(target=read_requests, daemon=True).start()
    with suppress(KeyboardInterrupt, BrokenPipeError):
        _answer(requests, outgoing)


def _answer(requests: queue.SimpleQueue[Any], outgoing: IO[bytes]) -> None:
    import ray

    from fedpriv.federation.transport.ray_actors import ActorPools

    def next_request() -> Any:
        while True:
            with suppress(queue.Empty):  # an interruption takes effect only between waits
                return requests.get(timeout=0.1)

    pools = ActorPools(on_contact=lambda: _send(outgoing, (_CONTACT, None)))
    try:
        # Ray lets workers import from the folder of the caller's script.
        options, sys.argv = next_request()
        sys.modules["__main__"].__file__ = "".join(sys.argv)
        try:
            ray.init(**options)
        except Exception as error:
            _send(outgoing, (_ERROR, RunError(str(error).strip()[:400])))
            return
        _send(outgoing, (_RESULT, None))
        while True:
            try:
                _send(outgoing, (_RESULT, pools.call(*next_request())))
            except (InputError, RunError) as error:
                _send(outgoing, (_ERROR, error))
            except (ray.exceptions.RayError, OSError):
                # A worker's death is handled in the pool, so it is the connection that failed.
                _send(outgoing, (_END, None))
            except Exception as error:
                _send(outgoing, (_ERROR, RunError(f"--ray: {describe_error(error)}")))
    finally:
        ray.shutdown()
