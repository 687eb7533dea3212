import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from fedpriv import InputError, RunError, load_scenario
from fedpriv.experiments.from_scenario import prepare

FULL_BATCH = {"learning_rate": 0.3, "batch_size": 1000}


def weights(results):
    tensors = load_file(results.folder / "model.safetensors")
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def by_hand(scenario, row_sets):
    """Plain PyTorch: one full-batch step on each set of rows in turn."""
    plan = prepare(load_scenario(scenario))
    module = plan.experiment.network.clone().module
    for rows in row_sets(plan.experiment.split.rows):
        records = plan.experiment.dataset.records.take(rows)
        module.zero_grad()
        logits = module(torch.tensor(records.x))
        torch.nn.functional.cross_entropy(logits, torch.tensor(records.y)).backward()
        for parameter in module.parameters():
            parameter.data -= FULL_BATCH["learning_rate"] * parameter.grad
    tensors = module.state_dict()
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def test_fedavg_of_full_batches_is_gradient_descent_on_the_pooled_records(run, small):
    scenario = small(training=FULL_BATCH)
    expected = by_hand(scenario, lambda rows: [np.concatenate(rows)] * 3)
    torch.testing.assert_close(weights(run(scenario)), expected)


def test_round_robin_is_gradient_descent_on_each_client_in_turn(run, small):
    scenario = small(training=FULL_BATCH, strategy={"name": "dssgd"})
    torch.testing.assert_close(weights(run(scenario)), by_hand(scenario, lambda rows: rows * 3))


def test_a_standalone_client_learns_from_its_own_records_alone(run, small):
    scenario = small(training=FULL_BATCH, strategy={"name": "standalone"})
    results = run(scenario)
    torch.testing.assert_close(weights(results), by_hand(scenario, lambda rows: [rows[0]] * 3))
    assert results.bytes_sent == 0


def test_our_fedavg_agrees_with_flowers_own(run, small, code):
    flowers = code("FedAvg", "from flwr.serverapp.strategy import FedAvg")
    theirs = run(small(strategy={"factory": flowers}))
    torch.testing.assert_close(weights(run(small())), weights(theirs))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fedavgm", {"server_momentum": 0.5}),
        ("fedadam", {}),
        ("fedyogi", {"eta": 0.1}),
        ("fedadagrad", {}),
        ("fedprox", {"proximal_mu": 1.0}),
        ("fedmedian", {}),
        ("fedtrimmedavg", {"beta": 0.25}),
        ("krum", {}),
        ("multikrum", {"num_nodes_to_select": 2}),
    ],
)
def test_flowers_strategies_learn_and_differ_from_fedavg(run, small, name, options):
    results = run(small(rounds=6, strategy={"name": name, "options": options}))
    assert results.accuracy > 0.7
    assert not torch.allclose(weights(results), weights(run(small(rounds=6))), atol=1e-3)


@pytest.mark.parametrize("name", ["fedavgm", "fedadam", "fedprox"])
def test_secure_aggregation_changes_no_mean(run, small, name):
    plain, hidden = (
        run(small(strategy={"name": name}, privacy={"secure_aggregation": hide}))
        for hide in (False, True)
    )
    torch.testing.assert_close(weights(plain), weights(hidden), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["fedmedian", "fedtrimmedavg", "krum", "dssgd"])
@pytest.mark.parametrize(
    "privacy", [{"secure_aggregation": True}, {"client_dp": {"noise_multiplier": 1}}]
)
def test_a_rule_that_would_break_the_proof_is_refused(run, small, name, privacy):
    with pytest.raises(InputError, match="needs each client's upload"):
        run(small(strategy={"name": name}, privacy=privacy))


