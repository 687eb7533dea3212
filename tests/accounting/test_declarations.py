"""The ledger goes by what an event declares, and by the rounds in which it was booked."""

import json
from dataclasses import replace

import pytest

from fedpriv.accounting import AccountingError, GaussianEvent, Ledger, gaussian_epsilon
from fedpriv.accounting.declarations import BY_NAME, NOISE_AT_SERVER

AT_SERVER = GaussianEvent(mechanism="client_dp_server", noise_multiplier=2.0)


def blank():
    return Ledger(records=[50, 70], delta=1e-5, accountant="prv")


def booked(event):
    ledger = blank()
    on_sum = event.declaration.scope == "cohort"
    for number in (1, 2, 3, 4):
        for client in (0, 1):
            ledger.book(client, [] if on_sum else [event], round_number=number)
        if on_sum:
            ledger.book_server([event], round_number=number)
    return ledger


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize("alias", ["mine", *BY_NAME])
def test_a_mechanisms_name_decides_nothing(name, alias):
    event = GaussianEvent(mechanism=name, noise_multiplier=2.0, sample_rate=0.5)
    renamed = replace(event, mechanism=replace(BY_NAME[name], name=alias))
    assert booked(renamed).guarantees() == booked(event).guarantees()
    assert booked(renamed).clients() == booked(event).clients()


def test_noise_on_the_sum_that_trusts_no_server_holds_against_it():
    event = replace(AT_SERVER, mechanism=replace(NOISE_AT_SERVER, trusted=()))
    restored = blank()
    restored.restore(json.loads(json.dumps(booked(event).state())))
    epsilon = restored.guarantee("participant", "server").epsilon
    assert epsilon == pytest.approx(gaussian_epsilon(4**0.5 / 2.0, 1e-5), rel=0.01)
    assert booked(AT_SERVER).guarantee("participant", "server").epsilon is None
    with pytest.raises(AccountingError, match="knows the cohort"):
        replace(event, sample_rate=0.5)


@pytest.mark.parametrize(
    "change", [{"unit": "record"}, {"adjacency": "replace"}, {"trusted": "server"}]
)
def test_a_declaration_without_a_proof_is_refused(change):
    with pytest.raises(AccountingError):
        replace(NOISE_AT_SERVER, **change)


def test_noise_in_other_rounds_than_a_clients_proves_nothing():
    ledger = blank()
    ledger.book(0, [], round_number=2)
    ledger.book_server([AT_SERVER], round_number=1)
    assert ledger.guarantee("participant", "public").epsilon is None
    ledger.book_server([AT_SERVER], round_number=2)
    assert ledger.guarantee("participant", "public").epsilon > 0


def test_round_numbers_are_kept_and_cannot_repeat():
    restored = blank()
    restored.restore(json.loads(json.dumps(booked(AT_SERVER).state())))
    assert restored.round_numbers(1) == [1, 2, 3, 4]
    with pytest.raises(AccountingError, match="round_number"):
        restored.book(1, [], round_number=4)


def test_a_state_without_round_numbers_keeps_its_guarantee():
    state = booked(AT_SERVER).state()
    del state["round_numbers"]
    resumed, whole = blank(), booked(AT_SERVER)
    resumed.restore(state)
    for ledger in (resumed, whole):
        ledger.book(0, [], round_number=5)
        ledger.book_server([AT_SERVER], round_number=5)
    assert resumed.guarantees() == whole.guarantees()
