"""Run every run of a sweep, and compare them."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from fedpriv.cores import available_cores, limited_to, parallel_map
from fedpriv.errors import InputError
from fedpriv.experiments import run_folder
from fedpriv.experiments.disk import Room, require_room_for_all
from fedpriv.experiments.progress import ProgressBar
from fedpriv.experiments.sweep.expansion import SweepRun, expand, naming_run
from fedpriv.experiments.sweep.jobs import Failure, Job, without_alone_models
from fedpriv.experiments.sweep.sharing import CONTROLS, Shares, with_common_controls
from fedpriv.experiments.sweep.workers import run_jobs
from fedpriv.report.sweep.files import write_sweep_files, write_sweep_tables
from fedpriv.report.sweep.results import INDEX, SweepEntry, SweepIndex, SweepResults, load_sweep
from fedpriv.scenario import Scenario, dump_scenario, load_scenario
from fedpriv.scenario.loading import Source
from fedpriv.scenario.overrides import Overrides
from fedpriv.storage import write_atomically

_OUTPUTS = (
    "results.json",
    "report.html",
    "sweep.csv",
    "summary.csv",
    "table.tex",
    "table.md",
    "scenario.yaml",
    "tensorboard",
)


def sweep(
    source: Source,
    *,
    overrides: Overrides = (),
    out: str | Path | None = None,
    resume: bool = False,
    record: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    progress: bool = False,
    report: bool = True,
) -> SweepResults:
    """Do what `fedpriv sweep` does. The arguments are those of `simulate`.

    Bad input in any run raises InputError before the first starts. A run that fails later
    raises nothing: see `SweepResults.failed`.
    """
    scenario = load_scenario(source, overrides)
    if record:
        scenario = load_scenario(scenario, {run_folder.RECORD: True})
    runs = expand(scenario)
    folder = Path(out) if out else default_folder(scenario, resume=resume)
    _check_folder(folder, resume=resume)
    with limited_to(workers), ProgressBar(Console(stderr=True) if progress else None) as bar:
        jobs, entries = _jobs(runs, folder, bar)
        jobs = [replace(job, report=report) for job in jobs]
        with run_folder.locked(folder):
            _check_folder(folder, resume=resume)
            _write_index(folder, entries, {})
            write_atomically(folder / "scenario.yaml", dump_scenario(scenario))
            errors: dict[Path, str] = {}
            waiting = [job for job in jobs if not job.is_finished]
            done = len(jobs) - len(waiting)
            bar.start("runs", len(jobs))
            bar.update(done, now=True)
            for job, failure in _run_sharing(waiting, folder / CONTROLS, ray, workers):
                done += 1
                if failure:
                    errors[job.folder] = failure.reason
                    _write_index(folder, entries, errors)
                bar.update(done, f"{len(errors)} failed" if errors else "", now=True)
            # `fedpriv report` may have written the index since, from an earlier state.
            _write_index(folder, entries, errors)
            results = load_sweep(folder)
            if report:
                write_sweep_files(results)
            else:
                write_sweep_tables(results)
                (folder / "report.html").unlink(missing_ok=True)  # it would show an earlier state
    return results


def _run_sharing(
    jobs: list[Job], controls: Path, ray: str | None, workers: int | None
) -> Iterator[tuple[Job, Failure | None]]:
    """Run the jobs. A shared control holds raw uploads, so it goes once its last job has ended."""
    left = Counter(job.shares.control for job in jobs)
    shutil.rmtree(controls, ignore_errors=True)  # an earlier sweep's may be of other code
    try:
        for job, failure in run_jobs(jobs, ray, workers, controls):
            left[job.shares.control] -= 1
            if job.shares.control and not left[job.shares.control]:
                shutil.rmtree(controls / job.shares.control, ignore_errors=True)
            yield job, failure
    finally:
        shutil.rmtree(controls, ignore_errors=True)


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


def _jobs(
    runs: list[SweepRun], folder: Path, bar: ProgressBar
) -> tuple[list[Job], list[SweepEntry]]:
    """The runs' jobs followed by those of the missing baselines, and each run's entry."""
    jobs = [Job(without_alone_models(run.scenario), folder / run.entry.folder) for run in runs]

    def validate(index: int) -> tuple[str | None, Room, Shares]:
        with naming_run(runs[index].entry.variant, runs[index].entry.point):
            return jobs[index].validate(runs[index].scenario)

    bar.start("checks", len(runs))
    # The first is checked here, so that the workers inherit what it imports and loads.
    names, rooms, shares = zip(
        validate(0), *parallel_map(validate, range(1, len(runs))), strict=True
    )
    jobs = [
        replace(job, shares=each)
        for job, each in zip(jobs, with_common_controls(shares), strict=True)
    ]
    require_room_for_all(rooms, min(available_cores(), len(runs)), folder)
    bar.update(len(runs), now=True)
    named = list(zip(names, runs, strict=True))
    homes = {name: run.entry.folder for name, run in named if not run.scenario.privacy.has_defence}
    stored = _stored_baselines(folder)
    earlier = {name: stored[run.entry.folder] for name, run in named if run.entry.folder in stored}
    for name, run in named:
        if name is not None and name not in homes:
            homes[name] = earlier.get(name, f"baselines/{name}")
            jobs.append(
                Job(run.scenario, folder / homes[name], baseline_of=folder / run.entry.folder)
            )
    return jobs, [run.entry.model_copy(update={"baseline": homes.get(name)}) for name, run in named]


def _stored_baselines(folder: Path) -> dict[str, str]:
    """By run that has begun: the baseline's folder, whose name another release may have chosen.

    `Job.validate` has shown that such a run's inputs are unchanged, so its baseline still fits.
    """
    try:
        entries = SweepIndex.model_validate_json((folder / INDEX).read_bytes()).runs
    except (OSError, ValueError):
        return {}
    return {
        each.folder: each.baseline
        for each in entries
        if each.baseline
        and re.fullmatch(rf"baselines/\w+-seed{each.seed}", each.baseline)
        and (folder / each.folder / "results.json").exists()
    }


def _write_index(folder: Path, entries: list[SweepEntry], errors: dict[Path, str]) -> None:
    def with_errors(entry: SweepEntry) -> SweepEntry:
        own, baseline = (errors.get(folder / str(name)) for name in (entry.folder, entry.baseline))
        return entry.model_copy(update={"error": own, "baseline_error": baseline})

    write_atomically(folder / INDEX, SweepIndex(runs=list(map(with_errors, entries))).to_json())
