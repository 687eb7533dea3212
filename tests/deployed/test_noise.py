"""The noise that reaches the model is the noise that the ledger books."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import toeplitz

from fedpriv.accounting import events_from_json
from fedpriv.federation.transport.grids import PoolGrid
from fedpriv.mechanisms import Upload
from fedpriv.mechanisms.aggregators import CLIP_NORM
from fedpriv.streams import Streams
from fedpriv.threat import Dispatch, Threat

# With no training, each of the 12,003 parameters is one sample of the noise.
IDLE = {"model": {"name": "mlp", "hidden": [1000]}, "training": {"learning_rate": 0}, "rounds": 6}
APART = {"fraction": 0.25, "min_separation": 3}
KINDS = {
    "server": ({}, {"fraction": 0.5}),
    "correlated": ({"correlated": {"decay": [0.9], "scale": [0.5]}}, APART),
    "distributed": ({"noise_at": "distributed"}, {"fraction": 0.5}),
}
STREAMS = Streams.from_seed(0)


def assert_white(rows):
    """Unit variances and no covariance, to five standard errors."""
    samples = rows.shape[1]
    assert np.abs(rows @ rows.T / samples - np.eye(len(rows))).max() < 5 * np.sqrt(2 / samples)


def clip_norms(results, first):
    return np.array([first, *(each.clip_norm or first for each in results.rounds[:-1])])


def update_multiplier(booked, adaptive):
    return (booked**-2 - (2 * adaptive["count_noise"]) ** -2) ** -0.5 if adaptive else booked


@pytest.mark.parametrize("adaptive", [False, {"count_noise": 1.25, "learning_rate": 1}])
@pytest.mark.parametrize("correlated", [True, False])
def test_noise_on_a_schedule_has_the_booked_covariance(watched, devices, correlated, adaptive):
    keys = {"clip_norm": 0.3, "correlated": correlated, "adaptive": adaptive}
    results, changes, ledger = watched(devices(keys, strategy=APART, **IDLE))
    (event,) = events_from_json(*ledger.state()["server"])
    assert bool(event.decay) == correlated
    later = [np.dot(event.scale, np.power(event.decay, age)) for age in range(5)]
    deviations = clip_norms(results, 0.3) * update_multiplier(event.noise_multiplier, adaptive)
    assert_white(np.tril(toeplitz([1, *later])) @ (5 * changes / deviations[:, None]))


@pytest.mark.parametrize("adaptive", [False, {"count_noise": 1.25, "learning_rate": 1}])
def test_shares_add_up_to_the_noise_of_the_clients_that_came(watched, devices, adaptive):
    keys = {"clip_norm": 0.3, "noise_at": "distributed", "adaptive": adaptive}
    strategy = {"fraction": 0.5, "dropout": 0.3}
    results, changes, _ = watched(devices(keys, strategy=strategy, **IDLE))
    came = np.array([each.clients for each in results.rounds])
    assert 0 < came.min() < came.max()
    deviations = clip_norms(results, 0.3) * update_multiplier(2, adaptive) * np.sqrt(came / 10)
    assert_white(10 * changes / deviations[:, None])


def test_noise_at_the_server_follows_the_clip_norm(watched, devices):
    adaptive = {"count_noise": 1.25, "learning_rate": 1}
    scenario = devices({"adaptive": adaptive}, strategy={"fraction": 0.5}, **IDLE)
    results, changes, _ = watched(scenario)
    norms = clip_norms(results, 1.0)
    assert norms[-1] < 0.5
    assert_white(10 * changes / (norms * update_multiplier(2, adaptive))[:, None])


def test_a_cohort_that_is_too_short_releases_nothing(watched, devices):
    keys = {"noise_at": "distributed", "max_dropout": 0.25, "adaptive": {"quantile": 0.9}}
    results, changes, _ = watched(devices(keys, strategy={"dropout": 0.3}, rounds=10))
    came = np.array([each.clients for each in results.rounds])
    assert came.min() == 0 and came[came > 0].min() >= 15
    assert any(f"{sum(came == 0)} of 10 rounds are called off" in w for w in results.warnings)
    assert (changes.any(axis=1) == (came > 0)).all()
    assert (
        (np.diff([*clip_norms(results, 1), results.rounds[-1].clip_norm]) != 0) == (came > 0)
    ).all()


@pytest.mark.parametrize("kind", KINDS)
def test_the_count_gets_the_noise_that_the_multiplier_leaves(experiment, devices, kind):
    keys, strategy = KINDS[kind]
    aggregator = experiment(
        devices(
            keys | {"adaptive": True}, clients=4 if kind == "distributed" else 20, strategy=strategy
        )
    ).aggregator
    cohort, draws = int(aggregator.expected_cohort), 200
    within = Upload.whole(np.zeros(2, dtype=np.float32))

    def two_rounds(streams):
        state, noises = {}, []
        for number in range(2):
            announced, own = aggregator.announce(state), streams.child(number)
            uploads = [
                aggregator.prepare(within, announced, own.child(c))[0] for c in range(cohort)
            ]
            state = aggregator.adapt(sum(each.count for each in uploads), cohort, state, own)
            step = np.log(aggregator.announce(state)[CLIP_NORM] / announced[CLIP_NORM])
            noises.append(-step / 0.2 * cohort - cohort / 2)
        return noises

    first, second = np.transpose([two_rounds(STREAMS.child(draw)) for draw in range(draws)])
    count_noise = 0.5 / np.sqrt(2**-2 - aggregator.update_multiplier**-2)
    taken_back = 0.5 * (kind == "correlated")
    rows = np.array([first, second + taken_back * first]) / count_noise
    assert np.abs(rows @ rows.T / draws - np.eye(2)).max() < 3.5 * np.sqrt(2 / draws)


@pytest.mark.parametrize("kind", ["server", "correlated"])
def test_the_server_bounds_any_upload_and_any_count(experiment, devices, kind):
    keys, strategy = KINDS[kind]
    aggregator = experiment(devices(keys | {"adaptive": True}, strategy=strategy)).aggregator
    announced = aggregator.announce({CLIP_NORM: np.array(0.01)})
    admitted = aggregator.admit(Upload.whole(np.ones(9, dtype=np.float32)), announced)
    assert 0.0099 < admitted.norm() <= 0.01
    assert [aggregator.admit_count(each) for each in (-40.0, 0.2, 40.0)] == [-0.5, 0.2, 0.5]


def test_a_client_clips_before_its_share_and_leaves_its_update_alone(experiment, devices):
    aggregator = experiment(devices({"noise_at": "distributed", "clip_norm": 0.5})).aggregator
    small, large = np.full(4, 0.1, dtype=np.float32), np.full(4, 100, dtype=np.float32)
    sent = [
        aggregator.prepare(Upload.whole(each), {}, STREAMS)[0].values for each in (small, large)
    ]
    assert sent[1] - sent[0] == pytest.approx(np.full(4, 0.25 - 0.1), abs=1e-5)
    assert (small == np.float32(0.1)).all()


@pytest.mark.parametrize(
    "kind",
    [
        "correlated",
        *(pytest.param(each, marks=pytest.mark.statistical) for each in ("server", "distributed")),
    ],
)
@pytest.mark.parametrize(("start", "quantile"), [(300, 0.5), (0.003, 0.5), (1, 0.8)])
def test_the_clip_norm_finds_the_quantile(experiment, devices, kind, start, quantile):
    keys, strategy = KINDS[kind]
    adaptive = {"quantile": quantile, "learning_rate": 0.4}
    keys = keys | {"clip_norm": start, "noise_multiplier": 0.5, "adaptive": adaptive}
    built = experiment(devices(keys, clients=80, strategy=strategy | {"dropout": 0.25}, rounds=70))
    aggregator, state, found = built.aggregator, {}, []
    norms = np.random.default_rng(0).permutation(np.geomspace(0.3, 3, 80))
    for number in range(1, 71):
        announced, streams = aggregator.announce(state), STREAMS.child(number)
        counts = [
            aggregator.prepare(Upload.whole(norms[[c]].astype("f4")), announced, streams.child(c))[
                0
            ].count
            for c in built.schedule.cohort(number)
        ]
        state = aggregator.adapt(sum(counts), len(counts), state, streams)
        found.append(aggregator.announce(state)[CLIP_NORM])
    assert np.mean(found[-20:]) == pytest.approx(np.quantile(norms, quantile), rel=0.15)


@pytest.mark.parametrize("start", [20, 0.002])
def test_a_run_finds_the_median_of_its_real_updates(experiment, devices, start):
    keys = {"clip_norm": start, "noise_multiplier": 0, "adaptive": {"learning_rate": 0.6}}
    built = experiment(devices(keys, rounds=30))
    sizes = np.geomspace(0.1, 0.4, 20)
    spikes = [Upload(np.float32([each]), np.int32([0]), built.network.size) for each in sizes]
    built = replace(built, fixed_updates=dict(enumerate(spikes)))
    server = built.server()
    server.run(PoolGrid(built.worker(), None, None))
    assert server.aggregator_state[CLIP_NORM] == pytest.approx(0.2, rel=0.1)


def test_a_malicious_server_gets_no_sum_with_fewer_shares_than_are_assured(experiment, devices):
    keys = {"noise_at": "distributed", "max_dropout": 0.25}
    built, responses = experiment(devices(keys, strategy={"dropout": 0.25}, rounds=12)), []
    everyone = Dispatch(models=dict.fromkeys(range(20), built.initial))
    adversary = SimpleNamespace(dispatch=lambda _: everyone, receive=responses.append)
    built = replace(built, threat=Threat(server=True, server_adversary=adversary, streams=STREAMS))
    built.server().run(PoolGrid(built.worker(), None, None))
    summed = [len(seen.clients) for each in responses for seen in each.sightings]
    assert min(summed) >= built.aggregator.planned_client_events()[0].assured == 15
    assert sum(each.refusal is not None for each in responses) == 12 - len(summed) > 0
