"""The user's own defence on an upload."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fedpriv.accounting import UnprotectedEvent
from fedpriv.errors import RunError
from fedpriv.mechanisms.upload import Upload
from fedpriv.streams import Streams

TRANSFORM_EVENT = UnprotectedEvent(reason="the defence in privacy.transform has no proof")


@dataclass(frozen=True, eq=False)
class Transform:
    factory: Callable[..., Callable[[torch.Tensor], Any]]
    options: dict[str, Any]

    def apply(self, upload: Upload, streams: Streams) -> Upload:
        try:
            with streams.as_global("transform"):
                # Built anew each time, so that it cannot carry one client's update to the next.
                function = self.factory(**copy.deepcopy(self.options))
                result = torch.as_tensor(function(torch.tensor(upload.dense())))
        except Exception as error:
            raise RunError(
                f"privacy.transform: the defence raised {type(error).__name__}: {error}. "
                "factory(**options) must return a function from a flat tensor to a flat tensor."
            ) from error
        if result.shape != (upload.size,):
            raise RunError(
                f"privacy.transform: the defence returned the shape {tuple(result.shape)}. "
                f"Return the shape that it is given, {(upload.size,)}."
            )
        values = result.detach().to("cpu", torch.float32).numpy()
        indices = np.flatnonzero(values != 0).astype(np.int32)
        if 2 * len(indices) < upload.size:  # an index costs as many bytes as a value
            return Upload(values[indices], indices, upload.size)
        return Upload(values.copy(), None, upload.size)
