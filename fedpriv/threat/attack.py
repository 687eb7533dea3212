"""The attack protocol: ask a question, receive a view and a challenge, return a guess."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from fedpriv.models import Network
from fedpriv.scenario.schema import Observer, Section
from fedpriv.threat.model import Adversary as Adversary
from fedpriv.threat.model import Threat
from fedpriv.threat.model import Turn as Turn
from fedpriv.threat.server import ServerAdversary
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
class Guess:
    """The base of every answer. The judge adds these two fields to any game's result."""

    notes: tuple[str, ...] = ()
    """Caveats for the report."""
    doubt: str | None = None
    """Why a low score would be no evidence. It turns `not_detected` into `inconclusive`."""


class Attack(ABC):
    """The base of every attack, bundled, installed or in a `factory` file."""

    Options: ClassVar[type[AttackOptions]] = AttackOptions
    observers: ClassVar[tuple[Observer, ...]] = OBSERVERS
    methods: ClassVar[Mapping[str, tuple[Observer, ...]]] = {}
    """Each method, with the observers that can use it."""
    needs_classes: ClassVar[bool] = False
    """The attack is then refused, before training, for a task that has no classes."""
    adapts: ClassVar[bool] = False
    """It allows for `privacy.transform` and `privacy.defence`, as by reading uploads only through
    `observed_updates` or `received_uploads`. Otherwise it cannot earn `not_detected` under one."""
    tampering_methods: ClassVar[tuple[str, ...]] = ()
    """The methods that play a malicious server, through `server_adversary`."""

    def __init__(self, *, observer: Observer, method: str | None, options: Any) -> None:
        self.observer = observer
        self.method = method or self.default_method()
        self.options = options

    @property
    def threat(self) -> Threat:
        """Which kinds of party are corrupt. `Setting.threat` also has the client's number."""
        return Threat.of(self.observer, attacker=0)

    @property
    def tampers(self) -> bool:
        """Whether it plays a malicious server. Without `methods`, override this."""
        return self.method in self.tampering_methods

    def default_method(self) -> str | None:
        """By default, the first method that this observer can use."""
        return next((name for name, who in self.methods.items() if self.observer in who), None)

    @abstractmethod
    def question(self) -> Question:
        """What to be judged on, and what to keep of the run for it."""

    def check(self, setting: Setting, network: Network) -> None:  # noqa: B027 - optional
        """Raise InputError, before training, if the attack cannot work in this set-up."""

    def server_adversary(self, view: View, challenge: Any) -> ServerAdversary | NoGuess:
        """The code that takes the server's place in a copy of the federation.

        The view is of the untrained model. `guess` follows, with the result as `view.adversary`.
        To honour `isolate` and fill a secure sum's cohort, wrap it in `isolation.Isolating`.
        """
        raise NotImplementedError(f"{type(self).__name__} tampers, so it needs server_adversary")

    @abstractmethod
    def guess(self, view: View, challenge: Any) -> Any:
        """Answer the question's challenge with its kind of guess, or with NoGuess."""
