"""One run: prepare, train, attack, judge, report."""

import hashlib
import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.console import Console

import fedpriv
from fedpriv.accounting import Guarantee
from fedpriv.cores import available_cores, limited_to, one_thread
from fedpriv.errors import RunError, exit_as_error
from fedpriv.experiments import run_folder
from fedpriv.experiments.alone import compare_with_alone
from fedpriv.experiments.attacking import run_attacks, still_watched
from fedpriv.experiments.checksums import write_checksums
from fedpriv.experiments.clipping_warnings import growth_warnings
from fedpriv.experiments.from_scenario import PreparedRun, prepare
from fedpriv.experiments.limits import check_limits
from fedpriv.experiments.opening import opened
from fedpriv.experiments.overview import base_summary, data_summary, warnings
from fedpriv.experiments.progress import ProgressBar
from fedpriv.experiments.reuse import Reuse, reuse_for
from fedpriv.experiments.training import Training, train
from fedpriv.federation.experiment import Experiment
from fedpriv.federation.guarantees import privacy_result
from fedpriv.federation.transport.ray_cluster import ray_session
from fedpriv.federation.transport.transports import Transport, in_process, on_ray
from fedpriv.mechanisms import NonFiniteError
from fedpriv.report.run import utility as utility_words
from fedpriv.report.run.tensorboard import TensorBoardRun
from fedpriv.results import AttackResult, Results, RoundResult, load_results
from fedpriv.scenario import Scenario, load_scenario
from fedpriv.storage import write_atomically
from fedpriv.utility.assessment import Assessment, Assessor
from fedpriv.utility.comparison import save_estimates


def simulate(
    source: str | Path | Mapping[str, Any] | Scenario,
    *,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    out: str | Path | None = None,
    resume: bool = False,
    record: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    progress: bool = False,
    report: bool = True,
) -> Results:
    """Train, attack and report, as `fedpriv simulate` does, and return the results.

    `source` is a scenario's path, a bundled name, a mapping or a Scenario. `overrides` are
    `KEY=VALUE` texts, or a mapping from dotted key to value. `ray` is a cluster's address, or
    "local". `record` keeps a recording for `attack`.

    Bad input raises InputError, and a failed run RunError. A limit that is exceeded
    raises nothing: see `Results.passed`. If an attack raises, the RunError comes last, once the
    other attacks' results and the report are written.
    """
    started = time.monotonic()
    scenario = load_scenario(source, overrides)
    folder = Path(out) if out else run_folder.default_folder(scenario.name, resume=resume)
    if record or (resume and run_folder.is_recorded(folder)):
        scenario = load_scenario(scenario, {run_folder.RECORD: True})
    with limited_to(workers), one_thread(), exit_as_error():
        prepared = prepare(scenario, folder if resume else None)
        return run_to_end(
            prepared,
            folder,
            resume=resume,
            ray=ray,
            workers=workers,
            progress=progress,
            report=report,
            started=started,
        )


def run_to_end(
    prepared: PreparedRun,
    folder: Path,
    trained: Reuse | None = None,
    *,
    resume: bool,
    ray: str | None,
    workers: int | None,
    progress: bool,
    report: bool,
    started: float,
) -> Results:
    """Open the folder and carry out the run. `trained` has its training, if that is done."""
    console = Console(stderr=True) if progress else None
    with (
        opened(prepared, folder, resume=resume, is_trained=trained is not None),
        _transport(ray, workers) as transport,
    ):
        results = carry_out(
            prepared, folder, transport, console, report=report, started=started, reuse=trained
        )
    if errors := results.attack_errors:
        if console:
            from fedpriv.report.run.terminal import print_results

            print_results(results, console)
        advice = "" if trained else " The training is kept: correct the attack, and add --resume."
        raise RunError(f"{' '.join(errors)} All other results are in {folder}.{advice}")
    return results


@contextmanager
def _transport(ray: str | None, workers: int | None) -> Iterator[Transport]:
    if ray is None:
        yield in_process
        return
    # Ray's threads would not survive a fork, so what the driver computes itself uses one core.
    with ray_session(ray), limited_to(1):
        yield partial(on_ray, most=workers)


def finished_results(folder: Path) -> Results | None:
    """The folder's results, unless they are missing or an attack is still to be tried again."""
    results = load_results(folder) if (folder / "results.json").exists() else None
    return None if results and results.attack_errors else results


def carry_out(
    prepared: PreparedRun,
    folder: Path,
    transport: Transport,
    console: Console | None,
    *,
    report: bool,
    started: float,
    copies_on: Transport | None = None,
    reuse: Reuse | None = None,
) -> Results:
    """Do whatever is still to do in an opened folder. The judge's copies run on `copies_on`."""
    with closing(TensorBoardRun(folder / "tensorboard")) as board:
        if results := finished_results(folder):
            for result in results.rounds:
                board.round(result, results.utility.metric)
            for attack in results.attacks:
                board.attack(attack, folder)
        else:
            if console:
                from fedpriv.report.run.terminal import print_plan

                print_plan(prepared.checked(), console)
            reuse = reuse or reuse_for(prepared, folder)
            with ProgressBar(console) as bar:
                run = _Run(prepared, folder, board, bar, reuse)
                training = run.train(transport, copies_on or transport)
                attacks = run.attack(training, copies_on or transport)
            timing = {
                "training_seconds": run.trained_at - started,
                "total_seconds": time.monotonic() - started,
            }
            results = _conclude(prepared, folder, training, reuse.warnings, attacks, timing)
        board.finish(results)
    if not results.attack_errors:
        run_folder.tidy(folder)
    if report:
        from fedpriv.report.run.html import write_report

        write_report(folder)
    return results


