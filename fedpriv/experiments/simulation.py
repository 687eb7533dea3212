"""One run: plan, train, attack, judge, report."""

import hashlib
import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.console import Console

import fedpriv
from fedpriv.cores import limited_to, one_thread
from fedpriv.experiments import run_folder
from fedpriv.experiments.attack_results import hold_trial
from fedpriv.experiments.from_scenario import Plan, make_plan
from fedpriv.experiments.inputs import fingerprint
from fedpriv.experiments.limits import check_limits
from fedpriv.experiments.progress import Meter
from fedpriv.experiments.training import Training, train
from fedpriv.federation.transport.ray_cluster import ray_session
from fedpriv.federation.transport.transports import Transport, in_process, on_ray
from fedpriv.models import build_loss, evaluate
from fedpriv.recording.recording import Laboratory
from fedpriv.report.run.tensorboard import Board
from fedpriv.results import AttackResult, PrivacyResult, Results, RoundResult, load_results
from fedpriv.scenario import Scenario, dump_scenario, load_scenario
from fedpriv.storage import write_atomically


def simulate(
    source: str | Path | Mapping[str, Any] | Scenario,
    *,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    out: str | Path | None = None,
    resume: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    progress: bool = False,
    report: bool = True,
) -> Results:
    """Train, attack and report, as `fedpriv simulate` does, and return the results.

    `source` is a scenario's path, a bundled name, a mapping or a Scenario. `overrides` are
    `KEY=VALUE` texts, or a mapping from dotted key to value. `ray` is a cluster's address, or
    "local". Bad input raises InputError, and a failed run RunError. A limit that is exceeded
    raises nothing: see `Results.passed`.
    """
    started = time.monotonic()
    scenario = load_scenario(source, overrides)
    folder = Path(out) if out else run_folder.default_folder(scenario.name, resume=resume)
    with limited_to(workers), one_thread():
        plan = make_plan(scenario)
        with opened(plan, folder, resume=resume), _transport(ray, workers) as transport:
            console = Console(stderr=True) if progress else None
            return carry_out(plan, folder, transport, console, report=report, started=started)


@contextmanager
def opened(plan: Plan, folder: Path, *, resume: bool) -> Iterator[None]:
    with run_folder.locked(folder):
        run_folder.begin(folder, dump_scenario(plan.scenario), fingerprint(plan), resume=resume)
        yield


@contextmanager
def _transport(ray: str | None, workers: int | None) -> Iterator[Transport]:
    if ray is None:
        yield in_process
        return
    # Ray's threads would not survive a fork, so what the driver computes itself uses one core.
    with ray_session(ray), limited_to(1):
        yield partial(on_ray, most=workers)


def carry_out(
    plan: Plan,
    folder: Path,
    transport: Transport,
    console: Console | None,
    *,
    report: bool,
    started: float,
    copies_on: Transport | None = None,
) -> Results:
    """Do whatever is still to do in an opened folder. The judge's copies run on `copies_on`."""
    with closing(Board(folder / "tensorboard")) as board:
        if (folder / "results.json").exists():
            results = load_results(folder)
            for result in results.rounds:
                board.round(result)
            for attack in results.attacks:
                board.attack(attack, folder)
        else:
            if console:
                from fedpriv.report.run.terminal import print_plan

                print_plan(plan.checked(), console)
            with Meter(console) as meter:
                run = _Run(plan, folder, board, meter)
                training = run.train(transport)
                trained = time.monotonic()
                attacks = run.attack(training, copies_on or transport)
            timing = {
                "training_seconds": trained - started,
                "total_seconds": time.monotonic() - started,
            }
            results = _conclude(plan, folder, training, attacks, timing)
        board.finish(results)
    run_folder.tidy(folder)
    if report:
        from fedpriv.report.run.html import write_report

        write_report(folder)
    return results


class _Run:
    def __init__(self, plan: Plan, folder: Path, board: Board, meter: Meter) -> None:
        self._plan, self._folder, self._board, self._meter = plan, folder, board, meter
        self._checkpoint = folder / run_folder.CHECKPOINT

    def train(self, transport: Transport) -> Training:
        def on_round(result: RoundResult) -> None:
            self._board.round(result)
            self._meter.update(result.round, f"accuracy {result.accuracy:.3f}")

        self._meter.start("rounds", self._plan.scenario.rounds)
        return train(self._plan, self._checkpoint, transport, on_round)

    def attack(self, training: Training, transport: Transport) -> list[AttackResult]:
        trials, meter = self._plan.trials, self._meter
        laboratory = Laboratory(
            plan=self._plan,
            honest=training.federation,
            scratch=self._checkpoint / "scratch",
            transport=transport,
            on_round=lambda purpose, done, total: meter.update(note=f"{purpose} {done}/{total}"),
        )
        results: list[AttackResult] = []
        if trials:
            meter.start("attacks", len(trials))
        for done, trial in enumerate(trials):
            meter.update(done, trial.entry.id, now=True)
            record = self._checkpoint / "attacks" / f"{trial.entry.id}.json"
            for result in hold_trial(trial, laboratory, self._folder, record):
                self._board.attack(result, self._folder)
                results.append(result)
            meter.update(done + 1)
        return results


def _conclude(
    plan: Plan,
    folder: Path,
    training: Training,
    attacks: list[AttackResult],
    timing: dict[str, float],
) -> Results:
    scenario, federation = plan.scenario, training.federation
    network, ledger = plan.blueprint.network.clone(), federation.ledger
    network.load(federation.final())
    write_atomically(folder / "model.safetensors", network.to_safetensors())
    skew_aware = None
    if plan.blueprint.shares_model:
        loss = build_loss(scenario.training.loss)
        skew_aware = evaluate(network, plan.blueprint.test, loss, full=True)
    guarantees = ledger.guarantees()
    results = Results(
        name=scenario.name,
        seed=scenario.seed,
        parameters=network.size,
        data=plan.data_summary(),
        privacy=PrivacyResult(guarantees=guarantees, clients=ledger.clients()),
        limits=check_limits(scenario.limits, guarantees, attacks, federation.accuracy),
        warnings=plan.warnings(ledger),
        accuracy=federation.accuracy,
        balanced_accuracy=skew_aware and skew_aware.balanced_accuracy,
        auc=skew_aware and skew_aware.auc,
        weights_sha256=hashlib.sha256(federation.final().astype("<f4").tobytes()).hexdigest(),
        bytes_sent=federation.bytes_sent,
        rounds=training.history,
        attacks=attacks,
        timing={name: round(seconds, 3) for name, seconds in timing.items()},
        environment={
            "fedpriv": fedpriv.__version__,
            "python": platform.python_version(),
            **{name: version(name) for name in ("torch", "numpy", "flwr", "opacus")},
            "device": str(network.device),
        },
        folder=folder,
    )
    write_atomically(folder / "results.json", results.to_json())
    return results
