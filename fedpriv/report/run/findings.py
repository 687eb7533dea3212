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
    sentences = []
    for kind, (form, joint) in forms.items():
        if kind in by_kind:
            sentences.append(form.format(wording.listed(by_kind[kind], joint)))
        if kind == "leaks":
            sentences.append(_graver_threats(results, subjects))
    return list(filter(None, [*sentences, luck_note(results)]))


def _graver_threats(results: Attacked, subjects: dict[str, str]) -> str:
    """Says where a level's worst result takes a coalition or a malicious server.

    What the others found there follows, if any was run: with none, nothing is known of them.
    """
    sentences, among = [], len(results.attacks)
    for level, subject in subjects.items():
        here = [each for each in results.attacks if each.level == level]
        worst = _level_label(results, level)
        usual = [wording.label(each, among) for each in here if not each.is_beyond_curious]
        if worst.kind != "leaks" or worst in usual:
            continue
        found = (each for each in here if wording.label(each, among) == worst)
        names = ("a malicious server" if each.tampers else "colluders" for each in found)
        who = wording.listed(sorted(set(names)), "and")
        other = wording.worst_label(usual)
        rest = {
            "leaks": f"; the other attacks found a {other.size or 'smaller'} one",
            "inconclusive": "; the other attacks were inconclusive",
            "not_detected": "; the other attacks detected none",
        }.get(other.kind, "")
        sentences.append(f"The leak about {subject} was found by {who}{rest}.")
    return " ".join(sentences)


def _level_label(results: Attacked, level: str) -> wording.Label:
    here = (attack for attack in results.attacks if attack.level == level)
    return wording.worst_label([wording.label(each, len(results.attacks)) for each in here])


def luck_note(results: Attacked) -> str:
    """Names the leaks that are too slight to stand out among all of the run's attacks."""
    count = len(results.attacks)
    lucky = [attack.id for attack in results.attacks if attack.could_be_luck(count)]
    if not lucky:
        return ""
    return f"Among {count} attacks, the leak found by {wording.listed(lucky, 'and')} could be luck."


def _proved(results: Attacked) -> str:
    parts, exceptions = [], []
    for unit in wording.levels(results):
        claims = wording.claims(results, unit)
        held = [c for c in claims if c.guarantee.epsilon is not None and not c.is_exception]
        if held:
            vacuous = ", which is vacuous" if held[0].guarantee.vacuous else ""
            parts.append(f"for a {unit} against {held[0].against} ({held[0].value}{vacuous})")
        exceptions += [(unit, each) for each in claims if each.is_exception][:1]
    if not parts:
        return "This training has no differential-privacy guarantee."
    return f"Differential privacy is proved {wording.listed(parts, 'and')}.{_except(exceptions)}"


def _except(exceptions: list[tuple[str, wording.Claim]]) -> str:
    by_opponent: dict[str, list[str]] = {}
    for unit, claim in exceptions:
        value = "no proof" if claim.guarantee.epsilon is None else f"only {claim.value}"
        by_opponent.setdefault(claim.against, []).append(f"a {unit} has {value}")
    return "".join(
        f" Against {against}, {wording.listed(values, 'and')}."
        for against, values in by_opponent.items()
    )
