"""Score each tested round's model: at once or, where rounds are quick, while the next ones train.

In a quick round the workers stand idle for a good part of the time, while the driver does its
part and while the last group ends. Processes of low priority fill those gaps with the tests. They
run the same code on the same parts of the test split, so a score is the same either way.
"""

import math
import mmap
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedpriv.cores import Lost, ProcessPool, outcome_of
from fedpriv.federation.evaluation import Score

_QUICK_SECONDS = 0.25  # from one test to the next; progress is then shown at most a little late
_SECONDS_BEFORE_FORKING = 0.1  # of testing, so that a short run starts no process for it
_PROCESSES = 2
_NICENESS = 10

Scorer = Callable[[np.ndarray, Grid, int], Score]
"""From a model, a grid to test it on, and its round."""


@dataclass
class _Test:
    round: int
    weights: np.ndarray
    slot: int | None = None
    outcome: tuple[Score, None] | tuple[None, Exception] | None = None


class Scoring:
    """Gives scores in the order of their rounds. Without `own_grid`, each is worked out at once.

    `own_grid` has to work in a forked process by itself.
    """

    def __init__(self, scorer: Scorer, grid: Grid, own_grid: Grid | None) -> None:
        self._scorer, self._grid = scorer, grid
        self._own_grid, self._pool = own_grid, ProcessPool(self._in_the_background, _PROCESSES)
        self._shared: np.ndarray | None = None
        """A model for each process. A pipe would make the driver wait until it had been read."""
        self._tests: deque[_Test] = deque()
        self._latest, self._seconds = -math.inf, 0.0

    def start(self, round_number: int, weights: np.ndarray, *, at_once: bool = False) -> None:
        test, now = _Test(round_number, weights), time.monotonic()
        is_quick, self._latest = now - self._latest < _QUICK_SECONDS, now
        self._collect(timeout=0)
        self._tests.append(test)
        pays = is_quick and self._seconds >= _SECONDS_BEFORE_FORKING and not at_once
        if pays and self._own_grid and self._pool.has_room():
            if self._shared is None:
                memory = mmap.mmap(-1, _PROCESSES * weights.nbytes)
                self._shared = np.frombuffer(memory, weights.dtype).reshape(_PROCESSES, -1)
            test.slot = min(set(range(_PROCESSES)) - {each.slot for each in self._running()})
            self._shared[test.slot] = weights
            self._pool.submit(round_number, (test.slot, round_number))
        else:
            self._score(test)
            self._seconds += time.monotonic() - now

    def finished(self, *, wait: bool) -> Iterator[Score]:
        """The next scores that are known, or all. A test that failed raises in its turn."""
        while self._tests:
            if (outcome := self._tests[0].outcome) is None:
                if not wait:
                    return
                self._collect(timeout=None)
            elif outcome[1] is None:
                self._tests.popleft()
                yield outcome[0]
            else:
                self._tests.clear()
                raise outcome[1]

    def close(self) -> None:
        self._pool.close()

    def _score(self, test: _Test) -> None:
        try:
            test.outcome = self._scorer(test.weights, self._grid, test.round), None
        except Exception as error:
            test.outcome = None, error

    def _running(self) -> list[_Test]:
        return [test for test in self._tests if test.outcome is None]

    def _collect(self, timeout: float | None) -> None:
        running = {test.round: test for test in self._running()}
        for number, outcome in self._pool.collect(timeout) if running else ():
            if isinstance(outcome, Lost):
                self._score(running[number])
            else:
                running[number].outcome = outcome

    def _in_the_background(self, item: tuple[int, int]) -> Any:
        (slot, number), shared, grid = item, self._shared, self._own_grid
        assert shared is not None and grid is not None
        os.nice(max(_NICENESS - os.nice(0), 0))
        return outcome_of(lambda weights: self._scorer(weights, grid, number), shared[slot])
