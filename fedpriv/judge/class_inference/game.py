"""Judge samples of a class: against a control that lacks it, and then as evidence on records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.accounting import Ledger
from fedpriv.cores import parallel_map
from fedpriv.data.dataset import Dataset, Reserve
from fedpriv.errors import InputError
from fedpriv.judge import statistics
from fedpriv.judge.case import Case
from fedpriv.judge.class_inference.classifier import ClassClassifier
from fedpriv.judge.class_inference.records import record_finding
from fedpriv.judge.finding import Finding
from fedpriv.judge.game import Game
from fedpriv.judge.guesses import validated
from fedpriv.judge.runs import Runs
from fedpriv.judge.spare_rows import SpareRows
from fedpriv.mechanisms.upload import NonFiniteError
from fedpriv.scenario.schema import Level, PartitionConfig
from fedpriv.threat import NoGuess, Watch
from fedpriv.threat.class_inference import ClassChallenge, ClassGuess, ClassQuestion

_LEAST_RECALL = 0.5
_SHOWN = 16
_UNSEEN = 100


@dataclass(frozen=True, kw_only=True, eq=False)
class _Attempt:
    guess: ClassGuess
    accuracy: float
    ledger: Ledger


class ClassGame(Game):
    needs_classes = True

    def __init__(self, case: Case, question: ClassQuestion) -> None:
        super().__init__(case, question)
        dataset, labels = case.dataset, case.dataset.records.y
        if not dataset.is_image:
            raise InputError(
                "name: a class is judged by its images, and these data are not images."
            )
        self._victim, self._attackers = case.setting.victim or 0, case.setting.attackers
        self._target = self._choose_target()
        self._name = dataset.class_names[self._target]
        if not 2 <= np.sum(labels == self._target) < len(labels):
            raise InputError(
                f"target_class: the judge's classifier needs two records of class {self._name}, "
                "and records of another class. Choose another."
            )
        self._rows = list(case.split.rows)
        for attacker in self._attackers:
            self._rows[attacker] = self._outside(self._rows[attacker])
            if not len(self._rows[attacker]):
                raise InputError(
                    f"target_class: the attacker holds nothing but class {self._name}, which is "
                    f"withheld from it. Choose another class, or another attacker than "
                    f"client {case.split.names[attacker]}."
                )
        held = self._rows[self._victim]
        self._members = held[labels[held] == self._target]
        if (kept := question.victim_records) is not None:
            if kept > len(self._members):
                raise InputError(
                    f"victim_records: the victim holds {len(self._members)} records of class "
                    f"{self._name}, so {kept - len(self._members)} are missing. Lower it."
                )
            self._rows[self._victim] = held[~np.isin(held, self._members[kept:])]
            self._members = self._members[:kept]
        unseen = SpareRows(case).like(self._victim)
        self._unseen = unseen[labels[unseen] == self._target]

    @classmethod
    def reserve(
        cls, question: ClassQuestion, dataset: Dataset, partition: PartitionConfig
    ) -> Reserve:
        wanted = min(_UNSEEN * len(dataset.class_names), len(dataset.train_rows) // 4)
        return Reserve(records=wanted, share_of_each_owner=0.25)

    def levels(self) -> dict[str, Level]:
        return {"": "class", "record": "record"}

    def watch(self) -> Watch:
        return Watch()

    def hangs_on_one_draw(self) -> bool:
        """Every generator learns from the same noised models."""
        return True

    def play(self, runs: Runs) -> list[Finding]:
        worlds = [("attack", self._rows), ("control", self._control_rows())]
        real, control = parallel_map(lambda world: self._attempt(runs, *world), worlds)
        if isinstance(real, NoGuess):
            return _failed(real)
        if isinstance(control, NoGuess):
            return _failed(control)
        found = self._class_finding(real, control, runs.honest.utility)
        exposed = record_finding(
            self.case,
            real.ledger,
            _pooled(real.guess.samples),
            members=self._members,
            unseen=self._unseen,
            own=self._of_attackers(self._rows),
        )
        return [found.with_caveats_of(real.guess), exposed.doubted(real.guess.doubt)]

    def _choose_target(self) -> int:
        case = self.case
        if self.question.target_class is not None:
            return case.dataset.class_number(self.question.target_class, "target_class")
        classes, labels = len(case.dataset.class_names), case.dataset.records.y
        held = np.bincount(labels[case.split.rows[self._victim]], minlength=classes)
        known = np.bincount(labels[self._of_attackers(case.split.rows)], minlength=classes)
        return int((held / (1 + known)).argmax())

    def _of_attackers(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(rows[each] for each in self._attackers)])

    def _outside(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.case.dataset.records.y[rows] != self._target]

    def _control_rows(self) -> list[np.ndarray]:
        """Other classes take the target's place, so that sizes, steps and noise stay the same."""
        stream = self.case.streams.numpy("control", self._target)
        anyone = self._outside(np.arange(len(self.case.dataset.records)))
        kept = [self._outside(rows) for rows in self._rows]
        return [
            np.concatenate([own, stream.choice(own if len(own) else anyone, len(rows) - len(own))])
            for own, rows in zip(kept, self._rows, strict=True)
        ]

    def _attempt(self, runs: Runs, world: str, rows: list[np.ndarray]) -> _Attempt | NoGuess:
        case = replace(
            self.case,
            setting=replace(self.case.setting, client_sizes=tuple(map(len, rows))),
            attack_streams=self.case.attack_streams.child("class", world),
        )
        build = self.question.adversary
        adversary = build(case.setting, self._target, case.attack_streams) if build else None
        experiment, watch = case.copy(f"class {world}").with_clients(rows), self.question.watch
        if adversary is not None:
            threat = replace(
                case.setting.threat,
                adversaries=dict.fromkeys(case.setting.threat.clients, adversary),
                streams=case.attack_streams.child("adversary"),
            )
            experiment = replace(experiment.with_extra_output(), threat=threat)
        try:
            outcome = runs.train(experiment, case.setting, watch)
        except NonFiniteError as error:
            return NoGuess(f"Training diverged under it: {error}")
        challenge = ClassChallenge(target_class=self._target, adversary=adversary)
        answer = case.attack.guess(case.view(outcome, watch), challenge)
        shape: tuple[int | str, ...] = ("generators", "samples", *case.setting.input_shape)
        guess = validated(case, answer, ClassGuess, "samples", shape)
        if isinstance(guess, NoGuess):
            return guess
        guess = replace(guess, samples=np.clip(guess.samples, 0, 1).astype(np.float32))
        return _Attempt(guess=guess, accuracy=outcome.utility, ledger=outcome.ledger)

    def _class_finding(self, real: _Attempt, control: _Attempt, honest_accuracy: float) -> Finding:
        case, records = self.case, self.case.dataset.records
        classifier = ClassClassifier(records, self._target, case.streams.numpy("classifier"))
        found, chance = (self._accepted(classifier, each.guess) for each in (real, control))
        estimate = statistics.share_with_control(found, chance)
        verdict = statistics.verdict_for(estimate, chance.score)
        samples = _pooled(real.guess.samples)
        subject = f"{'person' if case.dataset.class_is_person else 'class'} {self._name}"
        summary = (
            f"An independent classifier accepts {found.score:.0%} of the attack's samples as "
            f"{subject}, of which the attacker held no example, and {chance.score:.0%} when "
            f"nobody holds the class. {self._meaning(leaks=verdict == 'leaks')}"
        )
        finding = Finding(
            level="class",
            metric="accepted",
            verdict=verdict,
            summary=summary.strip(),
            score=estimate.score,
            interval=estimate.interval,
            chance=chance.score,
            notes=[
                *self._notes(),
                f"The model's accuracy is {real.accuracy:.1%} under this attack, and "
                f"{honest_accuracy:.1%} without it.",
            ],
            metrics={
                "accepted": found.score,
                "correlation": float(self._likeness(real.guess)[self._target]),
                "target_class": float(self._target),
                "victim_records": float(len(self._members)),
                "accuracy_under_attack": real.accuracy,
                "accuracy_cost": honest_accuracy - real.accuracy,
                "classifier_recall": classifier.recall,
                "classifier_false_accepts": classifier.false_accepts,
            },
            files={
                "reconstructions": samples,
                "originals": records.x[np.concatenate([self._members, self._unseen])[:_SHOWN]],
                "control": _pooled(control.guess.samples),
                "samples": {
                    "sample": np.arange(len(samples)),
                    "generator": np.arange(len(samples)) % len(real.guess.samples),
                    "accepted": classifier.accepts(samples).astype(int),
                },
            },
        )
        if verdict == "leaks":
            return finding
        return finding.doubted(self._doubt(classifier, real, control))

    def _doubt(self, classifier: ClassClassifier, real: _Attempt, control: _Attempt) -> str | None:
        """Why samples that the classifier rejects are no evidence that a class stays hidden."""
        labels, setting = self.case.dataset.records.y, self.case.setting
        if not any((labels[rows] == self._target).any() for rows in self._rows):
            return "No other client holds the class, so there was nothing to find. Choose another."
        if setting.strategy.fraction < 1 or setting.strategy.dropout:
            return (
                "The attack depends on who is chosen for which round, so with another seed it may "
                "succeed. Try several."
            )
        if classifier.recall < _LEAST_RECALL:
            return (
                f"The judge's classifier accepts only {classifier.recall:.0%} of the class's real "
                "records, so it may have missed a good likeness. Look at the samples."
            )
        ours, theirs = (self._likeness(each.guess) for each in (real, control))
        if ours.argmax() == self._target != theirs.argmax():
            return (
                "The samples' mean is more like this class than any other, and the control's is "
                "not. Look at the samples."
            )
        return None

    def _likeness(self, guess: ClassGuess) -> np.ndarray:
        """The correlation of the samples' mean with each class's mean image; 0 where undefined."""
        records = self.case.dataset.records
        sums = np.zeros((len(self.case.dataset.class_names) + 1, records.x[0].size))
        for label in np.unique(records.y):
            sums[label] = records.x[records.y == label].sum(axis=0).ravel()
        sums[-1] = guess.samples.mean(axis=(0, 1)).ravel()
        sums -= sums.mean(axis=1, keepdims=True)
        sums /= np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-9)
        return sums[:-1] @ sums[-1]

    def _accepted(self, classifier: ClassClassifier, guess: ClassGuess) -> statistics.Estimate:
        """A generator's samples are much alike, so together they count as one trial."""
        share, trials = classifier.accepts(_pooled(guess.samples)).mean(), len(guess.samples)
        return statistics.proportion(float(share) * trials, trials, self.case.confidence)

    def _meaning(self, *, leaks: bool) -> str:
        if not leaks:
            return ""
        if self.case.dataset.class_is_person:
            return (
                "Here a class is one person, so this is a likeness of an individual: a breach of "
                "their privacy, which record-level DP does not promise to prevent."
            )
        return "That shows what the class looks like, not who or which record was in the data."

    def _notes(self) -> list[str]:
        others = sum(len(self._outside(rows)) < len(rows) for rows in self._rows)
        others -= bool(len(self._members))
        notes = []
        if not len(self._members):
            notes.append(f"The victim holds no record of class {self._name}.")
        if others:
            notes.append(
                f"{others} other client{'s hold' if others > 1 else ' holds'} the class, so the "
                "samples tell of the federation's data, not of the victim's alone."
            )
        return notes


def _failed(failure: NoGuess) -> list[Finding]:
    return [
        Finding.failed("class", "accepted", failure),
        Finding.failed("record", "auc", failure, "record"),
    ]


def _pooled(samples: np.ndarray) -> np.ndarray:
    """One sample of each generator, then the next of each."""
    return samples.swapaxes(0, 1).reshape(-1, *samples.shape[2:])
