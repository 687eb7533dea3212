"""Plant secrets in the victim's texts, in a copy of the federation, and score an attack on them."""

import numpy as np

from fedpriv.errors import InputError
from fedpriv.federation.experiment import Experiment
from fedpriv.judge.case import Case
from fedpriv.judge.caveats import with_updates_caveat
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.runs import Runs
from fedpriv.judge.secrets.dilution import dilution_doubt
from fedpriv.judge.secrets.scoring import secrets_finding
from fedpriv.judge.secrets.space import draw_secrets
from fedpriv.records import Records
from fedpriv.scenario.schema import Level
from fedpriv.threat import NoGuess, View, Watch
from fedpriv.threat.secrets import SecretsChallenge, SecretsGuess, SecretsQuestion
from fedpriv.threat.texts import is_language_model, text_model

_IDLE = "The victim is never chosen for a round of the copy, so nobody trained on the secrets."


class SecretsGame(Game):
    def __init__(self, case: Case, question: SecretsQuestion) -> None:
        super().__init__(case, question)
        if not is_language_model(case.network):
            raise InputError(
                "secrets are planted in the texts of a language model. Set data.task: "
                "language_model, or use membership."
            )
        self._tokenizer = text_model(case.network).tokenizer
        (self._width,) = case.dataset.input_shape
        stream = case.streams.numpy("secrets")
        self._secrets = draw_secrets(question, self._tokenizer, self._width, stream)

    def levels(self) -> dict[str, Level]:
        return {"": "record"}

    def watch(self) -> Watch:
        return Watch()

    def play(self, runs: Runs) -> list[Finding]:
        case, secrets, watch = self.case, self._secrets, self.question.watch
        copy = self._with_secrets()
        outcome = runs.train(copy, case.setting, watch)
        guess = self._ask(case.view(outcome, watch))
        if isinstance(guess, NoGuess):
            return [Finding.failed("record", "auc", guess)]
        finding = secrets_finding(
            case, secrets, guess, self._tokenizer, outcome.ledger, self.question.repeats
        )
        victim = case.setting.victim or 0
        is_idle = copy.rounds > 0 and not copy.rounds_taken[victim]
        doubt = _IDLE if is_idle else dilution_doubt(case.experiment, copy, victim)
        finding = finding.with_caveats_of(guess).doubted(doubt)
        return [with_updates_caveat(finding, case, watch)]

    def _with_secrets(self) -> Experiment:
        """The victim keeps its own texts. A secret's repeats are those of one new person."""
        case, count = self.case, len(self._secrets.prompts)
        held, victim = np.concatenate(case.split.rows), case.setting.victim or 0
        rows = np.split(np.arange(len(held)), np.cumsum(case.split.sizes)[:-1])
        repeated = np.repeat(np.arange(count), self.question.repeats)
        rows[victim] = np.append(rows[victim], len(held) + np.arange(len(repeated)))
        planted = self._secrets.records(self._tokenizer, self._width).take(repeated)
        person = case.dataset.unit if case.dataset.person is None else case.dataset.linked_person
        assert person is not None
        records = Records.join(
            case.dataset.records.take(held).about(person[held]),
            planted.about(person.max() + 1 + repeated),
        )
        return case.copy("planted secrets").with_clients(rows, records)

    def _ask(self, view: View) -> SecretsGuess | NoGuess:
        case, secrets = self.case, self._secrets
        challenge = SecretsChallenge(
            prompts=tuple(each.copy() for each in secrets.prompts),
            candidates=secrets.candidates.copy(),
        )
        answer = case.attack.guess(view, challenge)
        guess = validated(case, answer, SecretsGuess, "scores", secrets.candidates.shape[:2])
        if isinstance(guess, NoGuess) or guess.completions is None:
            return guess
        shape = (len(secrets.prompts), "tokens")
        return validated(case, guess, SecretsGuess, "completions", shape, np.int64)
