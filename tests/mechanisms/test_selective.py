"""The four rules of selective sharing."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fedpriv.accounting import SparseVectorEvent, UnprotectedEvent
from fedpriv.mechanisms import protect
from fedpriv.streams import Streams


@pytest.fixture(scope="module")
def share(make_recipe):
    def run(update, seeds=1, **selective):
        recipe = make_recipe(selective=selective)
        update = np.asarray(update, dtype=np.float32)
        return [protect(update.copy(), recipe, Streams.from_seed(s))[0] for s in range(seeds)]

    return run


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(-4, 4), min_size=2, max_size=40), st.floats(0.01, 0.9))
def test_largest_equals_a_stable_sort(share, values, fraction):
    update = np.array(values, dtype=np.float32)
    (upload,) = share(update, upload_fraction=fraction, bound=3.0)
    top = np.argsort(-np.abs(update), kind="stable")[: max(1, int(fraction * len(update) + 1e-6))]
    assert upload.indices.tolist() == sorted(top[update[top] != 0])
    assert upload.values.tolist() == update[upload.indices].clip(-3, 3).tolist()
    assert upload.nbytes == 8 * len(upload.indices)
    total = np.ones(len(update))
    upload.add_to(total, 0.5)
    assert total.tolist() == (1 + 0.5 * upload.dense()).tolist()


@pytest.mark.parametrize(
    ("rule", "eligible"),
    [({"select": "random"}, 20), ({"select": "threshold", "threshold": 10}, 10)],
)
def test_random_rules_pick_evenly(share, rule, eligible):
    update, trials = np.arange(20, 0, -1) * (-1.0) ** np.arange(20), 1000
    uploads = share(update, trials, upload_fraction=0.25, **rule)
    assert all(len(set(each.indices)) == 5 for each in uploads)
    assert all(np.array_equal(each.values, update[each.indices]) for each in uploads)
    shares = np.mean([each.dense() != 0 for each in uploads], axis=0)
    assert np.abs(shares[:eligible] - 5 / eligible).max() < 5 * math.sqrt(0.25 / trials)
    assert not shares[eligible:].any()


@pytest.mark.parametrize("select", ["largest", "random", "threshold"])
def test_a_zero_update_stays_zero_and_earns_no_guarantee(make_recipe, select):
    recipe = make_recipe(selective={"upload_fraction": 0.5, "select": select})
    upload, (event,) = protect(np.zeros(10, np.float32), recipe, Streams.from_seed(0))
    assert not upload.dense().any()
    assert isinstance(event, UnprotectedEvent)


def sparse_vector(epsilon, fraction, **keys):
    rule = {"select": "sparse_vector", "epsilon_per_parameter": epsilon}
    return {**rule, "upload_fraction": fraction, **keys}


def test_the_sparse_vector_books_its_upload_limit(make_recipe):
    recipe = make_recipe(selective=sparse_vector(1, 0.1))
    update = np.random.default_rng(0).normal(0, 0.001, 105_506).astype(np.float32)
    upload, events = protect(update.copy(), recipe, Streams.from_seed(0))
    assert events == (SparseVectorEvent(epsilon_per_parameter=1, upload_limit=10_550),)
    assert len(upload.values) == 10_550
    assert (np.diff(upload.indices) > 0).all()
    assert not (upload.values == update[upload.indices]).any()


def test_the_sparse_vector_clamps_before_any_noise(share):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], 1000)
    (huge,), (bounded,) = (share(size * signs, **sparse_vector(1, 0.1)) for size in (1e6, 0.001))
    assert np.array_equal(huge.dense(), bounded.dense())


def test_released_values_carry_laplace_noise_of_the_stated_scale(share):
    (upload,) = share(np.full(60_000, 0.5), **sparse_vector(360, 0.5, bound=2.0))
    assert len(upload.values) == 30_000
    assert stats.kstest(upload.values, "laplace", args=(0.5, 18 * 2 / 360)).pvalue > 0.001


def test_the_sparse_vector_picks_as_the_sequential_algorithm_does(share):
    update, bound, threshold, epsilon, trials = [0.0, 0.5, -1.0, 3.0], 1.0, 1.0, 18.0, 6000
    rng = np.random.default_rng(0)

    def sequential():
        picked, bar = [], threshold + rng.laplace(0, 4.5 * bound / epsilon)
        for index in rng.permutation(4):
            size = min(abs(update[index]), bound) + rng.laplace(0, 9 * bound / epsilon)
            if size >= bar and len(picked) < 2:
                picked.append(index)
                bar = threshold + rng.laplace(0, 4.5 * bound / epsilon)
        return tuple(sorted(picked))

    expected = Counter(sequential() for _ in range(trials))
    uploads = share(update, trials, **sparse_vector(epsilon, 0.5, bound=bound, threshold=threshold))
    found = Counter(tuple(each.indices) for each in uploads)
    assert found.keys() == expected.keys()
    table = [[counts[key] for key in expected] for counts in (found, expected)]
    assert stats.chi2_contingency(table).pvalue > 0.001
