"""The threats that a report tells apart: what each is called, what it can do, and which were left
untested."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedpriv.accounting import Guarantee
from fedpriv.results import Overview, PlannedAttack

LEVELS = ("class", "participant", "record")
OBSERVERS = {"server": "the server", "participant": "a participant", "public": "the public"}
"""From the strongest view to the weakest."""
ALWAYS_UNTESTED = (
    "Attacks stronger than those run here. A measured score is a lower bound on the risk.",
    "Your production code, its random numbers and its side channels. This is a simulation.",
)


@dataclass(frozen=True)
class Opponent:
    """Whom a guarantee holds against, or who runs an attack."""

    observer: str
    tampers: bool = False
    colluders: int = 0
    """How many clients are corrupt. For a participant alone it is 0."""

    @staticmethod
    def of(attack: PlannedAttack) -> "Opponent":
        if not attack.is_beyond_curious:
            return Opponent(attack.observer)
        return Opponent(attack.observer, attack.tampers, len(attack.attackers))

    def guarantee(self, overview: Overview, unit: str) -> Guarantee | None:
        """None where it was not worked out, as in results that an earlier release stored."""
        privacy, colluders = overview.privacy, self.colluders
        return privacy.against(unit, self.observer, tampers=self.tampers, colluders=colluders)

    def name(self, clients: int | None = None) -> str:
        """`clients` is the size of the federation, if it is known."""
        head = "a malicious server" if self.tampers else OBSERVERS[self.observer]
        if not self.colluders:
            return head
        if self.colluders == 1:
            return f"{head} with a participant"
        count = "all other" if self.colluders + 1 == clients else f"{self.colluders:,}"
        if self.observer == "participant":
            return f"{count} participants together"
        return f"{head} with {count} participants"


CURIOUS, MALICIOUS = Opponent("server"), Opponent("server", tampers=True)


def graver_opponents(overview: Overview) -> list[Opponent]:
    """The coalitions and malicious servers that the results state guarantees against.

    The strongest come first.
    """
    found = (Opponent(e.observer, e.tampers, e.colluders) for e in overview.privacy.threats)
    return sorted(found, key=_strongest_first)


def opponents(overview: Overview) -> list[Opponent]:
    """Those, and each observer alone."""
    return sorted([*graver_opponents(overview), *map(Opponent, OBSERVERS)], key=_strongest_first)


def _strongest_first(opponent: Opponent) -> tuple[int, bool, int]:
    return list(OBSERVERS).index(opponent.observer), not opponent.tampers, -opponent.colluders


def views(attacks: Sequence[PlannedAttack], secure: bool | None) -> list[tuple[str, str, str]]:
    """Each kind of opponent, what it sees and does, and the ids of its attacks.

    `secure` is None where only some settings have secure aggregation.
    """
    each, sums = "every upload, with its sender", "each round's sum of uploads"
    uploads = sums if secure else each
    uploads += f"; under secure aggregation, only {sums}" * (secure is None)
    abilities = {
        "Malicious server": "What the curious server sees. It also picks each round's clients and "
        "the weights that each is sent, and adds no noise.",
        "Server with participants": "What the curious server sees, and those participants' data "
        "and uploads, which it subtracts from a secure sum.",
        "Curious server": f"Every global model, and {uploads}. It follows the protocol.",
        "Colluding participants": "All that any of them holds, uploads or downloads.",
        "Participant": "Its own data, and the global models it downloads. It may upload anything.",
        "Public": "The final model.",
    }
    return [
        (kind, text, ", ".join(each.id for each in attacks if _kind(each) == kind) or "none")
        for kind, text in abilities.items()
    ]


def _kind(attack: PlannedAttack) -> str:
    if attack.tampers:
        return "Malicious server"
    if attack.observer == "server":
        return "Server with participants" if attack.attackers else "Curious server"
    return "Colluding participants" if attack.is_beyond_curious else attack.observer.capitalize()


def untested(attacks: Sequence[PlannedAttack], clients: int | None = None) -> list[str]:
    """What the attacks leave open, the most specific first."""
    gaps = []
    for level in LEVELS:
        seen = {attack.observer for attack in attacks if attack.level == level}
        stronger = list(OBSERVERS)[: min(map(list(OBSERVERS).index, seen), default=0)]
        if not seen:
            gaps.append(f"The {level} level: no attack was run there.")
        elif stronger:
            who = " or ".join(OBSERVERS[observer] for observer in stronger)
            gaps.append(f"The {level} level as seen by {who}, who sees more than the attacker did.")
    threats = [f"{each[0].upper()}{each[1:]}." for each in untested_threats(attacks, clients)]
    return [*gaps, *threats, *ALWAYS_UNTESTED]


def untested_threats(attacks: Sequence[PlannedAttack], clients: int | None = None) -> list[str]:
    """Collusion and the malicious server, as far as no attack played them, in a few words each."""
    colluding = [each for each in attacks if Opponent.of(each).colluders]
    malicious = [each for each in attacks if each.tampers]
    gaps = [] if clients == 1 else _at_other_levels("collusion", colluding, attacks)
    if colluding:
        if all(each.observer != "server" for each in colluding):
            gaps.append("participants who work for the server")
        if clients and (most := max(len(each.attackers) for each in colluding)) < clients - 1:
            gaps.append(f"more than {most:,} colluding participant{'s' * (most > 1)}")
    return gaps + _at_other_levels("a malicious server", malicious, attacks)


def _at_other_levels(
    threat: str, own: Sequence[PlannedAttack], attacks: Sequence[PlannedAttack]
) -> list[str]:
    """A level with no attack at all is listed by itself, and so is left out here."""
    if not own:
        return [threat]
    open_levels = {each.level for each in attacks} - {each.level for each in own}
    named = [level for level in LEVELS if level in open_levels]
    return [f"{threat} at the {' and '.join(named)} level{'s' * (len(named) > 1)}"] * bool(named)
