"""Spread a sweep's jobs over this machine's cores or a Ray cluster, one job a worker."""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from fedpriv.cores import Lost, Pool, ProcessPool, available_cores
from fedpriv.experiments import run_folder
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.simulation import carry_out, opened
from fedpriv.experiments.sweep.jobs import Failure, Job, attempt
from fedpriv.federation.transport.ray_cluster import ray_session
from fedpriv.federation.transport.ray_pool import RayPool
from fedpriv.federation.transport.transports import in_process
from fedpriv.scenario import dump_scenario
from fedpriv.storage import write_atomically

_ATTEMPTS = 2
Files = dict[str, bytes]


def run_jobs(
    jobs: Sequence[Job], ray: str | None, workers: int | None
) -> Iterator[tuple[Job, Failure | None]]:
    """Each job with its failure, if any, in the order that they end."""
    cores = available_cores()
    if jobs and ray is not None:
        yield from _run_on_ray(jobs, ray, min(len(jobs), workers or len(jobs)))
    elif cores < 2 or 2 * len(jobs) <= cores or torch.cuda.is_available():
        # So few jobs do better one after another, each with every core.
        yield from ((job, job.run()) for job in jobs)
    else:
        yield from _as_they_end(ProcessPool(Job.run, cores), jobs, lambda job: job)


def _as_they_end(
    pool: Pool, jobs: Sequence[Job], item_for: Callable[[Job], Any]
) -> Iterator[tuple[Job, Any]]:
    """Unlike `Pool.map`, this waits for no slow job, and a job that kills workers fails alone."""
    waiting, attempts, running = deque(range(len(jobs))), [0] * len(jobs), 0
    with closing(pool):
        while waiting or running:
            if waiting and pool.has_room():
                ticket = waiting.popleft()
                if isinstance(item := item_for(jobs[ticket]), Failure):
                    yield jobs[ticket], item
                else:
                    pool.submit(ticket, item)
                    attempts[ticket] += 1
                    running += 1
                continue
            for ticket, outcome in pool.collect():
                running -= 1
                if not isinstance(outcome, Lost):
                    yield jobs[ticket], outcome
                elif attempts[ticket] < _ATTEMPTS:
                    waiting.append(ticket)
                else:
                    reason = f"Its worker died ({outcome.cause}). It may be out of memory."
                    yield jobs[ticket], Failure(reason)


def _run_on_ray(
    jobs: Sequence[Job], address: str, most: int
) -> Iterator[tuple[Job, Failure | None]]:
    """A prepared run goes out and its files come back, so nodes need no shared file system."""
    on_gpu = torch.cuda.is_available() and any(job.scenario.device != "cpu" for job in jobs)
    with ray_session(address):
        pool = RayPool(_run_elsewhere, most, on_gpu=on_gpu)
        for job, outcome in _as_they_end(pool, jobs, lambda job: attempt(_begin, job)):
            yield job, outcome if isinstance(outcome, Failure) else attempt(_keep, job, outcome)


def _begin(job: Job) -> PreparedRun:
    prepared = job.prepared()
    with opened(prepared, job.folder, resume=True):
        return prepared


def _run_elsewhere(prepared: PreparedRun) -> Files | Failure:
    def files_of_run(folder: Path) -> Files:
        write_atomically(folder / "scenario.yaml", dump_scenario(prepared.scenario))
        carry_out(prepared, folder, in_process, None, report=True, started=time.monotonic())
        paths = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}

    with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
        return attempt(files_of_run, Path(scratch))


def _keep(job: Job, files: Files) -> None:
    """The files that mark a run as finished are written last."""
    last = {"results.json": 1, "report.html": 2}
    with run_folder.locked(job.folder):
        for old in job.folder.glob("tensorboard/events.out.tfevents.*"):
            old.unlink()
        for name in sorted(files, key=lambda name: last.get(name, 0)):
            write_atomically(job.folder / name, files[name])
        run_folder.tidy(job.folder)
