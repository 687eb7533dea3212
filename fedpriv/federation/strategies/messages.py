"""Between our flat vectors and the named arrays in a Flower strategy's messages."""

import math
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MessageType, RecordDict

from fedpriv.errors import RunError
from fedpriv.federation import wire
from fedpriv.models import Network

CLIPPING_NORM = "clipping_norm"
"""The config key by which Flower's client-side DP wrappers tell a mod to clip."""
NO_CLIPPING_MOD = (
    "leaves the clipping to a Flower mod, which fedpriv's clients do not run. Use "
    "privacy.client_dp, which the ledger accounts, or test your whole app with `fedpriv audit`."
)


class Translator:
    """Raises RunError for what our clients cannot do. `title` names the strategy there."""

    def __init__(self, title: str, network: Network) -> None:
        self._title, self._slots = title, network.slots

    def named(self, vector: np.ndarray) -> ArrayRecord:
        parts = {slot.name: vector[slot.span].reshape(slot.shape) for slot in self._slots}
        return ArrayRecord({name: Array(part) for name, part in parts.items()})

    def flat(self, arrays: ArrayRecord) -> np.ndarray:
        for slot in self._slots:
            if slot.name not in arrays or tuple(arrays[slot.name].shape) != tuple(slot.shape):
                raise RunError(
                    f"{self._title} gave no array {slot.name!r} of shape {slot.shape}. "
                    "It has to keep the names and shapes that it is given."
                )
        parts = [arrays[slot.name].numpy().ravel() for slot in self._slots]
        return np.concatenate(parts, dtype=np.float32)

    def read(self, messages: list[Message]) -> list[tuple[np.ndarray, dict[str, Any]]]:
        """Each message's model and config. Messages with one content share one pair."""
        pairs: dict[int, tuple[np.ndarray, dict[str, Any]]] = {}
        for message in messages:
            if (kind := message.metadata.message_type) != MessageType.TRAIN:
                raise RunError(
                    f"{self._title} sent a message of type {kind!r}, which fedpriv's clients do "
                    "not answer. Send 'train', or test your whole app with `fedpriv audit`."
                )
            if id(content := message.content) not in pairs:
                pairs[id(content)] = self._model(content), self._config(content)
        return [pairs[id(message.content)] for message in messages]

    def _model(self, content: RecordDict) -> np.ndarray:
        keys, records = list(content.array_records), list(content.array_records.values())
        model = self.flat(records[0] if records else ArrayRecord())
        names = {slot.name for slot in self._slots}
        if extra := [*keys[1:], *(name for name in records[0] if name not in names)]:
            raise RunError(
                f"{self._title} sends the arrays {extra[0]!r} beside the model, which fedpriv's "
                "clients would ignore. Send only the model, or test your whole app with "
                "`fedpriv audit`."
            )
        return model

    def _config(self, content: RecordDict) -> dict[str, Any]:
        config: dict[str, Any] = {}
        for record in content.config_records.values():
            config.update(record)
        if CLIPPING_NORM in config:
            raise RunError(f"{self._title} sends {CLIPPING_NORM!r}, and so {NO_CLIPPING_MOD}")
        for key in config.keys() & {*wire.LEARNING_RATE_KEYS, wire.PROXIMAL_MU}:
            value = config[key]
            if not isinstance(value, int | float) or not 0 <= value < math.inf:
                raise RunError(
                    f"{self._title} sends {key!r} = {value!r}. Send a finite number, at least 0."
                )
        return config
