"""Judge guessed records, one to one, against the victim's records and against unseen ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError
from fedpriv.judge import statistics
from fedpriv.judge.case import Case
from fedpriv.judge.caveats import with_updates_caveat
from fedpriv.judge.copies import members_curve
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.reconstruction.matching import CopyTest, match
from fedpriv.judge.reconstruction.singling_out import Picks, count_picks, singled_out
from fedpriv.judge.reconstruction.ssim import ssim
from fedpriv.judge.runs import Runs
from fedpriv.judge.spare_rows import REMEDY, SpareRows
from fedpriv.judge.tampering import show
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.threat import Attack, NoGuess, View
from fedpriv.threat.isolation import mixed_with
from fedpriv.threat.reconstruction import (
    ReconstructionChallenge,
    ReconstructionGuess,
    ReconstructionQuestion,
)

_MOST_GUESSES = 1000
_MOST_PAIRS = 20_000_000  # of a record and a malicious server's guess
_MOST_COMPARED_CLIENTS = 200
_MOST_UNSEEN = 2000
_MOST_BYSTANDERS = 20_000
_MOST_NON_MEMBERS = 6000
_RESERVED = 400
_FEW_PICKS = 20
_SUGGESTIVE = 0.1
# Shares of the allowed rate of false alarms. The first is small, so that one guess which only
# resembles a member shows a leak only where members are rare.
_SINGLING_SHARE = 0.2
_COPIES_SHARE = 0.4


class ReconstructionGame(Game):
    allows_tampering = True

    def __init__(self, case: Case, question: ReconstructionQuestion) -> None:
        super().__init__(case, question)
        setting, labels = case.setting, case.dataset.strata
        honest = [each for each in range(len(case.split.rows)) if each not in setting.attackers]
        self._victims = honest if setting.victim is None else [setting.victim]
        self._members = self._rows_of(self._victims)
        # The other honest clients whose updates the observer sees added to the victims'.
        self._mixed_in = [each for each in honest if each not in self._victims]
        if setting.tampers:
            self._mixed_in = mixed_with(setting, set(self._victims))
        elif setting.sees_each_upload:
            self._mixed_in = []
        spare, self._auxiliary = SpareRows(case), self._members[:0]
        if question.auxiliary:
            self._auxiliary = spare.auxiliary(most=min(question.auxiliary, len(spare.left) // 3))
        self._comparable = _comparable(case, spare, self._victims)
        unseen = self._comparable
        self._unseen = unseen[np.isin(labels[unseen], labels[self._members])][:_MOST_UNSEEN]
        if not len(self._unseen):
            raise InputError(
                "needs an unseen record of the same classes and source as those of client "
                f"{case.split.names[self._victims[0]]}, and 1 is missing. {REMEDY}"
            )

    @classmethod
    def joins_victims(cls, attack: Attack) -> bool:
        """A server that picks the weights goes after all clients' records in one run."""
        return attack.tampers

    @classmethod
    def reserve(
        cls, question: ReconstructionQuestion, dataset: Dataset, partition: PartitionConfig
    ) -> Reserve:
        wanted = min(_RESERVED, len(dataset.train_rows) // 4)
        return Reserve(records=wanted, share_of_each_owner=0.2)

    def levels(self) -> dict[str, Level]:
        return {"": "record"}

    def hangs_on_one_draw(self) -> bool:
        """A single upload gives all of its records away, or none."""
        setting, watched = self.case.setting, self.watch().rounds
        if setting.tampers:
            return setting.rounds == 1 or (watched is not None and len(watched) == 1)
        return self.case.experiment.rounds_taken[setting.victim or 0] == 1

    def play(self, runs: Runs) -> list[Finding]:
        case, most = self.case, self._most_guesses()
        challenge = ReconstructionChallenge(most_guesses=most)
        auxiliary = case.dataset.records.take(self._auxiliary)
        shown = show(case, runs, self.watch(), challenge, auxiliary)
        if isinstance(shown, NoGuess):
            return [Finding.failed("record", "recovered", shown)]
        view = shown.view
        guess = self._guess(view, most)
        if isinstance(guess, NoGuess):
            return [replace(Finding.failed("record", "recovered", guess), noticed=shown.noticed)]
        finding = self._judge(guess, runs.honest.ledger, lambda: self._blind_guesses(view, most))
        finding = replace(finding, noticed=shown.noticed).doubted(shown.doubt)
        return [with_updates_caveat(finding, case, self.watch())]

    def _most_guesses(self) -> int:
        """One for each record that the updates may hold, as far as scoring them is affordable."""
        held = len(self._members) + len(self._rows_of(self._mixed_in))
        if not self.case.setting.tampers:
            return min(held, _MOST_GUESSES)
        affordable = _MOST_PAIRS // max(len(self._members), _MOST_UNSEEN)
        return min(held, max(_MOST_GUESSES, affordable))

    def _rows_of(self, clients: Sequence[int]) -> np.ndarray:
        rows = self.case.split.rows
        return np.concatenate([rows[0][:0], *(rows[each] for each in clients)])

    def _guess(self, view: View, most: int) -> ReconstructionGuess | NoGuess:
        case, setting = self.case, self.case.setting
        answer = case.attack.guess(view, ReconstructionChallenge(most_guesses=most))
        shape: tuple[int | str, ...] = ("guesses", *setting.input_shape)
        guess = validated(case, answer, ReconstructionGuess, "records", shape, np.float32)
        if not isinstance(guess, NoGuess) and guess.labels is not None:
            shape = (len(guess.records), *case.dataset.records.y.shape[1:])
            guess = validated(case, guess, ReconstructionGuess, "labels", shape)
        if isinstance(guess, NoGuess):
            return guess
        records = guess.records[:most]
        return replace(guess, records=records.clip(0, 1) if setting.is_image else records)

    def _blind_guesses(self, view: View, most: int) -> np.ndarray | None:
        """What the attack guesses when it is shown nothing of the training."""
        network, start = self.case.network.clone(), self.case.experiment.initial
        blind = replace(
            view, network=network, initial=start.copy(), final=start.copy(), sightings=(), cache={}
        )
        try:
            if self.case.attack.tampers:
                challenge = ReconstructionChallenge(most_guesses=most)
                adversary = self.case.attack.server_adversary(blind, challenge)
                if isinstance(adversary, NoGuess):
                    return None
                blind = replace(blind, adversary=adversary)
            guess = self._guess(blind, most)
        except Exception:  # An attack may take it for granted that it sees something.
            return None
        return None if isinstance(guess, NoGuess) else guess.records

    def _knows_records(self, copy_test: CopyTest, blind: np.ndarray | None) -> bool:
        """Whether the attack can copy records of the data with no help from the run."""
        if blind is None:
            return False
        everyone = self.case.streams.numpy("known").permutation(len(self.case.dataset.records))
        rows = np.concatenate([self._members, everyone[:_MOST_BYSTANDERS]])
        return bool(copy_test.copies(rows, copy_test.psnr(rows, blind)).any())

    def _judge(
        self, guess: ReconstructionGuess, ledger: Ledger, blind: Callable[[], np.ndarray | None]
    ) -> Finding:
        case, records = self.case, self.case.dataset.records
        known = [self._unseen, self._rows_of(case.setting.attackers), self._auxiliary]
        copy_test = CopyTest(case.dataset, np.concatenate(known))
        inside = copy_test.psnr(self._members, guess.records)
        outside = copy_test.psnr(self._unseen, guess.records)
        copies = copy_test.copies(self._members, inside)
        rows, guesses = match(inside, copies)
        psnr, hits = inside[rows, guesses], copies[rows, guesses]
        # The control is not held to one guess a record, which can only raise the chance level.
        false_copies = copy_test.copies(self._unseen, outside).any(axis=1)
        false_hits = int(false_copies.sum())

        found = statistics.proportion(int(hits.sum()), len(self._members), case.confidence)
        chance = statistics.proportion(false_hits, len(self._unseen), case.confidence)
        estimate, allowed = statistics.share_with_control(found, chance), 1 - case.confidence
        copied = np.concatenate([self._members[copies.any(axis=1)], self._unseen[false_copies]])
        luck = count_picks(case, self._members, self._unseen, copied).p_value
        verdict = statistics.verdict_for(estimate, chance.score)
        if verdict == "leaks" and luck > _COPIES_SHARE * allowed:
            # The interval ignores the classes, whose mix may differ between the two sides.
            verdict = "inconclusive"
        if verdict != "leaks":
            estimate = replace(estimate, low=min(estimate.low, chance.score))
            alone = hits.any() and not false_hits and copy_test.beyond_luck(inside.size)
            if alone and not self._knows_records(copy_test, blind()):
                # Chance is then 0 for certain, so its error does not widen the interval.
                verdict, estimate = "leaks", replace(estimate, low=found.low)
        summary = self._summary(int(hits.sum()), false_hits, float(psnr.max()), copy_test.least)
        others = self._unseen if verdict == "leaks" else self._non_members()
        picks = singled_out(case, self._members, others, guess.records)
        curve = ledger.curve("record", case.setting.observer)
        if verdict != "leaks" and picks.p_value < _SINGLING_SHARE * allowed:
            curve = members_curve(case, ledger, self._members)  # picks count persons, if any
            estimate, chance = picks.shares(_SINGLING_SHARE * allowed, case.confidence)
            verdict = "leaks"
            summary = f"{picks.describe()} {summary}"
        nearness = statistics.auc(inside.max(axis=1), outside.max(axis=1), case.confidence)
        doubts = [] if verdict == "leaks" else self._doubts(copy_test, guess, psnr, nearness, picks)

        originals = records.take(self._members[rows])
        alike = ssim(originals.x, guess.records[guesses]) if case.dataset.is_image else None
        right_labels = None
        if guess.labels is not None:
            strata = case.dataset.task.strata
            right_labels = float(np.mean(strata(guess.labels[guesses]) == strata(originals.y)))
        finding = Finding(
            level="record",
            metric="recovered",
            verdict=verdict,
            summary=summary,
            score=estimate.score,
            interval=estimate.interval,
            chance=chance.score,
            metrics={
                "recovered": found.score,
                "records_recovered": float(hits.sum()),
                "guesses": float(len(guess.records)),
                "psnr": float(np.median(psnr)),
                "best_psnr": float(psnr.max()),
                **({} if alike is None else {"ssim": float(np.median(alike))}),
                "label_accuracy": right_labels,
                "exact_ink": _exact_ink(originals.x, guess.records[guesses]),
                "nearness_auc": nearness.score,
                **picks.metrics(),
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
                    **({} if alike is None else {"ssim": alike}),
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
        picks: Picks,
    ) -> list[str]:
        doubts = []
        suggestive = picks.p_value < (_SUGGESTIVE if picks.picked <= _FEW_PICKS else 0.05)
        if suggestive or picks.members == picks.picked > 0:
            doubts.append(
                f"The record most like a guess is the victim's in {picks.members:,} of "
                f"{picks.picked:,} cases, which is too few to tell a leak from luck."
            )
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

    def _non_members(self) -> np.ndarray:
        """Rows that are exchangeable with the victim's. The more there are, the fewer guesses it
        takes to show a leak, so those of other clients count too if they came from the same pool
        and are not mixed into what the observer sees."""
        case, rows, labels = self.case, [self._comparable], self.case.dataset.strata
        one_pool = case.split.owners is None and case.dataset.person is None
        if case.setting.sees_each_upload and one_pool:
            parties = {*self._victims, *case.setting.attackers}
            rows += [each for client, each in enumerate(case.split.rows) if client not in parties]
        pool = case.streams.numpy("non-members").permutation(np.concatenate(rows))
        pool = pool[np.isin(labels[pool], labels[self._members]) & ~np.isin(pool, self._members)]
        if case.dataset.person is not None:
            person = case.dataset.person
            pool = pool[~np.isin(person[pool], person[self._members])]
            pool = pool[np.argsort(person[pool], kind="stable")]  # so that the cut splits only one
        return pool[:_MOST_NON_MEMBERS]

    def _bystanders(self) -> np.ndarray:
        """Rows of the other honest clients, whose uploads the observer may have seen mixed in."""
        rows = self._rows_of(self._mixed_in)
        return self.case.streams.numpy("bystanders").permutation(rows)[:_MOST_BYSTANDERS]

    def _summary(self, hits: int, false_hits: int, best: float, least: float) -> str:
        whose = "victim's" if len(self._victims) == 1 else f"{len(self._victims):,} clients'"
        held = f"the {whose} {len(self._members):,} training record{'s' * (len(self._members) > 1)}"
        if not hits:
            return (
                f"The attack recovered none of {held}. Its best guess reaches {best:.0f} dB, where "
                f"a copy needs {least:.0f} dB."
            )
        return (
            f"The attack recovered {hits:,} of {held} from the updates, the best at {best:.0f} dB, "
            f"and {false_hits or 'none'} of {len(self._unseen):,} unseen records."
        )


def _comparable(case: Case, spare: SpareRows, victims: list[int]) -> np.ndarray:
    """Spare rows that these clients could as well have been dealt, in random order."""
    if len(victims) == 1:
        return spare.like(victims[0])
    stream = case.streams.numpy("comparable")
    some = stream.permutation(victims)[:_MOST_COMPARED_CLIENTS]
    return stream.permutation(np.unique(np.concatenate([spare.like(int(each)) for each in some])))


def _exact_ink(originals: np.ndarray, matched: np.ndarray) -> float | None:
    """The share of the non-zero values that the guesses give to three digits."""
    ink = originals != 0
    return float(np.isclose(matched[ink], originals[ink], rtol=1e-3).mean()) if ink.any() else None
