"""Copy a model without copying its frozen weights, which may be most of its memory.

The copies are PyTorch's copy-on-write tensors: they share memory until one of them is written to,
by any route, so no copy can change another. That interface is private, so where it is missing, or
refuses a tensor, a real copy is made.

A pretrained base is mapped from a file, so that processes share it too. Such memory cannot be
copy-on-write, so a write to it is detected instead.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn


class SharedWeight(nn.Parameter):
    """A frozen weight whose copies are all the same memory. A pickle holds only its `origin`."""

    origin: Callable[[], Tensor]
    """Gives the values, in any process."""

    def __new__(cls, values: Tensor, origin: Callable[[], Tensor]) -> "SharedWeight":
        weight = Tensor._make_subclass(cls, values, False)
        weight.origin = origin
        return weight

    @property
    def was_written(self) -> bool:
        """Whether PyTorch has written to it, through this copy or any other."""
        return self._version > 0

    @property
    def data(self) -> Tensor:
        return self.detach()  # unlike a tensor's own `data`, this counts writes

    @data.setter
    def data(self, values: Tensor) -> None:
        Tensor.data.__set__(self, values)  # type: ignore[attr-defined]

    def __deepcopy__(self, memo: dict[int, Any]) -> "SharedWeight":
        return SharedWeight(self.detach(), self.origin)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _from_origin, (self.origin,)


def _from_origin(origin: Callable[[], Tensor]) -> SharedWeight:
    return SharedWeight(origin(), origin)


def lazy_copy(tensor: Tensor) -> Tensor:
    """A detached copy that costs no memory until it or the original is written to."""
    if isinstance(tensor, SharedWeight):
        return tensor.detach()
    with suppress(AttributeError, RuntimeError):
        # A view would share the whole of a larger tensor. Memory that NumPy can write to behind
        # PyTorch's back is marked as not resizable.
        storage = tensor.untyped_storage()
        if storage.nbytes() == tensor.nbytes and storage.resizable():
            return tensor.detach()._lazy_clone()
    return tensor.detach().clone()


def still_shared(one: Tensor, other: Tensor) -> bool:
    """Whether two lazy copies are still the same memory, which proves them equal without a look."""
    with suppress(AttributeError, RuntimeError):
        address = torch._C._data_address  # type: ignore[attr-defined]
        layouts = [(address(t), t.storage_offset(), t.stride(), t.dtype) for t in (one, other)]
        return layouts[0] == layouts[1]
    return False
