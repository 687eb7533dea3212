"""A sweep's self-contained HTML report."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fedpriv.report import wording
from fedpriv.report.page import write_page
from fedpriv.report.sharing import shareable_settings
from fedpriv.report.sweep import servers
from fedpriv.report.sweep.groups import Group, alarms, group_runs, main_metric, problems, units
from fedpriv.report.sweep.recommendation.deciding import recommend
from fedpriv.report.sweep.recommendation.exposure_text import shortened
from fedpriv.report.sweep.recommendation.text import RecommendationText
from fedpriv.report.sweep.results import SweepResults
from fedpriv.report.sweep.spread import Spread
from fedpriv.scenario import dump_scenario

MAX_ROWS = 200


class _UtilityRow(NamedTuple):
    setting: str
    records: str
    utility: Spread | None
    baseline: float | None
    cost: Spread | None
    alone: Spread | None
    gain: Spread | None


def write_sweep_report(sweep: SweepResults, *, shareable: bool = False) -> Path:
    from fedpriv.report.sweep.charts import site_figures, sweep_figures

    groups = group_runs(sweep, shareable=shareable)
    finished = [results for group in groups for results in group.finished]
    attacks = {(a.id, a.observer): a for results in finished for a in results.attacks}
    scenario = sweep.scenario
    decision = recommend(sweep, shareable=True) if shareable else sweep.recommendation
    summary = RecommendationText(decision, sweep.subject)
    return write_page(
        sweep.folder,
        "sweep.html",
        shareable=shareable,
        title=scenario.name,
        scenario=scenario,
        sweep=sweep,
        summary=summary,
        shortened=shortened,
        statuses={e.label: f"Qualifies? {summary.status(e)[0]}" for e in decision.settings},
        utility_rows=list(islice(_utility_rows(groups, shareable), MAX_ROWS + 1)),
        groups=groups,
        metric=main_metric(groups),
        most=MAX_ROWS,
        units=units(groups),
        attacks=list(attacks.values()),
        clients=max((len(each.privacy.clients) for each in finished), default=None),
        sides=servers.compared(groups),
        notice=servers.secure_aggregation_notice(groups),
        alarms=alarms(groups),
        problems=problems(sweep),
        findings=_findings(groups),
        class_is_person=any(results.data.class_is_person for results in finished),
        warnings=list(dict.fromkeys(text for results in finished for text in results.warnings)),
        figures=[
            *([] if shareable else site_figures(decision, summary.metric)),
            *sweep_figures(groups),
        ],
        settings=shareable_settings(scenario) if shareable else dump_scenario(scenario),
    )


def _utility_rows(groups: list[Group], shareable: bool) -> Iterator[_UtilityRow]:
    for group in groups:
        own = group.usefulness
        if own.spread is None:
            continue
        cost, gain = Spread.of(own.cost), Spread.of(own.gain)
        yield _UtilityRow(group.label, "all", own.spread, own.baseline, cost, None, gain)
        for each in [] if shareable else [*own.sites, *own.groups]:
            name = f"site {each.name}" if each.column is None else f"{each.column}: {each.name}"
            records, gain = f"{name} ({each.records:,})", Spread.of(each.gain)
            yield _UtilityRow("", records, each.spread, each.baseline, None, each.alone, gain)


def _findings(groups: list[Group]) -> list[str]:
    scores, metric = [group.utility.mean for group in groups if group.utility], main_metric(groups)
    if not scores:
        return ["No run finished, so there is nothing to compare."]
    span = " to ".join(
        dict.fromkeys(wording.utility(metric, each) for each in (min(scores), max(scores)))
    )
    proved = sum(any(g.guarantee(unit, "public") for unit in units(groups)) for g in groups)
    found = [
        f"{wording.counted(len(groups), 'setting')}, with a test {metric} of {span}. "
        f"Differential privacy is proved for {proved or 'none'} of them."
    ]
    for level in wording.LEVELS:
        verdicts = [
            wording.worst_label([pooled.label for pooled in here]).kind
            for group in groups
            if (here := group.attacks_at(level))
        ]
        outcomes = {
            "leaks": "a leak was found",
            "inconclusive": "the evidence is inconclusive",
            "not_detected": "no leak was detected",
            "agrees": "an audit agrees with the proof",
        }
        counts = [
            f"{text} in {verdicts.count(verdict)}"
            for verdict, text in outcomes.items()
            if verdict in verdicts
        ]
        tested = f"of {wording.counted(len(verdicts), 'setting')} tested, {'; '.join(counts)}"
        found.append(
            f"{level.capitalize()} level: {tested if verdicts else 'not tested'}."
            + _only_by_graver_threats(groups, level)
        )
    return found


def _only_by_graver_threats(groups: list[Group], level: str) -> str:
    leaks = [
        [each.first for each in group.attacks_at(level) if each.label.kind == "leaks"]
        for group in groups
    ]
    only = [each for each in leaks if each and all(attack.is_beyond_curious for attack in each)]
    if not only:
        return ""
    names = {"a malicious server" if a.tampers else "colluders" for each in only for a in each}
    who = wording.listed(sorted(names), "or")
    return f" In {len(only):,} of those with a leak, only {who} found it."
