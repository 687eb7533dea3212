"""The ledger of distributed noise, against dp-accounting's Gaussian mechanism."""

import json

import dp_accounting
import pytest

from fedpriv.accounting import AccountingError, Ledger, NoiseShareEvent

SHARE = NoiseShareEvent(noise_multiplier=6.0, shares=5, assured=2)
COHORTS = [[0, 1, 2, 3, 4], [0, 1, 2], [2, 3]]


def gaussian(*multipliers):
    """The ε of Gaussian steps with these noise multipliers."""
    together = sum(each**-2 for each in multipliers) ** -0.5
    return pytest.approx(dp_accounting.get_epsilon_gaussian(together, 1e-5), rel=1e-3)


def hidden_by(*shares):
    return [6.0 * (each / 5) ** 0.5 for each in shares]


def blank(**options):
    options = {"secure_aggregation": True} | options
    return Ledger(records=[10] * 5, delta=1e-5, accountant="prv", **options)


def booked(cohorts=COHORTS, **options):
    ledger = blank(**options)
    for number, cohort in enumerate(cohorts, 1):
        for client in cohort:
            ledger.book(client, [SHARE], round_number=number)
        ledger.book_server([], round_number=number)
    return ledger


def epsilon(ledger, unit="participant", observer="server"):
    return ledger.guarantee(unit, observer).epsilon


def test_each_client_pays_for_the_cohorts_that_it_was_in():
    ledger = booked()
    paid = [hidden_by(5, 3), hidden_by(5, 3), hidden_by(5, 3, 2), hidden_by(5, 2), hidden_by(5)]
    assert [each.epsilon for each in ledger.clients()] == [gaussian(*each) for each in paid]
    assert epsilon(ledger) == gaussian(*paid[2])
    assert ledger.guarantee("participant", "server").adjacency == "zero_out"


def test_the_worst_client_is_found_among_those_with_equally_many_turns():
    ledger = booked([[0, 1], [2, 3, 4]])
    assert epsilon(ledger) == gaussian(*hidden_by(2))


@pytest.mark.parametrize(("colluders", "left"), [(1, (4, 2, 1)), (2, (3, 1, 1)), (99, (1, 1, 1))])
def test_colluders_leave_at_least_the_clients_own_share(colluders, left):
    expected = gaussian(*hidden_by(*left))
    assert epsilon(booked(colluders=colluders)) == expected
    assert epsilon(booked().with_colluders(colluders)) == expected
    assert epsilon(booked(colluders=colluders).with_colluders(0)) == expected


def test_a_participant_knows_its_own_share():
    assert epsilon(booked(), observer="participant") == epsilon(booked(colluders=1))


def test_without_a_secure_sum_only_the_own_share_counts():
    assert epsilon(booked(secure_aggregation=False)) == gaussian(*hidden_by(1, 1, 1))


def test_a_record_replaces_the_update():
    proved = booked().guarantee("record", "server")
    halved = (each / 2 for each in hidden_by(5, 3, 2))
    assert (proved.epsilon, proved.adjacency) == (gaussian(*halved), "replace")


def test_a_persons_clients_move_one_sum_together():
    ledger = booked(people={((0, 3), (3, 1)): 1})
    both, first, second = hidden_by(5, 3, 2)
    assert epsilon(ledger, "person") == gaussian(both / 4, first / 2, second / 2)


def test_rounds_without_numbers_are_taken_at_their_worst():
    ledger = blank(people={((0, 1), (1, 1)): 1})
    for client, rounds in enumerate([3, 1, 3, 3, 3]):
        ledger.book(client, [SHARE], rounds)
    (assured,) = hidden_by(2)
    assert epsilon(ledger) == gaussian(*[assured] * 3)
    assert epsilon(ledger, "person") == gaussian(assured / 4, assured / 2, assured / 2)


@pytest.mark.parametrize("events", [[], [NoiseShareEvent(noise_multiplier=0.1, shares=5)]])
def test_a_client_that_skips_its_share_or_adds_another_voids_the_proof(events):
    ledger = booked()
    ledger.book(4, events, round_number=4)
    assert epsilon(ledger) is None


def test_a_restored_ledger_proves_the_same():
    restored = blank()
    restored.restore(json.loads(json.dumps(booked().state())))
    assert restored.guarantees() == booked().guarantees()


@pytest.mark.parametrize(
    "fields", [{"sample_rate": 0.5}, {"steps": 2}, {"assured": 6}, {"mechanism": "dp_sgd"}]
)
def test_a_share_without_a_proof_is_refused(fields):
    with pytest.raises(AccountingError):
        NoiseShareEvent(noise_multiplier=1, shares=5, **fields)
