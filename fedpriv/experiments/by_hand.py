"""From Python: get an observer's view and a challenge from a recording, and score guesses."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from fedpriv.cores import one_thread
from fedpriv.errors import InputError, RunError, suggestion
from fedpriv.experiments.attack_results import store_results
from fedpriv.experiments.disk import most_copies
from fedpriv.experiments.recorded import AnnouncedControls, OpenedRecording
from fedpriv.federation.transport.transports import in_process
from fedpriv.judge.attacks.controls import awaits_control, with_controls
from fedpriv.judge.attacks.loading import LoadedAttack
from fedpriv.judge.attacks.prepared import Outcome, PreparedAttack, prepare_attack
from fedpriv.judge.games import game_for
from fedpriv.judge.runs import Runs
from fedpriv.judge.standards import needs_control
from fedpriv.results import AttackResult, Results
from fedpriv.scenario.overrides import Overrides
from fedpriv.scenario.schema import AttackConfig, Observer
from fedpriv.streams import Streams
from fedpriv.threat import OBSERVERS, Attack, AttackOptions, Guess, NoGuess, Question, View, Watch
from fedpriv.threat.attribute import AttributeGuess, AttributeQuestion
from fedpriv.threat.membership import MembershipGuess, MembershipQuestion
from fedpriv.threat.participation import ParticipationGuess, ParticipationQuestion
from fedpriv.threat.reconstruction import ReconstructionGuess, ReconstructionQuestion
from fedpriv.threat.reidentification import ReidentificationGuess, ReidentificationQuestion

Guesser = Callable[[View, Any], Any]

# Each question's class, that of its guess, and the field that a bare array stands for.
_QUESTIONS: dict[str, tuple[type[Question], type[Guess], str]] = {
    "membership": (MembershipQuestion, MembershipGuess, "scores"),
    "attribute": (AttributeQuestion, AttributeGuess, "answers"),
    "reconstruction": (ReconstructionQuestion, ReconstructionGuess, "records"),
    "participation": (ParticipationQuestion, ParticipationGuess, "scores"),
    "reidentification": (ReidentificationQuestion, ReidentificationGuess, "scores"),
}
_KEY = "challenge"
_NOT_REPEATABLE = NoGuess(
    "A fixed guess cannot be made again on another run. Score a function of (view, challenge)."
)
_NO_CONTROL = (
    "A fixed guess cannot be tried without the defences, so its failure says nothing for them. "
    "Score a function of (view, challenge)."
)


def open_recording(recording: str | Path | Results, overrides: Overrides = ()) -> "Recorded":
    """Open the folder of a run that `simulate` recorded. `overrides` can give its code again."""
    folder = recording.folder if isinstance(recording, Results) else recording
    with one_thread():
        return Recorded(OpenedRecording(folder, overrides))


class Recorded:
    """A recorded run. It hands out challenges, and keeps their answers to itself."""

    def __init__(self, opened: OpenedRecording) -> None:
        self._opened = opened
        self.scenario = opened.scenario
        self.client_names = opened.experiment.split.names
        self._tries: dict[tuple[type, int | None], int] = {}

    def challenge(
        self,
        question: str | Question = "membership",
        *,
        observer: Observer = "server",
        victim: int | str = 0,
        attacker: int | str | list[int | str] | None = None,
        **options: Any,
    ) -> "Challenge":
        """What an attack that asks this question would be given.

        `options` are the fields of a named question. Without a `watch` among them, the view has
        all that was recorded of this observer. A list as `attacker` names clients who collude.
        """
        if observer not in OBSERVERS:
            raise InputError(
                f"observer: {observer!r} is unknown. {suggestion(observer, OBSERVERS)}"
            )
        if victim == "all":
            raise InputError("victim: a challenge is about one client. Name it, or use attack().")
        config = AttackConfig(name="by-hand", observer=observer, victim=victim, attacker=attacker)
        asked = _question(question, options)
        with one_thread():
            attack = self._prepared(config, asked)
            if most_copies(attack.games[0]):
                raise InputError(
                    f"{type(asked).__name__} has to train again, so a recording holds no view for "
                    "it. Write an Attack, and pass it to attack()."
                )
            if isinstance(question, str) and "watch" not in options:
                attack = self._prepared(config, replace(asked, watch=self._widest(attack)))
            self._opened.require(attack)
            return Challenge(self._opened, attack, self._tries)

    def _prepared(self, config: AttackConfig, question: Question) -> PreparedAttack:
        loaded = _Loaded(
            key=_KEY,
            id="by-hand",
            name="by-hand",
            config=config,
            attack=_ByHand(config.observer, question),
            question=question,
            game=game_for(question),
        )
        return prepare_attack(
            loaded, self._opened.experiment, Streams.from_seed(self.scenario.seed)
        )

    def _widest(self, attack: PreparedAttack) -> Watch:
        """The most that was recorded, or else a watch whose refusal says how to record it."""
        capture, last = attack.captures()[0], self.scenario.recording.rounds
        if capture.threat.is_public:
            return Watch()
        rounds = None if last is None else frozenset(range(1, min(last, self.scenario.rounds) + 1))
        if not capture.threat.server:
            return Watch(models=True, rounds=rounds)
        widest = Watch(models=True, uploads="all", rounds=rounds)
        is_kept = self._opened.saved.coverage.covers([replace(capture, watch=widest)])
        return widest if is_kept else replace(widest, uploads="victim")


class Challenge:
    """One question about one victim: the observer's `view`, and the judge's `challenge`."""

    view: View
    challenge: Any

    def __init__(
        self,
        opened: OpenedRecording,
        attack: PreparedAttack,
        tries: dict[tuple[type, int | None], int],
    ) -> None:
        self._opened, self._attack, self._tries = opened, attack, tries
        self._subject = attack.loaded.game, attack.games[0].case.setting.victim
        self._recording = opened.saved.recording(attack.captures())
        given: list[tuple[View, Any]] = []

        def note(view: View, challenge: Any) -> NoGuess:
            given.append((view, challenge))
            return _NOT_REPEATABLE

        with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
            [(_, finding), *_] = self._play(note, self._runs(Path(scratch)))
        if not given:
            raise InputError(f"{_KEY}: {finding.summary}")
        self.view, self.challenge = given[0]

    @property
    def tries(self) -> int:
        """How many guesses about this question and victim the opened recording has scored."""
        return self._tries.get(self._subject, 0)

    def score(self, guess: Any, *, adapts: bool = False) -> AttackResult:
        """The judge's result for an array, a Guess, or a function from (view, challenge) to one.

        Only a function can be repeated without the defences, and so earn `not_detected` under one.
        `adapts` is `Attack.adapts`. From the second try on, a leak has to outlast a correction for
        the number of tries.
        """
        calls = count()

        def answer(view: View, challenge: Any) -> Any:
            if callable(guess):
                return self._as_guess(guess(view, challenge))
            # A game that asks again is running a control, with another view or challenge.
            return _NOT_REPEATABLE if next(calls) else self._as_guess(guess)

        with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch, one_thread():
            runs = self._runs(Path(scratch))
            outcomes = self._play(answer, runs, adapts=adapts)
            if awaits_control(outcomes, runs):
                outcomes = self._controlled(outcomes, runs, is_repeatable=callable(guess))
            [result] = store_results(outcomes, Path(scratch), Path(scratch) / "result.json")
        self._tries[self._subject] = self.tries + 1
        return _allowing_for(self.tries, result.model_copy(update={"files": {}}))

    def _runs(self, scratch: Path) -> Runs:
        return Runs(
            honest=self._recording, scratch=scratch, transport=in_process, on_round=lambda *_: None
        )

    def _play(self, answer: Guesser, runs: Runs, *, adapts: bool = False) -> list[Outcome]:
        attack = self._attack.loaded.attack
        assert isinstance(attack, _ByHand)
        attack.answer, attack.raised = answer, None
        vars(attack)["adapts"] = adapts
        outcomes = self._attack.play(runs)
        if error := outcomes[0][1].error:
            raise attack.raised or RunError(error)
        return outcomes

    def _controlled(
        self, outcomes: list[Outcome], runs: Runs, *, is_repeatable: bool
    ) -> list[Outcome]:
        if is_repeatable:
            controls = AnnouncedControls(self._opened.saved_controls(), [])
            return next(with_controls([(self._attack, outcomes)], runs, controls))
        return [
            (planned, each.doubted(_NO_CONTROL))
            if needs_control(each) and not each.is_bounded_near_chance
            else (planned, each)
            for planned, each in outcomes
        ]

    def _as_guess(self, given: Any) -> Any:
        if isinstance(given, Guess | NoGuess):
            return given
        question = self._attack.loaded.question
        _, kind, field = next(each for each in _QUESTIONS.values() if isinstance(question, each[0]))
        values = given.detach().cpu() if hasattr(given, "detach") else given
        answer: dict[str, Any] = {field: np.asarray(values)}
        return kind(**answer)


class _ByHand(Attack):
    """Answers with whatever function it has been given."""

    def __init__(self, observer: Observer, question: Question) -> None:
        super().__init__(observer=observer, method=None, options=AttackOptions())
        self._question = question
        self.answer: Guesser = lambda *_: _NOT_REPEATABLE
        self.raised: Exception | None = None

    def question(self) -> Question:
        return self._question

    def guess(self, view: View, challenge: Any) -> Any:
        try:
            return self.answer(view, challenge)
        except Exception as error:
            self.raised = error
            raise


@dataclass(frozen=True, kw_only=True, eq=False)
class _Loaded(LoadedAttack):
    def afresh(self) -> LoadedAttack:
        return self


def _question(question: str | Question, options: dict[str, Any]) -> Question:
    if isinstance(question, Question):
        if options:
            raise InputError(f"{next(iter(options))}: set it in the question that you pass.")
        return question
    if question not in _QUESTIONS:
        remedy = suggestion(str(question), _QUESTIONS)
        raise InputError(f"question: a recording answers no {question!r}. {remedy}")
    kind = _QUESTIONS[question][0]
    known = [each.name for each in fields(kind)]
    for name in options.keys() - known:
        raise InputError(f"{name}: {question} has no such option. {suggestion(name, known)}")
    if kind is AttributeQuestion and "column" not in options:
        raise InputError("column: attribute needs one. Give its name, or a feature's number.")
    return kind(**options)


def _allowing_for(tries: int, result: AttackResult) -> AttackResult:
    if tries == 1:
        return result
    notes = [
        *result.notes,
        f"This is try {tries} on the same candidates, and its interval is that of a single try. "
        "Confirm the guess that you choose on a run with another seed.",
    ]
    if not result.could_be_luck(tries):
        return result.model_copy(update={"notes": notes})
    notes.append(f"The best of {tries} tries could score so by luck, so it shows no leak.")
    return result.model_copy(update={"notes": notes, "verdict": "inconclusive"})
