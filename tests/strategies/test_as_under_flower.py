"""Flower's own loop, over a plain grid of PyTorch clients, is the reference."""

from functools import partial

import pytest
import torch
from flwr.app import ConfigRecord

from fedpriv.federation.server import Server
from fedpriv.federation.strategies.trials import examination

slow = partial(pytest.param, marks=pytest.mark.statistical)
SECURE = {"secure_aggregation": True}


def same(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("source", "privacy"),
    [
        slow("InSlot(FedMedian())", {}),
        slow("DifferentialPrivacyServerSideFixedClipping(FedAvg(), 0.0, 0.05, 4)", {}),
        ("in_closure(InDepth(InSlot(InPartial(FedAvgM(server_momentum=0.5)))))", SECURE),
        slow("Lazy('FedAdam(tau=0.1)')", SECURE),
        slow("Picking(as_the_tutorial)", SECURE),
        slow("Combining(lambda updates, metrics, _: 2 * mean(updates, metrics))", SECURE),
        ("Counting()", {}),
        slow("EveryOtherRound()", {}),
        slow("Picking(in_rotation)", {}),
        slow("Picking(lambda grid, number: grid.get_node_ids() if number != 2 else [])", {}),
        ("Configuring(lambda number, _: {'lr': 0.5 / number})", SECURE),
        slow("Configuring(lambda number, _: {'sum': 1})", {}),
        slow("Evaluating(lambda rate, metrics: rate / 2)", {}),
        slow("Starting()", {}),
    ],
)
def test_the_weights_are_flowers(run, scenario, weights, under_flower, source, privacy):
    same(weights(run(scenario(source, privacy=privacy))), under_flower(source))


@pytest.mark.statistical
def test_a_strategy_that_expects_a_rate_in_its_config_gets_the_scenarios(
    run, scenario, weights, under_flower
):
    source = "Configuring(lambda number, config: {'lr': config['lr'] / 2} if number == 2 else {})"
    theirs = under_flower(source, train_config=ConfigRecord({"lr": 0.3}))
    same(weights(run(scenario(source))), theirs)


@pytest.mark.statistical
def test_a_constant_rate_is_the_one_that_attacks_are_told(run, scenario):
    gradients = [{"name": "gradient_leakage", "observer": "server"}]
    few = {"rounds": 1, "partition": {"clients": 2, "records_per_client": 1}, "attacks": gradients}
    theirs = run(scenario("Configuring(lambda *_: {'lr': 0.01})", **few))
    ours = run(scenario(None, training={"learning_rate": 0.01, "batch_size": 1000}, **few))
    assert theirs.attacks[0].verdict == "leaks"
    assert theirs.attacks[0].score == pytest.approx(ours.attacks[0].score, rel=0.01)
    assert any("learning rate to 0.01" in warning for warning in theirs.warnings)


@pytest.mark.parametrize(
    ("source", "settings", "clients"),
    [
        slow("in_closure(FedAvg(fraction_train=0.5))", {}, 2),
        slow("FedAvg(fraction_train=0.25, min_train_nodes=3)", {}, 3),
        slow("FedAvg(fraction_train=0.5)", {"fraction": 0.5}, 2),
    ],
)
def test_flowers_sampling_becomes_the_schedule_and_the_ledger_knows_it(
    run, scenario, weights, source, settings, clients
):
    privacy = {"dp_sgd": {"noise_multiplier": 2}, "accountant": "rdp"} | SECURE
    theirs = run(scenario(source, settings, privacy=privacy))
    ours = run(scenario(None, {"fraction": clients / 4}, privacy=privacy))
    assert [each.clients for each in theirs.rounds if each.round] == [clients] * 3
    same(weights(theirs), weights(ours))
    assert theirs.privacy == ours.privacy


@pytest.mark.statistical
def test_a_strategys_own_choice_of_clients_is_reported_and_gives_no_comfort(run, scenario):
    attacks = [{"name": "membership", "observer": "server", "victim": 0}]
    results = run(scenario("Picking(lambda grid, _: grid.get_node_ids()[1:])", attacks=attacks))
    assert results.rounds[-1].clients == 3
    assert [each.rounds for each in results.privacy.clients] == [0, 3, 3, 3]
    assert results.attacks[0].verdict == "inconclusive"
    assert any("picks its own clients" in warning for warning in results.warnings)


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        slow("Configuring(lambda *_: {'temperature': 2})", "'temperature' in its config"),
        slow("Evaluating(lambda rate, metrics: rate)", "evaluate hooks"),
        slow("Starting()", "start() is not called"),
        slow("Configuring(lambda *_: {'local-epochs': 1, 'lr': 0.3})", None),
        slow("InSlot(FedProx(proximal_mu=0.1))", None),
    ],
)
def test_what_is_left_out_is_said(check, scenario, source, warning):
    warnings = check(scenario(source)).warnings
    assert any(warning in each for each in warnings) if warning else warnings == []


def test_a_trial_leaves_the_users_files_and_terminal_alone(check, scenario, tmp_path, capfd):
    (best := tmp_path / "best.txt").write_text("real")
    check(scenario(f"Saving({str(best)!r})"))
    assert best.read_text() == "real"
    assert "saving" not in capfd.readouterr().out


@pytest.mark.statistical
@pytest.mark.parametrize("forked", [True, False])
def test_a_strategy_built_on_import_starts_each_run_untrained(
    run, scenario, code, monkeypatch, forked
):
    if not forked:
        monkeypatch.setattr(examination, "can_fork", lambda: False)
    source = """
        from flwr.serverapp.strategy import FedAdam

        class Mine(FedAdam):
            def summary(self): ...

        ONE = Mine()

        def one():
            return ONE
        """
    shared = scenario(None, {"factory": code("one", source)})
    expected = run(scenario(None, {"name": "fedadam"})).weights_sha256
    assert [run(shared).weights_sha256 for _ in range(2)] == [expected] * 2


@pytest.mark.parametrize(
    ("source", "goes_on"),
    [
        ("Counting()", True),
        slow("InSlot(FedAdam())", True),
        slow("in_closure(FedAdam())", False),
        slow("InDepth(FedAdam())", False),
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(
    run, scenario, tmp_path, monkeypatch, source, goes_on
):
    monkeypatch.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
    train, trained = Server._train_round, []

    def stop_once(server, grid, number):
        trained.append(number)
        if trained == [1, 2, 3]:
            raise KeyboardInterrupt
        train(server, grid, number)

    monkeypatch.setattr(Server, "_train_round", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run(scenario(source), out=tmp_path / "out")
    resumed = run(scenario(source), out=tmp_path / "out", resume=True)
    assert trained[3] == (3 if goes_on else 1)
    assert resumed.weights_sha256 == run(scenario(source)).weights_sha256
