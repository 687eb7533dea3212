"""Keep Flower's simulation engine from waiting for ever on Ray.

The engine starts Ray in its main thread, while the ServerApp runs in another.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedpriv.errors import describe_error
from fedpriv.federation.transport.ray_cluster import LOCAL, private_settings

_EXIT_SECONDS = 20


def choose_ray() -> None:
    """Have the engine start a private Ray, unless `RAY_ADDRESS` names a cluster.

    Left alone, it joins whichever cluster was last started on this machine. That one may be
    somebody else's, or be gone, and Ray then tries to reach it for many minutes.
    """
    if _in_engine() and (os.environ.get("RAY_ADDRESS") or LOCAL) == LOCAL:
        os.environ.update(private_settings(), RAY_ADDRESS=LOCAL)


@contextmanager
def ending_on_failure() -> Iterator[None]:
    """End the engine's process after a failure, even if its main thread is still waiting."""
    try:
        yield
    except Exception as error:
        if _in_engine():
            print(f"Error: {describe_error(error)}", file=sys.stderr, flush=True)
            timer = threading.Timer(_EXIT_SECONDS, os._exit, [1])
            timer.daemon = True
            timer.start()
        raise


def _in_engine() -> bool:
    return Path(sys.argv[0]).stem == "flwr-simulation"
