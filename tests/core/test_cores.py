import os
import signal
from contextlib import closing

import pytest

from fedpriv.cores import ProcessPool, available_cores, limited_to, parallel_map
from fedpriv.errors import InputError, RunError


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_container_gets_the_workers_of_its_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.delenv("FEDPRIV_WORKERS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path) == cores


def test_a_bad_worker_count_is_named(monkeypatch):
    monkeypatch.setenv("FEDPRIV_WORKERS", "many")
    with pytest.raises(InputError, match="FEDPRIV_WORKERS"):
        available_cores()


def test_results_come_in_order_from_several_processes():
    with limited_to(3):
        results = parallel_map(lambda item: (item * item, os.getpid()), range(40))
    assert [square for square, _ in results] == [item * item for item in range(40)]
    assert len({process for _, process in results} - {os.getpid()}) == 3


def test_an_error_in_a_worker_reaches_the_caller():
    with limited_to(2), pytest.raises(RunError, match="ZeroDivisionError"):
        parallel_map(lambda item: 1 / item, [1, 0])


def test_work_is_redone_when_its_worker_dies(tmp_path):
    def fragile(item):
        if item == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    with closing(ProcessPool(fragile, 2)) as pool:
        assert list(pool.map(range(8))) == list(range(8))
    assert (tmp_path / "died").exists()


def test_work_that_always_kills_its_worker_ends_the_run():
    pool = ProcessPool(lambda _: os.kill(os.getpid(), signal.SIGKILL), 2)
    with closing(pool), pytest.raises(RunError, match="worker died"):
        list(pool.map(range(2)))


def test_only_a_few_items_are_taken_ahead():
    taken = []
    with closing(ProcessPool(abs, 2)) as pool:
        for done in pool.map(taken.append(item) or item for item in range(100)):
            assert len(taken) <= done + 9
