"""What a setting's ε rests on. Stored runs hold some of that only in their warnings' words."""

import re

from fedpriv.report import wording
from fedpriv.report.sweep.groups import Group
from fedpriv.report.sweep.recommendation.decision import Recommendation
from fedpriv.report.threats import Opponent, graver_opponents

_LARGE_DELTA = re.compile(r"δ = (\S+) is not below 1 / ([\d,]+), the number of (\w+)s\.")


def _proved_units(found: Recommendation) -> list[str]:
    proofs = [each.guarantee for each in found.exposures] + [found.settings[0].guarantee]
    return [each.unit for each in proofs if each and each.epsilon is not None]


def large_delta(found: Recommendation, group: Group, subject: str) -> str:
    """A sentence if the δ of an ε on the page is not below 1 / the number of its units."""
    warned = {
        match[3]: match
        for results in group.finished
        for warning in results.warnings
        if (match := _LARGE_DELTA.match(warning))
    }
    unit = next((each for each in _proved_units(found) if each in warned), None)
    if unit is None:
        return ""
    delta, count, _ = warned[unit].groups()
    noun = {"person": subject, "participant": "site"}.get(unit, unit)
    return (
        f"δ = {delta} is too large for {count} {noun}s: the proof allows some to be exposed "
        "outright."
    )


def trusted_bound(found: Recommendation, group: Group, subject: str) -> str:
    """A sentence if a person's ε rests on a number of sites that the data cannot confirm."""
    most = group.scenario.privacy.max_sites_per_person
    if most is None or most >= len(group.finished[0].privacy.clients):
        return ""
    if "person" not in _proved_units(found) or not any(_local_ids(group)):
        return ""
    return (
        f"The ε takes on trust that no {subject} is at more than {wording.counted(most, 'site')} "
        "(privacy.max_sites_per_person)."
    )


def few_colluders(found: Recommendation, group: Group) -> str:
    """A sentence if an ε on the page is weaker against sites that collude."""
    coalitions = [each for each in graver_opponents(group.finished[0]) if each.colluders]
    for unit in _proved_units(found):
        for coalition in coalitions:
            alone = group.against(unit, Opponent(coalition.observer, coalition.tampers))
            together = group.against(unit, coalition)
            if alone and wording.value_text(together) != wording.value_text(alone):
                value = wording.upper_bound(together.epsilon or 0) if together else ""
                outcome = f"it is {value}" if value else "there is no proof"
                sites = wording.counted(coalition.colluders, "site")
                return f"The ε rests on other sites' noise: with {sites} colluding, {outcome}."
    return ""


def needs_linked_ids(found: Recommendation, group: Group) -> bool:
    """Whether a person's ε holds only if each person has the same id at every site."""
    run, most = group.finished[0], group.scenario.privacy.max_sites_per_person
    has_sites = sum(site.own_records for site in run.utility.sites) > 1
    allows_for_all = all(_local_ids(group)) or (most or 0) >= len(run.privacy.clients)
    return "person" in _proved_units(found) and has_sites and not allows_for_all


def _local_ids(group: Group) -> list[bool]:
    data = group.scenario.data
    return [data.local_persons or site.local_persons for site in data.sites.values()] or [
        data.local_persons
    ]
