"""Start a private local Ray, or join the user's cluster, in bounded time."""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fedpriv.cores import available_cores
from fedpriv.environment import environment_with
from fedpriv.errors import InputError, RunError

LOCAL = "local"
_CONNECT_SECONDS = 10
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def ray_session(address: str) -> Iterator[None]:
    """Be connected to Ray. A connection that is open already is used, and left open."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    with ExitStack() as stack:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            if address == LOCAL:
                _start_local(stack)
            else:
                _join(address, stack)
        yield


def _start_local(stack: ExitStack) -> None:
    """On loopback only, behind a token, and with its files in a folder that goes with it."""
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    if "ray" not in sys.modules:  # Ray reads its authentication settings once
        settings |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    stack.enter_context(environment_with(settings))
    import ray
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False  # for a caller who had imported Ray already
    # Ray's sockets go in here, and a socket's path may have only about 100 characters.
    parent = None if len(tempfile.gettempdir()) < 20 or sys.platform == "win32" else "/tmp"
    home = stack.enter_context(tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True))
    # Unless this file is in HOME, Ray asks the clouds' metadata addresses where it is running.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    stack.callback(ray.shutdown)
    try:
        with environment_with({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
            cores = available_cores()
            ray.init(LOCAL, num_cpus=cores, include_dashboard=False, _temp_dir=home, **_QUIET)
    except Exception as error:
        raise RunError(f"A local Ray did not start: {error}. Try without --ray.") from error


def _join(address: str, stack: ExitStack) -> None:
    import ray

    if address != "auto":
        _probe(address)
    stack.callback(ray.shutdown)
    try:
        ray.init(address, **_QUIET)
    except Exception as error:
        raise RunError(
            f"--ray: cannot join the cluster at {address}: {str(error).strip()[:400]} Check that "
            "it runs the same Ray and Python, and RAY_AUTH_MODE and RAY_AUTH_TOKEN if it asks "
            "for a token."
        ) from error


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
