"""Each row of the table of guarantees, their combinations, and the ledger's warnings."""

import json
import math

import numpy as np
import pytest
from dp_accounting import NeighboringRelation
from dp_accounting.pld import privacy_loss_distribution as reference
from scipy.stats import binom

from fedpriv.accounting import (
    AccountingError,
    GaussianEvent,
    Ledger,
    SparseVectorEvent,
    UnprotectedEvent,
    events_from_json,
    events_to_json,
)
from fedpriv.accounting.accountants import account
from fedpriv.accounting.declarations import DP_SGD
from fedpriv.accounting.pairs import Step, compose
from fedpriv.accounting.people import most_exposed
from fedpriv.accounting.proofs import Proof, worst_bound, worst_curve

DELTA = 1e-5
GRID = {"value_discretization_interval": 2e-3}
OBSERVERS = ("server", "participant", "public")
TOP_K = UnprotectedEvent(reason="top-k picks by the data and adds no noise")
SPARSE = SparseVectorEvent(epsilon_per_parameter=1, upload_limit=10_550)


def dp_sgd(noise=1.0, rate=0.1, steps=10, sensitivity=1.0):
    return GaussianEvent(
        mechanism="dp_sgd",
        noise_multiplier=noise,
        sample_rate=rate,
        steps=steps,
        sensitivity=sensitivity,
    )


def at_client(noise):
    return GaussianEvent(mechanism="client_dp_client", noise_multiplier=noise, sensitivity=2)


def at_server(noise, rate):
    return GaussianEvent(mechanism="client_dp_server", noise_multiplier=noise, sample_rate=rate)


def ledger_of(*clients, rounds=10, server=(), **options):
    """A ledger in which each client emitted its events in each of the rounds."""
    settings = {"records": [100] * len(clients), "delta": DELTA, "accountant": "prv"}
    ledger = Ledger(**settings | options)
    for client, events in enumerate(clients):
        ledger.book(client, events, rounds)
    ledger.book_server(server, rounds)
    return ledger


def epsilons(ledger, unit):
    return [ledger.guarantee(unit, observer).epsilon for observer in OBSERVERS]


def gaussian(noise, rate, steps, **options):
    step = reference.from_gaussian_mechanism(noise, sampling_prob=rate, **GRID, **options)
    return step.self_compose(steps)


def mixture(noise, rate, steps, records):
    counts = list(range(records + 1))
    weights = binom.pmf(counts, records, rate).tolist()
    step = reference.from_mixture_gaussian_mechanism(
        noise, counts, weights, value_discretization_interval=2e-2
    )
    return step.self_compose(steps)


def like(distribution):
    return pytest.approx(distribution.get_epsilon_for_delta(DELTA), rel=4e-3)


def test_dp_sgd_composes_over_rounds_and_protects_only_records():
    once, often = ledger_of([dp_sgd()], rounds=1), ledger_of([dp_sgd()], rounds=1)
    for _ in range(9):
        often.book(0, [dp_sgd()])
    assert epsilons(once, "record") == [like(gaussian(1, 0.1, 10))] * 3
    assert epsilons(often, "record") == [like(gaussian(1, 0.1, 100))] * 3
    assert often.guarantee("record", "server").adjacency == "add_remove"
    assert epsilons(often, "participant") == [None] * 3
    assert "one record" in often.guarantee("participant", "public").reason
    assert often.spent() == {"record": epsilons(often, "record")[0]}
    assert often.curve("participant", "public") is None


def test_unequal_clients_each_have_their_own_epsilon_and_the_run_has_the_largest():
    small, large = dp_sgd(rate=32 / 50, steps=2), dp_sgd(rate=32 / 5000, steps=157)
    ledger = ledger_of([small], [large], records=[50, 5000])
    first, second = ledger.clients()
    assert (first.records, first.rounds, first.steps, first.sample_rate) == (50, 10, 20, 0.64)
    assert first.epsilon == like(gaussian(1, 0.64, 20))
    finer = reference.from_gaussian_mechanism(
        1, sampling_prob=32 / 5000, value_discretization_interval=5e-4
    )
    assert second.epsilon == like(finer.self_compose(1570))
    assert epsilons(ledger, "record") == [first.epsilon] * 3


