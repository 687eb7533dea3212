"""An attack that reads only each window's means gets the same from sums as from every upload."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedpriv import load_scenario
from fedpriv.cores import limited_to
from fedpriv.experiments.from_scenario import prepare
from fedpriv.federation.transport.transports import in_process
from fedpriv.mechanisms import Upload
from fedpriv.recording import Capture, RecordedRun
from fedpriv.recording.checkpoint import Checkpoint
from fedpriv.recording.plan import RecordingPlan
from fedpriv.recording.sums import WindowSums
from fedpriv.recording.windows import MeanSightings, Receipt, Window
from fedpriv.streams import Streams
from fedpriv.threat import Sighting, Threat, Watch, observed_updates

ROUNDS, WINDOWS = 23, 2
WINDOWED, SINGLE = Watch(uploads="victim", windows=WINDOWS), Watch(uploads="victim")
CASES = {
    "fedavg": {},
    "sampled": {"strategy": {"name": "fedadam", "fraction": 0.75, "dropout": 0.1}},
    "sums": {"privacy": {"secure_aggregation": True}},
    "partial": {
        "strategy": {"name": "dssgd", "schedule": "async", "download_fraction": 0.5},
        "privacy": {"selective": {"upload_fraction": 0.4}},
    },
}


@pytest.fixture
def build(small):
    def experiment(**sections):
        scenario = small(rounds=ROUNDS, training={"steps": 1}, **sections)
        return prepare(load_scenario(scenario)).experiment

    return experiment


def setting(experiment, victim):
    return replace(experiment.setting(), observer="server", victim=victim)


def recorded_run(experiment, folder, *watched):
    captures = [Capture.of(setting(experiment, victim), watch) for victim, watch in watched]
    return RecordedRun(experiment, captures, folder)


def record(experiment, folder, *watched):
    with limited_to(1):
        return recorded_run(experiment, folder, *watched).train(in_process, lambda _: None)


def updates(recording, victim, watch):
    view = recording.view(setting(recording.experiment, victim), watch, Streams.from_seed(0))
    return [
        (u.round, u.contributors, np.stack([u.start, u.change])) for u in observed_updates(view)
    ]


def window_sums(found):
    sums = np.zeros((WINDOWS, *found[0][2].shape), dtype=np.float32)
    for number, _, vectors in found:
        sums[(number - 1) * WINDOWS // ROUNDS] += vectors
    return sums


def stored(folder):
    return {path.name: path.stat().st_size for path in (folder / "tapes").iterdir()}


@pytest.mark.parametrize("case", CASES)
def test_the_windows_add_up_to_the_single_uploads_to_the_last_bit(build, tmp_path, case):
    experiment = build(**CASES[case])
    summed = record(experiment, tmp_path / "a", (1, WINDOWED), (2, WINDOWED))
    whole = record(experiment, tmp_path / "b", (1, WINDOWED), (1, SINGLE))
    assert stored(tmp_path / "a") == {"window-sums": 2 * WINDOWS * 8 * experiment.network.size}
    assert stored(tmp_path / "b").keys() == {"server"}

    means, single = updates(summed, 1, WINDOWED), updates(whole, 1, SINGLE)
    assert [each[:2] for each in means] == [each[:2] for each in single]
    np.testing.assert_array_equal(window_sums(means), window_sums(single))
    np.testing.assert_equal(updates(whole, 1, WINDOWED), means)


def test_another_attack_on_the_first_rounds_keeps_only_those(build, tmp_path):
    experiment, early = build(), replace(SINGLE, rounds=frozenset({1, 2}))
    both = record(experiment, tmp_path / "a", (1, WINDOWED), (1, early))
    assert stored(tmp_path / "a")["server"] == 2 * 8 * experiment.network.size
    whole = record(experiment, tmp_path / "b", (1, SINGLE))
    np.testing.assert_equal(updates(both, 1, early), updates(whole, 1, SINGLE)[:2])
    np.testing.assert_equal(updates(both, 1, WINDOWED), updates(whole, 1, WINDOWED))


def test_single_uploads_are_kept_where_that_is_smaller(build, tmp_path):
    """All victims share each round's secure sum, while each would have windows of its own."""
    watch = replace(WINDOWED, windows=8)
    record(build(**CASES["sums"]), tmp_path, *[(victim, watch) for victim in range(4)])
    assert stored(tmp_path).keys() == {"server"}


