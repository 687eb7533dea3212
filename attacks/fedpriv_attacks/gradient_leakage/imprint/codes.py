"""Give each record a binary code, in a few channels of a last convolution that saturates.

A unit that selects records by smooth features sends a gradient back through them, and the first
local step then ruins the filters. A saturated tanh has no gradient at all, so under units that
select by the code alone the filters last the whole turn.
"""

import math
from functools import cached_property

import numpy as np
import torch

from fedpriv.threat import Network, Streams
from fedpriv_attacks.tampering.features import DEVIATION, MEAN, Features, trained_convolutions
from fedpriv_attacks.tampering.head import Head

_STEEPNESS = 1e9
_SPARE_BITS = 12  # beyond those that number the records, so that few records share a code
_WORTH = 0.75  # of a feature, in bits: features are neither balanced nor independent
_CANDIDATE_SETS = 4
_MOST_CODE = 0.35  # of the channels
_MOST_COMPARED = 192
_NEAR_MISS = 0.2


class CodedFeatures(Features):
    """The `shared` features are the code: each is `low` or `high`."""

    low: float
    high: float
    _code: tuple[torch.Tensor, torch.Tensor] | None = None

    @classmethod
    def if_possible(
        cls, network: Network, head: Head, sample: np.ndarray, streams: Streams, *, records: int
    ) -> "CodedFeatures | None":
        """With a code that tells so many records apart, unless the layers do not allow one."""
        layers = trained_convolutions(network)
        if head.activation.kind != "saturating" or not layers or layers[-1].bias is None:
            return None
        places, rest = divmod(head.first.inputs, layers[-1].out_channels)
        if rest or layers[-1].groups > 1 or not layers[-1].bias.requires_grad:
            return None
        channels = math.ceil((math.log2(records) + _SPARE_BITS) / (_WORTH * places))
        if channels > _MOST_CODE * layers[-1].out_channels:
            return None
        features = cls(network, head, sample, streams)
        return features if features._choose_code(channels) else None

    @cached_property
    def sets_needed(self) -> int:
        return self._sets_to_determine()

    @cached_property
    def shared(self) -> slice:
        assert self._code is not None
        channels = trained_convolutions(self._network)[-1].out_channels
        return slice(len(self._code[0]) * self.head.first.inputs // channels)

    @property
    def smooth(self) -> slice:
        return slice(self.shared.stop, None)

    def bits(self, features: np.ndarray) -> np.ndarray:
        """-1 or 1 for a record, and anything for a mixture."""
        return (2 * features[:, self.shared] - self.high - self.low) / (self.high - self.low)

    def _with_filters(self, filters: int) -> np.ndarray:
        weights = super()._with_filters(filters)
        return weights if self._code is None else self._written(weights, *self._code)

    def _written(self, weights: np.ndarray, rows: torch.Tensor, biases: torch.Tensor) -> np.ndarray:
        self._network.load(weights)
        layer = trained_convolutions(self._network)[-1]
        layer.get_parameter("weight").data[: len(rows)] = rows
        layer.get_parameter("bias").data[: len(rows)] = biases
        return self._network.weights.cpu().numpy().copy()

    def _choose_code(self, channels: int) -> bool:
        """Of many steep filters, those under which the sample's codes are least often alike."""
        filters, offsets, outputs = zip(*map(self._candidates, range(_CANDIDATE_SETS)), strict=True)
        rows, biases, values = torch.cat(filters), torch.cat(offsets), np.concatenate(outputs)
        self.low, self.high = float(values.min()), float(values.max())
        if self.low == self.high or not _is_binary(values):
            return False
        bits = np.where(values == self.high, 1, -1).astype(np.float32)
        differing = (bits.shape[2] - bits @ bits.transpose(0, 2, 1)) / 2
        likeness = np.exp(math.log(_NEAR_MISS) * differing).reshape(len(bits), -1)
        pairs, chosen = 1 - np.eye(bits.shape[1], dtype=np.float32).ravel(), list[int]()
        for _ in range(channels):
            collisions = likeness @ pairs
            collisions[chosen] = np.inf
            chosen.append(int(collisions.argmin()))
            pairs *= likeness[chosen[-1]]
        self._code = rows[chosen], biases[chosen]
        self._bases.clear()
        return _is_binary(self.of(self.sample[:_MOST_COMPARED])[:, self.shared])

    def _candidates(self, number: int) -> tuple[torch.Tensor, torch.Tensor, np.ndarray]:
        """Steep filters, their biases, and their features as channels × records × places."""
        layer = trained_convolutions(self.network(number))[-1]
        rows, biases = layer.get_parameter("weight").data, layer.get_parameter("bias").data
        # After pooling by the maximum, it takes a level above the mean to halve the records.
        levels = MEAN + DEVIATION * torch.linspace(0, 1.3, len(rows), device=rows.device)
        rows, biases = _STEEPNESS * rows, _STEEPNESS * (biases - levels)
        self._bases[number] = self._written(self.weights(number), rows, biases)
        values = self.of(self.sample[:_MOST_COMPARED], number)
        return rows, biases, values.reshape(len(values), len(rows), -1).transpose(1, 0, 2)


def _is_binary(values: np.ndarray) -> bool:
    """But for the odd value that lies exactly on its level."""
    return bool(np.isin(values, (values.min(), values.max())).mean() > 0.999)
