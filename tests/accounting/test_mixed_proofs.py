from fedpriv.accounting import GaussianEvent, Ledger


def test_the_adjacency_is_one_that_holds_for_every_client():
    ledger = Ledger(records=[100, 100], delta=1e-5, accountant="prv")
    at_client = GaussianEvent(mechanism="client_dp_client", noise_multiplier=2, sensitivity=2)
    ledger.book(0, [GaussianEvent(mechanism="dp_sgd", noise_multiplier=0.5), at_client])
    assert ledger.guarantee("record", "server").adjacency == "replace"
    ledger.book(1, [GaussianEvent(mechanism="dp_sgd", noise_multiplier=5), at_client], rounds=2)
    assert ledger.guarantee("record", "server").adjacency == "add_remove"
