"""Copy a model without copying its frozen weights, which may be most of its memory.

The copies are PyTorch's copy-on-write tensors: they share memory until one of them is written to,
by any route, so no copy can change another. That interface is private, so where it is missing, or
refuses a tensor, a real copy is made.
"""

from contextlib import suppress

import torch
from torch import Tensor


def lazy_copy(tensor: Tensor) -> Tensor:
    """A detached copy that costs no memory until it or the original is written to."""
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
