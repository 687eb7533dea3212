"""The assignment problem, where a column may be used again at a price."""

import torch
from torch import Tensor


def assign(worth: Tensor, price: float | Tensor) -> Tensor:
    """A column for each row, with the greatest total worth. `price` may differ by column."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = worth.shape
    again = (worth - price).max(1)
    private = torch.full((rows, rows), -torch.inf).diagonal_scatter(again.values)
    _, found = linear_sum_assignment(torch.cat([worth, private], dim=1).numpy(), maximize=True)
    chosen = torch.from_numpy(found)
    return torch.where(chosen < columns, chosen, again.indices)
