"""Participant-level DP, the user's own defence, and how the stages combine."""

import math
import pickle

import cloudpickle
import dp_accounting
import numpy as np
import pytest
from torch import nn

from fedpriv.errors import InputError, RunError
from fedpriv.mechanisms import (
    NonFiniteError,
    Upload,
    admit,
    check_network,
    plan_recipes,
    protect,
    train_locally,
)
from fedpriv.models import Network
from fedpriv.scenario.schema import PrivacyConfig, TrainingConfig
from fedpriv.streams import Streams

SIZE = 100_000
STREAMS = Streams.from_seed(0)
SPARSE_VECTOR = {"upload_fraction": 0.3, "select": "sparse_vector", "epsilon_per_parameter": 2}
DEFENCES = """
import torch
def scale(by): return lambda update: by * update
def jitter(): return lambda update: update + torch.rand_like(update)
def shorten(): return lambda update: update[1:]
def remember():
    seen = []
    return lambda update: seen.append(update) or sum(seen)
"""


@pytest.fixture
def defence(tmp_path):
    (path := tmp_path / "defences.py").write_text(DEFENCES)
    return lambda name, **options: {"factory": f"{path}:{name}", "options": options}


def vector(scale=1.0):
    return scale * np.random.default_rng(0).standard_normal(SIZE, dtype=np.float32)


def norm(values):
    return np.linalg.norm(values.astype(np.float64))


def plan(privacy, **schedule):
    return plan_recipes(TrainingConfig(), PrivacyConfig.model_validate(privacy), **schedule)


@pytest.mark.parametrize("noise_at", ["server", "client"])
@pytest.mark.parametrize("scale", [0, 1e-30, 1e-4, 1, 1e30])
def test_the_update_is_clipped_as_one_vector(make_recipe, noise_at, scale):
    recipe = make_recipe(client_dp={"clip_norm": 3, "noise_multiplier": 0, "noise_at": noise_at})
    update = vector(scale)
    upload, _ = protect(update.copy(), recipe, STREAMS)
    assert norm(upload.values) <= 3
    np.testing.assert_allclose(upload.values, update * (3 / max(norm(update), 3)), rtol=1e-5)


def test_noise_at_the_client_has_the_booked_scale(make_recipe):
    recipe = make_recipe(client_dp={"clip_norm": 4, "noise_multiplier": 1.5, "noise_at": "client"})
    upload, (event,) = protect(vector(0), recipe, STREAMS.child(0))
    assert (event.noise_multiplier, event.sensitivity, event.sample_rate) == (1.5, 2, 1)
    assert upload.values.std() == pytest.approx(6, rel=5 / math.sqrt(2 * SIZE))
    twin, _ = protect(vector(0), recipe, STREAMS.child(1))
    assert abs(np.corrcoef(upload.values, twin.values)[0, 1]) < 5 / math.sqrt(SIZE)


def test_the_server_noises_once_and_divides_by_the_expected_cohort():
    privacy = {"client_dp": {"clip_norm": 4, "noise_multiplier": 1.5}}
    recipes = plan(privacy, sizes=[9] * 25, rounds_taken=[0] * 25, rounds=3, fraction=0.1)
    total = np.full(SIZE, 5, np.float32)
    mean, (event,) = recipes.server.noised_mean(total, STREAMS)
    assert (event.noise_multiplier, event.sensitivity, event.sample_rate) == (1.5, 1, 0.1)
    assert mean.mean() == pytest.approx(5 / 2.5, abs=5 * 2.4 / math.sqrt(SIZE))
    assert mean.std() == pytest.approx(6 / 2.5, rel=5 / math.sqrt(2 * SIZE))
    assert (total == 5).all()
    assert not protect(vector(0), recipes.clients[0], STREAMS)[0].values.any()


def test_no_stage_or_attacker_gets_past_the_servers_clip(make_recipe, defence):
    recipe = make_recipe(
        client_dp={"clip_norm": 2, "noise_multiplier": 1},
        selective={"upload_fraction": 0.1},
        transform=defence("scale", by=1000),
    )
    upload, _ = protect(vector(1e-3), recipe, STREAMS)
    assert len(upload.indices) == SIZE // 10
    assert 1.999 < norm(upload.dense()) <= 2
    assert 1.999 < norm(admit(Upload(vector(50), None, SIZE), recipe).values) <= 2


