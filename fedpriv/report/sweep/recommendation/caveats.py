"""What a reader has to know beside the decision, and what the sweep did not test."""

from fedpriv.report import wording
from fedpriv.report.sweep.groups import Group
from fedpriv.report.sweep.recommendation import assumptions
from fedpriv.report.sweep.recommendation.decision import Recommendation
from fedpriv.report.sweep.recommendation.exposure import LEVELS
from fedpriv.report.sweep.recommendation.exposure_text import MALICIOUS, OBSERVERS, shortened
from fedpriv.report.sweep.results import SweepResults
from fedpriv.report.sweep.servers import breaks_secure_aggregation, trusts_the_server
from fedpriv.report.sweep.within_sites import use_within_sites
from fedpriv.report.threats import Opponent

_MOST_NAMES = 2


def cautions(found: Recommendation, group: Group, sweep: SweepResults) -> list[str]:
    """The gravest first."""
    setting, is_chosen = found.settings[0], found.outcome == "recommended"
    leaks = any(each.verdict == "leaks" for cell in found.exposures for each in cell.attacks)
    worse = sum(bool(s.gain and not s.gain.is_tied and s.gain.value < 0) for s in found.sites)
    least = [float(each.limit) for each in setting.limits if each.name == "min_utility"]
    interval = setting.utility.interval if setting.utility else None
    sign = group.usefulness.sign
    contradicted = sum("contradicts_proof" in each.obstacles for each in found.settings)
    failed = sum("failed_runs" in each.obstacles for each in found.settings)
    within_sites = use_within_sites(group.usefulness)
    one_answer = [each.utility.one_answer for each in group.finished]
    seeds = "" if all(one_answer) else f" in {sum(one_answer)} of {len(one_answer)} seeds"
    remedy = ": its scores are of use only with a threshold that you choose"
    holds = {
        f"In {wording.counted(contradicted, 'setting')} an attack did better than a proof or claim "
        "allows. Resolve that first.": contradicted,
        _secure_sum(group): True,
        assumptions.large_delta(found, group, sweep.subject): True,
        assumptions.trusted_bound(found, group, sweep.subject): True,
        assumptions.few_colluders(found, group): True,
        _worse_than_guessing(found): True,
        "The model's overall score comes from telling the sites apart, not the records within a "
        "site.": within_sites == "ruled_out",
        "The sites have too few test records to show that the model beats guessing within a "
        "site.": within_sites == "unknown",
        f"The model always gives the same answer{seeds}"
        f"{remedy * bool(group.usefulness.beats_baseline)}.": any(one_answer),
        "An attack found a leak that the limits allow.": is_chosen and leaks,
        "No limit concerns privacy.": is_chosen
        and all(each.name.startswith("min_") for each in setting.limits),
        "This setting has other limits than the scenario's.": is_chosen
        and group.scenario.limits != sweep.scenario.limits,
        f"{wording.counted(worse, 'site')} would do better alone.": worse,
        "The model is worse with no defence, so that training may need tuning, and the cost may "
        "be understated.": found.cost and not found.cost.is_tied and found.cost.value < 0,
        f"Runs failed in {wording.counted(failed, 'setting')}.": failed,
        f"The model's true score may lie {'below' if sign > 0 else 'above'} its limit.": is_chosen
        and any(interval and sign * (interval[sign < 0] - each) < 0 for each in least),
        "Each setting was trained once, so luck in training is not allowed for.": len(group.runs)
        == 1,
    }
    return [text for text, applies in holds.items() if text and applies]


def _secure_sum(group: Group) -> str:
    if breaks_secure_aggregation(group):
        return "A coordinator who cheats got through the secure sum."
    return "The secure sum does not stop a coordinator who cheats." * trusts_the_server(group)


def _worse_than_guessing(found: Recommendation) -> str:
    names = [f"“{shortened(each.name, 24)}”" for each in found.sites if each.is_below_baseline]
    if len(names) > _MOST_NAMES:
        others = wording.counted(len(names) - _MOST_NAMES, "other site")
        names = [", ".join(names[:_MOST_NAMES]), others]
    return f"The model is worse than guessing at {' and '.join(names)}." * bool(names)


def _open_questions(found: Recommendation, subject: str) -> str:
    texts, unit = [], subject if found.has_persons else "record"
    for level, noun in zip(LEVELS, (unit, "site", "class"), strict=True):
        idle = [
            OBSERVERS[each.observer]
            for each in found.exposures
            if each.level == level and not each.attacks and not each.tampers
        ]
        if idle:
            texts.append(
                f"a {noun} by {'anyone' if len(idle) == len(OBSERVERS) else ' or '.join(idle)}"
            )
    return ", and on ".join(texts)


def _open_threats(found: Recommendation, group: Group, subject: str) -> str:
    attacks = [each.first for each in group.attacks.values()]
    colluders = max((Opponent.of(each).colluders for each in attacks), default=0)
    threats = []
    if colluders < len(group.finished[0].privacy.clients) - 1:
        more = f"collusion by more than {wording.counted(colluders, 'site')}"
        threats.append(more if colluders else "sites that collude")
    nouns = dict(zip(LEVELS, (subject if found.has_persons else "record", "site"), strict=False))
    cheated = {each.level for each in attacks if each.tampers}
    if idle := [f"a {noun}" for level, noun in nouns.items() if level not in cheated]:
        threats.append(MALICIOUS + f" to learn about {' or '.join(idle)}" * bool(cheated))
    return wording.sentence(wording.listed([*threats, "any attack stronger than these"], "and"))


def untested(found: Recommendation, group: Group, subject: str) -> list[str]:
    """The most specific first."""
    attacks = [each for cell in found.exposures for each in cell.attacks]
    holds = {
        f"Attacks on {_open_questions(found, subject)}.": not all(
            e.attacks or e.tampers for e in found.exposures
        ),
        "Some attacks were aimed at one site, and say nothing of the others.": any(
            each.victim for each in attacks
        ),
        f"A {subject} with several records, who is protected less than one record is: the "
        "scenario names no person column (data.person).": not found.has_persons,
        f"That a {subject} has the same id at every site. A {subject}'s ε assumes so.": (
            assumptions.needs_linked_ids(found, group)
        ),
        "Staying alone, which needs evaluation.alone and enough test records.": not any(
            each.alone for each in found.sites
        ),
        "Subgroups, such as by sex, which need evaluation.groups.": not group.usefulness.groups,
        "Secure aggregation's cryptography: it is assumed to be perfect.": (
            group.scenario.privacy.secure_aggregation
        ),
        _open_threats(found, group, subject): 1,
        "The real software and network: this is a simulation.": 1,
        "Other sites and later years. The settings were compared on the same test records that "
        "score them.": 1,
    }
    return [text for text, applies in holds.items() if applies]
