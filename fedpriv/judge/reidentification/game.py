"""Judge the linking of pseudonymous senders to owners. Each owner counts once."""

from collections.abc import Sequence

import numpy as np

from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError
from fedpriv.judge import statistics
from fedpriv.judge.case import Case
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.participants.owners import HELD_BACK, draw_owners
from fedpriv.judge.participants.scoring import (
    ALL_TIED,
    swap_curve,
    with_caveats,
    with_class_mix,
)
from fedpriv.judge.runs import Runs
from fedpriv.records import Records
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.threat import NoGuess
from fedpriv.threat.reidentification import (
    ReidentificationChallenge,
    ReidentificationGuess,
    ReidentificationQuestion,
)

_NOTHING_SEEN = NoGuess("The server saw no upload.")
_ONE_COHORT = (
    "The server sees only sums over the same senders, so there is no single upload to name. "
    "The sums can still show who took part, which participation measures."
)
_MANY_COHORTS = (
    "The server sees only sums, but knows which senders are in each, and that changes from round "
    "to round. More rounds tell it more."
)


class ReidentificationGame(Game):
    per_victim = False

    def __init__(self, case: Case, question: ReidentificationQuestion) -> None:
        super().__init__(case, question)
        if not case.setting.threat.server:
            raise InputError("asks whose uploads the server receives. Set observer: server.")
        self._owners = draw_owners(case, known_records=question.known_records)
        self._truth = np.argsort(self._owners.clients)
        self._senders = self._owners.clients[self._truth]

    @classmethod
    def reserve(
        cls, question: ReidentificationQuestion, dataset: Dataset, partition: PartitionConfig
    ) -> Reserve:
        return Reserve(share_of_each_owner=HELD_BACK)

    def levels(self) -> dict[str, Level]:
        return {"": "participant"}

    def play(self, runs: Runs) -> list[Finding]:
        case, owners = self.case, self._owners
        corrupt = frozenset(case.setting.attackers)
        cohorts = {
            frozenset(sighting.clients) - corrupt
            for sighting in case.view(runs.honest, self.watch()).sightings
            if sighting.kind in ("upload", "sum")
        } - {frozenset()}
        seen = np.isin(self._senders, [client for cohort in cohorts for client in cohort])
        guess = self._ask(runs, owners.records()) if seen.any() else _NOTHING_SEEN
        if isinstance(guess, NoGuess):
            return [Finding.failed("participant", "top1", guess)]

        chance, estimate = 1 / len(self._truth), self._top1(guess, seen)
        verdict = statistics.verdict_for(estimate, chance)
        summary = (
            f"Among {len(self._truth):,} owners, the attack names the right one behind "
            f"{estimate.score:.0%} of the senders, where guessing gives {100 * chance:.2g}%."
        )
        if verdict != "leaks":
            summary += f" Its true rate may be as high as {estimate.high:.0%}."
        notes = list(owners.notes)
        if not seen.all():
            notes.append(f"{np.sum(~seen):,} clients were not seen to upload, and are not scored.")
        if not case.setting.sees_each_upload:
            notes.append(_ONE_COHORT if len(cohorts) == 1 else _MANY_COHORTS)
        if statistics.proportion(seen.sum(), int(seen.sum()), case.confidence).low <= chance:
            notes.append("With so few senders, even a perfect score could be luck.")

        # Swapping a sender's data with those of a random sender leaves any guess right 1 time in K.
        most = swap_curve(case, runs.honest.ledger, replacements=2)
        names = np.array(owners.names, dtype=object)
        finding = Finding(
            level="participant",
            metric="top1",
            verdict=verdict,
            summary=summary,
            score=estimate.score,
            interval=estimate.interval,
            chance=chance,
            notes=notes,
            metrics={
                "top1": estimate.score,
                "top5": float(_credit(guess.scores, self._truth, 5)[seen].mean()),
                "senders": float(seen.sum()),
                "candidates": float(len(self._truth)),
            },
            bound=None if most is None else float(most(chance)),
            files={
                "links": {
                    "client": self._senders[seen],
                    "owner": names[self._truth][seen].tolist(),
                    "guess": names[guess.scores.argmax(axis=1)][seen].tolist(),
                    "credit": _credit(guess.scores, self._truth, 1)[seen],
                }
            },
        )
        # With a single cohort, a tie is the right answer.
        if np.ptp(guess.scores) == 0 and len(cohorts) > 1:
            finding = finding.doubted(ALL_TIED)
        if verdict == "leaks":
            blind = self._ask(runs, owners.label_matched())
            control = None if isinstance(blind, NoGuess) else self._top1(blind, seen)
            finding = with_class_mix(finding, control, case)
        return [with_caveats(finding.with_caveats_of(guess), case)]

    def _top1(self, guess: ReidentificationGuess, seen: np.ndarray) -> statistics.Estimate:
        credit = _credit(guess.scores, self._truth, 1)[seen]
        return statistics.proportion(float(credit.sum()), len(credit), self.case.confidence)

    def _ask(self, runs: Runs, candidates: Sequence[Records]) -> ReidentificationGuess | NoGuess:
        challenge = ReidentificationChallenge(
            senders=tuple(self._senders.tolist()), candidates=tuple(candidates)
        )
        guess = self.case.attack.guess(self.case.view(runs.honest, self.watch()), challenge)
        return validated(self.case, guess, ReidentificationGuess, "scores", (len(candidates),) * 2)


def _credit(scores: np.ndarray, truth: np.ndarray, top: int) -> np.ndarray:
    """For each row, the chance that the true column is among the best, if ties fall at random."""
    own = scores[np.arange(len(truth)), truth, None]
    above, level = (scores > own).sum(axis=1), (scores == own).sum(axis=1)
    return np.clip((top - above) / level, 0, 1)
