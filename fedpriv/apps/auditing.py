"""One audit: run the app, replay it, account for what ran, attack its traffic, and report."""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from fedpriv.apps.attacks.running import Attacks, attack_app
from fedpriv.apps.examination import Examination, examine
from fedpriv.apps.isolation import Host
from fedpriv.apps.options import Options
from fedpriv.apps.project import Project, read_project
from fedpriv.apps.setup import Setup
from fedpriv.apps.transcript import Transcript, run_app
from fedpriv.apps.verdict import (
    assumptions,
    cautions,
    describe_mechanisms,
    mechanisms_of,
    verdict_of,
    voided,
    voiding,
)
from fedpriv.apps.watching.observations import Orders
from fedpriv.cores import limited_to, one_thread
from fedpriv.errors import InputError
from fedpriv.experiments import run_folder
from fedpriv.experiments.progress import ProgressBar
from fedpriv.experiments.simulation import versions
from fedpriv.report.audit.html import write_audit_report
from fedpriv.report.audit.results import FILE, AuditResults, Check
from fedpriv.report.run.tensorboard import TensorBoardRun
from fedpriv.results import DataSummary, PrivacyResult
from fedpriv.storage import write_atomically
from fedpriv.streams import Streams

LOG = "app.log"


def audit(
    app: str | Path,
    *,
    nodes: int | None = None,
    run_config: str | Mapping[str, Any] = "",
    out: str | Path | None = None,
    attacks: bool = True,
    workers: int | None = None,
    progress: bool = False,
    report: bool = True,
    **options: Any,
) -> AuditResults:
    """Run and test the Flower app in a folder, as `fedpriv audit` does. This runs the app's code.

    `options` are the command's other flags, such as `claim`, `delta` and `noise_multiplier`. Bad
    input raises InputError, and an app that fails or hangs RunError. A claim that is not upheld
    raises nothing: see `AuditResults.claim`.
    """
    if not hasattr(os, "fork"):
        raise InputError("An audit forks its process, which Windows cannot. Run it under WSL.")
    given, project = Options(**options), read_project(app, nodes=nodes, run_config=run_config)
    folder = Path(out) if out else run_folder.default_folder(f"{project.name}-audit")
    if not isinstance(run_config, str):
        run_config = " ".join(f"{key}={json.dumps(value)}" for key, value in run_config.items())
    command = given.command(project, run_config) + " --no-attacks" * (not attacks)
    run = partial(_audit, project, given, folder, command, attacks, workers, progress)
    results = _without_gpu(run) if sys.platform != "linux" or torch.cuda.is_available() else run()
    if report:
        write_audit_report(folder)
    return results


def _without_gpu(run: "partial[AuditResults]") -> AuditResults:
    """Neither CUDA nor a used macOS library survives a fork, so start from a new interpreter."""
    before = os.environ.copy()
    os.environ.update(CUDA_VISIBLE_DEVICES="", OBJC_DISABLE_INITIALIZE_FORK_SAFETY="YES")
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(run).result()
    finally:
        os.environ.clear()
        os.environ.update(before)


def _audit(
    project: Project,
    options: Options,
    folder: Path,
    command: str,
    with_attacks: bool,
    workers: int | None,
    progress: bool,
) -> AuditResults:
    started, place = time.monotonic(), folder.resolve()
    setup = Setup(
        host=Host(project=project, log=place / LOG, timeout=options.timeout),
        streams=Streams.from_seed(options.seed).child("audit"),
        declared=options.declared,
        data=options.data,
    )
    _require_unused(folder)
    with (
        limited_to(workers),
        one_thread(),
        run_folder.locked(folder),
        tempfile.TemporaryDirectory(dir=place, prefix="scratch-") as scratch,
        ProgressBar(Console(stderr=True) if progress else None) as bar,
    ):
        setup.host.log.write_bytes(b"")
        bar.start("audit", 3)
        transcript = run_app(
            setup,
            Path(scratch) / "run",
            Orders(reads_tables="records"),
            lambda request: bar.update(0, f"round {request.round}, node {request.node}"),
        )
        ran = time.monotonic()
        bar.update(1, "replays", now=True)
        found = examine(setup, transcript, options)
        bar.update(2, "attacks", now=True)
        attacks = Attacks()
        if with_attacks:
            ledger = found.unprotected_ledger() if voiding(found.checks) else found.budget.ledger
            attacks = attack_app(setup, transcript, found.budget.accounts, ledger, place)
        bar.update(3, now=True)
        timing = {"run_seconds": ran - started, "total_seconds": time.monotonic() - started}
        results = _results(setup, transcript, found, attacks, command, timing, folder)
        write_atomically(folder / FILE, results.to_json())
        _write_tensorboard(results)
    return results


