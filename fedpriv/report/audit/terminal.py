"""What `fedpriv audit` prints."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedpriv.report import wording
from fedpriv.report.audit.results import AuditResults, Check
from fedpriv.report.audit.wording import OBSERVED, STATUSES, coverage, headline
from fedpriv.report.run.terminal import MAX_ROWS, attack_text, plain, print_warnings, table_of

_STYLES = {
    "passed": "green",
    "failed": "bold red",
    "not_checked": "bold yellow",
    "upheld": "bold green",
    "refuted": "bold red",
    "unverified": "bold yellow",
}


def print_audit(results: AuditResults, console: Console) -> None:
    console.print(plain(results.name, "bold") + plain(f": {coverage(results)}"))
    for mechanism in results.mechanisms:
        console.print(plain(mechanism))
    console.print(table_of(*wording.client_table(results, MAX_ROWS)))
    checks = _table("Check", "Result")
    for check in results.checks:
        status = plain(STATUSES[check.status].upper(), _STYLES[check.status])
        checks.add_row(plain(f"{check.name}\n") + status, _details(check))
    console.print(checks)
    if results.attacks:
        attacks = _table("Level", "Attacks on the traffic, with 95% intervals")
        for attack in results.attacks:
            attacks.add_row(attack.level, attack_text(attack, results))
        console.print(attacks)
    print_warnings(results.warnings, console)
    if results.observed_epsilon is not None:
        console.print(plain(f"{OBSERVED} It assumes:", "dim"))
        for assumption in results.assumptions:
            console.print(plain(f"- {assumption}", "dim"))
    console.print(
        plain(f"{results.claim.upper()}: ", _STYLES[results.claim]) + plain(headline(results))
    )


def _table(*headings: str) -> Table:
    table = Table(box=box.ROUNDED, show_lines=True)
    table.add_column(headings[0], no_wrap=True)
    table.add_column(headings[1], overflow="fold")
    return table


def _details(check: Check) -> Text:
    text = plain(check.cause)
    for label, value in (("Place", check.place), ("Remedy", check.remedy)):
        if value:
            text += plain(f"\n{label}: ", "bold") + plain(value)
    return text
