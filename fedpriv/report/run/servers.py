"""The curious and the malicious server side by side, and what that means for secure aggregation."""

from dataclasses import dataclass

from fedpriv.accounting import Guarantee
from fedpriv.report import wording
from fedpriv.report.threats import CURIOUS, MALICIOUS, Opponent
from fedpriv.results import Attacked, AttackResult, Overview

HEADINGS = ("Curious server: follows the protocol", "Malicious server: picks the weights")
NO_SIGN = "None of the signs that fedpriv looks for."
BROKEN = "Secure aggregation does not hold against a server that picks the weights."
UNPROVED = "Secure aggregation protects only against a server that follows the protocol."
_MOST_NAMED = 2


@dataclass(frozen=True)
class Side:
    """What one kind of server can learn at one level."""

    proved: str
    attacks: list[AttackResult]
    """Its own, the worst first."""
    label: wording.Label
    remark: str = ""


@dataclass(frozen=True)
class Notice:
    title: str
    text: str
    is_shown_by_attack: bool


def compared(results: Attacked) -> dict[str, tuple[Side, Side]]:
    """By level: the curious server, then the malicious one. Empty with nothing to compare."""
    by_server = [each for each in results.attacks if each.observer == "server"]
    if MALICIOUS.guarantee(results, "record") is None:
        return {}
    if not by_server and not results.privacy.secure_aggregation:
        return {}
    rows = {}
    for level in wording.levels(results):
        here = [each for each in by_server if each.level == level]
        if level == "class" and not here:
            continue
        curious = _side(results, level, CURIOUS, [each for each in here if not each.tampers])
        malicious = _side(results, level, MALICIOUS, [each for each in here if each.tampers])
        rows[level] = curious, _at_least(malicious, curious)
    return rows


def _side(results: Attacked, level: str, opponent: Opponent, own: list[AttackResult]) -> Side:
    guarantee, among = opponent.guarantee(results, level), len(results.attacks)
    own = sorted(own, key=lambda each: wording.label(each, among).severity)
    return Side(
        proved=wording.proved_text(guarantee) + _with_colluders(results, level, guarantee, own),
        attacks=own,
        label=wording.worst_label([wording.label(each, among) for each in own]),
        remark="The attacks on records go by person." * (level == "person"),
    )


def _with_colluders(
    results: Attacked, level: str, alone: Guarantee | None, own: list[AttackResult]
) -> str:
    """The weaker guarantee that faces the largest coalition among these attacks, if it differs."""
    most = max(map(Opponent.of, own), key=lambda each: each.colluders, default=None)
    found = most.guarantee(results, level) if most and most.colluders else None
    if not most or found is None or wording.proved_text(found) == wording.proved_text(alone):
        return ""
    return f"; with {wording.counted(most.colluders, 'participant')}, {wording.proved_text(found)}"


def _at_least(malicious: Side, curious: Side) -> Side:
    """A malicious server may also follow the protocol, so it learns at least as much."""
    counts = curious.label.kind == "leaks" or (malicious.attacks and curious.attacks)
    if not counts or malicious.label.severity <= curious.label.severity:
        return malicious
    remark = "It can also do all that the curious server does."
    return Side(malicious.proved, malicious.attacks, curious.label, remark)


def noticed(results: Attacked) -> dict[str, list[str]]:
    """By attack of a malicious server: what an honest client could have noticed of it."""
    played = (each for each in results.attacks if each.tampers and each.score is not None)
    return {each.id: each.noticed for each in played}


def secure_aggregation_notice(results: Overview) -> Notice | None:
    """None without secure aggregation, or where a proof holds and no attack got through."""
    guarantee = MALICIOUS.guarantee(results, "record")
    if not results.privacy.secure_aggregation or guarantee is None:
        return None
    attacks = results.attacks if isinstance(results, Attacked) else []
    played = [each for each in attacks if each.tampers]
    labels = {each.id: wording.label(each, len(attacks)) for each in played}
    leaks = [each for each in played if labels[each.id].kind == "leaks"]
    if leaks:
        leaks.sort(key=lambda each: labels[each.id].severity)
        found = "; ".join(f"{each.id} ({wording.score_text(each)})" for each in leaks[:_MOST_NAMED])
        is_bounded = all(e.bound is not None and not e.exceeds_bound for e in leaks)
        limit = " Only the clients' own noise limits the leak." * is_bounded
        return Notice(
            BROKEN,
            f"Such a server got through it here: {found}.{limit}",
            is_shown_by_attack=True,
        )
    if guarantee.epsilon is not None and not guarantee.vacuous:
        return None
    if played:
        outcome = "The attacks that played one found no leak, which does not rule one out."
    elif isinstance(results, Attacked):
        outcome = (
            "No attack here played one; `attacks: standard` does if the model has a hidden layer."
        )
    else:
        outcome = ""
    whole = MALICIOUS.guarantee(results, "participant")
    unit = " for a record" if whole and whole.epsilon is not None and not whole.vacuous else ""
    return Notice(
        UNPROVED,
        f"One that picks the weights can take the sum apart, and nothing useful is proved against "
        f"it{unit}. {outcome}".strip(),
        is_shown_by_attack=False,
    )
