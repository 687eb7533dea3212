"""The user's own defence on an upload."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fedpriv.accounting import UnprotectedEvent
from fedpriv.errors import RunError
from fedpriv.mechanisms.upload import Upload
from fedpriv.streams import Streams

TRANSFORM_EVENT = UnprotectedEvent(reason="the defence in privacy.transform has no proof")

Function = Callable[[torch.Tensor], Any]


@dataclass(frozen=True, eq=False)
class Transform:
    factory: Callable[..., Function]
    options: dict[str, Any]

    def apply(self, upload: Upload, streams: Streams) -> Upload:
        return Upload.compact(self.of(upload.dense(), streams).copy())

    def of(self, update: np.ndarray, streams: Streams) -> np.ndarray:
        """The dense upload for this update."""
        with _running(streams):
            # Built anew each time, so that it cannot carry one client's update to the next.
            function = self.factory(**copy.deepcopy(self.options))
            result = torch.as_tensor(function(torch.tensor(update, dtype=torch.float32)))
        return _checked(result, update.shape).detach().numpy()

    def build(self, streams: Streams) -> Function:
        """The user's function, for an attack that will `call` it many times."""
        with _running(streams):
            return self.factory(**copy.deepcopy(self.options))

    @staticmethod
    def call(function: Function, update: torch.Tensor, streams: Streams) -> torch.Tensor:
        """The function's result, with its graph if it has one. `update` may be overwritten."""
        shape = tuple(update.shape)
        with _running(streams):
            result = torch.as_tensor(function(update))
        return _checked(result, shape)


@contextmanager
def _running(streams: Streams) -> Iterator[None]:
    try:
        with streams.as_global("transform"):
            yield
    except Exception as error:
        raise RunError(
            f"privacy.transform: the defence raised {type(error).__name__}: {error}. "
            "factory(**options) must return a function from a flat tensor to a flat tensor."
        ) from error


def _checked(result: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    if result.shape != shape:
        raise RunError(
            f"privacy.transform: the defence returned the shape {tuple(result.shape)}. "
            f"Return the shape that it is given, {shape}."
        )
    return result.to("cpu", torch.float32)
