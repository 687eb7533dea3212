"""The words and numbers that the terminal and the HTML reports share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedpriv.accounting import Guarantee, format_epsilon
from fedpriv.accounting.guarantee import is_vacuous
from fedpriv.report.threats import LEVELS as LEVELS
from fedpriv.report.threats import OBSERVERS as OBSERVERS
from fedpriv.report.threats import Opponent, graver_opponents, opponents
from fedpriv.results import AttackResult, DataSummary, LimitResult, Overview, PlannedAttack
from fedpriv.scenario.schema import GaussianConfig, PrivacyConfig
from fedpriv.verdicts import AUDIT

VERDICTS = {"leaks": "leaks", "inconclusive": "inconclusive", "not_detected": "not detected"}
"""From the worst to the best."""
NO_CLASS_GUARANTEE = "Differential privacy does not promise to hide what a class looks like."
CLASS_IS_PERSON = (
    "Each class here is one person, so a class-level leak shows that person. A record's ε does "
    "not cover this: it protects one photograph or row, not all that are about someone."
)
_MOST_NAMED = 3
_SECRETS = {
    "record": "one record",
    "person": "one person's records",
    "participant": "one participant's data",
}
SINGLED_OUT = "singled out"
_METRICS = {
    "auc": "AUC",
    "top1": "top-1",
    "psnr": "PSNR (dB)",
    "ssim": "SSIM",
    "rouge_l": "ROUGE-L",
    "rouge_l_unseen": "ROUGE-L of unseen texts",
    "epsilon_lower": "ε lower bound",
    "epsilon_lower_gaussian": "ε lower bound, if Gaussian",
    "epsilon_estimate": "ε estimate",
    "epsilon_proved": "ε proved",
    "epsilon_claimed": "ε claimed",
    "delta": "δ",
    "exposure": "mean exposure (bits)",
    "exposure_highest": "highest exposure (bits)",
    "exposure_unplanted": "mean exposure, never planted",
    "exposure_by_chance": "mean exposure by chance",
    "exposure_bound": "mean exposure that the proof allows",
    "top1_bound": "top-1 that the proof allows",
    "completed_unplanted": "completed, never planted",
}


@dataclass(frozen=True)
class Claim:
    """One guarantee, with all those that it holds against."""

    guarantee: Guarantee
    against: str
    is_exception: bool = False
    """It is against a coalition or a malicious server, and weaker than against one observer."""

    @property
    def value(self) -> str:
        return value_text(self.guarantee)

    @property
    def meaning(self) -> str:
        """What the ε promises, or why there is none."""
        guarantee = self.guarantee
        if guarantee.epsilon is None or guarantee.max_advantage is None:
            return sentence(guarantee.reason)
        secret = _SECRETS[guarantee.unit]
        if guarantee.vacuous:
            return f"This ε is vacuous: it promises next to nothing about {secret}."
        right = math.ceil(500 * (1 + guarantee.max_advantage) - 1e-9) / 10
        question = (
            "which of two versions of {} was used"
            if guarantee.adjacency == "replace"
            else "whether {} was used"
        )
        return (
            f"From even odds, no attacker can tell {question.format(secret)} more than {right:g}% "
            f"of the time (an advantage of at most {upper_bound(guarantee.max_advantage)})."
        ).replace("records was", "records were")


def value_text(guarantee: Guarantee | None) -> str:
    if guarantee is None or guarantee.epsilon is None:
        return "None"
    return f"ε = {upper_bound(guarantee.epsilon)}, δ = {guarantee.delta or 0:.3g}"


def proved_text(guarantee: Guarantee | None) -> str:
    """For a table's cell, where no words follow on what the ε means."""
    if guarantee is None or guarantee.epsilon is None:
        return "none"
    return value_text(guarantee) + ", vacuous" * guarantee.vacuous


def claims(overview: Overview, unit: str) -> list[Claim]:
    """A unit's guarantees, with equal ones joined. Those that a graver threat weakens follow."""
    exceptions = _exceptions(overview, unit)
    groups: dict[tuple[object, ...], list[Guarantee]] = {}
    for observer in OBSERVERS:
        if found := overview.privacy.guarantee(unit, observer):
            same = (found.epsilon, found.delta, found.adjacency, found.accountant, found.reason)
            groups.setdefault(same, []).append(found)
    names = OBSERVERS | ({"server": "a curious server"} if exceptions else {})

    def against(group: list[Guarantee]) -> str:
        if len(group) == len(OBSERVERS) and not exceptions:
            return "everyone" if group[0].epsilon is not None else "anyone"
        return listed([names[each.observer] for each in group], "and")

    return [*(Claim(group[0], against(group)) for group in groups.values()), *exceptions]


def _exceptions(overview: Overview, unit: str) -> list[Claim]:
    groups: dict[str, tuple[Guarantee, list[str]]] = {}
    for opponent in graver_opponents(overview):
        found = opponent.guarantee(overview, unit)
        usual = overview.privacy.guarantee(unit, opponent.observer)
        if found and value_text(found) != value_text(usual):
            name = opponent.name(len(overview.privacy.clients))
            groups.setdefault(f"{value_text(found)} {found.reason}", (found, []))[1].append(name)
    return [Claim(found, listed(names, "or"), True) for found, names in groups.values()]


