"""A run's findings in plain words. They hold aggregates only, so any report may show them."""

from dataclasses import dataclass

from fedpriv.report import wording
from fedpriv.results import Attacked, AttackResult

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
    label: wording.Label
    """The worst of its attacks' results, allowing for how many attacks the run had."""
    attacks: list[AttackResult]
    claims: list[wording.Claim]

    @property
    def leaks_within_the_proof(self) -> bool:
        leaks = [attack for attack in self.attacks if wording.label(attack).kind == "leaks"]
        is_bounded = all(attack.bound is not None for attack in leaks)
        return bool(leaks) and is_bounded and not wording.alarms(self.attacks)


def level_findings(results: Attacked) -> list[LevelFinding]:
    order = list(wording.VERDICTS)
    found = []
    for level in wording.levels(results):
        here = [attack for attack in results.attacks if attack.level == level]
        here.sort(key=lambda attack: order.index(attack.verdict))
        claims = wording.claims(results, level)
        found.append(
            LevelFinding(level, _QUESTIONS[level], _level_label(results, level), here, claims)
        )
    return found


def headline(results: Attacked) -> str:
    """What was measured, then what is proved."""
    doubt = ["But a measurement contradicts a proof or claim."] * bool(
        wording.alarms(results.attacks)
    )
    return " ".join([*_measured(results), _proved(results), *doubt])


def _measured(results: Attacked) -> list[str]:
    if not results.attacks:
        return ["No attack was run, so this report measures no leak."]
    subjects = {**_SUBJECTS, **({"class": "a person"} if results.data.class_is_person else {})}
    by_kind: dict[str, list[str]] = {}
    for level, subject in subjects.items():
        found = _level_label(results, level)
        by_kind.setdefault(found.kind, []).append(subject + f" ({found.size})" * bool(found.size))
    forms = {
        "leaks": ("The attacks found a leak about {}.", "and"),
        "inconclusive": ("The evidence about {} is inconclusive.", "and"),
        "not_detected": ("No leak about {} was detected, which does not rule one out.", "or"),
        "agrees": ("An audit agrees with the proof about {}.", "and"),
        "": ("No attack looked for a leak about {}.", "or"),
    }
    return [
        form.format(_listed(by_kind[kind], joint))
        for kind, (form, joint) in forms.items()
        if kind in by_kind
    ] + list(filter(None, [luck_note(results)]))


def _level_label(results: Attacked, level: str) -> wording.Label:
    here = (attack for attack in results.attacks if attack.level == level)
    return wording.worst_label([wording.label(each, len(results.attacks)) for each in here])


def luck_note(results: Attacked) -> str:
    """Names the leaks that are too slight to stand out among all of the run's attacks."""
    count = len(results.attacks)
    lucky = [attack.id for attack in results.attacks if attack.could_be_luck(count)]
    if not lucky:
        return ""
    return f"Among {count} attacks, the leak found by {_listed(lucky, 'and')} could be luck."


def _proved(results: Attacked) -> str:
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
