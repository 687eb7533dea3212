"""Judge guessed records, one to one, against the victim's records and against unseen ones."""

from dataclasses import replace

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError, RunError
from fedpriv.judge import statistics
from fedpriv.judge.game import Case, Finding, Game, Laboratory
from fedpriv.judge.membership.game import with_updates_caveat
from fedpriv.judge.reconstruction.matching import Yardstick, match
from fedpriv.judge.spare_rows import REMEDY, Pool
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
        victim, labels = case.setting.victim or 0, case.dataset.records.y
        self._members = case.split.rows[victim]
        unseen = Pool(case).like(victim)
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

    def play(self, laboratory: Laboratory) -> list[Finding]:
        case, setting = self.case, self.case.setting
        most = sum(setting.client_sizes)
        if setting.attacker is not None:
            most -= setting.client_sizes[setting.attacker]
        elif setting.sees_each_upload:
            most = len(self._members)
        most = min(most, _MOST_GUESSES)
        view = laboratory.honest.view(case, self.watch())
        guess = case.attack.guess(view, ReconstructionChallenge(most_guesses=most))
        if not isinstance(guess, NoGuess):
            guess = self._checked(guess, most)
        if isinstance(guess, NoGuess):
            return [Finding.failed("record", "recovered", guess)]
        finding = self._judge(guess, laboratory.honest.ledger)
        return [with_updates_caveat(finding, case, self.watch())]

    def _checked(self, guess: object, most: int) -> ReconstructionGuess | NoGuess:
        setting = self.case.setting
        if (
            not isinstance(guess, ReconstructionGuess)
            or np.shape(guess.records)[1:] != setting.input_shape
            or not (guess.labels is None or np.shape(guess.labels) == (len(guess.records),))
        ):
            raise RunError(
                f"{self.case.id}: guess() must return NoGuess, or a ReconstructionGuess with "
                f"records of the shape {setting.input_shape} and no label or one for each."
            )
        records = np.asarray(guess.records[:most], dtype=np.float32)
        if not len(records) or not np.isfinite(records).all():
            return NoGuess("It made no guess, or one that is not finite.")
        return replace(guess, records=records.clip(0, 1) if setting.is_image else records)

    def _judge(self, guess: ReconstructionGuess, ledger: Ledger) -> Finding:
        case, records, attacker = self.case, self.case.dataset.records, self.case.setting.attacker
        own = self._unseen[:0] if attacker is None else case.split.rows[attacker]
        yardstick = Yardstick(case.dataset, np.concatenate([self._unseen, own]))
        inside = yardstick.psnr(self._members, guess.records)
        outside = yardstick.psnr(self._unseen, guess.records)
        copies = yardstick.copies(self._members, inside)
        rows, guesses = match(inside, copies)
        psnr, hits = inside[rows, guesses], copies[rows, guesses]
        # The control is not held to one guess a record, which can only raise the chance level.
        false_hits = int(yardstick.copies(self._unseen, outside).any(axis=1).sum())

        found = statistics.proportion(int(hits.sum()), len(self._members), case.confidence)
        chance = statistics.proportion(false_hits, len(self._unseen), case.confidence)
        estimate = statistics.share_with_control(found, chance)
        verdict = statistics.verdict_for(estimate, chance.score)
        if hits.any() and not false_hits and yardstick.beyond_luck(inside.size):
            verdict = "leaks"
        nearness = statistics.auc(inside.max(axis=1), outside.max(axis=1), case.confidence)
        doubts = [] if verdict == "leaks" else self._doubts(yardstick, guess, psnr, nearness)

        originals = records.take(self._members[rows])
        labels = None if guess.labels is None else np.asarray(guess.labels)[guesses]
        curve = ledger.curve("record", case.setting.observer)
        finding = Finding(
            level="record",
            metric="recovered",
            verdict=verdict,
            summary=self._summary(int(hits.sum()), false_hits, float(psnr.max()), yardstick.least),
            score=estimate.score,
            interval=estimate.interval,
            chance=chance.score,
            notes=guess.notes,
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
        return finding.doubted(guess.shortfall, *doubts)

    def _doubts(
        self,
        yardstick: Yardstick,
        guess: ReconstructionGuess,
        psnr: np.ndarray,
        nearness: statistics.Estimate,
    ) -> list[str]:
        doubts = []
        if psnr.max() >= yardstick.least:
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
            and yardstick.copies(bystanders, yardstick.psnr(bystanders, guess.records)).any()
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