def survival_table(overview: Overview) -> tuple[list[str], list[list[str]]]:
    """Headings and rows: each unit's guarantee against each threat, the gravest first."""
    units, clients = levels(overview)[1:], len(overview.privacy.clients)
    rows = [
        [
            sentence(each.name(clients)).rstrip("."),
            *(proved_text(each.guarantee(overview, unit)) for unit in units),
        ]
        for each in opponents(overview)
    ]
    return ["Against", *(f"For a {unit}" for unit in units)], rows


def levels(overview: Overview) -> list[str]:
    """The three levels, with the person where the data name one."""
    has_person = any(each.unit == "person" for each in overview.privacy.guarantees)
    return ["class", "participant", *(["person"] if has_person else []), "record"]


@dataclass(frozen=True)
class Label:
    """How a result is headed. `kind` is a verdict, `agrees` for an audit, or "" if untested."""

    kind: str = ""
    size: str | None = None

    @property
    def text(self) -> str:
        if self.kind == "leaks" and self.size:
            return f"leaks ({self.size})"
        return {**VERDICTS, "agrees": "agrees with the proof", "": "not tested"}[self.kind]

    @property
    def severity(self) -> tuple[int, int]:
        """Sorts the worst first."""
        kinds, sizes = [*VERDICTS, "agrees", ""], ["large", "moderate", "slight", None]
        return kinds.index(self.kind), sizes.index(self.size)


def audit_agrees(attack: AttackResult) -> bool:
    """An audit's bound is below a proved ε that means something, as a sound mechanism's is."""
    is_proved = attack.bound is not None and not is_vacuous(attack.bound, 0.0)
    return attack.metric == AUDIT and is_proved and not attack.refuted


def agreement(audits: Sequence[AttackResult]) -> Label:
    """For audits below their proofs. One that showed nothing would agree with any proof."""
    showed_nothing = all(each.verdict == "inconclusive" for each in audits)
    return Label("inconclusive" if showed_nothing else "agrees")


def label(attack: AttackResult, among: int = 1) -> Label:
    """A leak that luck could explain among so many attacks is inconclusive."""
    if audit_agrees(attack):
        return agreement([attack])
    return (
        Label("inconclusive") if attack.could_be_luck(among) else Label(attack.verdict, attack.size)
    )


def worst_label(labels: Sequence[Label]) -> Label:
    return min(labels, key=lambda each: each.severity, default=Label())


def alarms(attacks: Sequence[AttackResult]) -> list[str]:
    """The findings that contradict a proof or a claim."""
    found = []
    for attack in attacks:
        if attack.refuted:
            found.append(
                f"REFUTED: {attack.id} shows that the {attack.level} ε is at least "
                f"{number(attack.score)}, which is more than was claimed. Do not rely on the claim."
            )
        elif attack.exceeds_bound:
            found.append(
                f"BOUND EXCEEDED: {attack.id} scored {number(attack.score)}, and the proof allows "
                f"{number(attack.bound)}. The mechanism, the proof or the attack may be wrong."
            )
    return found


def number(value: float | str | None) -> str:
    """Three decimals below 1 and about three digits above; None is "not measurable"."""
    if value is None:
        return "not measurable"
    if isinstance(value, str):
        return VERDICTS.get(value, value)
    size = abs(value)
    if size >= 1e9 or 0 < size < 0.001:
        return f"{value:.3g}"
    if value == int(value):
        return f"{int(value):,}"
    return f"{value:,.{3 if size < 1 else 2 if size < 100 else 1}f}"


def upper_bound(value: float) -> str:
    """Rounded up, as every ε is, so that no guarantee is printed better than it was proved."""
    return format_epsilon(value)


