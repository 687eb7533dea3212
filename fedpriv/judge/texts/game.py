"""Judge guessed texts against the victim's, and against texts that nobody trained on.

A text that others have written too, such as "yeah.", can be guessed without any update. A copy of
one counts for the score and for chance alike, and so is never evidence of a leak.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError, RunError
from fedpriv.judge import statistics
from fedpriv.judge.case import Case
from fedpriv.judge.caveats import with_updates_caveat
from fedpriv.judge.copies import copies_and_holders, members_curve
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.reconstruction.game import ReconstructionGame
from fedpriv.judge.reconstruction.singling_out import Picks, count_picks
from fedpriv.judge.runs import Runs
from fedpriv.judge.spare_rows import REMEDY
from fedpriv.judge.statistics import Estimate
from fedpriv.judge.tampering import show
from fedpriv.judge.texts.comparison import comparison
from fedpriv.judge.texts.likeness import coverage, lengths, rouge_l, without_ends
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.tasks.tokens import PADDING
from fedpriv.threat import NoGuess, View
from fedpriv.threat.reconstruction import (
    ReconstructionChallenge,
    ReconstructionGuess,
    ReconstructionQuestion,
)
from fedpriv.threat.texts import TextGuess, text_ends, text_model

_MOST_GUESSES = 1000
_MOST_UNSEEN = 3000
_SHORT = 6
"""A text of up to so many tokens is common if anyone else has it."""
_MANY_COPIES = 3
"""A longer one is common if others have it so often."""
_SUGGESTIVE = 0.05
# Shares of the allowed rate of false alarms.
_COPIES_SHARE = 0.4
_SINGLING_SHARE = 0.2


@dataclass(frozen=True, kw_only=True, eq=False)
class _Answer:
    guess: ReconstructionGuess
    rows: np.ndarray
    """Each guess's own tokens."""
    texts: list[str]
    tokens: np.ndarray


