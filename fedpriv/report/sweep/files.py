"""What a sweep writes beside its runs: `sweep.csv`, `summary.csv`, HParams and the report."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from fedpriv.report.run.tensorboard import TensorBoardRun
from fedpriv.report.sweep.groups import Group, group_runs
from fedpriv.report.sweep.html import write_sweep_report
from fedpriv.report.sweep.results import SweepResults, SweptRun, as_text
from fedpriv.report.sweep.spread import Spread
from fedpriv.storage import csv_text, write_atomically

Row = dict[str, Any]


def write_sweep_files(sweep: SweepResults) -> Path:
    """Write them all from the saved results, and return the report's path."""
    _write_csv(sweep.folder / "sweep.csv", [_run_row(run) for run in sweep.runs])
    _write_csv(sweep.folder / "summary.csv", [_summary_row(each) for each in group_runs(sweep)])
    shutil.rmtree(sweep.folder / "tensorboard", ignore_errors=True)
    for run in sweep.runs:
        if run.results:
            _write_session(sweep.folder / "tensorboard" / Path(run.entry.folder).name, run)
    return write_sweep_report(sweep)


def _run_row(run: SweptRun) -> Row:
    entry, results = run.entry, run.results
    status = "done" if results else "failed" if entry.error else "unfinished"
    row = {"run": entry.folder, "variant": entry.variant, **entry.settings, "seed": entry.seed}
    row |= {"status": status, "error": entry.error, "accuracy": None, "accuracy_loss": None}
    if results:
        row |= _measures(run) | {"passed": results.passed, "weights_sha256": results.weights_sha256}
    return row


def _measures(run: SweptRun) -> Row:
    results = run.results
    assert results is not None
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
        **{f"epsilon.{each.unit}.{each.observer}": each.epsilon for each in guarantees},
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
    return row


def _summary_row(group: Group) -> Row:
    row = {"variant": group.variant, **group.runs[0].entry.settings, "seeds": len(group.finished)}
    row |= _columns("accuracy", group.accuracy) | _columns("accuracy_loss", group.accuracy_loss)
    row |= _columns(group.metric, group.utility)
    for results in group.finished[:1]:
        for each in results.privacy.guarantees:
            row[f"epsilon.{each.unit}.{each.observer}"] = group.epsilon(each.unit, each.observer)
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
    return row


def _columns(name: str, spread: Spread | None) -> Row:
    return dict(zip((name, f"{name}_low", f"{name}_high"), spread or [None] * 3, strict=True))


def _write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    def cell(value: Any) -> Any:
        is_plain = value is None or type(value) in (int, float)
        return value if is_plain else as_text(value)

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [[cell(row.get(name)) for name in names] for row in rows]
    write_atomically(path, csv_text([names, *lines]).encode(errors="replace"))


def _write_session(folder: Path, run: SweptRun) -> None:
    """One TensorBoard run with only the varied keys, so that the HParams tab is readable."""
    entry = run.entry
    settings = {key: value for key, value in entry.settings.items() if value is not None}
    numbers = {
        f"final/{name}": value
        for name, value in _measures(run).items()
        if not isinstance(value, str)
    }
    with closing(TensorBoardRun(folder)) as board:
        assert run.results is not None
        for result in run.results.rounds:
            board.round(result, run.results.utility.metric)
        board.session({"variant": entry.variant, **settings, "seed": entry.seed}, numbers)
