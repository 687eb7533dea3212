"""BLT matrices, against published vectors and dense linear algebra."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy.linalg import toeplitz

from fedpriv.accounting import AccountingError, Blt, CorrelatedEvent, Ledger, fit_blt

GBOARD = Blt(
    decay=(0.9999999999921251, 0.9944453083640997, 0.8985923474607591, 0.4912001418098778),
    scale=(0.0070314825502323835, 0.10613806907600574, 0.1898159060327625, 0.1966594748073734),
)


def matrix(blt, rounds):
    pairs = list(zip(blt.decay, blt.scale, strict=True))
    column = [1.0] + [sum(s * d ** (t - 1) for d, s in pairs) for t in range(1, rounds)]
    return np.tril(toeplitz(column))


def noise_of(blt, fresh):
    buffers, rows = np.zeros((len(blt.decay), fresh.shape[1])), []
    for row in fresh:
        noise, buffers = blt.correlate(row, buffers)
        rows.append(noise)
    return np.array(rows)


def final_error(blt, rounds, separation):
    response = noise_of(blt, np.eye(rounds, 1))
    return blt.sensitivity(rounds, separation) * np.linalg.norm(response.cumsum())


def ledger_of(event, rounds, turns=(), delta=1e-5, **options):
    ledger = Ledger(records=[1, 1], delta=delta, accountant="prv", **options)
    for number in turns:
        ledger.book(0, [], round_number=number)
    ledger.book_server([event], rounds)
    return ledger


@pytest.mark.parametrize(
    ("rounds", "separation", "squared"),
    [(100, 50, 6.344531723), (100, 10, 82.583076217), (2000, 400, 21.194771861)],
)
def test_published_sensitivities(rounds, separation, squared):
    assert GBOARD.sensitivity(rounds, separation) ** 2 == pytest.approx(squared, abs=1e-8)


def test_the_buffers_apply_the_inverse_matrix():
    response = noise_of(GBOARD, np.eye(30))
    assert response[:4, 0] == pytest.approx([1, -0.49964493, -0.13010121, -0.05797082], abs=1e-8)
    assert response == pytest.approx(np.linalg.inv(matrix(GBOARD, 30)), abs=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_no_pattern_of_turns_exceeds_the_sensitivity(seed):
    rng = np.random.default_rng(seed)
    rounds, separation = int(rng.integers(1, 11)), int(rng.integers(1, 6))
    blt = Blt(tuple(rng.random(3)), tuple(rng.dirichlet(np.ones(4))[:3]))
    columns = matrix(blt, rounds)
    worst = max(
        np.linalg.norm(columns[:, turns].sum(axis=1))
        for count in range(1, rounds + 1)
        for turns in combinations(range(rounds), count)
        if all(later - earlier >= separation for earlier, later in pairwise(turns))
    )
    assert blt.sensitivity(rounds, separation) == pytest.approx(worst, rel=1e-12)


@pytest.mark.parametrize(
    ("decay", "scale"),
    [([1.1], [0.1]), ([-0.5], [0.1]), ([0.5], [-0.1]), ([0.9, 0.5], [0.6, 0.6]), ([0.5], [])],
)
def test_coefficients_that_rise_or_turn_negative_are_refused(decay, scale):
    with pytest.raises(AccountingError):
        Blt(decay, scale)


@pytest.mark.parametrize(("rho", "epsilon"), [(0.15, 3.42), (0.0144, 0.994)])
def test_gboards_published_epsilons(rho, epsilon):
    noise = (21.194771861 / (2 * rho)) ** 0.5
    event = CorrelatedEvent(
        noise_multiplier=noise, min_separation=400, decay=GBOARD.decay, scale=GBOARD.scale
    )
    proved = ledger_of(event, 2000, delta=1e-10).guarantee("participant", "public")
    assert (proved.epsilon, proved.adjacency) == (pytest.approx(epsilon, rel=0.003), "zero_out")


def test_a_fit_is_repeatable_and_as_good_as_the_published_one():
    fitted = fit_blt(2000, 400)
    assert fitted == fit_blt.__wrapped__(2000, 400)
    assert final_error(fitted, 2000, 400) < 1.001 * final_error(GBOARD, 2000, 400)
    assert final_error(fit_blt(100, 10), 100, 10) < 0.9 * final_error(GBOARD, 100, 10)


@pytest.mark.parametrize(("rounds", "separation"), [(1, 1), (2, 1), (2, 5), (9, 1), (7, 3)])
def test_a_fit_is_never_worse_than_independent_noise(rounds, separation):
    errors = [final_error(blt, rounds, separation) for blt in (fit_blt(rounds, separation), Blt())]
    assert errors[0] <= errors[1]


def test_the_ledger_goes_by_the_separation_that_was_booked():
    def epsilon(declared, turns):
        event = CorrelatedEvent(
            noise_multiplier=5, min_separation=declared, decay=(0.9,), scale=(0.4,)
        )
        return ledger_of(event, 12, turns).guarantee("participant", "public").epsilon

    assert epsilon(4, [1, 5, 9]) == epsilon(4, [])
    assert epsilon(4, [1, 5, 7]) == epsilon(2, []) > epsilon(4, [])


def test_a_run_that_changes_its_matrix_or_skips_a_round_proves_nothing():
    event = CorrelatedEvent(noise_multiplier=5, min_separation=2, decay=(0.9,), scale=(0.4,))
    for other in ([CorrelatedEvent(noise_multiplier=5, min_separation=2)], []):
        ledger = ledger_of(event, 6)
        ledger.book_server(other)
        assert ledger.guarantee("participant", "public").epsilon is None


def test_a_record_replaces_one_clients_updates_and_a_person_several():
    def epsilon(unit, noise):
        event = CorrelatedEvent(noise_multiplier=noise, min_separation=3, decay=(1,), scale=(0.2,))
        ledger = ledger_of(event, 9, people={((0, 1), (1, 1)): 1})
        assert ledger.guarantee(unit, "server").epsilon is None
        return ledger.guarantee(unit, "public").epsilon

    assert epsilon("record", 8) == epsilon("participant", 4)
    assert epsilon("person", 8) == epsilon("participant", 2)
