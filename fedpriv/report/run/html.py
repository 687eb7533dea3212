"""A run's self-contained HTML report, built from its saved files alone."""

from pathlib import Path

from fedpriv.report import wording
from fedpriv.report.page import write_page
from fedpriv.report.run import utility
from fedpriv.report.run.attack_sections import gather
from fedpriv.report.run.findings import headline, level_findings
from fedpriv.report.run.progress import progress_figures
from fedpriv.report.sharing import shareable_settings
from fedpriv.results import load_results
from fedpriv.scenario import dump_scenario, load_scenario

MAX_CLIENTS = 20
MAX_WARNINGS = 30


def write_report(folder: Path, *, shareable: bool = False) -> Path:
    """Write `report.html`, or `report-shareable.html`, which holds aggregates only."""
    results = load_results(folder)
    scenario = load_scenario(folder / "scenario.yaml")
    evidence = [gather(attack, results, shareable=shareable) for attack in results.attacks]
    cautions = utility.cautions(results.utility)
    warnings = [each for each in results.warnings if each not in cautions]
    return write_page(
        folder,
        "run.html",
        shareable=shareable,
        title=results.name,
        results=results,
        scenario=scenario,
        names=None if shareable else results.data,
        headline=headline(results),
        findings=level_findings(results),
        evidence=evidence,
        shows_records=any(each.pictures or each.listings or each.texts for each in evidence),
        progress=progress_figures(
            results.rounds,
            results.utility.metric,
            results.utility.baseline,
            results.utility.before_training,
        ),
        clients=wording.client_table(results, MAX_CLIENTS),
        utility_words=utility,
        most_subsets=MAX_CLIENTS,
        cautions=cautions,
        warnings=warnings[:MAX_WARNINGS],
        warning_count=len(warnings),
        settings=shareable_settings(scenario) if shareable else dump_scenario(scenario),
    )
