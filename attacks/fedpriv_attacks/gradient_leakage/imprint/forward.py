"""Records' features under several filter sets at once."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from fedpriv_attacks.dense_layers import inputs_and_logits
from fedpriv_attacks.tampering.features import Features, trained_convolutions


class Forward:
    """The sets differ in the last convolution only, so the layers before it can run just once.

    That is tried on a few records. Where it gives other values, as with a skip connection, each
    set has its own pass.
    """

    def __init__(self, features: Features, sets: Sequence[int]) -> None:
        self._layer = features.head.first
        self._networks = {number: features.network(number) for number in sets}
        self._convolutions = {n: trained_convolutions(each) for n, each in self._networks.items()}
        self._base = features.network(sets[0])
        self._hooked = trained_convolutions(self._base)
        self._shares_front = bool(self._hooked) and self._agrees(torch.tensor(features.sample[:3]))

    def __call__(self, x: Tensor, rows: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """For each set, the features of its rows of `x`."""
        return self._together(x, rows) if self._shares_front else self._apart(x, rows)

    def _agrees(self, x: Tensor) -> bool:
        rows = dict.fromkeys(self._networks, torch.arange(1, len(x)))
        with torch.no_grad():
            try:
                together = self._together(x, rows)
            except RuntimeError:
                return False
            return all(
                values.shape == together[n].shape and values.allclose(together[n], atol=1e-4)
                for n, values in self._apart(x, rows).items()
            )

    def _apart(self, x: Tensor, rows: Mapping[int, Tensor]) -> dict[int, Tensor]:
        return {
            number: inputs_and_logits(self._networks[number], self._layer, x[each])[0].cpu()
            for number, each in rows.items()
        }

    def _together(self, x: Tensor, rows: Mapping[int, Tensor]) -> dict[int, Tensor]:
        inputs = []

        def keep(_layer: nn.Module, given: tuple[Tensor, ...]) -> Tensor:
            inputs.append(given[0])
            return given[0][:1].detach()

        def stack(*_: object) -> Tensor:
            parts = [self._convolutions[n][-1](inputs[-1][each]) for n, each in rows.items()]
            return torch.cat(parts).contiguous()

        with ExitStack() as hooks:
            if len(self._hooked) > 1:
                hooks.enter_context(self._hooked[0].register_forward_pre_hook(_channels_last))
            hooks.enter_context(self._hooked[-1].register_forward_pre_hook(keep))
            hooks.enter_context(self._hooked[-1].register_forward_hook(stack))
            values = inputs_and_logits(self._base, self._layer, x)[0].cpu()
        return dict(zip(rows, values.split([len(each) for each in rows.values()]), strict=True))


def _channels_last(_layer: nn.Module, given: tuple[Tensor, ...]) -> Tensor:
    """On a CPU, convolving and pooling are much faster in that order."""
    return given[0].clone(memory_format=torch.channels_last) if given[0].ndim == 4 else given[0]
