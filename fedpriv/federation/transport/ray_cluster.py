"""Start a private local Ray, or join the user's cluster, in bounded time."""

import logging
import math
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from fedpriv.cores import available_cores
from fedpriv.errors import InputError, RunError
from fedpriv.federation.transport import waits
from fedpriv.federation.transport.ray_driver import RayDriver

Session = Callable[..., tuple[Any, int]]
"""`ray_actors.ActorPools.call`, in whichever process is connected to Ray."""

LOCAL = "local"
_CONNECT_SECONDS = 10
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_SESSION: ContextVar[Session] = ContextVar("session")


@contextmanager
def ray_session(address: str) -> Iterator[None]:
    """Be connected to Ray. A connection that the caller has opened is used, and left open."""
    with ExitStack() as stack:
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            from fedpriv.federation.transport.ray_actors import ActorPools

            session: Session = ActorPools().call
        else:
            # Ray's sockets go in here, and a socket's path may have only about 100 characters.
            parent = None if len(tempfile.gettempdir()) < 20 or sys.platform == "win32" else "/tmp"
            scratch = tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(scratch))
            driver = (
                _start_local(folder, stack) if address == LOCAL else _join(address, folder, stack)
            )
            session = driver.call
        stack.callback(_SESSION.reset, _SESSION.set(session))
        yield


def open_session() -> Session:
    """That of the enclosing `ray_session`."""
    return _SESSION.get()


def private_settings() -> dict[str, str]:
    """Under these variables, a new Ray listens on loopback only, and asks for a fresh token."""
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def _start_local(folder: Path, stack: ExitStack) -> RayDriver:
    # Unless this file is in HOME, Ray asks the clouds' metadata addresses where it is running.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    home = {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}
    options = {"num_cpus": available_cores(), "include_dashboard": False, "_temp_dir": str(folder)}
    driver = _driver(private_settings() | home, folder, stack)
    try:
        driver.connect({"address": LOCAL, **options, **_QUIET})
    except RunError as error:
        raise RunError(f"A local Ray did not start: {error} Try without --ray.") from error
    return driver


def _join(address: str, folder: Path, stack: ExitStack) -> RayDriver:
    if address != "auto":
        _probe(address)
    # Ray's own limit on how long the head may be unreachable.
    limit = "RAY_gcs_rpc_server_reconnect_timeout_s"
    driver = _driver(
        {limit: os.environ.get(limit, str(math.ceil(waits.RAY.seconds())))}, folder, stack
    )
    try:
        driver.connect({"address": address, **_QUIET})
    except RunError as error:
        raise RunError(
            f"--ray: cannot join the cluster at {address}: {error} Check that it runs the same "
            "Ray and Python, and RAY_AUTH_MODE and RAY_AUTH_TOKEN if it asks for a token."
        ) from error
    return driver


def _driver(settings: dict[str, str], folder: Path, stack: ExitStack) -> RayDriver:
    driver = RayDriver(settings, folder / "driver.log")
    stack.callback(driver.stop)
    return driver


def _probe(address: str) -> None:
    """Ray itself retries for many minutes where nothing, or something else, is listening."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--ray: {address!r} is no address. Give HOST:PORT of the head, or auto.")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS) as link:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            if link.recv(9)[3:4] != b"\x04":  # gRPC opens with an HTTP/2 SETTINGS frame
                raise OSError("what answers there is not Ray")
    except OSError as error:
        raise RunError(
            f"--ray: cannot reach a Ray cluster at {address} ({error}). Check that its head is "
            "running, and that this is the port given to `ray start --port`."
        ) from None