def test_under_a_transform_the_attack_gets_every_upload(build, code, tmp_path):
    factory = code("halve", "def halve():\n    return lambda update: update / 2")
    recording = record(build(privacy={"transform": {"factory": factory}}), tmp_path, (1, WINDOWED))
    np.testing.assert_equal(updates(recording, 1, WINDOWED), updates(recording, 1, SINGLE))
    assert len(updates(recording, 1, SINGLE)) == ROUNDS


@pytest.mark.parametrize(("saved", "stopped"), [(3, 8), (9, 15), (12, 13), (22, 23)])
def test_rounds_after_the_checkpoint_leave_its_sums_alone(
    build, tmp_path, monkeypatch, caplog, saved, stopped
):
    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
    experiment, watched = build(**CASES["sampled"]), [(victim, WINDOWED) for victim in range(4)]
    first, second = (recorded_run(experiment, tmp_path / "a", *watched) for _ in range(2))
    checkpoint = Checkpoint(tmp_path / "state", first)

    def after_round(_):
        if first.server.round == stopped:
            raise KeyboardInterrupt
        if first.server.round <= saved:
            checkpoint.save_if_due([])

    with limited_to(1):
        with pytest.raises(KeyboardInterrupt):
            first.train(in_process, after_round)
        Checkpoint(tmp_path / "state", second).restore()
        assert (second.server.round, caplog.text) == (saved, "")
        resumed = second.train(in_process, lambda _: None)
    unbroken = record(experiment, tmp_path / "b", *watched)
    assert "window-sums" in stored(tmp_path / "a")
    for each in watched:
        np.testing.assert_equal(updates(resumed, *each), updates(unbroken, *each))


def test_a_checkpoint_that_logged_every_upload_goes_on_that_way(build, tmp_path, monkeypatch):
    """As those do that were written before sums were kept."""
    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
    experiment, watched = build(), (1, WINDOWED)
    with monkeypatch.context() as patch:
        patch.setattr(RecordingPlan, "summed", ())
        first = recorded_run(experiment, tmp_path / "a", watched)
    second = recorded_run(experiment, tmp_path / "a", watched)
    checkpoint = Checkpoint(tmp_path / "state", first)
    with limited_to(1):
        first.train(in_process, lambda _: first.server.round == 7 and checkpoint.save_if_due([]))
        Checkpoint(tmp_path / "state", second).restore()
        assert second.server.round == 7
        resumed = second.train(in_process, lambda _: None)
    unbroken = record(experiment, tmp_path / "b", watched)
    assert (*stored(tmp_path / "a"), *stored(tmp_path / "b")) == ("server", "window-sums")
    np.testing.assert_equal(updates(resumed, *watched), updates(unbroken, *watched))


def test_memory_does_not_grow_with_the_victims(tmp_path):
    victims, model = tuple(range(100)), np.ones(20_000, dtype=np.float32)
    captures = [
        Capture(threat=Threat(server=True), revealed="upload", victim=victim, watch=WINDOWED)
        for victim in victims
    ]
    sums, vector = WindowSums(tmp_path / "sums", captures, model, 4), Upload.whole(model)
    tracemalloc.start()
    try:
        for number in range(1, 5):
            sums.add(Sighting(round=number, kind="download", clients=victims, vector=vector))
            for victim in victims:
                sums.add(Sighting(round=number, kind="upload", clients=(victim,), vector=vector))
        windows = sums.read()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 15 * model.nbytes  # the sums themselves are 400 models
    assert (windows[captures[-1]][1].sums() == 2).all()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(turns=st.integers(1, 300), exponent=st.integers(-44, 30))
def test_a_windows_turns_are_its_mean_and_add_up_exactly(turns, exponent):
    sums = (np.random.default_rng(turns).normal(size=(2, 500)) * 10.0**exponent).astype(np.float32)
    seen = MeanSightings([Window([Receipt(1, "upload", (0,))] * turns, lambda: sums)])
    total = np.zeros_like(sums)
    for each in seen:
        total[int(each.kind == "upload")] += each.vector.values
    np.testing.assert_array_equal(total, sums)
    np.testing.assert_allclose(seen[-1].vector.values, sums[1] / turns, rtol=0.01, atol=1e-42)
