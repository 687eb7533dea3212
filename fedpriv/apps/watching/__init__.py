"""Hooks into PyTorch, NumPy, Opacus and Flower that watch the app's code, and steer its replays.

They are installed only in a forked process, before the app is imported, and are never removed.
"""

import os
import sys

import torch

from fedpriv.apps.project import Project
from fedpriv.apps.watching.flower_hooks import watch_mods, watch_wrappers
from fedpriv.apps.watching.loaders import watch_loaders
from fedpriv.apps.watching.observations import Mechanism
from fedpriv.apps.watching.opacus_hooks import watch_opacus
from fedpriv.apps.watching.randomness import watch_randomness
from fedpriv.apps.watching.training import watch_training
from fedpriv.apps.watching.watcher import Watcher
from fedpriv.streams import Streams


def watch_process(
    project: Project, declared: Mechanism | None, streams: Streams, *, is_server: bool
) -> Watcher:
    """Make this process the app's, with `streams` as its only entropy."""
    os.chdir(project.folder)
    sys.path[:0] = [str(project.folder), str(project.folder / "src")]
    sys.dont_write_bytecode = True
    # A pool of threads would not survive the replays' forks.
    torch.set_num_threads = lambda count: None  # type: ignore[assignment]
    watcher = Watcher(project, declared, is_server=is_server)
    watch_randomness(watcher, streams)
    watch_training(watcher)
    watch_loaders(watcher)
    if is_server:
        watch_wrappers(watcher)
    else:
        watch_opacus(watcher)
        watch_mods(watcher)
    return watcher
