"""What `check` and `simulate` print. Text goes in as `Text`, so a user's names are never markup."""

from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedpriv.report import threats, wording
from fedpriv.report.run import servers
from fedpriv.report.run import utility as utility_words
from fedpriv.report.run.findings import luck_note
from fedpriv.results import Attacked, AttackResult, Checked, LimitResult, Overview, Results, Utility

MAX_ROWS = 10
_MOST_CLASSES = 40
_MOST_SHOWN = 2  # attacks in one cell of the servers' table
STYLES = {
    "leaks": "bold red",
    "inconclusive": "bold yellow",
    "not_detected": "bold",
    "agrees": "bold",
}


def print_plan(checked: Checked, console: Console) -> None:
    """The threat model and the planned guarantees."""
    data, clients = checked.data, checked.privacy.clients
    console.print(plain(checked.name, "bold"))
    shape = " × ".join(map(str, data.input_shape))
    rounds = wording.counted(checked.planned_rounds, "round")
    classes = f", {data.classes} classes" if data.classes else ""
    kind = f"texts of up to {shape} tokens" if data.is_text else f"records of {shape} values"
    facts = {
        "Data": f"{data.records:,} {kind}{classes}; {data.test_records:,} test records",
        **({"Classes": _first_names(data.class_names)} if data.class_names else {}),
        "Model": f"{checked.parameters:,} parameters",
        "Training": f"{wording.counted(len(clients), 'client')}, {rounds} of {checked.strategy}",
    }
    if base := checked.pretrained:
        facts["Base"] = (
            f"{base.name} at {base.revision[:19]}; train: {base.train}, with "
            f"{base.frozen_parameters:,} parameters frozen"
        )
    if checked.metric:
        facts["Metric"] = utility_words.name(checked.metric)
    if checked.strategy_memory_bytes:
        facts["Memory"] = (
            f"{wording.byte_size(checked.strategy_memory_bytes)} for a round's uploads"
        )
    if checked.disk_bytes:
        facts["Disk"] = f"about {wording.byte_size(checked.disk_bytes)} while it runs"
    console.print(_pairs(facts))
    if data.columns:
        console.print(table_of(["Column", "Read as"], list(data.columns.items())))
    _print_clients(checked, console)

    def planned(level: str) -> list[Text]:
        return [
            plain(f"{attack.id}, {wording.parties(attack, data)}")
            for attack in checked.attacks
            if attack.level == level
        ]

    _print_levels(checked, console, "Planned attacks", planned)
    print_notice(servers.secure_aggregation_notice(checked), console)
    print_limits(checked.limits, console)
    print_warnings(checked.warnings, Console(stderr=True))


def _first_names(names: Sequence[str]) -> str:
    shown = ", ".join(
        name if len(name) <= 40 else f"{name[:39]}…" for name in names[:_MOST_CLASSES]
    )
    return shown + f" and {len(names) - _MOST_CLASSES:,} more" * (len(names) > _MOST_CLASSES)


def print_warnings(warnings: Sequence[str], console: Console) -> None:
    for warning in warnings:
        console.print(plain("Warning: ", "yellow") + plain(warning))


def print_results(results: Results, console: Console) -> None:
    """The closing table: what is proved beside what was measured."""
    rounds = wording.counted(results.rounds[-1].round if results.rounds else 0, "round")
    clients = wording.counted(len(results.privacy.clients), "client")
    line = utility_words.summary(results.utility)
    console.print(plain(results.name, "bold") + plain(f": {line}"))
    if others := utility_words.other_metrics(results.utility):
        console.print(plain(", ".join(f"{name} {value}" for name, value in others.items())))
    console.print(plain(f"{rounds}, {clients}, {wording.byte_size(results.bytes_sent)} uploaded"))
    _print_subsets(results.utility, console)

    def measured(level: str) -> list[Text]:
        return [attack_text(attack, results) for attack in results.attacks if attack.level == level]

    _print_levels(results, console, "Measured, with 95% intervals", measured)
    if note := luck_note(results):
        console.print(plain(note))
    _print_servers(results, console)
    print_notice(servers.secure_aggregation_notice(results), console)
    untested = [f"the {level} level" for level in wording.LEVELS if not measured(level)]
    untested += threats.untested_threats(results.attacks, len(results.privacy.clients))
    console.print(plain(f"Not tested: {', '.join([*untested, 'stronger attacks'])}.", "dim"))
    late = [each for each in results.warnings if each.startswith("evaluation.alone:")]
    print_warnings([*utility_words.cautions(results.utility), *late], console)
    print_limits(results.limits, console)
    for alarm in wording.alarms(results.attacks):
        console.print(plain(alarm, "bold white on red"))


def _print_servers(results: Results, console: Console) -> None:
    """Each server's worst result. Without a malicious one's attack, the levels have said it all."""
    if not any(each.tampers for each in results.attacks):
        return
    table = Table(box=box.ROUNDED, show_lines=True)
    table.add_column("About", style="bold", max_width=13)
    for heading in servers.HEADINGS:
        table.add_column(heading.replace(": ", ":\n"), overflow="fold", ratio=1)
    for level, sides in servers.compared(results).items():
        table.add_row(f"a {level}", *(_side_text(each, level) for each in sides))
    signs = [
        plain(f"{name}: ", "bold") + plain(" ".join(found) or servers.NO_SIGN)
        for name, found in servers.noticed(results).items()
    ]
    if signs:
        table.add_row("a client could have noticed", "Nothing.", Text("\n").join(signs))
    console.print(table)


