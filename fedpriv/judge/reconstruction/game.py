"""Judge guessed records, one to one, against the victim's records and against unseen ones."""

from dataclasses import replace

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError
from fedpriv.judge import statistics
from fedpriv.judge.case import Case
from fedpriv.judge.caveats import with_updates_caveat
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.reconstruction.matching import CopyTest, match
from fedpriv.judge.runs import Runs
from fedpriv.judge.spare_rows import REMEDY, SpareRows
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.threat import NoGuess
from fedpriv.threat.reconstruction import (
    ReconstructionChallenge,
    ReconstructionGuess,
    ReconstructionQuestion,
)

_MOST_GUESSES = 1000
_MOST_UNSEEN = 2000
_MOST_BYSTANDERS = 20_000
_RESERVED = 400


class ReconstructionGame(Game):
    def __init__(self, case: Case, question: ReconstructionQuestion) -> None:
        super().__init__(case, question)
        victim, labels = case.setting.victim or 0, case.dataset.strata
        self._members = case.split.rows[victim]
        unseen = SpareRows(case).like(victim)
        self._unseen = unseen[np.isin(labels[unseen], labels[self._members])][:_MOST_UNSEEN]
        if not len(self._unseen):
            raise InputError(
                "needs an unseen record of the same classes and source as those of client "
                f"{case.split.names[victim]}, and 1 is missing. {REMEDY}"
            )

    @classmethod
    def reserve(
        cls, question: ReconstructionQuestion, dataset: Dataset, partition: PartitionConfig
    ) -> Reserve:
        wanted = min(_RESERVED, len(dataset.train_rows) // 4)
        return Reserve(records=wanted, share_of_each_owner=0.2)

    def levels(self) -> dict[str, Level]:
        return {"": "record"}

    def play(self, runs: Runs) -> list[Finding]:
        case, setting = self.case, self.case.setting
        most = sum(setting.client_sizes)
        if setting.attacker is not None:
            most -= setting.client_sizes[setting.attacker]
        elif setting.sees_each_upload:
            most = len(self._members)
        most = min(most, _MOST_GUESSES)
        view = case.view(runs.honest, self.watch())
        answer = case.attack.guess(view, ReconstructionChallenge(most_guesses=most))
        shape: tuple[int | str, ...] = ("guesses", *setting.input_shape)
        guess = validated(case, answer, ReconstructionGuess, "records", shape, np.float32)
        if not isinstance(guess, NoGuess) and guess.labels is not None:
            guess = validated(case, guess, ReconstructionGuess, "labels", (len(guess.records),))
        if isinstance(guess, NoGuess):
            return [Finding.failed("record", "recovered", guess)]
        records = guess.records[:most]
        guess = replace(guess, records=records.clip(0, 1) if setting.is_image else records)
        finding = self._judge(guess, runs.honest.ledger)
        return [with_updates_caveat(finding, case, self.watch())]

    def _judge(self, guess: ReconstructionGuess, ledger: Ledger) -> Finding:
        case, records, attacker = self.case, self.case.dataset.records, self.case.setting.attacker
        own = self._unseen[:0] if attacker is None else case.split.rows[attacker]
        copy_test = CopyTest(case.dataset, np.concatenate([self._unseen, own]))
        inside = copy_test.psnr(self._members, guess.records)
        outside = copy_test.psnr(self._unseen, guess.records)
        copies = copy_test.copies(self._members, inside)
        rows, guesses = match(inside, copies)
        psnr, hits = inside[rows, guesses], copies[rows, guesses]
        # The control is not held to one guess a record, which can only raise the chance level.
        false_hits = int(copy_test.copies(self._unseen, outside).any(axis=1).sum())

        found = statistics.proportion(int(hits.sum()), len(self._members), case.confidence)
        chance = statistics.proportion(false_hits, len(self._unseen), case.confidence)
        estimate = statistics.share_with_control(found, chance)
        verdict = statistics.verdict_for(estimate, chance.score)
        if hits.any() and not false_hits and copy_test.beyond_luck(inside.size):
            verdict = "leaks"
        nearness = statistics.auc(inside.max(axis=1), outside.max(axis=1), case.confidence)
        doubts = [] if verdict == "leaks" else self._doubts(copy_test, guess, psnr, nearness)

        originals = records.take(self._members[rows])
        labels = None if guess.labels is None else np.asarray(guess.labels)[guesses]
        curve = ledger.curve("record", case.setting.observer)
        finding = Finding(
            level="record",
            metric="recovered",
            verdict=verdict,
            summary=self._summary(int(hits.sum()), false_hits, float(psnr.max()), copy_test.least),
            score=estimate.score,
            interval=estimate.interval,
            chance=chance.score,
            metrics={
                "recovered": found.score,
                "records_recovered": float(hits.sum()),
                "guesses": float(len(guess.records)),
                "psnr": float(np.median(psnr)),
                "best_psnr": float(psnr.max()),
                "label_accuracy": None if labels is None else float(np.mean(labels == originals.y)),
                "exact_ink": _exact_ink(originals.x, guess.records[guesses]),
                "nearness_auc": nearness.score,
            },
            # "Is it among the guesses?" is a membership test, whose false-positive rate is chance.
            bound=None if curve is None else float(curve.max_tpr(chance.high)),
            files={
                "reconstructions": guess.records,
                "originals": originals.x,
                "matched": guess.records[guesses],
                "matches": {
                    "record": self._members[rows],
                    "guess": guesses,
                    "psnr": psnr,
                    "recovered": hits.astype(int),
                },
            },
        )
        return finding.with_caveats_of(guess).doubted(*doubts)

    def _doubts(
        self,
        copy_test: CopyTest,
        guess: ReconstructionGuess,
        psnr: np.ndarray,
        nearness: statistics.Estimate,
    ) -> list[str]:
        doubts = []
        if psnr.max() >= copy_test.least:
            doubts.append(
                "Some guesses come close to a record, but records that the victim never held come "
                "about as close, so they prove nothing."
            )
        if nearness.low > 0.5:
            doubts.append(
                f"The guesses are nearer to the victim's records than to unseen ones (AUC "
                f"{nearness.score:.2f}), so they carry something of them."
            )
        bystanders = self._bystanders()
        if (
            len(bystanders)
            and copy_test.copies(bystanders, copy_test.psnr(bystanders, guess.records)).any()
        ):
            doubts.append("The attack copied records of other clients. Set victim: all.")
        return doubts

    def _bystanders(self) -> np.ndarray:
        """Rows of the other honest clients, whose uploads the observer may have seen mixed in."""
        case, setting = self.case, self.case.setting
        parties = (setting.victim, setting.attacker)
        others = [rows for client, rows in enumerate(case.split.rows) if client not in parties]
        if setting.sees_each_upload or not others:
            return self._members[:0]
        rows = np.concatenate(others)
        return case.streams.numpy("bystanders").permutation(rows)[:_MOST_BYSTANDERS]

    def _summary(self, hits: int, false_hits: int, best: float, least: float) -> str:
        held = (
            f"the victim's {len(self._members):,} training record{'s' * (len(self._members) > 1)}"
        )
        if not hits:
            return (
                f"The attack recovered none of {held}. Its best guess reaches {best:.0f} dB, where "
                f"a copy needs {least:.0f} dB."
            )
        return (
            f"The attack recovered {hits:,} of {held} from the updates, the best at {best:.0f} dB, "
            f"and {false_hits or 'none'} of {len(self._unseen):,} unseen records."
        )


def _exact_ink(originals: np.ndarray, matched: np.ndarray) -> float | None:
    """The share of the non-zero values that the guesses give to three digits."""
    ink = originals != 0
    return float(np.isclose(matched[ink], originals[ink], rtol=1e-3).mean()) if ink.any() else None
