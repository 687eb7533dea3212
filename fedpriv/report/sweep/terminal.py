"""What `fedpriv sweep` prints at its end."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedpriv.report import wording
from fedpriv.report.run.terminal import STYLES, plain
from fedpriv.report.sweep.groups import Group, alarms, group_runs, main_metric, problems, units
from fedpriv.report.sweep.results import SweepResults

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
        main_metric(groups).capitalize(),
        "Proved ε",
        "Measured, with 95% intervals",
    ):
        table.add_column(heading, overflow="fold")
    for group in groups[:MAX_ROWS]:
        table.add_row(plain(group.label), *_cells(group, units(groups)))
    console.print(table)
    if len(groups) > MAX_ROWS:
        console.print(plain(f"{len(groups) - MAX_ROWS} more settings are in summary.csv.", "dim"))
    for problem in problems(sweep):
        console.print(plain(problem, "bold red"))
    for alarm in alarms(groups):
        console.print(plain(alarm, "bold white on red"))
    console.print(plain(f"Report: {sweep.folder / 'report.html'}"), soft_wrap=True)


def _cells(group: Group, units: list[str]) -> list[Text]:
    if group.utility is None:
        return [plain("failed", "bold red")]
    utility = wording.utility(group.metric, group.utility.mean)
    if loss := group.accuracy_loss:
        utility += f"\nloss {loss.mean:.3f}"
    proved = [f"{unit} {text}" for unit in units if (text := group.proved(unit)) != "none"]
    measured = [
        plain(pooled.label.text, STYLES[pooled.label.kind])
        + plain(f" {pooled.tally}".rstrip() + f": {name}\n{pooled.score_text}")
        for name, pooled in group.attacks.items()
    ]
    attacks = Text("\n").join(measured or [plain("not tested", "dim")])
    return [plain(utility), plain("\n".join(proved) or "none"), attacks]
