"""The reconstruction question on text, where a record is a row of token numbers."""

from dataclasses import dataclass

import numpy as np

from fedpriv.models import Network
from fedpriv.models.pretrained import TextModel as TextModel
from fedpriv.models.pretrained.base import first_position as first_position
from fedpriv.tasks import LanguageModel
from fedpriv.tasks.tokens import PADDING as PADDING
from fedpriv.tasks.tokens import padded as padded
from fedpriv.threat.reconstruction import ReconstructionGuess


@dataclass(frozen=True, kw_only=True, eq=False)
class TextGuess(ReconstructionGuess):
    """`records` has a row of token numbers for each text, padded on the right with -1.

    The special tokens around a text may be left out. With `tokens`, there may be no row at all.
    """

    tokens: np.ndarray | None = None
    """The tokens that the attack takes to occur in the texts, in any order."""


def text_model(network: Network) -> TextModel:
    """The module of a network that reads text. It has the `tokenizer` and the inner `model`."""
    if not isinstance(network.module, TextModel):
        raise TypeError("this network is no pretrained text model")
    return network.module


def text_ends(network: Network) -> tuple[list[int], list[int]]:
    """The special tokens that stand before each text, and those that stand after it."""
    return text_model(network).tokenizer.ends(is_language_model(network))


def is_language_model(network: Network) -> bool:
    return isinstance(network.task, LanguageModel)
