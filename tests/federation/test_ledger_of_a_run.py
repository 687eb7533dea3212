import dp_accounting
import numpy as np
import pytest
from safetensors.numpy import load_file

from fedpriv import load_scenario
from fedpriv.experiments.from_scenario import check

DP_SGD = {"dp_sgd": {"noise_multiplier": 1.2}}
AT_SERVER = {"client_dp": {"noise_multiplier": 1.5, "clip_norm": 0.3}}
AT_CLIENT = {"client_dp": {"target_epsilon": 6, "noise_at": "client"}}
SPARSE = {
    "selective": {"upload_fraction": 0.1, "select": "sparse_vector", "epsilon_per_parameter": 1}
}


def reference(noise, rate, steps):
    step = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    return accountant.compose(step, steps).get_epsilon(1e-5)


def test_unequal_clients_agree_with_dp_accounting(run, small):
    partition = {"records_per_client": [15, 50, 600]}
    privacy = run(small(partition=partition, privacy=DP_SGD)).privacy
    expected = [reference(1.2, 1.0, 3), reference(1.2, 0.4, 9), reference(1.2, 20 / 600, 90)]
    assert [client.steps for client in privacy.clients] == [3, 9, 90]
    assert [client.epsilon for client in privacy.clients] == pytest.approx(expected, rel=0.01)
    assert privacy.guarantee("record", "server").epsilon == pytest.approx(max(expected), rel=0.01)


@pytest.mark.parametrize(
    "privacy", [DP_SGD, AT_SERVER, AT_CLIENT, SPARSE, DP_SGD | AT_SERVER, DP_SGD | SPARSE, {}]
)
def test_check_plans_the_guarantees_that_the_run_books(run, small, privacy):
    scenario = small(rounds=5, strategy={"fraction": 0.5, "dropout": 0.3}, privacy=privacy)
    assert check(load_scenario(scenario)).privacy == run(scenario).privacy


def test_a_client_that_drops_out_spends_nothing_that_round(run, small):
    results = run(small(rounds=20, strategy={"dropout": 0.5}, privacy=DP_SGD))
    clients = results.privacy.clients
    assert 25 < sum(client.rounds for client in clients) < 55
    assert sum(client.rounds for client in clients) == sum(each.clients for each in results.rounds)
    assert clients[0].epsilon == pytest.approx(
        reference(1.2, 1 / 3, 3 * clients[0].rounds), rel=0.01
    )


def test_dropout_earns_no_credit_under_server_noise(run, small):
    results = run(small(rounds=8, strategy={"fraction": 0.5, "dropout": 0.5}, privacy=AT_SERVER))
    epsilon = results.privacy.guarantee("participant", "public").epsilon
    assert epsilon == pytest.approx(reference(1.5, 0.5, 8), rel=0.01)
    assert results.privacy.guarantee("participant", "server").epsilon is None


@pytest.mark.parametrize("name", ["fedavg", "fedprox"])
def test_every_round_is_noised_once_even_with_nobody_in_it(run, small, name):
    rounds, fraction = 16, 0.125
    scenario = small(
        model={"name": "mlp", "hidden": [1000]},
        training={"learning_rate": 0},
        strategy={"name": name, "fraction": fraction},
        privacy=AT_SERVER,
    )
    runs = [run(scenario | {"rounds": count}) for count in (0, rounds)]
    before, after = (load_file(each.folder / "model.safetensors") for each in runs)
    noise = np.concatenate([(after[key] - before[key]).ravel() for key in before])
    assert sum(each.clients == 0 for each in runs[1].rounds) >= 4
    expected = np.sqrt(rounds) * 1.5 * 0.3 / (fraction * 4)
    assert abs(noise.std() - expected) < 5 * expected / np.sqrt(2 * len(noise))


def test_cohorts_are_poisson_only_where_the_proof_needs_it(run, small):
    def sizes(privacy):
        scenario = small(rounds=150, partition={"clients": 40}, strategy={"fraction": 0.25})
        scenario["training"] = {"learning_rate": 0, "steps": 1}
        return np.array([each.clients for each in run(scenario | {"privacy": privacy}).rounds])

    assert set(sizes({})) == {10}
    poisson, variance = sizes(AT_SERVER), 40 * 0.25 * 0.75
    assert abs(poisson.mean() - 10) < 5 * np.sqrt(variance / 150)
    assert abs(poisson.var() - variance) < 5 * variance * np.sqrt(2 / 150)


def test_a_target_is_met_by_each_client_over_the_rounds_that_it_is_chosen_for(run, small):
    privacy = {"dp_sgd": {"target_epsilon": 3}}
    clients = run(small(rounds=8, strategy={"fraction": 0.5}, privacy=privacy)).privacy.clients
    assert len({client.noise_multiplier for client in clients}) > 1
    assert all(2.9 < client.epsilon <= 3 for client in clients if client.rounds)
