"""The padding rows of embedding tables, which PyTorch never trains."""

import torch
from torch import Tensor, nn

from fedpriv.models import Loss, Network
from fedpriv.training.gradients.probing import trial


def padding_coordinates(network: Network, loss: Loss) -> Tensor:
    """Where the flat vector holds padding rows that get no gradient.

    A table that is also used in another way, such as for a tied output layer, does train its
    padding row. A trial tells the two apart. No guarantee rests on it, because the rows are
    cleared after the noise has been added.
    """
    places = {id(parameter): place for place, parameter in enumerate(network.parameters)}
    rows = {
        (places[id(layer.weight)], layer.padding_idx)
        for layer in network.module.modules()
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag)
        and layer.padding_idx is not None
        and id(layer.weight) in places
    }
    coordinates: list[int] = []
    if rows:
        with trial(network) as (copy, x, y):
            copy.module.train()
            total = loss(copy.module(x), y).sum()
            gradients = torch.autograd.grad(total, copy.parameters, materialize_grads=True)
        for place, row in sorted(rows):
            if not gradients[place].to_dense()[row].any():
                slot = network.slots[place]
                first = slot.offset + row % slot.shape[0] * slot.shape[1]
                coordinates += range(first, first + slot.shape[1])
    return torch.tensor(coordinates, dtype=torch.int64, device=network.device)
