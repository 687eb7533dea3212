"""A game is the judge's side of one kind of question."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from fedpriv.data import Dataset, Reserve
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.runs import Runs
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.threat import Attack, Watch


class Game(ABC):
    """Built before training, so the constructor raises InputError if the data do not suffice.

    It scores only guesses that have passed `guesses.validated`.
    """

    per_victim: ClassVar[bool] = True
    """False where the question is about all clients at once; `setting.victim` is then None."""
    needs_classes: ClassVar[bool] = False
    """The game is then refused, before training, for a task that has no classes."""
    can_pool: ClassVar[bool] = False
    """Several small victims can be scored as one, through `members` and `pool`."""
    allows_tampering: ClassVar[bool] = False
    """It gets its view from `tampering.show`, so a malicious server can play it."""

    def __init__(self, case: Case, question: Any) -> None:
        self.case = case
        self.question = question

    @classmethod
    def reserve(cls, question: Any, dataset: Dataset, partition: PartitionConfig) -> Reserve:
        """What the game would like no client to train on."""
        return Reserve()

    @classmethod
    def joins_victims(cls, attack: Attack) -> bool:
        """Whether `victim: all` is one game about all honest clients, whose victim is None."""
        return False

    @abstractmethod
    def levels(self) -> Mapping[str, Level]:
        """The level of each finding that `play` returns, by suffix."""

    def watch(self) -> Watch:
        """What to keep of the honest run."""
        return self.question.watch

    @property
    def members(self) -> int:
        """How many independent members the game asks about."""
        raise NotImplementedError

    def pool(self, findings: Sequence[Finding], runs: Runs) -> Finding:
        """One finding from those of this game on several victims, which share no trial."""
        raise NotImplementedError

    def hangs_on_one_draw(self) -> bool:
        """Whether a defence's noise, if there is any, decides all of the game's trials at once."""
        return False

    @abstractmethod
    def play(self, runs: Runs) -> list[Finding]:
        """Put the challenge to the attack, and score its guess."""
