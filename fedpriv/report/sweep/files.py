"""What a sweep writes beside its runs: its tables, HParams, the decision and the report."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from fedpriv.report.run.tensorboard import TensorBoardRun
from fedpriv.report.sweep.frame import epsilon_columns
from fedpriv.report.sweep.groups import Group, group_runs
from fedpriv.report.sweep.html import write_sweep_report
from fedpriv.report.sweep.results import INDEX, SweepResults, SweptRun, as_text
from fedpriv.report.sweep.spread import Spread, over_seeds
from fedpriv.report.sweep.utility import SweptUtility
from fedpriv.storage import csv_text, write_atomically

Row = dict[str, Any]
MAX_SUBSETS = 100
"""The most sites, and the most groups, that get columns. A spreadsheet holds only so many."""


def write_sweep_files(sweep: SweepResults) -> Path:
    """Write them all from the saved results, and return the report's path."""
    write_sweep_tables(sweep)
    return write_sweep_report(sweep)


def write_sweep_tables(sweep: SweepResults) -> None:
    """All but the report."""
    measures = [_measures(run) for run in sweep.runs]
    _write_csv(sweep.folder / "sweep.csv", list(map(_run_row, sweep.runs, measures)))
    rows = [_summary_row(each) | _decision(each, sweep) for each in group_runs(sweep)]
    _write_csv(sweep.folder / "summary.csv", rows)
    write_atomically(sweep.folder / "table.tex", sweep.to_latex())
    write_atomically(sweep.folder / "table.md", sweep.to_markdown())
    shutil.rmtree(sweep.folder / "tensorboard", ignore_errors=True)
    for run, measured in zip(sweep.runs, measures, strict=True):
        if run.results:
            _write_session(
                sweep.folder / "tensorboard" / Path(run.entry.folder).name, run, measured
            )
    write_atomically(sweep.folder / INDEX, sweep.to_json())


def _run_row(run: SweptRun, measures: Row) -> Row:
    entry, results = run.entry, run.results
    status = "done" if results else "failed" if entry.error else "unfinished"
    row = {"run": entry.folder, "variant": entry.variant, **entry.settings, "seed": entry.seed}
    row |= {"status": status, "error": entry.error, "accuracy": None, "accuracy_loss": None}
    if results:
        row |= measures | {"passed": results.passed, "weights_sha256": results.weights_sha256}
    return row


def _measures(run: SweptRun) -> Row:
    results = run.results
    if results is None:
        return {}
    guarantees = results.privacy.guarantees
    noise = [each.noise_multiplier for each in results.privacy.clients]
    row: Row = {
        "accuracy": results.accuracy,
        "accuracy_loss": run.accuracy_loss,
        "baseline_accuracy": run.baseline_accuracy,
        "balanced_accuracy": results.balanced_accuracy,
        "auc": results.auc,
        results.utility.metric: results.utility.value,
        "bytes_sent": results.bytes_sent,
        "noise_multiplier": max((each for each in noise if each is not None), default=None),
        **epsilon_columns(results),
        "delta": max((each.delta for each in guarantees if each.delta is not None), default=None),
    }
    for attack in results.attacks:
        low, high = attack.interval or (None, None)
        own = {
            "verdict": attack.verdict,
            "score": attack.score,
            "score_low": low,
            "score_high": high,
        }
        own |= {"chance": attack.chance, "bound": attack.bound, "undefended": attack.undefended}
        row |= {
            f"{attack.id}.{name}": value for name, value in (own | attack.metrics | own).items()
        }
    return row | _utility_columns(SweptUtility([run]))


def _utility_columns(utility: SweptUtility) -> Row:
    """The same for one run as for a setting's seeds."""
    if not utility.finished:
        return {}
    row: Row = {"metric": utility.metric, **_columns("utility", utility.spread)}
    row |= {"utility_baseline": utility.baseline, "beats_baseline": utility.beats_baseline}
    if utility.before_training is not None:
        row["utility_before_training"] = utility.before_training
    row["utility_undefended"] = utility.undefended.mean if utility.undefended else None
    row |= _columns("utility_cost", Spread.of(utility.cost))
    if utility.gain:
        row |= _columns("gain", Spread.of(utility.gain))
    for each in [*utility.sites[:MAX_SUBSETS], *utility.groups[:MAX_SUBSETS]]:
        name = f"sites.{each.name}" if each.column is None else f"groups.{each.column}.{each.name}"
        row |= _columns(f"{name}.utility", each.spread) | {f"{name}.baseline": each.baseline}
        if each.alone:
            row |= _columns(f"{name}.alone", each.alone)
            row |= _columns(f"{name}.gain", Spread.of(each.gain))
        if each.alone_on_all is not None:
            row[f"{name}.alone_on_all"] = each.alone_on_all
    return row


def _decision(group: Group, sweep: SweepResults) -> Row:
    settings = sweep.recommendation.settings
    own = next(
        each for each in settings if (each.variant, each.label) == (group.variant, group.label)
    )
    return {
        "recommended": own is settings[0] and sweep.recommendation.setting is not None,
        "tied": own.tied,
        "obstacles": " ".join(own.obstacles),
        "broken_limits": " ".join(limit.name for limit in own.limits if not limit.passed),
    }


def _summary_row(group: Group) -> Row:
    row = {"variant": group.variant, **group.runs[0].entry.settings, "seeds": len(group.finished)}
    row |= _columns("accuracy", group.accuracy) | _columns("accuracy_loss", group.accuracy_loss)
    if group.metric != "accuracy":
        values = (each.utility.metrics.get(group.metric) for each in group.finished)
        row |= _columns(group.metric, over_seeds(values))
    by_seed = [epsilon_columns(results) for results in group.finished]
    for name in by_seed[0] if by_seed else ():
        held = [value for each in by_seed if (value := each.get(name)) is not None]
        row[name] = max(held) if len(held) == len(by_seed) else None
    for name, pooled in group.attacks.items():
        row[f"{name}.verdict"] = pooled.verdict
        row[f"{name}.size"] = pooled.size
        row[f"{name}.seeds_that_leak"] = sum(each.verdict == "leaks" for each in pooled.results)
        row |= _columns(f"{name}.score", pooled.score)
        row |= _columns(f"{name}.undefended", pooled.undefended)
        row |= {f"{name}.chance": pooled.chance, f"{name}.bound": pooled.bound}
        for metric in pooled.first.metrics:
            if f"{name}.{metric}" not in row:
                row |= _columns(f"{name}.{metric}", pooled.metric(metric))
    return row | _utility_columns(group.usefulness)


def _columns(name: str, spread: Spread | None) -> Row:
    return dict(zip((name, f"{name}_low", f"{name}_high"), spread or [None] * 3, strict=True))


def _write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    def cell(value: Any) -> Any:
        is_plain = value is None or type(value) in (int, float)
        return value if is_plain else as_text(value)

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [[cell(row.get(name)) for name in names] for row in rows]
    write_atomically(path, csv_text([names, *lines]).encode(errors="replace"))


def _write_session(folder: Path, run: SweptRun, measures: Row) -> None:
    """One TensorBoard run with only the varied keys, so that the HParams tab is readable."""
    entry = run.entry
    settings = {key: value for key, value in entry.settings.items() if value is not None}
    numbers = {
        f"final/{name}": value for name, value in measures.items() if not isinstance(value, str)
    }
    with closing(TensorBoardRun(folder)) as board:
        assert run.results is not None
        for result in run.results.rounds:
            board.round(result, run.results.utility.metric)
        board.session({"variant": entry.variant, **settings, "seed": entry.seed}, numbers)