def _require_unused(folder: Path) -> None:
    """The log of an audit that failed is all that may be overwritten."""
    taken = (FILE, "results.json", "report.html", "tensorboard", "attacks")
    if name := next((each for each in taken if (folder / each).exists()), None):
        raise InputError(f"--out: {folder} already holds {name}. Name another folder.")


def _results(
    setup: Setup,
    transcript: Transcript,
    found: Examination,
    attacks: Attacks,
    command: str,
    timing: dict[str, float],
    folder: Path,
) -> AuditResults:
    budget, checks, mechanisms = found.budget, list(found.checks), mechanisms_of(transcript)
    if beyond := [attack.id for attack in attacks.results if attack.exceeds_bound]:
        cause = f"{beyond[0]} scores more than the observed ε allows any attacker."
        remedy = "Look for a way in which the records reach the model before they reach the loader."
        checks.append(Check(name="attacks", status="failed", cause=cause, remedy=remedy))
    guarantees = [voided(each, voiding(checks)) for each in budget.ledger.guarantees()]
    data = {
        "records": sum(account.records for account in budget.accounts),
        "classes": 0,
        "sha256": "",
        "test_records": 0,
        "input_shape": [],
        "is_image": False,
        "class_names": [],
        "client_names": [f"node {node}" for node in range(transcript.nodes)],
    }
    return AuditResults(
        name=setup.project.name,
        parameters=attacks.parameters or transcript.training[0].uploaded_bytes // 4,
        data=DataSummary.model_validate(data | attacks.data),
        privacy=PrivacyResult(guarantees=guarantees, clients=budget.ledger.clients()),
        warnings=[
            *cautions(setup, transcript, budget.accounts),
            *budget.warnings(),
            *(each.replace("privacy.delta", "--delta") for each in budget.ledger.warnings()),
            *attacks.warnings,
        ],
        attacks=attacks.results,
        claim=verdict_of(checks, has_claim=budget.claimed.epsilon is not None),
        claimed=budget.claimed,
        observed_epsilon=budget.observed,
        checks=checks,
        assumptions=assumptions(setup, mechanisms),
        mechanisms=describe_mechanisms(mechanisms),
        rounds=transcript.rounds,
        turns=len(transcript.training),
        turns_replayed=found.turns_replayed,
        command=command,
        timing={name: round(seconds, 3) for name, seconds in timing.items()},
        environment=versions(),
        folder=folder,
    )


def _write_tensorboard(results: AuditResults) -> None:
    guarantees, clients = results.privacy.guarantees, results.privacy.clients
    metrics = {f"observed/{each.unit}/{each.observer}": each.epsilon for each in guarantees}
    metrics |= {f"observed/node/{each.id}": each.epsilon for each in clients[:100]}
    statuses = {f"checks/{check.name}": check.status for check in results.checks}
    with closing(TensorBoardRun(results.folder / "tensorboard")) as board:
        for attack in results.attacks:
            board.attack(attack, results.folder)
        settings = {"name": results.name, "claim": results.claim, **statuses}
        board.session(settings, {"claimed": results.claimed.epsilon, **metrics})
