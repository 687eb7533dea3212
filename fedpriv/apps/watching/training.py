"""Watch the app's models, gradients and optimizers."""

from typing import Any

import numpy as np
import torch
import torch._dynamo  # An optimizer's first step imports it, which every replay would do again.
from torch import Tensor, nn
from torch._C import _functorch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_leaves, tree_map_only

from fedpriv.apps.isolation import beat
from fedpriv.apps.watching.patching import around
from fedpriv.apps.watching.sources import row_hashes
from fedpriv.apps.watching.watcher import Watcher


def watch_training(watcher: Watcher) -> None:
    @around(nn.Module, "__call__")
    def call(original: Any, self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        """Only the outermost module counts, and only one that has weights."""
        if watcher.is_busy or next(self.parameters(), None) is None:
            return original(self, *args, **kwargs)
        beat()
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        x = max(tensors, key=lambda each: each.numel(), default=torch.empty(0))
        with torch._C._DisableFuncTorch():
            values = _values(x)
            weights = {n: _values(p) for n, p in self.named_parameters() if _is_trained(p)}
        rows = _rows(values, watcher.sources.widths)
        hashes = row_hashes(rows)
        # The second of two modules in a row is given no records.
        watcher.forwarded(self, weights, values, hashes[:0] if _has_graph(x) else hashes)
        with watcher.busy():
            output = original(self, *args, **kwargs)
        known = watcher.orders.only_inputs
        if known is None or _has_graph(x):
            return output
        absent = np.array([each not in known for each in hashes.tolist()], dtype=bool)
        return _without_gradient(output, x, rows, absent) if absent.any() else output

    for name in ("backward", "grad"):

        @around(torch.autograd, name)
        def differentiate(original: Any, *args: Any, **kwargs: Any) -> Any:
            if watcher.is_busy:
                return original(*args, **kwargs)
            with watcher.busy():
                found = original(*args, **kwargs)
            watcher.differentiated()
            return found

    def before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if watcher.is_busy:
            return
        groups = optimizer.param_groups
        stepped = [each for group in groups for each in group["params"] if each.grad is not None]
        gradients = {watcher.name_of(each): each.grad.detach() for each in stepped}
        dense = {name: each.numpy() for name, each in gradients.items() if not each.is_sparse}
        watcher.stepping(dense, (type(optimizer).__name__, float(groups[0].get("lr", 0))))

    register_optimizer_step_pre_hook(before_step)


def _unwrapped(tensor: Tensor) -> Tensor:
    """The real tensor behind what `torch.func`'s `vmap` and `grad` pass around."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def _values(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, where NumPy has its type."""
    plain = _unwrapped(tensor).detach()
    plain = plain.to_dense() if plain.is_sparse else plain
    return (plain.float() if plain.dtype == torch.bfloat16 else plain).numpy()


def _is_trained(parameter: Tensor) -> bool:
    is_lazy = isinstance(parameter, nn.parameter.UninitializedParameter)
    return not is_lazy and (parameter.requires_grad or not isinstance(parameter, nn.Parameter))


def _has_graph(x: Tensor) -> bool:
    return x.grad_fn is not None


def _rows(x: np.ndarray, widths: set[int]) -> np.ndarray:
    """One row for each record, also where a single record comes without a batch dimension."""
    if x.size == 0:
        return x.reshape(0, 1)
    is_single = x.ndim < 2 or (x.size in widths and x[0].size not in widths)
    return x.reshape(1 if is_single else len(x), -1)


def _without_gradient(output: Any, x: Tensor, rows: np.ndarray, absent: np.ndarray) -> Any:
    """The same outputs, cut off from the graph for the absent rows."""
    mask = torch.from_numpy(absent)
    if _functorch.is_functorch_wrapped_tensor(x):
        # Under `vmap` the code sees one record at a time, so it has to be known by its values.
        flat = x.reshape(-1, 1, rows.shape[1])
        mask = (flat == torch.from_numpy(rows[absent])).all(dim=2).any(dim=1)

    def cut(each: Tensor) -> Tensor:
        if len(mask) == 1:
            return torch.where(mask[0], each.detach(), each)
        if each.shape[:1] != mask.shape:
            return each
        return torch.where(mask.reshape(-1, *[1] * (each.ndim - 1)), each.detach(), each)

    return tree_map_only(Tensor, cut, output)