class TextGame(Game):
    allows_tampering = True

    def __init__(self, case: Case, question: ReconstructionQuestion) -> None:
        super().__init__(case, question)
        victim, split = case.setting.victim or 0, case.split
        self._members, self._unseen = split.rows[victim], split.spare
        if split.dealing is not None:
            profile = split.dealing.profile
            is_alike = np.isin(profile[split.spare], profile[self._members])
            self._unseen = split.spare[is_alike] if is_alike.any() else split.spare
        self._unseen = self._unseen[:_MOST_UNSEEN]
        if not len(self._unseen):
            raise InputError(
                f"needs an unseen text from the source of those of client {split.names[victim]}, "
                f"and 1 is missing. {REMEDY}"
            )
        self._tokenizer, self._ends = text_model(case.network).tokenizer, text_ends(case.network)

    @classmethod
    def reserve(
        cls, question: ReconstructionQuestion, dataset: Dataset, partition: PartitionConfig
    ) -> Reserve:
        return ReconstructionGame.reserve(question, dataset, partition)

    def levels(self) -> dict[str, Level]:
        return {"": "record"}

    def hangs_on_one_draw(self) -> bool:
        """A single upload gives all of its texts away, or none."""
        return self.case.experiment.rounds_taken[self.case.setting.victim or 0] == 1

    def play(self, runs: Runs) -> list[Finding]:
        case, setting = self.case, self.case.setting
        sizes = enumerate(setting.client_sizes)
        most = sum(size for client, size in sizes if client not in setting.attackers)
        most = min(len(self._members) if setting.sees_each_upload else most, _MOST_GUESSES)
        challenge = ReconstructionChallenge(most_guesses=most)
        shown = show(case, runs, self.watch(), challenge)
        if isinstance(shown, NoGuess):
            return [Finding.failed("record", "recovered", shown)]
        answer = self._answer(shown.view, challenge)
        if isinstance(answer, NoGuess):
            finding = Finding.failed("record", "recovered", answer)
        else:
            ledger = runs.honest.ledger
            finding = self._judge(answer, ledger, lambda: self._blind_texts(shown.view, challenge))
        finding = replace(finding, noticed=shown.noticed).doubted(shown.doubt)
        return [with_updates_caveat(finding, case, self.watch())]

    def _answer(self, view: View, challenge: ReconstructionChallenge) -> _Answer | NoGuess:
        case = self.case
        guess = case.attack.guess(view, challenge)
        tokens = np.empty(0, dtype=np.int64)
        if isinstance(guess, TextGuess) and guess.tokens is not None and np.size(guess.tokens):
            guess = validated(case, guess, ReconstructionGuess, "tokens", ("tokens",), np.int64)
            assert isinstance(guess, TextGuess) and guess.tokens is not None
            tokens = guess.tokens
        rows = np.empty((0, 1), dtype=np.int64)
        if isinstance(guess, NoGuess):
            return guess
        if not len(tokens) or np.size(guess.records):
            shape = ("guesses", "tokens")
            guess = validated(case, guess, ReconstructionGuess, "records", shape, np.int64)
            if isinstance(guess, NoGuess):
                return guess
            rows = guess.records[: challenge.most_guesses, : case.setting.input_shape[0]]
        given = np.concatenate([tokens, rows.ravel()])
        if given.min() < PADDING or given.max() >= self._tokenizer.vocabulary:
            raise RunError(
                f"{case.id}: guess() must return token numbers below "
                f"{self._tokenizer.vocabulary:,}, with {PADDING} for padding."
            )
        rows = without_ends(rows, *self._ends)
        tokens = np.setdiff1d(tokens if len(tokens) else rows, [PADDING, *np.hstack(self._ends)])
        return _Answer(guess=guess, rows=rows, texts=self._decoded(rows), tokens=tokens)

    def _blind_texts(self, view: View, challenge: ReconstructionChallenge) -> list[str]:
        """What the attack guesses when it is shown nothing of the training."""
        network, start = self.case.network.clone(), self.case.experiment.initial
        blind = replace(
            view, network=network, initial=start.copy(), final=start.copy(), sightings=(), cache={}
        )
        try:
            answer = self._answer(blind, challenge)
        except Exception:  # An attack may take it for granted that it sees something.
            return []
        return [] if isinstance(answer, NoGuess) else answer.texts

    def _judge(self, answer: _Answer, ledger: Ledger, blind: Callable[[], list[str]]) -> Finding:
        case, members, allowed = self.case, self._members, 1 - self.case.confidence
        held, unseen = self._own_tokens(members), self._own_tokens(self._unseen)
        real, guessed = self._decoded(held), set(answer.texts)
        hits = np.array([text in guessed for text in real])
        false_hits = np.array([text in guessed for text in self._decoded(unseen)])
        known = set(blind()) if hits.any() else set()
        is_known = np.array([text in known for text in real])
        is_common = self._is_common(lengths(held)) | is_known

        estimate, chance = _share_copied(hits, is_common, false_hits, case.confidence)
        copied = np.concatenate([members[hits & ~is_common], self._unseen[false_hits]])
        verdict = statistics.verdict_for(estimate, chance.score)
        # The interval takes no account of lengths or persons, and the exact test does.
        is_luck = self._picks(copied).p_value > _COPIES_SHARE * allowed
        is_long_copy = (hits & ~is_common & (lengths(held) > _SHORT)).any() and not false_hits.any()
        if is_long_copy:
            # Chance is then nothing but the common texts, so its error does not widen the interval.
            own = statistics.proportion((hits & ~is_common).sum(), len(hits), case.confidence)
            low = max(estimate.low, chance.score + own.low)
            verdict, estimate = "leaks", replace(estimate, low=low)
        elif verdict == "leaks" and is_luck:
            verdict, estimate = "inconclusive", replace(estimate, low=chance.score)
        summary = _summary(hits, is_common, false_hits)
        bound = self._bound(ledger, is_common, false_hits)

        inside, outside = rouge_l(held, answer.rows), rouge_l(unseen, answer.rows)
        covered = np.concatenate([coverage(each, answer.tokens) for each in (held, unseen)])
        picks = self._singled_out(np.concatenate([inside, outside]), covered)
        p_value = min(1.0, 2 * picks.p_value)  # it is the better of two tests
        if verdict != "leaks" and p_value < _SINGLING_SHARE * allowed:
            verdict, summary = "leaks", f"{picks.describe()} {summary}"
            estimate, chance = picks.shares(_SINGLING_SHARE * allowed / 2, case.confidence)
            curve = members_curve(case, ledger, case.split.distinct(members))
            bound = None if curve is None else float(curve.max_tpr(chance.high))
        best, present = inside.max(axis=1, initial=0), np.setdiff1d(held, [PADDING])
        shared = len(np.intersect1d(present, answer.tokens))
        finding = Finding(
            level="record",
            metric="recovered",
            verdict=verdict,
            summary=f"{summary} It found {shared:,} of their {len(present):,} different tokens.",
            score=estimate.score,
            interval=estimate.interval,
            chance=chance.score,
            metrics={
                "recovered": float(hits.mean()),
                "records_recovered": float(hits.sum()),
                "common_texts_recovered": float((hits & is_common).sum()),
                "guesses": float(len(answer.texts)),
                "rouge_l": float(best.mean()),
                "rouge_l_unseen": float(outside.max(axis=1, initial=0).mean()),
                "token_recall": shared / max(1, len(present)),
                "token_precision": shared / max(1, len(answer.tokens)),
                **picks.metrics(),
                "singling_out_p_value": p_value,
            },
            bound=bound,
            files=self._files(answer, real, inside, hits, is_common),
        )
        doubts = [] if verdict == "leaks" else self._doubts(answer, hits & ~is_known, p_value)
        return finding.with_caveats_of(answer.guess).doubted(*doubts)

    def _is_common(self, sizes: np.ndarray) -> np.ndarray:
        group = self.case.dataset.text_group
        assert group is not None
        elsewhere = np.bincount(np.delete(group, self._members), minlength=group.max() + 1)
        return elsewhere[group[self._members]] >= np.where(sizes <= _SHORT, 1, _MANY_COPIES)

    def _singled_out(self, likeness: np.ndarray, covered: np.ndarray) -> Picks:
        """Each guess picks the text that is most like it. The tokens pick those that they cover
        best. Both tables have the members first, and then the unseen texts."""
        rows = np.concatenate([self._members, self._unseen])
        order = self.case.streams.numpy("ties").permutation(len(rows))  # a tie favours neither side
        order = order[np.isin(rows[order], self.case.split.distinct(rows))]
        if not len(order):
            return self._picks(rows[:0])
        nearest = order[likeness[order].argmax(axis=0)][likeness[order].max(axis=0) > 0]
        count = len(self.case.split.distinct(self._members))
        fullest = order[np.argsort(-covered[order], kind="stable")[:count]]
        tests = self._picks(rows[nearest]), self._picks(rows[fullest[covered[fullest] > 0]])
        return min(tests, key=lambda picks: picks.p_value)

    def _picks(self, picked: np.ndarray) -> Picks:
        members = self.case.split.distinct(self._members)
        return count_picks(self.case, members, self._unseen, picked)

    def _bound(self, ledger: Ledger, is_common: np.ndarray, false_hits: np.ndarray) -> float | None:
        """Asking whether a text is among the guesses is a membership test, whose false-positive
        rate the unseen texts give. The proof says nothing of a text that stands twice."""
        case = self.case
        if (curve := ledger.curve("record", case.setting.observer)) is None:
            return None
        copies, _ = copies_and_holders(case, self._members)
        free = float(np.mean(is_common | (copies > 1)))
        rate = statistics.proportion(false_hits.sum(), len(false_hits), case.confidence).high
        return free + (1 - free) * float(curve.max_tpr(rate))

    def _doubts(self, answer: _Answer, hits: np.ndarray, p_value: float) -> list[str]:
        doubts = []
        if hits.any():
            doubts.append(
                "Some guesses are copies of the victim's texts, but too few, or of texts too short "
                "or too common, to tell a leak from luck."
            )
        if p_value < _SUGGESTIVE:
            doubts.append(
                f"The guesses are more like the victim's texts than like unseen ones (p = "
                f"{p_value:.1g}), which is too weak to tell a leak from luck."
            )
        if self._copies_others(answer):
            doubts.append("The attack copied texts of other clients. Set victim: all.")
        return doubts

    def _copies_others(self, answer: _Answer) -> bool:
        """Of the honest clients whose uploads the observer may have seen mixed in."""
        setting = self.case.setting
        parties = (setting.victim, *setting.attackers)
        others = [rows for at, rows in enumerate(self.case.split.rows) if at not in parties]
        if setting.sees_each_upload or not others:
            return False
        long_guesses = {
            each[each != PADDING].tobytes() for each in answer.rows[lengths(answer.rows) > _SHORT]
        }
        theirs = self._own_tokens(np.concatenate(others)) if long_guesses else ()
        return any(each[each != PADDING].tobytes() in long_guesses for each in theirs)

    def _files(
        self,
        answer: _Answer,
        real: list[str],
        likeness: np.ndarray,
        hits: np.ndarray,
        is_common: np.ndarray,
    ) -> dict:
        files: dict = {
            "texts": answer.texts,
            "tokens": [self._tokenizer.decode([token]) for token in answer.tokens],
        }
        if not answer.texts:
            return files
        places = {text: at for at, text in reversed(list(enumerate(answer.texts)))}
        guesses = np.array(
            [places.get(*each) for each in zip(real, likeness.argmax(axis=1), strict=True)]
        )
        scores = likeness[np.arange(len(real)), guesses]
        order = np.lexsort((-scores, is_common, ~hits))
        files["matches"] = {
            "record": self._members[order],
            "guess": guesses[order],
            "rouge_l": scores[order],
            "recovered": hits[order].astype(int),
            "common": is_common[order].astype(int),
        }
        results = (
            "Word for word" + ", but common" * bool(is_common[at])
            if hits[at]
            else f"ROUGE-L {scores[at]:.2f}"
            for at in order
        )
        shown = (answer.texts[at] for at in guesses[order])
        return files | comparison((real[at] for at in order), shown, results)

    def _own_tokens(self, rows: np.ndarray) -> np.ndarray:
        return without_ends(self.case.dataset.records.x[rows], *self._ends)

    def _decoded(self, texts: np.ndarray) -> list[str]:
        return [self._tokenizer.decode(each[each != PADDING]) for each in texts]


