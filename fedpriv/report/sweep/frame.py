"""A sweep's results as a DataFrame."""

from typing import TYPE_CHECKING, Any

from fedpriv.report.sweep.results import SweepResults, SweptRun
from fedpriv.report.threats import MALICIOUS
from fedpriv.results import Results, attack_rows, frame_of

if TYPE_CHECKING:
    import pandas as pd


def sweep_frame(sweep: SweepResults) -> "pd.DataFrame":
    runs = [_run_columns(run) for run in sweep.runs]
    rows = [
        own | attack
        for own, run in zip(runs, sweep.runs, strict=True)
        for attack in (attack_rows(run.results) if run.results else []) or [{}]
    ]
    return frame_of(rows, (name for each in runs for name in each))


def _run_columns(run: SweptRun) -> dict[str, Any]:
    entry, results = run.entry, run.results
    status = "done" if results else "failed" if entry.error else "unfinished"
    row = {"run": entry.folder, "variant": entry.variant, **entry.settings, "seed": entry.seed}
    row |= {"status": status, "error": entry.error}
    if results is None:
        return row
    low, high = results.utility.interval or (None, None)
    return row | {
        "passed": results.passed,
        "utility_metric": results.utility.metric,
        "utility": results.utility.value,
        "utility_low": low,
        "utility_high": high,
        "utility_cost": run.utility_cost,
        **epsilon_columns(results),
    }


def epsilon_columns(results: Results) -> dict[str, float | None]:
    """Each unit's ε against each observer, and against a malicious server."""
    usual = results.privacy.guarantees
    malicious = (MALICIOUS.guarantee(results, each.unit) for each in usual)
    return {
        **{f"epsilon.{each.unit}.{each.observer}": each.epsilon for each in usual},
        **{f"epsilon.{each.unit}.malicious_server": each.epsilon for each in malicious if each},
    }
