"""Who can learn what, in plain words. A result that settles nothing never reads as comfort."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedpriv.report import wording
from fedpriv.report.sweep.recommendation.decision import Exposure, Measurement

OBSERVERS = {"server": "the coordinator", "participant": "another site", "public": "the public"}
MALICIOUS = "a coordinator who cheats"
_SECRETS = {
    "membership": "who was in the data",
    "attribute": "a hidden detail",
    "gradient_leakage": "the records themselves",
    "gan": "what the records look like",
    "property": "a trait of its data",
    "participation": "which sites took part",
    "reidentification": "whose update is whose",
    "secrets": "a secret in a text",
    "audit": "a planted record",
}


def shortened(text: str, most: int) -> str:
    """Cut from the middle, since long names tend to differ at their ends."""
    text = " ".join(text.split())
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[: most - 1 - half]}…{text[-half:]}"


@dataclass(frozen=True)
class Cell:
    proved: str
    found: str
    kind: str
    """The worst attack's verdict, or empty where none was run."""
    evidence: str = ""


@dataclass(frozen=True)
class ExposureText:
    exposures: Sequence[Exposure]
    subject: str
    has_persons: bool = True

    @property
    def headings(self) -> list[str]:
        unit = self.subject if self.has_persons else "record"
        return [f"About one {unit}", "About one site", "About a class"]

    @property
    def rows(self) -> dict[str, list[Cell]]:
        """By observer, a cell for each heading."""
        rows: dict[str, list[Cell]] = {}
        for each in self.exposures:
            name = MALICIOUS if each.tampers else OBSERVERS[each.observer]
            rows.setdefault(name.capitalize(), []).append(self._cell(each))
        return rows

    @property
    def epsilon_meaning(self) -> str:
        text = "ε (epsilon) is a proved limit on what any attacker can learn; smaller is safer."
        proofs = [
            each.guarantee
            for each in self.exposures
            if each.guarantee and not each.guarantee.vacuous and each.guarantee.max_advantage
        ]
        if not proofs:
            return f"{text} This setting proves no useful ε."
        proof = proofs[0]
        right = math.ceil(50 * (1 + (proof.max_advantage or 0)) - 1e-9)
        secret = {"record": "record", "person": self.subject, "participant": "site"}[proof.unit]
        question = (
            f"which of two versions of one {secret}'s data was used"
            if proof.adjacency == "replace"
            else f"whether one {secret} was in the data"
        )
        value = f"ε = {wording.upper_bound(proof.epsilon or 0)} (δ = {proof.delta or 0:.3g})"
        return (
            f"{text} At {value}, an attacker who has to guess {question} is right at most "
            f"{right} times in 100; a coin is right 50 times."
        )

    @property
    def attack_meaning(self) -> str:
        return (
            "An attack shows only what can at least be learned, and its score is the attacker's, "
            f"not the model's. A class is a kind of {self.subject}, such as all with one outcome: "
            "no ε hides what is typical of it."
            + " A coordinator cheats by choosing the model that each site is sent."
            * any(each.tampers for each in self.exposures)
        )

    def _cell(self, exposure: Exposure) -> Cell:
        proved = self._proved(exposure)
        if not exposure.attacks:
            return Cell(proved, "Not tested", "")
        worst = exposure.attacks[0]
        found = {
            "leaks": f"Leak found ({worst.size})" if worst.size else "Leak found",
            "inconclusive": "Leak not ruled out",
            "not_detected": "No leak detected",
        }[worst.verdict]
        return Cell(proved, found, worst.verdict, _evidence(worst, len(exposure.attacks)))

    def _proved(self, exposure: Exposure) -> str:
        guarantee = exposure.guarantee
        if guarantee is None or guarantee.epsilon is None:
            return "No proof"
        epsilon = f"ε = {wording.upper_bound(guarantee.epsilon)}"
        if guarantee.vacuous:
            return f"No useful proof: {epsilon}"
        return f"Proved: {epsilon}" + " for a record" * (guarantee.unit == "record")


def _evidence(attack: Measurement, attacks: int) -> str:
    secret = _SECRETS.get(attack.name) or shortened(attack.name, 24)
    place = f", at {shortened(attack.victim, 18)}" if attack.victim else ""
    if attack.colluders:
        place += f", with {wording.counted(attack.colluders, 'site')} colluding"
    score = "the attack could not run"
    if attack.score:
        name = wording.SINGLED_OUT if attack.singles_out else wording.metric_name(attack.metric)
        metric = shortened(name, 14)
        ends = attack.score.interval
        score = f"attacker's {metric} {attack.score.value:z.2f}"
        score += f" ({ends[0]:z.2f} to {ends[1]:z.2f})" if ends else ""
        score += "" if attack.chance is None else f", chance {attack.chance:z.2f}"
        if attack.verdict == "inconclusive" and ends and ends[0] > (attack.chance or 0):
            score += "; higher, but perhaps by luck"
    worst_of = f"; worst of {attacks}" * (attacks > 1)
    return f"{secret[0].upper()}{secret[1:]}{place}: {score}{worst_of}"
