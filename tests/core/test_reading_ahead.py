"""Data that a command begins to read while it is still importing."""

import threading

import pytest

from fedpriv import InputError, load_scenario
from fedpriv.experiments import reading


def scenario(name, seed=0):
    return load_scenario({"data": {"name": name}, "model": {"name": "logistic"}, "seed": seed})


def test_what_was_read_ahead_is_given_once_and_only_for_the_same_data(monkeypatch):
    def read(wanted):
        return wanted.seed, threading.current_thread() is threading.main_thread()

    monkeypatch.setattr(reading, "_read", read)
    reading.read_ahead(scenario("mnist"))
    given = [reading.dataset_of(scenario("mnist", seed)) for seed in (1, 0, 0)]
    assert given == [(1, True), (0, False), (0, True)]


def test_its_error_is_raised_where_the_data_are_wanted(monkeypatch, tmp_path):
    monkeypatch.setenv("FEDPRIV_DATA", str(tmp_path))
    (tmp_path / "mnist").mkdir()
    (tmp_path / "mnist/train-images-idx3-ubyte").write_bytes(b"no digits")
    reading.read_ahead(scenario("mnist"))
    with pytest.raises(InputError, match=r"data\.name: .* is not the published data"):
        reading.dataset_of(scenario("mnist"))
