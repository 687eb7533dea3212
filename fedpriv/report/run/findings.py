"""A run's findings in plain words. They hold aggregates only, so any report may show them."""

from dataclasses import dataclass

from fedpriv.report import wording
from fedpriv.results import AttackResult, Results

_QUESTIONS = {
    "class": "Can someone see what a class looks like, without holding an example of it?",
    "participant": "Can someone tell who took part, or what is special about their data?",
    "person": "Can someone tell that a person's records were used?",
    "record": "Can someone recover one record, or tell that it was used?",
}
_SUBJECTS = {"class": "a class", "participant": "participants", "record": "single records"}


@dataclass(frozen=True)
class LevelFinding:
    level: str
    question: str
    verdict: str | None
    """The worst of its attacks' verdicts, or None if it was not tested."""
    attacks: list[AttackResult]
    claims: list[wording.Claim]

    @property
    def leaks_within_the_proof(self) -> bool:
        leaks = [attack for attack in self.attacks if attack.verdict == "leaks"]
        is_bounded = all(attack.bound is not None for attack in leaks)
        return bool(leaks) and is_bounded and not wording.alarms(self.attacks)


def level_findings(results: Results) -> list[LevelFinding]:
    order = list(wording.VERDICTS)
    found = []
    for level in wording.levels(results):
        here = [attack for attack in results.attacks if attack.level == level]
        here.sort(key=lambda attack: order.index(attack.verdict))
        claims = wording.claims(results, level)
        found.append(
            LevelFinding(level, _QUESTIONS[level], wording.worst_verdict(here), here, claims)
        )
    return found


def headline(results: Results) -> str:
    """What was measured, then what is proved."""
    doubt = ["But a measurement contradicts a proof or claim."] * bool(
        wording.alarms(results.attacks)
    )
    return " ".join([*_measured(results), _proved(results), *doubt])


def _measured(results: Results) -> list[str]:
    if not results.attacks:
        return ["No attack was run, so this report measures no leak."]
    subjects = {**_SUBJECTS, **({"class": "a person"} if results.data.class_is_person else {})}
    by_verdict: dict[str | None, list[str]] = {}
    for level, subject in subjects.items():
        here = [attack for attack in results.attacks if attack.level == level]
        by_verdict.setdefault(wording.worst_verdict(here), []).append(subject)
    forms = {
        "leaks": ("The attacks found a leak about {}.", "and"),
        "inconclusive": ("The evidence about {} is inconclusive.", "and"),
        "not_detected": ("No leak about {} was detected, which does not rule one out.", "or"),
        None: ("No attack looked for a leak about {}.", "or"),
    }
    return [
        form.format(_listed(by_verdict[verdict], joint))
        for verdict, (form, joint) in forms.items()
        if verdict in by_verdict
    ]


def _proved(results: Results) -> str:
    parts = []
    for unit in wording.levels(results):
        held = [c for c in wording.claims(results, unit) if c.guarantee.epsilon is not None]
        if held:
            vacuous = ", which is vacuous" if held[0].guarantee.vacuous else ""
            parts.append(f"for a {unit} against {held[0].against} ({held[0].value}{vacuous})")
    if not parts:
        return "This training has no differential-privacy guarantee."
    return f"Differential privacy is proved {_listed(parts, 'and')}."


def _listed(items: list[str], joint: str) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {joint} {items[-1]}"