def _side_text(side: servers.Side, level: str) -> Text:
    lines = [plain(f"proved: {side.proved}")]
    if level != "person":
        label = side.label.text.replace("leaks", "LEAKS")
        lines.append(plain(label, STYLES.get(side.label.kind, "dim")))
    lines += [
        plain(f"{each.id}: {wording.score_text(each)}") for each in side.attacks[:_MOST_SHOWN]
    ]
    return Text("\n").join([*lines, *[plain(side.remark, "dim")] * bool(side.remark)])


def print_notice(notice: servers.Notice | None, console: Console) -> None:
    if notice:
        style = "bold red" if notice.is_shown_by_attack else "bold yellow"
        console.print(plain(notice.title, style) + plain(f" {notice.text}"))


def _print_subsets(utility: Utility, console: Console) -> None:
    if gain := utility_words.mean_gain(utility):
        console.print(plain(gain))
    for listing in utility_words.listings(utility, MAX_ROWS, narrow=True):
        console.print(plain(f"\n{listing.title}", "bold"))
        table = table_of(listing.headings, listing.rows)
        table.show_edge = False
        console.print(table)
        for note in listing.notes:
            console.print(plain(note, "dim"))


def print_limits(limits: Sequence[LimitResult], console: Console) -> None:
    for limit in limits:
        label = (
            plain("Limit met: ", "green") if limit.passed else plain("LIMIT FAILED: ", "bold red")
        )
        console.print(Text.assemble(label, plain(wording.limit_text(limit))))


def plain(text: str, style: str = "") -> Text:
    """Text with no markup and no control characters, which a terminal would obey."""
    printable = "".join(each if each.isprintable() or each == "\n" else "?" for each in text)
    return Text.assemble((printable, style))


def table_of(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(plain(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def _pairs(pairs: dict[str, str]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, text in pairs.items():
        grid.add_row(plain(name), plain(text))
    return grid


def _print_clients(checked: Checked, console: Console) -> None:
    headings, rows = wording.client_table(checked, MAX_ROWS)
    console.print(table_of(headings, rows))
    if (more := len(checked.privacy.clients) - len(rows)) > 0:
        console.print(
            plain(f"{more:,} more clients, none with a larger ε; --json lists all.", "dim")
        )


def _print_levels(
    overview: Overview, console: Console, heading: str, attacks: Callable[[str], list[Text]]
) -> None:
    table = Table(box=box.ROUNDED, show_lines=True)
    table.add_column("Level", no_wrap=True, style="bold")
    table.add_column("Proved", overflow="fold", max_width=30 if console.width > 90 else 22)
    table.add_column(heading, overflow="fold")
    notes: dict[str, int] = {}

    def note(text: str) -> Text:
        return plain(f" [{notes.setdefault(text, len(notes) + 1)}]", "dim")

    for level in wording.levels(overview):
        proved = [
            plain(claim.value, "bold")
            + plain(" VACUOUS" if claim.guarantee.vacuous else "", "bold yellow")
            + plain(f"\nagainst {claim.against}")
            + note(claim.meaning)
            for claim in wording.claims(overview, level)
        ]
        if level == "class":
            person = f" {wording.CLASS_IS_PERSON}" if overview.data.class_is_person else ""
            proved = [plain("None", "bold") + note(wording.NO_CLASS_GUARANTEE + person)]
        by_person = level == "person" and attacks("record")
        absent = "as for record: those attacks go by person" if by_person else "not tested"
        if level == "class" and not overview.data.is_image:
            absent += ": its attack needs images"
        table.add_row(
            level,
            Text("\n").join(proved),
            Text("\n").join(attacks(level) or [plain(absent, "dim")]),
        )
    console.print(table)
    console.print(_pairs({f"[{index}]": text for text, index in notes.items()}))


def attack_text(attack: AttackResult, results: Attacked) -> Text:
    label = wording.label(attack)
    luck = ", which could be luck" * attack.could_be_luck(len(results.attacks))
    text = plain("LEAKS" if label.kind == "leaks" else label.text, STYLES[label.kind])
    text += plain(f": {attack.id}" + f", a {label.size} leak" * bool(label.size) + f"{luck}\n")
    allowed = "" if attack.bound is None else f"; proof allows {wording.upper_bound(attack.bound)}"
    text += plain(f"{wording.score_text(attack)}{allowed}\n")
    if control := wording.control_text(attack):
        text += plain(f"undefended: {control}\n")
    if attack.score is None:
        text += plain(f"{attack.summary}\n")
    elif label.kind == "inconclusive" and attack.doubtful and attack.notes:
        text += plain(f"{attack.notes[-1]}\n")
    if (estimate := attack.metrics.get("epsilon_estimate")) is not None:
        text += plain(f"ε estimate {wording.number(estimate)}\n")
    return text + plain(wording.parties(attack, results.data), "dim")