def _share_copied(
    hits: np.ndarray, is_common: np.ndarray, false_hits: np.ndarray, confidence: float
) -> tuple[Estimate, Estimate]:
    """The share of the victim's texts that were copied, and the same for chance."""
    given, rest = float(np.mean(hits & is_common)), float(np.mean(~is_common))
    control = statistics.proportion(false_hits.sum(), len(false_hits), confidence)
    found = Estimate(0.0, 0.0, 1.0)
    if rest:
        own = statistics.proportion(hits[~is_common].sum(), int((~is_common).sum()), confidence)
        found = statistics.share_with_control(own, control)

    def of_all(share: Estimate) -> Estimate:
        return Estimate(*(given + rest * each for each in (share.score, share.low, share.high)))

    plain, scaled = statistics.proportion(hits.sum(), len(hits), confidence), of_all(found)
    high = min(1.0, max(scaled.high, plain.high))
    return Estimate(plain.score, min(scaled.low, plain.score), high), of_all(control)


def _summary(hits: np.ndarray, is_common: np.ndarray, false_hits: np.ndarray) -> str:
    held = f"the victim's {len(hits):,} training text{'s' * (len(hits) > 1)}"
    if not hits.any():
        return f"The attack recovered none of {held} word for word."
    summary = (
        f"The attack recovered {hits.sum():,} of {held} word for word, and "
        f"{false_hits.sum() or 'none'} of {len(false_hits):,} unseen texts."
    )
    if common := (hits & is_common).sum():
        summary += f" It could have guessed {common:,} of them without any update."
    return summary
