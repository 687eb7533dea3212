"""Find the line of code that is responsible for the current call."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from fedpriv.apps.project import Project
from fedpriv.apps.watching.observations import Site

_PASSED_THROUGH = (f"{Path(__file__).parent}/", f"{Path(torch.__file__).parent}/")


def calling_site() -> Site:
    """The nearest caller outside PyTorch and the hooks."""
    return next(site for site in _stack() if not site[0].startswith(_PASSED_THROUGH))


def calling_place(project: Project) -> str:
    """The nearest of the app's own lines, or nothing if only libraries are running."""
    return next((project.place(*site) for site in _stack() if project.owns(site[0])), "")


@contextmanager
def lines_run(project: Project) -> Iterator[set[Site]]:
    """Collect the app's own lines, so that turns which take another path can be told apart."""
    lines: set[Site] = set()
    owned: dict[str, bool] = {}

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if file not in owned:
            owned[file] = project.owns(file)
        return on_line if owned[file] else None

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield lines
    finally:
        sys.settrace(before)


def _stack() -> Iterator[Site]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