def test_the_worst_of_many_clients_is_found():
    ledger = ledger_of(*([dp_sgd(noise=1 + abs(i - 7) / 50)] for i in range(20)))
    worst = max(ledger.clients(), key=lambda client: client.epsilon)
    assert worst.id == 7
    assert ledger.guarantee("record", "server").epsilon == worst.epsilon
    assert worst.epsilon <= ledger.spent()["record"] <= 1.2 * worst.epsilon


def test_steps_that_differ_compose():
    ledger = ledger_of([dp_sgd()], rounds=3)
    ledger.book(0, [dp_sgd(noise=2, rate=1, steps=4)])
    expected = gaussian(1, 0.1, 30).compose(gaussian(2, 1, 4))
    assert ledger.guarantee("record", "public").epsilon == like(expected)


def test_batch_clipping_halves_the_multiplier():
    ledger = ledger_of([dp_sgd(noise=2, sensitivity=2)])
    assert ledger.guarantee("record", "server").epsilon == like(gaussian(1, 0.1, 100))
    assert ledger.clients()[0].noise_multiplier == 2


def test_noise_at_the_server_holds_against_all_but_the_server():
    ledger = ledger_of([], [], server=[at_server(1.2, 0.2)], rounds=30, secure_aggregation=True)
    participant = like(gaussian(1.2, 0.2, 30))
    replaced = gaussian(1.2, 0.2, 30, neighboring_relation=NeighboringRelation.REPLACE_ONE)
    assert epsilons(ledger, "participant") == [None, participant, participant]
    assert epsilons(ledger, "record") == [None, like(replaced), like(replaced)]
    assert ledger.guarantee("participant", "public").adjacency == "add_remove"
    assert ledger.guarantee("record", "public").adjacency == "replace"
    assert "server adds the noise" in ledger.guarantee("participant", "server").reason
    assert ledger.clients()[0].epsilon == participant
    # One removal plus one addition is the looser proof.
    record = epsilons(ledger, "record")[2]
    halves = gaussian(1.2, 0.2, 30).get_delta_for_epsilon(record / 2)
    assert (1 + math.exp(record / 2)) * halves > DELTA


def test_empty_cohorts_count_and_unsampled_clients_get_no_credit():
    ledger = Ledger(records=[10, 10], delta=DELTA, accountant="prv")
    ledger.book_server([at_server(1.2, 0.2)], 30)
    assert epsilons(ledger, "participant")[2] == like(gaussian(1.2, 0.2, 30))
    assert epsilons(ledger, "participant")[0] is None


def test_noise_at_the_client_counts_only_its_own_rounds_at_twice_the_sensitivity():
    ledger = ledger_of([at_client(8)], [at_client(8)], rounds=4)
    ledger.book(1, [at_client(8)], 5)
    assert [client.epsilon for client in ledger.clients()] == [
        like(gaussian(4, 1, 4)),
        like(gaussian(4, 1, 9)),
    ]
    for unit in ("participant", "record"):
        assert epsilons(ledger, unit) == [like(gaussian(4, 1, 9))] * 3
        assert ledger.guarantee(unit, "server").adjacency == "replace"


def test_sparse_vector_is_priced_for_every_parameter_and_upload():
    ledger = ledger_of([SPARSE], [SPARSE])
    for guarantee in ledger.guarantees():
        assert (guarantee.epsilon, guarantee.delta, guarantee.vacuous) == (105_500, 0, True)
        assert guarantee.max_advantage == 1
    for text in (ledger.warnings()[0], ledger.guarantee("record", "server").reason):
        assert all(part in text for part in ("1 per parameter", "10,550 for one", "105,500 for"))
    assert any("vacuous" in warning for warning in ledger.warnings())


