"""Put members and non-members to an attack, and score how it ranks them."""

import numpy as np

from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.judge.case import Case
from fedpriv.judge.caveats import with_updates_caveat
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.membership.candidates import (
    draw_candidates,
    people_of,
    reserve_for,
)
from fedpriv.judge.membership.scoring import membership_finding
from fedpriv.judge.runs import Runs
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.threat import NoGuess
from fedpriv.threat.membership import (
    MembershipChallenge,
    MembershipGuess,
    MembershipQuestion,
    margins,
)


class MembershipGame(Game):
    def __init__(self, case: Case, question: MembershipQuestion) -> None:
        super().__init__(case, question)
        self._candidates = draw_candidates(
            case, most=question.candidates, auxiliary=question.auxiliary
        )

    @classmethod
    def reserve(
        cls, question: MembershipQuestion, dataset: Dataset, partition: PartitionConfig
    ) -> Reserve:
        return reserve_for(
            dataset, partition, most=question.candidates, auxiliary=question.auxiliary
        )

    def levels(self) -> dict[str, Level]:
        return {"": "record"}

    def play(self, runs: Runs) -> list[Finding]:
        case, drawn, records = self.case, self._candidates, self.case.dataset.records
        view = case.view(runs.honest, self.watch(), records.take(drawn.auxiliary))
        training_loss = None
        if self.question.knows_training_loss and case.dataset.task.has_classes:
            held = records.take(case.split.rows[case.setting.victim or 0])
            training_loss = float(np.logaddexp(0, -margins(view.network, held)).mean())
        challenge = MembershipChallenge(
            candidates=records.take(drawn.rows),
            people=people_of(case.dataset, drawn.rows),
            training_loss=training_loss,
        )
        answer = case.attack.guess(view, challenge)
        guess = validated(case, answer, MembershipGuess, "scores", drawn.rows.shape)
        if isinstance(guess, NoGuess):
            return [Finding.failed("record", "auc", guess)]
        finding = membership_finding(
            case,
            runs.honest.ledger,
            drawn.rows,
            drawn.member,
            guess.scores,
            threshold=guess.threshold,
        )
        return [with_updates_caveat(finding.with_caveats_of(guess), case, self.watch())]
