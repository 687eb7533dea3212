"""How well a network does on held-out records."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.models.network import Network, as_tensor
from fedpriv.models.sparse import SparseRows, is_sparse, panels
from fedpriv.models.stacks import dense_stack
from fedpriv.records import Records
from fedpriv.tasks.losses import Loss

_CHUNK = 1024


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


# A run evaluates the same records after every round, so their sparse form is worth keeping.
_SPARSE: WeakKeyDictionary[Records, list[SparseRows] | None] = WeakKeyDictionary()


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
    factor = panels(torch.from_numpy(weight).flatten(1).T)
    outputs = []
    for chunk in chunks:
        hidden = chunk.times(factor).add_(first.bias)
        for activation, linear in zip(stack.activations, others, strict=True):
            hidden = linear(hidden.relu_() if isinstance(activation, nn.ReLU) else hidden.tanh_())
        outputs.append(hidden)
    return torch.cat(outputs)


def _sparse_chunks(x: np.ndarray) -> list[SparseRows] | None:
    if not is_sparse(x):
        return None
    return [SparseRows.of(x[start : start + _CHUNK]) for start in range(0, len(x), _CHUNK)]
