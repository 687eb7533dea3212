"""A sweep's settings against its attacks, as one table for a paper or a notebook."""

from fedpriv.report import wording
from fedpriv.report.run import utility as utility_words
from fedpriv.report.sweep.groups import Group, alarms, group_runs, main_metric, problems, units
from fedpriv.report.sweep.pooled import Pooled
from fedpriv.report.sweep.results import SweepResults
from fedpriv.report.tables import Table


def sweep_table(sweep: SweepResults) -> Table:
    """A row for each setting and attack. A setting's own cells stand in its first row."""
    groups = group_runs(sweep)
    proved = [unit for unit in units(groups) if any(e.proved(unit) != "none" for e in groups)]
    rows = []
    for group in groups:
        own = [group.label, _utility(group), *(group.proved(unit) for unit in proved or ["record"])]
        attacks = list(map(_attack, group.attacks.values()))
        for cells in attacks or [["", "", "", "not tested"]]:
            rows.append([*own, *cells])
            own = [""] * len(own)
    epsilons = [f"{unit.capitalize()} ε" for unit in proved] or ["ε"]
    headings = ["Setting", f"Model's {main_metric(groups)}", *epsilons]
    return Table(
        f"{sweep.scenario.name}: {_seeds(groups)}, with 95% intervals.",
        [*headings, "Attack", "Score", "Chance", "Verdict"],
        rows,
        [*_guarantees(groups), *alarms(groups), *problems(sweep)],
    )


def _utility(group: Group) -> str:
    if group.utility is None:
        return "failed"
    ends = [utility_words.value_text(group.metric, end) for end in group.utility.interval or ()]
    mean = utility_words.value_text(group.metric, group.utility.mean)
    return mean + f" [{', '.join(ends)}]" * bool(ends)


def _attack(pooled: Pooled) -> list[str]:
    return [
        pooled.title,
        f"{pooled.score_name} {pooled.score}" if pooled.score else "could not run",
        "" if pooled.chance is None else wording.number(pooled.chance),
        f"{pooled.label.text} {pooled.tally}".rstrip(),
    ]


def _seeds(groups: list[Group]) -> str:
    counts = [len(group.finished) for group in groups if group.finished] or [0]
    fewest = f"{min(counts)} to " * (min(counts) < max(counts))
    return f"{fewest}{wording.counted(max(counts), 'seed')} for each setting"


def _guarantees(groups: list[Group]) -> list[str]:
    """The δ and the adjacency that each unit's ε needs beside it."""
    held = [
        each
        for group in groups
        for results in group.finished
        for each in results.privacy.guarantees
        if each.epsilon is not None
    ]
    notes = []
    for unit in dict.fromkeys(each.unit for each in held):
        own = [each for each in held if each.unit == unit]
        deltas = " or ".join(dict.fromkeys(f"{each.delta or 0:.3g}" for each in own))
        kinds = " or ".join(dict.fromkeys(str(each.adjacency).replace("_", "-") for each in own))
        notes.append(f"A {unit}'s ε is proved at δ = {deltas}, for {kinds} adjacency.")
    return [*notes, "An ε holds against every observer unless its cell names one."] * bool(notes)
