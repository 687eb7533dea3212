"""Turn the judge's findings into results, with the files from which anyone can recompute them."""

import io
import json
import math
from pathlib import Path

import numpy as np

from fedpriv.judge.attacks.prepared import PreparedAttack
from fedpriv.judge.finding import Finding, Table
from fedpriv.judge.runs import Runs
from fedpriv.results import AttackResult, PlannedAttack
from fedpriv.storage import csv_text, write_atomically


def run_attack(
    attack: PreparedAttack, runs: Runs, folder: Path, record: Path
) -> list[AttackResult]:
    """`record` is written last, and lets a resumed run skip an attack that had finished."""
    if record.exists():
        return [AttackResult.model_validate(each) for each in json.loads(record.read_bytes())]
    results = [_result(planned, finding, folder) for planned, finding in attack.play(runs)]
    write_atomically(record, json.dumps([result.model_dump(mode="json") for result in results]))
    return results


def _result(planned: PlannedAttack, finding: Finding, folder: Path) -> AttackResult:
    files = {}
    for name, content in finding.files.items():
        if isinstance(content, np.ndarray):
            file, data = f"{name}.npy", _npy(content)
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