def test_under_server_noise_a_users_strategy_meets_neither_uploads_nor_the_cohort(run, small, code):
    curious = code(
        "Curious",
        """
        from flwr.serverapp.strategy import FedAvg

        class Curious(FedAvg):
            def configure_train(self, server_round, arrays, config, grid):
                assert list(grid.get_node_ids()) == [0]
                return super().configure_train(server_round, arrays, config, grid)

            def aggregate_train(self, server_round, replies):
                [reply] = replies
                assert dict(reply.content["metrics"]) == {"num-examples": 1}
                return super().aggregate_train(server_round, [reply])
        """,
    )
    privacy = {"client_dp": {"noise_multiplier": 1}}
    theirs = run(small(strategy={"factory": curious, "fraction": 0.5}, privacy=privacy))
    ours = run(small(strategy={"fraction": 0.5}, privacy=privacy))
    torch.testing.assert_close(weights(theirs), weights(ours))
    assert theirs.privacy == ours.privacy


def test_a_strategy_cannot_make_a_client_reuse_its_noise(run, small, code):
    twice = code(
        "Twice",
        """
        from flwr.serverapp.strategy import FedAvg

        class Twice(FedAvg):
            def configure_train(self, *arguments):
                return 2 * list(super().configure_train(*arguments))
        """,
    )
    with pytest.raises(RunError, match="one message each"):
        run(small(strategy={"factory": twice}))


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ({"name": "fedadm"}, "strategy.name.*Did you mean 'fedadam'"),
        ({"name": "fedadam", "options": {"etta": 1}}, "strategy.options.etta.*'eta'"),
        ({"name": "fedadam", "options": {"fraction_train": 0.5}}, "strategy.fraction"),
        ({"name": "dssgd", "options": {"decay": 2}}, "decay has to be"),
        ({"options": {"speed": 2}}, "It takes none"),
    ],
)
def test_bad_strategies_are_named(run, small, strategy, message):
    with pytest.raises(InputError, match=message):
        run(small(strategy=strategy))


def test_a_flower_strategy_does_not_wait_for_a_second_client(run, small):
    assert run(small(partition={"clients": 1}, strategy={"name": "fedadam"})).accuracy > 0.6