class _Run:
    def __init__(
        self,
        prepared: PreparedRun,
        folder: Path,
        board: TensorBoardRun,
        bar: ProgressBar,
        reuse: Reuse,
    ) -> None:
        self._prepared, self._folder, self._board, self._bar = prepared, folder, board, bar
        self._checkpoint, self._reuse = folder / run_folder.CHECKPOINT, reuse
        self.trained_at = time.monotonic()

    def train(self, transport: Transport, copies_on: Transport) -> Training:
        def on_round(result: RoundResult) -> None:
            self._board.round(result)
            self._bar.update(result.round, f"{result.metric} {result.utility:.3f}")

        prepared, reuse = self._prepared, self._reuse
        captures = [*reuse.captures, *still_watched(prepared.attacks, self._folder)]
        if training := reuse.training(captures):
            for result in training.history:
                self._board.round(result)
            return training
        self._bar.start("rounds", prepared.scenario.rounds)
        training, run, assessor = train(prepared, captures, self._checkpoint, transport, on_round)
        self.trained_at = time.monotonic()
        assessment, notes = self._compare_with_alone(training.assessment, assessor, copies_on)
        training = replace(training, assessment=assessment, notes=tuple(notes))
        reuse.keep(training, run)
        return training

    def _compare_with_alone(
        self, joint: Assessment, assessor: Assessor, transport: Transport
    ) -> tuple[Assessment, list[str]]:
        """The final assessment, and a warning if `evaluation.alone` could not be carried out."""
        experiment = self._prepared.experiment
        if not self._prepared.scenario.evaluation.alone:
            return joint, []
        if not experiment.traits.shares_model:
            title = experiment.strategy.title
            return joint, [f"evaluation.alone: {title} gives no joint model to compare with."]
        self._bar.start("alone", experiment.rounds)
        try:
            return compare_with_alone(
                experiment,
                assessor,
                joint,
                scratch=self._checkpoint / "scratch",
                transport=transport,
                on_round=self._bar.update,
            ), []
        except NonFiniteError as error:
            return joint, [f"evaluation.alone: no comparison is given. Trained alone, {error}"]

    def attack(self, training: Training, transport: Transport) -> list[AttackResult]:
        return run_attacks(
            self._prepared.attacks,
            training.recording,
            self._folder,
            transport,
            self._bar,
            lambda result: self._board.attack(result, self._folder),
            self._reuse,
        )


def _departures(experiment: Experiment, guarantees: list[Guarantee]) -> list[str]:
    """The user's own client code may book other events than the scenario's keys plan."""
    if not experiment.training.has_own_clients and experiment.defences.aggregator is None:
        return []
    if experiment.planned_ledger().guarantees() == guarantees:
        return []
    return [
        "Your own code booked other privacy events than the scenario plans, so these guarantees "
        "differ from those of `fedpriv check`, and a target_epsilon may have been missed."
    ]


def _conclude(
    prepared: PreparedRun,
    folder: Path,
    training: Training,
    notes: list[str],
    attacks: list[AttackResult],
    timing: dict[str, float],
) -> Results:
    scenario, experiment, recording = prepared.scenario, prepared.experiment, training.recording
    network, ledger, task = experiment.network.clone(), recording.ledger, experiment.task
    network.load(recording.final())
    write_atomically(folder / "model.safetensors", network.to_safetensors())
    assessment = training.assessment
    utility = assessment.utility
    save_estimates(folder, assessment.estimates, utility)
    metrics = utility.metrics
    privacy = privacy_result(experiment, ledger, attacks)
    guarantees = privacy.guarantees
    results = Results(
        name=scenario.name,
        seed=scenario.seed,
        parameters=network.size,
        pretrained=base_summary(network),
        data=data_summary(experiment),
        privacy=privacy,
        limits=check_limits(
            scenario.limits,
            guarantees,
            attacks,
            metrics.get("accuracy"),
            prepared.gaps,
            prepared.advisory,
            utility,
            threats=privacy.threats,
        ),
        warnings=[
            *scenario.warnings,
            *warnings(experiment, prepared.attacks, ledger),
            *growth_warnings(experiment.aggregator, [each.clip_norm for each in training.history]),
            *prepared.omissions,
            *_departures(experiment, guarantees),
            *training.notes,
            *notes,
            *utility_words.cautions(utility),
        ],
        utility=utility,
        accuracy=metrics.get("accuracy"),
        balanced_accuracy=metrics.get("balanced_accuracy") if task.has_classes else None,
        auc=metrics.get("auc") if task.has_classes else None,
        weights_sha256=hashlib.sha256(recording.final().astype("<f4").tobytes()).hexdigest(),
        bytes_sent=recording.bytes_sent,
        rounds=training.history,
        attacks=attacks,
        timing={name: round(seconds, 3) for name, seconds in timing.items()},
        environment={
            **versions(),
            "device": str(network.device),
            "workers": str(available_cores()),
        },
        folder=folder,
    )
    write_atomically(folder / "results.json", results.to_json())
    write_checksums(folder, folder / "results.json", attacks)
    return results


def versions() -> dict[str, str]:
    """Of fedpriv, Python and the libraries that results depend on."""
    return {
        "fedpriv": fedpriv.__version__,
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "numpy", "flwr", "opacus")},
    }
