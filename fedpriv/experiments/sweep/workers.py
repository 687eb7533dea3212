"""Spread a sweep's jobs over this machine's cores or a Ray cluster, one group of them a worker."""

import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fedpriv.cores import Lost, Pool, ProcessPool, available_cores
from fedpriv.experiments import run_folder
from fedpriv.experiments.from_scenario import PreparedRun
from fedpriv.experiments.opening import opened
from fedpriv.experiments.reuse import Reuse
from fedpriv.experiments.simulation import carry_out
from fedpriv.experiments.sweep.jobs import (
    Failure,
    Group,
    Job,
    attempt,
    grouped,
    reuse_among,
    run_group,
)
from fedpriv.experiments.sweep.sharing import Shares
from fedpriv.federation.transport.ray_cluster import ray_session
from fedpriv.federation.transport.ray_pool import RayPool
from fedpriv.federation.transport.transports import in_process
from fedpriv.scenario import dump_scenario
from fedpriv.storage import write_atomically

_ATTEMPTS = 2
Files = dict[str, bytes]


def run_jobs(
    jobs: Sequence[Job], ray: str | None, workers: int | None, controls: Path
) -> Iterator[tuple[Job, Failure | None]]:
    """Each job with its failure, if any, in the order that they end.

    `controls` is a folder for the controls that they share.
    """
    cores, groups = available_cores(), grouped(jobs)
    if jobs and ray is not None:
        yield from _run_on_ray(groups, ray, min(len(groups), workers or len(groups)))
    elif cores < 2 or 2 * len(groups) <= cores or torch.cuda.is_available():
        # So few groups do better one after another, each with every core.
        for group in groups:
            yield from zip(group, run_group(group, controls), strict=True)
    else:
        pool = ProcessPool(partial(_run_here, controls=controls), cores)
        yield from _as_they_end(pool, groups, lambda group: group)


def _run_here(group: Group, controls: Path) -> list[Failure | None]:
    return list(run_group(group, controls))


def _as_they_end(
    pool: Pool, given: Sequence[Group], item_for: Callable[[Group], Any]
) -> Iterator[tuple[Job, Any]]:
    """Unlike `Pool.map`, this waits for no slow job, and a job that kills workers fails alone."""
    groups, running = list(given), 0
    waiting, attempts = deque(range(len(groups))), Counter[int]()

    def part(ticket: int) -> None:
        for job in groups[ticket]:
            waiting.append(len(groups))
            groups.append((job,))

    with closing(pool):
        while waiting or running:
            if waiting and pool.has_room():
                ticket = waiting.popleft()
                if not isinstance(item := item_for(groups[ticket]), Failure):
                    pool.submit(ticket, item)
                    attempts[ticket] += 1
                    running += 1
                elif len(groups[ticket]) > 1:
                    part(ticket)
                else:
                    yield groups[ticket][0], item
                continue
            for ticket, outcome in pool.collect():
                running -= 1
                if not isinstance(outcome, Lost):
                    yield from zip(groups[ticket], outcome, strict=True)
                elif len(groups[ticket]) > 1:
                    part(ticket)
                elif attempts[ticket] < _ATTEMPTS:
                    waiting.append(ticket)
                else:
                    reason = f"Its worker died ({outcome.cause}). It may be out of memory."
                    yield groups[ticket][0], Failure(reason)


def _run_on_ray(
    groups: Sequence[Group], address: str, most: int
) -> Iterator[tuple[Job, Failure | None]]:
    """Prepared runs go out and their files come back, so nodes need no shared file system."""
    devices = {job.scenario.device for group in groups for job in group}
    on_gpu = torch.cuda.is_available() and devices != {"cpu"}
    with ray_session(address):
        pool = RayPool(_run_elsewhere, most, on_gpu=on_gpu)
        for job, outcome in _as_they_end(pool, groups, lambda group: attempt(_begin, group)):
            yield job, outcome if isinstance(outcome, Failure) else attempt(_keep, job, outcome)


def _begin(group: Group) -> list[tuple[PreparedRun, Shares, bool]]:
    begun = []
    for job in group:
        prepared = job.prepared()
        with opened(prepared, job.folder, resume=True):
            begun.append((prepared, job.shares, job.report))
    return begun


def _run_elsewhere(runs: list[tuple[PreparedRun, Shares, bool]]) -> list[Files | Failure]:
    def files_of_run(
        prepared: PreparedRun, folder: Path, reuse: Reuse | None, report: bool
    ) -> Files:
        write_atomically(folder / "scenario.yaml", dump_scenario(prepared.scenario))
        started = time.monotonic()
        carry_out(prepared, folder, in_process, None, report=report, started=started, reuse=reuse)
        paths = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}

    with tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
        reuse = reuse_among([shares for _, shares, _ in runs], Path(scratch) / "controls")
        return [
            attempt(files_of_run, prepared, Path(scratch) / str(number), reuse, report)
            for number, (prepared, _, report) in enumerate(runs)
        ]


def _keep(job: Job, files: Files) -> None:
    """The files that mark a run as finished are written last."""
    last = {"results.json": 1, "report.html": 2}
    with run_folder.locked(job.folder):
        for old in job.folder.glob("tensorboard/events.out.tfevents.*"):
            old.unlink()
        for name in sorted(files, key=lambda name: last.get(name, 0)):
            write_atomically(job.folder / name, files[name])
        run_folder.tidy(job.folder)