def byte_size(size: float) -> str:
    power = min(int(math.log10(max(size, 1))) // 3, 4)
    return f"{size / 1000**power:,.{1 if power else 0}f} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(items: Sequence[str], joint: str) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {joint} {items[-1]}"


def sentence(text: str) -> str:
    text = text.strip()
    first = text[:1].upper() if text[:1].isascii() and "_" not in text.split(" ")[0] else text[:1]
    return first + text[1:] + ("." if text and not text.endswith(".") else "")


def metric_name(metric: str) -> str:
    return _METRICS.get(metric) or metric.replace("_", " ").replace("tpr", "TPR").replace(
        "fpr", "FPR"
    )


def singles_out(attack: AttackResult) -> bool:
    """Where guesses only single records out, their share stands in for the share recovered."""
    copied = attack.metrics.get("recovered")
    return attack.metric == "recovered" and copied is not None and attack.score != copied


def score_name(*attacks: AttackResult) -> str:
    """For one attack, in one run or several. A copy singles its record out too."""
    return SINGLED_OUT if any(map(singles_out, attacks)) else metric_name(attacks[0].metric)


def score_text(attack: AttackResult) -> str:
    if attack.score is None:
        return "could not run"
    text = f"{score_name(attack)} {number(attack.score)}"
    if attack.interval and attack.metric != "epsilon_lower":
        text += f" [{number(attack.interval[0])}, {number(attack.interval[1])}]"
        text += "" if attack.chance is None else f", chance {number(attack.chance)}"
    return text


def control_text(attack: AttackResult) -> str:
    """The positive control's score, if the attack had one."""
    if attack.undefended_verdict is None:
        return ""
    if attack.undefended is None or attack.undefended_interval is None:
        return "could not run"
    low, high = map(number, attack.undefended_interval)
    return f"{number(attack.undefended)} [{low}, {high}], {VERDICTS[attack.undefended_verdict]}"


def measure(name: str, value: float | None) -> str:
    """One of an attack's metrics."""
    if name in ("epsilon_proved", "epsilon_claimed"):
        return "none" if value is None else format_epsilon(value)
    if name.endswith("_bound") and value is not None:
        return upper_bound(value)
    return number(value)


def limit_text(limit: LimitResult) -> str:
    value = "none" if limit.value is None else number(limit.value)
    if limit.name.startswith("epsilon.") and isinstance(limit.value, float):
        value = format_epsilon(limit.value)
    return f"{limit.name} = {value} (limit: {number(limit.limit)}). {limit.reason}".strip()


def client_name(client: int, data: DataSummary | None) -> str:
    """By its name where it has one; without `data`, by number."""
    name = data.client_names[client] if data and client < len(data.client_names) else ""
    return name if name and not name.isdecimal() else f"client {client}"


def attacker(attack: PlannedAttack, data: DataSummary | None) -> str:
    """A few corrupt clients are named, and more are counted."""
    opponent = Opponent.of(attack)
    if not 0 < len(attack.attackers) <= _MOST_NAMED:
        return opponent.name(len(data.client_names) if data else None)
    names = listed([client_name(each, data) for each in attack.attackers], "and")
    if attack.observer == "participant":
        return names
    return f"{Opponent(attack.observer, attack.tampers).name()} with {names}"


def parties(attack: PlannedAttack, data: DataSummary | None) -> str:
    """Who attacks whom."""
    victim = "all clients" if attack.victim is None else client_name(attack.victim, data)
    return f"by {attacker(attack, data)} on {victim}"


def client_table(overview: Overview, most: int) -> tuple[list[str], list[list[str]]]:
    """Headings and rows for at most `most` clients: those with the largest ε, in their order."""
    ranked = sorted(
        overview.privacy.clients,
        key=lambda client: -math.inf if client.epsilon is None else -client.epsilon,
    )
    clients = sorted(ranked[:most], key=lambda client: client.id)
    columns: dict[str, list[str]] = {"Client": [client_name(c.id, overview.data) for c in clients]}
    for heading, field, show in (
        ("Records", "records", number),
        ("Rounds", "rounds", number),
        ("Steps", "steps", number),
        ("Sample rate", "sample_rate", number),
        ("Noise multiplier", "noise_multiplier", number),
        ("ε", "epsilon", upper_bound),
    ):
        values = [getattr(client, field) for client in clients]
        if any(value is not None for value in values):
            columns[heading] = ["none" if value is None else show(value) for value in values]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def defences(privacy: PrivacyConfig) -> list[str]:
    def noise(config: GaussianConfig) -> str:
        target, given = config.target_epsilon, config.multipliers
        if target:
            amount = f"noise for ε = {target:g}"
        elif min(given) < max(given):
            amount = f"noise multipliers from {min(given):g} to {max(given):g}"
        else:
            amount = f"noise multiplier {given[0]:g}"
        return f"clip norm {config.clip_norm:g}, {amount}"

    found = []
    if privacy.dp_sgd:
        clipping = privacy.dp_sgd.clipping.replace("_", "-").replace("record", privacy.dp_sgd.unit)
        found.append(f"DP-SGD with {clipping} clipping ({noise(privacy.dp_sgd)})")
    if privacy.selective:
        share, select = 100 * privacy.selective.upload_fraction, privacy.selective.select
        found.append(f"selective sharing of at most {share:g}% of each update ({select})")
    if privacy.client_dp:
        config = privacy.client_dp
        place = f"at the {config.noise_at}"
        if privacy.distributes_noise:
            place = "with distributed noise"
        elif config.correlated:
            place = "with correlated noise at the server"
        amount = f"adaptive, first {noise(config)}" if config.adaptive else noise(config)
        found.append(f"participant-level DP {place} ({amount})")
    if privacy.transform:
        found.append("a custom transform of each upload, which earns no guarantee")
    if privacy.defence:
        found.append("a custom defence, which earns no guarantee")
    if privacy.aggregator:
        found.append("a custom aggregator")
    if privacy.secure_aggregation:
        found.append("secure aggregation, modelled as an ideal sum")
    return found


def utility(metric: str, value: float) -> str:
    """A model's score: an accuracy as a percentage, and any other metric as a number."""
    return f"{value:.1%}" if metric == "accuracy" else number(value)