def test_sparse_uploads_cost_eight_bytes_a_value(run, small):
    dense = run(small())
    sparse = run(small(privacy={"selective": {"upload_fraction": 0.1}}))
    assert dense.bytes_sent == 3 * 4 * 4 * dense.parameters
    assert sparse.bytes_sent == 3 * 4 * 8 * (dense.parameters // 10)
    assert sum(each.bytes_sent for each in sparse.rounds) == sparse.bytes_sent


def test_the_manuals_strategy_works(run, small, code):
    manual = (Path(__file__).parents[2] / "docs/strategies.md").read_text()
    shrinking = code("Shrinking", re.search(r"```python\n(from flwr.*?)```", manual, re.S)[1])
    halved = run(small(rounds=1, strategy={"factory": shrinking, "options": {"factor": 0.5}}))
    torch.testing.assert_close(weights(halved), 0.5 * weights(run(small(rounds=1))))


def test_a_strategy_cannot_split_a_noised_sum_or_give_a_client_two_turns(run, small, code):
    again = code(
        "Again",
        """
        from fedpriv_strategies.fedavg import FedAvg

        class Again(FedAvg):
            def turns(self, cohort, stream):
                return [cohort, cohort]
        """,
    )
    with pytest.raises(RunError, match="two turns"):
        run(small(strategy={"factory": again}))
    privacy = {"client_dp": {"noise_multiplier": 1}}
    theirs = run(small(strategy={"factory": again}, privacy=privacy))
    assert theirs.weights_sha256 == run(small(privacy=privacy)).weights_sha256


NORMALISED = """
from torch import nn

def normalised(shape, classes):
    return nn.Sequential(nn.BatchNorm1d(shape[0]), nn.Linear(shape[0], classes))
"""
WRAPPERS = """
from flwr.app import Array, ArrayRecord
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy.strategy_utils import sample_nodes

class Passing(flower.Strategy):
    def __init__(self, inner):
        self.parts = {"main": inner}
    def configure_train(self, *arguments):
        return self.parts["main"].configure_train(*arguments)
    def aggregate_train(self, *arguments):
        return self.parts["main"].aggregate_train(*arguments)
    configure_evaluate = aggregate_evaluate = summary = None

class LongStep(flower.FedAvg):
    def configure_train(self, number, arrays, *others):
        self.start = arrays
        return super().configure_train(number, arrays, *others)
    def aggregate_train(self, number, replies):
        mean, metrics = super().aggregate_train(number, replies)
        steps = {key: Array(2 * mean[key].numpy() - self.start[key].numpy()) for key in mean}
        return ArrayRecord(steps), metrics

class LongStepForAll(LongStep):
    aggregates_buffers = True

class Waiting(flower.FedAvg):
    def configure_train(self, number, arrays, config, grid):
        sample_nodes(grid, 5, 5)

def clipped(inner, noise=0.0):
    return flower.DifferentialPrivacyServerSideFixedClipping(inner, noise, 100.0, 4)

def build(source):
    return eval(source, globals() | vars(flower))
"""


@pytest.fixture
def wrapped(code):
    factory = code("build", WRAPPERS)
    return lambda source: {"factory": factory, "options": {"source": source}}


@pytest.fixture
def statistics(run, small, code):
    """BatchNorm's statistics of the raw records, which no trained weight has an effect on."""
    model = {"factory": code("normalised", NORMALISED)}

    def after_training(strategy, **sections):
        results = run(small(model=model, strategy=strategy, **sections))
        tensors = load_file(results.folder / "model.safetensors")
        return torch.cat([tensors["0.running_mean"], tensors["0.running_var"]])

    return after_training


@pytest.mark.parametrize(
    "source",
    [
        "FedAdam()",
        "FedYogi()",
        "FedAdagrad()",
        "FedAvgM(server_momentum=0.9)",
        "Passing(FedAdam())",
        "clipped(FedAdam())",
        "LongStep()",
    ],
)
def test_a_servers_optimizer_leaves_buffers_to_the_plain_mean(statistics, wrapped, source):
    torch.testing.assert_close(statistics(wrapped(source)), statistics({}))


def test_buffers_are_averaged_under_secure_aggregation_too(statistics):
    hidden = statistics({"name": "fedadam"}, privacy={"secure_aggregation": True})
    torch.testing.assert_close(hidden, statistics({}))


@pytest.mark.parametrize(
    "source", ["FedMedian()", "Passing(Krum())", "clipped(FedAdam(), 0.001)", "LongStepForAll()"]
)
def test_robust_rules_and_noise_still_apply_to_buffers(statistics, wrapped, source):
    assert not torch.allclose(statistics(wrapped(source)), statistics({}), atol=1e-3)


@pytest.mark.parametrize(
    "sections", [{"privacy": {"secure_aggregation": True}}, {"partition": {"clients": 1}}]
)
def test_a_wrapped_strategy_does_not_wait_for_a_second_node(run, small, wrapped, sections):
    theirs = run(small(strategy=wrapped("Passing(Passing(FedAvg()))"), **sections))
    torch.testing.assert_close(weights(theirs), weights(run(small(**sections))))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("clipped(FedAvg())", "strategy.factory.*needs each client's upload"),
        ("DifferentialPrivacyServerSideAdaptiveClipping(FedAvg(), 0.1, 4)", "needs each"),
        ("Passing(FedMedian())", "needs each client's upload"),
        ("DifferentialPrivacyClientSideFixedClipping(FedAvg(), 1, 1, 4)", "privacy.client_dp"),
    ],
)
def test_a_wrapper_that_cannot_do_its_work_is_refused_by_check(small, wrapped, source, message):
    scenario = small(strategy=wrapped(source), privacy={"secure_aggregation": True})
    with pytest.raises(InputError, match=message):
        prepare(load_scenario(scenario)).checked()


def test_a_strategy_that_waits_for_more_nodes_ends_the_run(run, small, wrapped, monkeypatch):
    monkeypatch.setattr("flwr.serverapp.strategy.strategy_utils.sleep", lambda seconds: None)
    with pytest.raises(RunError, match="more nodes than the 4"):
        run(small(strategy=wrapped("Waiting()")))
