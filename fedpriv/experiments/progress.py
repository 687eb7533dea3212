"""The progress bar, on standard error."""

import os
import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_REDRAW_SECONDS = 0.1


class ProgressBar:
    """It is redrawn by its caller, because a thread of its own would not survive a fork."""

    def __init__(self, console: Console | None) -> None:
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=console,
            disable=console is None,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._shown = console is not None
        self._process, self._drawn = os.getpid(), 0.0

    def __enter__(self) -> "ProgressBar":
        if self._shown:
            self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._shown:
            self._bars.stop()

    def start(self, title: str, total: int) -> None:
        self._task = self._bars.add_task(title, total=total, note="")

    def update(self, done: int | None = None, note: str = "", *, now: bool = False) -> None:
        if os.getpid() != self._process:
            return
        self._bars.update(self._task, completed=done, note=note)
        if now or time.monotonic() > self._drawn + _REDRAW_SECONDS:
            self._bars.refresh()
            self._drawn = time.monotonic()
