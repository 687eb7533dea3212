"""How well a network does on held-out records."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.models.network import Network, as_tensor
from fedpriv.models.stacks import dense_stack
from fedpriv.records import Records
from fedpriv.tasks.losses import Loss

_SPARSE_BELOW = 0.3  # the share of non-zero features under which skipping zeros beats BLAS
_CHUNK = 1024
_UNITS = 64  # of the first layer at a time, so that their weights stay in cache


@dataclass(frozen=True)
class Evaluation:
    accuracy: float | None
    """None for a task without classes."""
    loss: float
    balanced_accuracy: float | None = None
    """The mean recall of the classes present."""
    auc: float | None = None
    """The mean one-against-the-rest AUC of the classes present; None with a single class."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Every measure by name, the task's main one first."""


@dataclass(frozen=True)
class _SparseChunk:
    columns: Tensor
    starts: Tensor
    values: Tensor

    def times(self, table: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns, table, self.starts, mode="sum", per_sample_weights=self.values
        )


# A run evaluates the same records after every round, so their sparse form is worth keeping.
_SPARSE: WeakKeyDictionary[Records, list[_SparseChunk] | None] = WeakKeyDictionary()


def evaluate(network: Network, records: Records, loss: Loss, *, full: bool = False) -> Evaluation:
    """The task's main metric and the mean loss; with `full`, its other metrics too."""
    outputs, mean_loss = predict(network, records, loss)
    task = network.task
    metrics = {task.metric: task.score(outputs, records.y)}
    if full:
        metrics |= task.other_metrics(outputs, records.y)
    accuracy, balanced, auc = map(metrics.get, ("accuracy", "balanced_accuracy", "auc"))
    return Evaluation(accuracy, mean_loss, balanced, auc, metrics)


def predict(network: Network, records: Records, loss: Loss) -> tuple[np.ndarray, float]:
    """The network's outputs on the records, and its mean loss."""
    with torch.no_grad():
        outputs = _logits(network, records)
        # The user's loss may hold tensors on the device that it trains on.
        losses = loss(outputs.to(network.device), as_tensor(records.y).to(network.device))
    return outputs.numpy(), float(losses.double().mean())


def _logits(network: Network, records: Records) -> Tensor:
    stack = dense_stack(network.module, network.input_shape)
    if stack is None or network.device.type != "cpu":
        return network.logits(records.x)
    if records not in _SPARSE:
        _SPARSE[records] = _sparse_chunks(records.x.reshape(len(records), -1))
    if (chunks := _SPARSE[records]) is None:
        return network.logits(records.x)
    first, *others = stack.linears
    weight = stack.unpadded(first.weight.detach().numpy(), network.input_shape)
    tables = [part.T.contiguous() for part in torch.from_numpy(weight).flatten(1).split(_UNITS)]
    sums = [[chunk.times(table) for chunk in chunks] for table in tables]
    outputs = []
    for parts in zip(*sums, strict=True):
        hidden = torch.cat(parts, dim=1).add_(first.bias)
        for activation, linear in zip(stack.activations, others, strict=True):
            hidden = linear(activation(hidden))
        outputs.append(hidden)
    return torch.cat(outputs)


def _sparse_chunks(x: np.ndarray) -> list[_SparseChunk] | None:
    present = x != 0
    if np.count_nonzero(present) >= _SPARSE_BELOW * x.size:
        return None
    chunks, width = [], x.shape[1]
    for start in range(0, len(x), _CHUNK):
        block = x[start : start + _CHUNK]
        places = np.flatnonzero(present[start : start + _CHUNK]).astype(np.int32)
        starts = np.searchsorted(places, np.arange(len(block)) * width).astype(np.int32)
        values = block.take(places).astype(np.float32, copy=False)
        chunks.append(_SparseChunk(*map(torch.from_numpy, (places % width, starts, values))))
    return chunks