@pytest.mark.parametrize(
    ("events", "options", "reason"),
    [
        ([], {}, "No mechanism adds noise"),
        ([TOP_K], {}, "Top-k picks"),
        ([], {"secure_aggregation": True}, "Secure aggregation"),
        ([dp_sgd(noise=0)], {}, "noise multiplier is 0"),
        ([at_client(0)], {}, "noise multiplier is 0"),
        ([at_client(5)], {"shares_model": False}, "own model"),
    ],
)
def test_no_guarantee_comes_with_its_reason(events, options, reason):
    ledger = ledger_of(events, **options)
    for guarantee in ledger.guarantees():
        assert (guarantee.epsilon, guarantee.max_advantage) == (None, None)
        assert reason in guarantee.reason
    assert ledger.spent() == {}
    assert ledger.clients()[0].epsilon is None


def test_one_unprotected_round_or_client_voids_the_guarantee():
    skipped = ledger_of([dp_sgd()])
    skipped.book(0, [])
    missed = ledger_of([], server=[at_server(1, 0.5)])
    missed.book_server([])
    unbooked = ledger_of([], server=[at_server(1, 0.5)])
    unbooked.book(0, [])
    for ledger in (skipped, missed, unbooked, ledger_of([dp_sgd()], [])):
        assert all(guarantee.epsilon is None for guarantee in ledger.guarantees())
        assert "without the noise" in ledger.guarantee("record", "public").reason


def test_a_client_that_never_trained_spends_nothing():
    ledger = Ledger(records=[100, 100], delta=DELTA, accountant="prv")
    assert {guarantee.epsilon for guarantee in ledger.guarantees()} == {0}
    ledger.book(0, [dp_sgd()], 10)
    assert [(client.steps, client.epsilon) for client in ledger.clients()] == [
        (100, like(gaussian(1, 0.1, 100))),
        (0, 0),
    ]
    assert epsilons(ledger, "participant") == [None] * 3


def test_the_smallest_of_several_guarantees_holds():
    alone = epsilons(ledger_of([dp_sgd()]), "record")
    assert epsilons(ledger_of([dp_sgd(), TOP_K]), "record") == alone
    sparse = ledger_of([dp_sgd(), SPARSE])
    assert epsilons(sparse, "record") == alone
    assert epsilons(sparse, "participant") == [105_500] * 3
    strong = ledger_of([dp_sgd(), at_client(20)])
    assert epsilons(strong, "record") == [like(gaussian(10, 1, 10))] * 3
    assert strong.guarantee("record", "server").adjacency == "replace"
    central = ledger_of([dp_sgd()], server=[at_server(20, 1.0)])
    assert epsilons(central, "record") == [alone[0], *[like(gaussian(10, 1, 10))] * 2]
    assert epsilons(central, "participant") == [None, *[like(gaussian(20, 1, 10))] * 2]


def test_the_advantage_is_that_of_the_mechanisms_own_curve():
    guarantee = ledger_of([dp_sgd()], accountant="naive").guarantee("record", "server")
    assert guarantee.accountant == "naive"
    expected = gaussian(1, 0.1, 100).get_delta_for_epsilon(0)
    assert guarantee.max_advantage == pytest.approx(expected, rel=3e-3)


def test_a_person_is_a_binomial_mixture_composed_over_clients():
    events = [dp_sgd(noise=2)], [dp_sgd(noise=3, rate=0.3, steps=2)]
    one_site = ledger_of(*events, people={((0, 1),): 50, ((0, 3),): 2})
    assert epsilons(one_site, "person") == [like(mixture(2, 0.1, 100, 3))] * 3
    two_sites = ledger_of(*events, people={((0, 3),): 5, ((0, 3), (1, 2)): 1})
    expected = mixture(2, 0.1, 100, 3).compose(mixture(3, 0.3, 20, 2))
    assert epsilons(two_sites, "person") == [like(expected)] * 3
    single = ledger_of(*events, people={((0, 1),): 100, ((1, 1),): 100})
    assert epsilons(single, "person") == epsilons(single, "record")


