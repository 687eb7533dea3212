"""Run every run of a sweep, and compare them."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import torch
from rich.console import Console

from fedpriv.cores import Lost, ProcessPool, available_cores, limited_to, parallel_map
from fedpriv.errors import InputError
from fedpriv.experiments import run_folder
from fedpriv.experiments.progress import Meter
from fedpriv.experiments.sweep_jobs import Job, has_defence
from fedpriv.experiments.sweep_runs import SweepRun, expand, naming_run
from fedpriv.report.sweep_files import write_sweep_files
from fedpriv.report.sweep_results import INDEX, SweepIndex, SweepResults, load_sweep
from fedpriv.scenario import Scenario, dump_scenario, load_scenario
from fedpriv.scenario.loading import Source
from fedpriv.scenario.overrides import Overrides
from fedpriv.storage import write_atomically

_OUTPUTS = (
    "results.json",
    "report.html",
    "sweep.csv",
    "summary.csv",
    "scenario.yaml",
    "tensorboard",
)
_ATTEMPTS = 2
Outcomes = Iterator[tuple[Job, str | None]]


def sweep(
    source: Source,
    *,
    overrides: Overrides = (),
    out: str | Path | None = None,
    resume: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> SweepResults:
    """Do what `fedpriv sweep` does. The arguments are those of `simulate`.

    Bad input in any run raises InputError before the first starts. A run that fails later
    raises nothing: see `SweepResults.failed`.
    """
    scenario = load_scenario(source, overrides)
    runs = expand(scenario)
    folder = Path(out) if out else default_folder(scenario, resume=resume)
    _check_folder(folder, resume=resume)
    with limited_to(workers), Meter(Console(stderr=True) if progress else None) as meter:
        jobs, baselines = _jobs(runs, folder, meter)
        with run_folder.locked(folder):
            _check_folder(folder, resume=resume)

            def record(errors: dict[Path, str]) -> None:
                entries = [
                    run.entry.model_copy(
                        update={"baseline": baseline, "error": errors.get(job.folder)}
                    )
                    for run, job, baseline in zip(runs, jobs, baselines, strict=False)
                ]
                write_atomically(folder / INDEX, SweepIndex(runs=entries).to_json())

            record({})
            write_atomically(folder / "scenario.yaml", dump_scenario(scenario))
            errors: dict[Path, str] = {}
            waiting = [job for job in jobs if not job.is_finished]
            meter.start("runs", len(jobs))
            meter.update(len(jobs) - len(waiting), now=True)
            for done, (job, error) in enumerate(_run(waiting, ray), len(jobs) - len(waiting) + 1):
                if error:
                    errors[job.folder] = error
                    record(errors)
                meter.update(done, f"{len(errors)} failed" if errors else "", now=True)
            results = load_sweep(folder)
            write_sweep_files(results)
    return results


def default_folder(scenario: Scenario, *, resume: bool) -> Path:
    return run_folder.default_folder(f"sweep-{scenario.name}", resume=resume)


def _check_folder(folder: Path, *, resume: bool) -> None:
    if (folder / INDEX).exists():
        if not resume:
            raise InputError(
                f"--out: {folder} already holds a sweep. Add --resume to continue it, "
                "or name another folder."
            )
    elif taken := [name for name in _OUTPUTS if (folder / name).exists()]:
        raise InputError(
            f"--out: {folder} already holds {taken[0]}, which a sweep would overwrite. "
            "Name another folder."
        )


def _jobs(runs: list[SweepRun], folder: Path, meter: Meter) -> tuple[list[Job], list[str]]:
    """The runs' jobs followed by those of the missing baselines, and each run's baseline."""
    jobs = [Job(run.scenario, folder / run.entry.folder) for run in runs]

    def validate(index: int) -> str:
        with naming_run(runs[index].entry.variant, runs[index].entry.point):
            return jobs[index].validate()

    meter.start("checks", len(runs))
    # The first is checked here, so that the workers inherit what it imports and loads.
    names = [validate(0), *parallel_map(validate, range(1, len(runs)))]
    meter.update(len(runs), now=True)
    named = list(zip(names, runs, strict=True))
    homes = {name: run.entry.folder for name, run in named if not has_defence(run.scenario)}
    for name, run in named:
        if name not in homes:
            homes[name] = f"baselines/{name}"
            jobs.append(Job(run.scenario, folder / homes[name], as_baseline=True))
    return jobs, [homes[name] for name in names]


def _run(jobs: Sequence[Job], ray: str | None) -> Outcomes:
    """Runs share the cores among them, unless each can make better use of them all."""
    if jobs and ray is not None:
        from fedpriv.federation.ray_pool import ray_transport

        with ray_transport(ray) as transport:
            yield from ((job, job.run(transport)) for job in jobs)
    elif (cores := available_cores()) < 2 or 2 * len(jobs) <= cores or torch.cuda.is_available():
        yield from ((job, job.run()) for job in jobs)
    else:
        yield from _run_in_workers(jobs, cores)


def _run_in_workers(jobs: Sequence[Job], cores: int) -> Outcomes:
    """In the order that they end. A run whose worker dies goes on from its checkpoint."""
    waiting, attempts = deque(range(len(jobs))), [0] * len(jobs)
    ended = 0
    with closing(ProcessPool(Job.run, cores)) as pool:
        while ended < len(jobs):
            while waiting and pool.has_room():
                ticket = waiting.popleft()
                attempts[ticket] += 1
                pool.submit(ticket, jobs[ticket])
            for ticket, outcome in pool.collect():
                if isinstance(outcome, Lost) and attempts[ticket] < _ATTEMPTS:
                    waiting.append(ticket)
                    continue
                if isinstance(outcome, Lost):
                    outcome = f"Its worker died ({outcome.cause}). It may be out of memory."
                ended += 1
                yield jobs[ticket], outcome
