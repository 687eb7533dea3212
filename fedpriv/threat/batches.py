"""For an attack that runs backward passes of its own over many records."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fedpriv.models import Loss, Network
from fedpriv.models.layout import current_layout
from fedpriv.records import Records
from fedpriv.training.gradients.known_models import is_known_pretrained
from fedpriv.training.gradients.passes import records_in_a_pass
from fedpriv.training.gradients.per_record import Method, OneByOne
from fedpriv.training.gradients.tokenwise import Tokenwise
from fedpriv.training.gradients.tracing import UnprovenError

_MOST_VALUES = 1 << 24  # of records' gradients, written out at once
_MOST_RECORDS = 32


def batches(network: Network, records: Records, most: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Inputs and targets in order: `most` at a time, or fewer where memory would not hold them."""
    most = min(most, records_in_a_pass(records.x, pretrained=is_known_pretrained(network.module)))
    for first in range(0, len(records), most):
        rows = slice(first, first + most)
        x, y = (torch.tensor(each[rows], device=network.device) for each in (records.x, records.y))
        yield x, y


def record_gradients(network: Network, records: Records, loss: Loss) -> Iterator[Tensor]:
    """Each record's gradient as a row of `network.size` values, for a few records at a time."""
    method: Method
    try:
        method = Tokenwise(network, loss)
    except UnprovenError:
        method = OneByOne(network, loss)
    network.module.eval()
    for x, y in batches(network, records, min(max(_MOST_VALUES // network.size, 1), _MOST_RECORDS)):
        with torch.enable_grad():
            found = method(x, y)
        rows = torch.zeros(len(x), network.size)
        for slot, gradients in zip(network.slots, found, strict=False):
            if gradients is not None:
                rows[:, slot.span] = gradients.explicit().detach().reshape(len(x), -1)
        yield rows


def row_records(inputs: Tensor) -> Tensor:
    """In a forward hook: the place in the batch of the record behind each row of a layer's input.

    A text model regroups its batch by length, so a layer may see some records, in any order.
    """
    layout = current_layout()
    return torch.arange(len(inputs), device=inputs.device) if layout is None else layout
