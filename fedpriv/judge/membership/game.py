"""Put members and non-members to an attack, and score how it ranks them."""

from collections.abc import Sequence
from dataclasses import replace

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
from fedpriv.judge.membership.pooling import count_members, joined, pooling_of
from fedpriv.judge.membership.scoring import membership_finding
from fedpriv.judge.runs import Runs
from fedpriv.judge.tampering import show
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.threat import NoGuess
from fedpriv.threat.membership import (
    MembershipChallenge,
    MembershipGuess,
    MembershipQuestion,
    margins,
)


class MembershipGame(Game):
    can_pool = True
    allows_tampering = True

    def __init__(self, case: Case, question: MembershipQuestion) -> None:
        super().__init__(case, question)
        self._candidates = draw_candidates(
            case, most=question.candidates, auxiliary=question.auxiliary, **pooling_of(case)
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
        challenge = MembershipChallenge(
            candidates=records.take(drawn.rows),
            people=people_of(case.dataset, drawn.rows),
            training_loss=None,
        )
        shown = show(case, runs, self.watch(), challenge, records.take(drawn.auxiliary))
        if isinstance(shown, NoGuess):
            return [Finding.failed("record", "auc", shown)]
        view = shown.view
        if self.question.knows_training_loss and case.dataset.task.has_classes:
            held = records.take(case.split.rows[case.setting.victim or 0])
            loss = float(np.logaddexp(0, -margins(view.network, held)).mean())
            challenge = replace(challenge, training_loss=loss)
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
        finding = replace(finding.with_caveats_of(guess), noticed=shown.noticed)
        return [with_updates_caveat(finding.doubted(shown.doubt), case, self.watch())]

    @property
    def members(self) -> int:
        return count_members(self.case, self._candidates)

    def pool(self, findings: Sequence[Finding], runs: Runs) -> Finding:
        """Victims' scores need not share a scale, so each becomes its rank among its victim's."""
        rows, member, victim = (
            joined(findings, "scores", c) for c in ("record", "member", "victim")
        )
        ranks = np.concatenate([_mid_ranks(joined([each], "scores", "score")) for each in findings])
        strata = self.case.dataset.strata[rows]
        pooled = membership_finding(
            replace(self.case, confidence=0.95),
            runs.honest.ledger,
            rows,
            member,
            ranks,
            groups=victim * (strata.max() + 1) + strata,
            victim="a victim",
        )
        return replace(pooled, noticed=findings[0].noticed)


def _mid_ranks(scores: np.ndarray) -> np.ndarray:
    """Each score's place from 0 to 1, which equal scores share."""
    ordered = np.sort(scores)
    return (
        np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    ) / (2 * len(scores))
