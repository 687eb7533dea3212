"""A person's ε against dp-accounting, and the noise that meets a target across sites."""

import itertools

import pytest

from fedpriv.accounting import GaussianEvent, Ledger, Spending, noise_for_epsilon, noise_for_persons

DELTA = 1e-5
STEPS = [(1.1, 0.02, 300), (2.5, 0.25, 50), (9.0, 1.0, 20)]


def ledger_of(triples, people, accountant="prv", **options):
    records = [1000] * len(triples)
    ledger = Ledger(records=records, delta=DELTA, accountant=accountant, people=people, **options)
    for client, (noise, rate, steps) in enumerate(triples):
        event = GaussianEvent(mechanism="dp_sgd_person", noise_multiplier=noise, sample_rate=rate)
        ledger.book(client, [event], steps)
    return ledger


def at(*clients, records=1):
    return tuple((client, records) for client in clients)


@pytest.mark.parametrize("clients", [(0,), (1,), (2,), (0, 1), (0, 1, 2)])
def test_a_persons_epsilon_agrees_with_dp_accounting_whatever_their_records(reference, clients):
    ledger = ledger_of(STEPS, {at(*clients, records=37): 1})
    theirs = reference(*(STEPS[client] for client in clients))
    for observer in ("server", "participant", "public"):
        found = ledger.guarantee("person", observer)
        assert found.epsilon == pytest.approx(theirs.get_epsilon_for_delta(DELTA), rel=4e-3)
        assert found.max_advantage == pytest.approx(theirs.get_delta_for_epsilon(0), rel=4e-3)
        assert found.adjacency == "add_remove"


@pytest.mark.parametrize("triple", STEPS)
def test_a_record_pays_for_replacing_its_persons_gradient(reference, triple):
    ledger = ledger_of([triple], {at(0, records=2): 500})
    record, person = (ledger.guarantee(unit, "server").epsilon for unit in ("record", "person"))
    theirs = reference(triple, replace=True).get_epsilon_for_delta(DELTA)
    assert record == pytest.approx(theirs, rel=4e-3)
    assert record > person == ledger.clients()[0].epsilon


def test_a_participant_gets_no_guarantee_and_a_site_that_trains_alone_keeps_its_persons():
    ledger = ledger_of(STEPS, {at(0, 1): 1}, shares_model=False)
    assert ledger.guarantee("participant", "public").epsilon is None
    assert "hides one person" in ledger.guarantee("participant", "public").reason
    shared = ledger_of(STEPS, {at(0, 1): 1})
    assert ledger.spent() == shared.spent()


def test_a_person_at_a_site_that_clipped_no_persons_has_no_guarantee():
    ledger = ledger_of(STEPS[:2], {at(0, 1): 1})
    ledger.book(1, [GaussianEvent(mechanism="dp_sgd", noise_multiplier=2.0)])
    assert ledger.guarantee("person", "server").epsilon is None


def planned(spendings, overlaps, accountant="prv"):
    noises = noise_for_persons(
        3.0, tuple(spendings), frozenset(overlaps), delta=DELTA, accountant=accountant
    )
    return [(noise, *spending) for noise, spending in zip(noises, spendings, strict=True)]


def test_no_site_could_take_less_noise_unless_another_took_more(reference):
    spendings = [Spending(rate, 40) for rate in (0.1, 0.3, 1.0, 0.2, 0.05)]
    overlaps = [(0, 1, 2), (0, 1), (2, 3), (4,)]
    triples = planned(spendings, overlaps)
    for clients in ((0, 1, 2), (2, 3), (4,)):
        epsilon = reference(*(triples[each] for each in clients)).get_epsilon_for_delta(DELTA)
        assert 2.98 < epsilon <= 3
    alone = noise_for_epsilon(3.0, sample_rate=0.05, steps=40, delta=DELTA, accountant="prv")
    assert triples[4][0] == alone


def test_the_target_is_met_by_the_chosen_accountant():
    for accountant in ("rdp", "zcdp"):
        triples = planned([Spending(0.1, 40), Spending(0.4, 20)], [(0, 1)], accountant)
        found = ledger_of(triples, {at(0, 1): 1}, accountant).guarantee("person", "server")
        assert (2.99 < found.epsilon <= 3, found.accountant) == (True, accountant)


@pytest.mark.statistical
def test_the_ledger_confirms_the_target_with_hundreds_of_different_overlaps():
    overlaps = list(itertools.combinations(range(14), 3))
    triples = planned([Spending(0.1 + client / 100, 50) for client in range(14)], overlaps)
    ledger = ledger_of(triples, {at(*each): 1 for each in overlaps})
    assert 2.6 < ledger.guarantee("person", "server").epsilon <= 3
