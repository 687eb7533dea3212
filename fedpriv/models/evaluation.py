"""How well a network classifies held-out records."""

from dataclasses import dataclass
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
    accuracy: float
    loss: float
    balanced_accuracy: float | None = None
    """The mean recall of the classes present."""
    auc: float | None = None
    """The mean one-against-the-rest AUC of the classes present; None with a single class."""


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
    """Accuracy and mean loss; with `full`, also the measures that suit skewed labels."""
    with torch.no_grad():
        logits = _logits(network, records)
        # The user's loss may hold tensors on the device that it trains on.
        losses = loss(logits.to(network.device), as_tensor(records.y).to(network.device))
        mean_loss = float(losses.double().mean())
    right = logits.numpy().argmax(axis=1) == records.y
    if not full:
        return Evaluation(float(right.mean()), mean_loss)
    classes = np.unique(records.y)
    recalls = [right[records.y == label].mean() for label in classes]
    auc = None
    if len(classes) > 1:
        scores = logits.double().log_softmax(dim=1).numpy()
        auc = float(np.mean([_auc(scores[:, label], records.y == label) for label in classes]))
    return Evaluation(float(right.mean()), mean_loss, float(np.mean(recalls)), auc)


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    negatives = np.sort(scores[~positive])
    below = np.searchsorted(negatives, scores[positive], side="left")
    not_above = np.searchsorted(negatives, scores[positive], side="right")
    return float((below + not_above).mean() / (2 * len(negatives)))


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