@pytest.mark.parametrize("indices", [[1, 1], [2, 1], [-1, 0], [0, 9], [0], None])
def test_a_malformed_upload_is_refused(make_recipe, indices):
    upload = Upload(np.ones(2, np.float32), indices and np.array(indices, np.int32), 9)
    with pytest.raises(RunError, match="one value for each coordinate"):
        admit(upload, make_recipe())


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize(
    "privacy",
    [
        {},
        {"selective": SPARSE_VECTOR},
        {"selective": {"upload_fraction": 0.001, "select": "random"}},
        {"client_dp": {"noise_multiplier": 1}},
        {"client_dp": {"noise_multiplier": 1, "noise_at": "client"}},
    ],
)
def test_a_non_finite_update_never_leaves(make_recipe, privacy, value):
    update, recipe = vector(), make_recipe(**privacy)
    update[-1] = value
    with pytest.raises(NonFiniteError):
        admit(Upload(update, None, SIZE), recipe)
    with pytest.raises(NonFiniteError):
        protect(update, recipe, STREAMS)


def test_selection_sees_only_the_noised_update(make_recipe):
    recipe = make_recipe(
        client_dp={"noise_multiplier": 1, "noise_at": "client"}, selective={"upload_fraction": 0.01}
    )
    update = vector(0)
    update[:1000] = 1
    upload, _ = protect(update, recipe, STREAMS)
    assert np.count_nonzero(upload.indices < 1000) < 30  # 10 by chance; 1,000 if picked before


@pytest.mark.parametrize("dp_sgd", [None, {"noise_multiplier": 0.7, "clipping": "batch"}])
@pytest.mark.parametrize("selective", [None, {"upload_fraction": 0.3}, SPARSE_VECTOR])
@pytest.mark.parametrize("noise_at", [None, "server", "client"])
def test_emitted_events_equal_planned_ones(
    make_recipe, make_records, defence, dp_sgd, selective, noise_at
):
    recipe = make_recipe(
        {"batch_size": 3, "epochs": 2},
        dp_sgd=dp_sgd,
        selective=selective,
        client_dp=noise_at and {"noise_multiplier": 2, "noise_at": noise_at},
        transform=defence("jitter"),
    )
    recipe = pickle.loads(cloudpickle.dumps(recipe))
    network = Network(nn.Linear(9, 2), (9,), 2)
    start, records = network.weights.numpy().copy(), make_records(network, 10)
    update, trained = train_locally(network, start, records, recipe, STREAMS)
    _, protected = protect(update, recipe, STREAMS)
    assert trained + protected == recipe.planned_events(10, 20)
    assert len(trained + protected) == 1 + bool(dp_sgd) + bool(selective) + (noise_at == "client")


def test_a_defence_is_seeded_and_remembers_nothing(make_recipe, defence):
    recipe = make_recipe(transform=defence("jitter"))
    first, again, other = (protect(vector(), recipe, STREAMS.child(n))[0] for n in (0, 0, 1))
    assert np.array_equal(first.values, again.values)
    assert not np.array_equal(first.values, other.values)
    recipe = make_recipe(transform=defence("remember"))
    for _ in range(2):
        assert np.array_equal(protect(vector(), recipe, STREAMS)[0].dense(), vector())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("scale", {"bye": 1}, "raised TypeError"),
        ("scale", {"by": math.inf}, "NaN or infinite"),
        ("shorten", {}, r"returned the shape \(19,\)"),
    ],
)
def test_a_bad_defence_is_refused(make_recipe, defence, name, options, message):
    recipe = make_recipe(transform=defence(name, **options))
    with pytest.raises(InputError, match=f"privacy.transform: .*{message}"):
        check_network(Network(nn.Linear(9, 2), (9,), 2), recipe)


def spent(event, rounds):
    """An event's ε over so many rounds, by Google's accountant."""
    step = dp_accounting.GaussianDpEvent(event.noise_multiplier / event.sensitivity)
    if event.sample_rate < 1:
        step = dp_accounting.PoissonSampledDpEvent(event.sample_rate, step)
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    return accountant.compose(step, event.steps * rounds).get_epsilon(1e-5)


@pytest.mark.parametrize(
    "privacy",
    [
        {"dp_sgd": {"target_epsilon": 2}},
        {"dp_sgd": {"target_epsilon": 2, "clipping": "batch"}},
        {"client_dp": {"target_epsilon": 2, "noise_at": "client"}},
    ],
)
def test_each_client_meets_the_target_over_its_own_rounds(privacy):
    sizes, taken = [50, 50, 1000, 50], [4, 4, 2, 0]
    recipes = plan(privacy, sizes=sizes, rounds_taken=taken, rounds=4, fraction=0.5)
    assert recipes.clients[0] is recipes.clients[1]
    for client in (0, 2):
        (event,) = recipes.clients[client].planned_events(sizes[client], 10)
        assert 1.9 < spent(event, taken[client]) <= 2.002


def test_the_server_meets_the_target_over_all_rounds():
    privacy = {"client_dp": {"target_epsilon": 2}}
    recipes = plan(privacy, sizes=[9, 9], rounds_taken=[1, 3], rounds=20, fraction=0.1)
    assert 1.9 < spent(*recipes.server.planned_events(), 20) <= 2.002
