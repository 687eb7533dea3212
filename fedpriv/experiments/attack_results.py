"""Turn the judge's findings into results, with the files from which anyone can recompute them."""

import io
import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedpriv.experiments.checksums import write_checksums
from fedpriv.judge.attacks.prepared import Outcome
from fedpriv.judge.finding import Finding, Table
from fedpriv.results import AttackResult, PlannedAttack
from fedpriv.storage import csv_text, write_atomically


def stored_results(record: Path) -> list[AttackResult] | None:
    """The results of an attack that finished before an interruption, if they still count."""
    if not record.exists():
        return None
    stored = json.loads(record.read_bytes())
    if any("undefended" not in each for each in stored):  # judged without a positive control
        return None
    return [AttackResult.model_validate(each) for each in stored]


def store_results(outcomes: Sequence[Outcome], folder: Path, record: Path) -> list[AttackResult]:
    """`record` is written last, and not after an error, so that a resumed run tries again."""
    results = [_result(planned, finding, folder) for planned, finding in outcomes]
    if not any(result.error for result in results):
        write_atomically(record, json.dumps([each.model_dump(mode="json") for each in results]))
        write_checksums(folder, record, results)
    return results


def _result(planned: PlannedAttack, finding: Finding, folder: Path) -> AttackResult:
    files, control = {}, finding.control
    for name, content in finding.files.items():
        if isinstance(content, np.ndarray):
            file, data = f"{name}.npy", _npy(content)
        elif isinstance(content, list):
            file, data = f"{name}.json", json.dumps(content, indent=1).encode()
        else:
            file, data = f"{name}.csv", _csv(content)
        files[name] = f"attacks/{planned.id}/{file}"
        write_atomically(folder / files[name], data)
    return AttackResult(
        **planned.model_dump(),
        verdict=finding.verdict,
        metric=finding.metric,
        score=finding.score,
        interval=finding.interval,
        chance=finding.chance,
        summary=finding.summary,
        notes=list(finding.notes),
        metrics={name: _finite(value) for name, value in finding.metrics.items()},
        bound=finding.bound,
        exceeds_bound=finding.exceeds_bound,
        doubtful=finding.doubtful,
        refuted=bool(finding.refuted),
        files=files,
        rates=list(finding.rates),
        worst_of=finding.worst_of,
        undefended=control.score if control else None,
        undefended_interval=control.interval if control else None,
        undefended_verdict=control.verdict if control else None,
        noticed=list(finding.noticed),
        error=finding.error,
    )


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _npy(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _csv(table: Table) -> bytes:
    columns = (each.tolist() if isinstance(each, np.ndarray) else each for each in table.values())
    return csv_text([table.keys(), *zip(*columns, strict=True)]).encode()
