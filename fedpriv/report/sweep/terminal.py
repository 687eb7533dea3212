"""What `fedpriv sweep` prints at its end."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedpriv.report import wording
from fedpriv.report.run import utility as utility_words
from fedpriv.report.run.terminal import STYLES, plain, print_notice, table_of
from fedpriv.report.sweep.groups import Group, alarms, group_runs, main_metric, problems, units
from fedpriv.report.sweep.recommendation.text import RecommendationText
from fedpriv.report.sweep.results import SweepResults
from fedpriv.report.sweep.servers import secure_aggregation_notice

MAX_ROWS = 30


def print_sweep(sweep: SweepResults, console: Console) -> None:
    groups = group_runs(sweep)
    counts = (
        f"{wording.counted(len(sweep.runs), 'run')} in {wording.counted(len(groups), 'setting')}"
    )
    console.print(plain(sweep.scenario.name, "bold") + plain(f": {counts}"))
    table = Table(box=box.ROUNDED, show_lines=True)
    for heading in (
        "Setting",
        f"Model's {main_metric(groups)}",
        "Proved ε",
        "Attacks, with 95% intervals",
    ):
        table.add_column(heading, overflow="fold")
    summary = RecommendationText(sweep.recommendation, sweep.subject)
    statuses = {each.label: summary.status(each) for each in sweep.recommendation.settings}
    for group in groups[:MAX_ROWS]:
        status, kind = statuses[group.label]
        label = plain(group.label) + plain(f"\nQualifies? {status}" * bool(kind), "dim")
        table.add_row(label, *_cells(group, units(groups)))
    console.print(table)
    if len(groups) > MAX_ROWS:
        console.print(plain(f"{len(groups) - MAX_ROWS} more settings are in summary.csv.", "dim"))
    _print_recommendation(summary, console)
    print_notice(secure_aggregation_notice(groups), console)
    for problem in problems(sweep):
        console.print(plain(problem, "bold red"))
    for alarm in alarms(groups):
        console.print(plain(alarm, "bold white on red"))
    console.print(plain(f"Report: {sweep.folder / 'report.html'}"), soft_wrap=True)


def _print_recommendation(summary: RecommendationText, console: Console) -> None:
    decision = summary.decision
    console.print(
        plain(summary.headline, "bold red" if decision.outcome == "none_qualifies" else "bold")
    )
    console.print(plain(f"{summary.reason} {summary.limits}".strip()))
    if decision.described is None:
        return
    console.print(plain(f"Against no defence: {summary.cost_of_defence}"))
    if decision.gain:
        console.print(plain(f"Against each site staying alone: {summary.cost_of_joining}"))
    subsets = [*decision.sites[:MAX_ROWS], *decision.groups[:MAX_ROWS]]
    if rows := [summary.site_row(each) for each in subsets]:
        columns = 5 if decision.gain else 3
        headings = [
            "Site or group",
            "Tested",
            f"Model's {summary.metric}",
            "Alone",
            "Change by joining",
        ]
        cells = [[row.name, row.records, row.joined, row.alone, row.gain] for row in rows]
        console.print(table_of(headings[:columns], [each[:columns] for each in cells]))
    exposure = Table(box=box.ROUNDED, show_lines=True)
    for heading in ("Who can learn what", *summary.exposure.headings):
        exposure.add_column(plain(heading), overflow="fold")
    for observer, row in summary.exposure.rows.items():
        found = (plain(f"{e.proved}\n") + plain(e.found, STYLES.get(e.kind, "dim")) for e in row)
        exposure.add_row(observer, *found)
    console.print(exposure)
    for caution in decision.cautions:
        console.print(plain(caution, "yellow"))


def _cells(group: Group, units: list[str]) -> list[Text]:
    if group.utility is None:
        return [plain("failed", "bold red")]
    own = group.usefulness
    utility = utility_words.with_interval(own.metric, group.utility.mean, group.utility.interval)
    if own.before_training is not None:
        utility += f"\nfrom {utility_words.value_text(own.metric, own.before_training)}"
    if own.baseline is not None:
        utility += f"\nbaseline {utility_words.value_text(own.metric, own.baseline)}"
        utility += ", no better" * (own.beats_baseline is False)
    if own.metric == "accuracy" and (loss := group.accuracy_loss):
        utility += f"\nloss {loss.mean:.3f}"
    elif own.cost and group.is_defended:
        utility += f"\ncost {own.cost.value:z.3f}"
    proved = [f"{unit} {text}" for unit in units if (text := group.proved(unit)) != "none"]
    measured = [
        plain(pooled.label.text, STYLES[pooled.label.kind])
        + plain(f" {pooled.tally}".rstrip() + f": {pooled.title}\n{pooled.score_text}")
        for pooled in group.attacks.values()
    ]
    attacks = Text("\n").join(measured or [plain("not tested", "dim")])
    return [plain(utility), plain("\n".join(proved) or "none"), attacks]