def test_a_person_under_the_other_mechanisms():
    people = {((0, 4), (1, 1)): 1}
    batch = ledger_of([dp_sgd(4, sensitivity=2)], people={((0, 3),): 1})
    assert epsilons(batch, "person")[0] == like(gaussian(2, 1 - 0.9**3, 100))
    local = ledger_of([at_client(20)], [at_client(20)], people=people)
    assert epsilons(local, "person")[0] == like(gaussian(10, 1, 20))
    assert epsilons(ledger_of([SPARSE], [SPARSE], people=people), "person")[0] == 211_000
    central = ledger_of([], [], server=[at_server(20, 1.0)], people=people)
    assert epsilons(central, "person") == [None, *[like(gaussian(5, 1, 10))] * 2]


def test_a_large_group_is_close_to_its_expected_shift_and_never_below():
    group = account(compose([(Step(1 / 500, 0.1, members=1000), 20)]), DELTA, "prv").epsilon
    expected = gaussian(5, 1, 20).get_epsilon_for_delta(DELTA)
    assert expected <= group <= 1.05 * expected


def test_only_dominated_holdings_are_dropped():
    patterns = [((0, 1), (1, 3)), ((1, 1), (0, 2)), ((0, 1), (1, 1)), ((2, 1),), ((2, 4),)]
    assert set(most_exposed(patterns)) == {((0, 1), (1, 3)), ((0, 2), (1, 1)), ((2, 4),)}


def test_units_past_the_budget_still_get_a_valid_bound():
    units = tuple((Proof(DP_SGD, compose([(Step(1 + i / 500, 0.1), 50)])),) for i in range(8))
    tight, loose = (worst_bound(units, DELTA, "prv", budget)[0] for budget in (8, 2))
    assert tight.epsilon < loose.epsilon < 1.2 * tight.epsilon
    assert "fell back" in loose.note
    exact, cheap = (np.array(worst_curve(units, DELTA, budget).deltas) for budget in (8, 2))
    assert (cheap >= exact - 1e-8).all()


def test_skipping_units_far_from_the_worst_leaves_its_curve():
    ledger = ledger_of(*([dp_sgd(noise=1 + i)] for i in range(8)))
    found, worst = ledger.curve("record", "server"), ledger_of([dp_sgd()]).curve("record", "server")
    assert found.deltas == pytest.approx(worst.deltas, abs=1e-8)


def test_a_delta_too_large_for_the_population_is_explained():
    assert ledger_of([dp_sgd()], records=[999], delta=1e-3).warnings() == []
    (warning,) = ledger_of([dp_sgd()], records=[1000], delta=1e-3).warnings()
    assert "1 / 1,000, the number of records" in warning
    (warning,) = ledger_of([], [], server=[at_server(9, 1.0)], delta=0.1, records=[6, 6]).warnings()
    assert "records" in warning


def test_a_restored_ledger_carries_on():
    events = (dp_sgd(rate=np.float64(0.1), steps=np.int64(10)), SPARSE, TOP_K)
    assert events_from_json(events_to_json(events)) == events
    resumed = Ledger(records=[100], delta=DELTA, accountant="prv")
    saved = ledger_of(events, server=[at_server(3, 0.5)], rounds=4).state()
    resumed.restore(json.loads(json.dumps(saved)))
    resumed.book(0, events, 6)
    resumed.book_server([at_server(3, 0.5)], 6)
    assert resumed.guarantees() == ledger_of(events, server=[at_server(3, 0.5)]).guarantees()


@pytest.mark.parametrize(
    "bad", [{"noise": -1}, {"noise": math.nan}, {"rate": 1.01}, {"rate": 0}, {"steps": -1}]
)
def test_an_impossible_event_is_refused(bad):
    with pytest.raises(AccountingError, match="must be"):
        dp_sgd(**bad)
