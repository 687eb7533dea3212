"""The attack protocol: ask a question, receive a view and a challenge, return a guess."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from fedpriv.mechanisms import Upload
from fedpriv.models import Network
from fedpriv.records import Records
from fedpriv.scenario.schema import Observer, Section
from fedpriv.threat.view import Setting, View, Watch

OBSERVERS: tuple[Observer, ...] = ("public", "participant", "server")


class AttackOptions(Section):
    """The base of an attack's own scenario keys."""


@dataclass(frozen=True, kw_only=True)
class Question:
    """The base of the questions that the judge can put. Each subclass has its own challenge."""

    watch: Watch = Watch()  # noqa: RUF009 - frozen, so sharing the default is harmless


@dataclass(frozen=True)
class NoGuess:
    """The attack could not run. Made-up scores would be judged as chance and read as privacy."""

    reason: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Turn:
    """One turn of a malicious participant in a running federation."""

    round: int
    network: Network
    """The participant's own copy, holding the model as it has just downloaded it."""
    own_records: Records
    honest_upload: Callable[[Records], Upload]
    """What an honest client with these records would upload now, mechanisms included."""
    honest_update: Callable[[Records], np.ndarray]
    """The change that plain training on these records makes, with no mechanism at all."""


class Adversary(Protocol):
    """The part of an active attack that takes a client's place. It may upload anything."""

    def take_turn(self, turn: Turn) -> Upload: ...


class Attack(ABC):
    """The base of every attack, bundled, installed or in a `factory` file."""

    Options: ClassVar[type[AttackOptions]] = AttackOptions
    observers: ClassVar[tuple[Observer, ...]] = OBSERVERS
    methods: ClassVar[Mapping[str, tuple[Observer, ...]]] = {}
    """Each method, with the observers that can use it."""

    def __init__(self, *, observer: Observer, method: str | None, options: Any) -> None:
        self.observer = observer
        self.method = method or self.default_method()
        self.options = options

    def default_method(self) -> str | None:
        """By default, the first method that this observer can use."""
        return next((name for name, who in self.methods.items() if self.observer in who), None)

    @abstractmethod
    def question(self) -> Question:
        """What to be judged on, and what to keep of the run for it."""

    def check(self, setting: Setting, network: Network) -> None:  # noqa: B027 - optional
        """Raise InputError, before training, if the attack cannot work in this set-up."""

    @abstractmethod
    def guess(self, view: View, challenge: Any) -> Any:
        """Answer the question's challenge with its kind of guess, or with NoGuess."""
