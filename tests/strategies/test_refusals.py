from functools import partial

import pytest

from fedpriv import InputError

slow = partial(pytest.param, marks=pytest.mark.statistical)
SECURE = {"privacy": {"secure_aggregation": True}}
NOISED = {"privacy": {"client_dp": {"noise_multiplier": 1}, "accountant": "rdp"}}
EACH = "needs each client's upload"


@pytest.mark.parametrize(
    ("source", "sections", "message"),
    [
        ("in_closure(InSlot(FedMedian()))", SECURE, EACH),
        slow("Lazy('FedMedian()')", NOISED, EACH),
        slow("Combining(lambda u, m, n: mean(u, m) if n < 3 else np.median(u, 0))", SECURE, EACH),
        slow("Combining(lambda u, m, n: mean(u.clip(-5, 5), m))", SECURE, EACH),
        slow("Combining(lambda u, m, n: u.mean(0))", SECURE, EACH),
        slow("Combining(lambda u, m, n: u[1])", SECURE, EACH),
        ("Picking(at_random)", SECURE, "picks its own clients.*strategy.fraction"),
        ("FedAvg(fraction_train=0.5)", {"strategy": {"fraction": 0.75}}, "Set only one"),
        slow("FedAvg(fraction_train=0.0)", {}, "no model.*fraction_train"),
        ("InSlot(FedAvg(min_available_nodes=9))", {}, "waits for 9 nodes"),
        slow("Picking(once_five_are_there)", {}, "more nodes than the 4"),
        ("Bulyan(num_malicious_nodes=1)", {}, "no model from 4 uploads"),
        slow(
            "Lazy('DifferentialPrivacyClientSideFixedClipping(FedAvg(), 1, 1, 4)')", {}, "client_dp"
        ),
        ("QFedAvg(0.1)", {}, "needs 'train_loss'"),
        slow("FedAvg(weighted_by_key='n')", {}, "only 'num-examples'"),
        slow(
            "Combining(lambda u, m, n: mean(u, m, lambda e: e.get('loss', 1)))", {}, "needs 'loss'"
        ),
        slow("Evaluating(lambda r, m: r / 2 if m['eval_loss'] > 0.7 else r)", {}, "steers"),
        ("Configuring(lambda *_: {'local-epochs': 5})", {}, "Set training.epochs"),
        slow("Configuring(lambda *_: {'lr': -1.0})", {}, "at least 0"),
        slow("Configuring(lambda n, c: {'a': c['a']} if n == 2 else {})", {}, "reads 'a' from"),
        ("WithControlVariates()", {}, "'variates' beside the model"),
        ("Starting(before={'lr': 0.01})", {}, r"overrides start\(\)"),
        slow("Starting(after=lambda array: array / 2)", {}, r"overrides start\(\)"),
        slow("legacy()", {}, "legacy API.*flwr.serverapp.strategy"),
        slow("Configuring(lambda *_: __import__('sys').exit(0))", {}, "SystemExit"),
    ],
)
def test_check_names_the_cause(check, scenario, source, sections, message):
    with pytest.raises(InputError, match=message):
        check(scenario(source, **sections))


@pytest.mark.statistical
def test_an_unweighted_mean_is_what_noise_at_the_server_gives(check, scenario):
    unweighted = scenario("Combining(lambda u, m, n: u.mean(0))", **NOISED)
    assert any(each.epsilon for each in check(unweighted).privacy.guarantees)


def test_a_strategy_that_never_returns_is_stopped(check, scenario, monkeypatch):
    monkeypatch.setenv("FEDPRIV_STRATEGY_SECONDS", "0.2")
    stuck = scenario("Configuring(lambda *_: __import__('threading').Event().wait())")
    with pytest.raises(InputError, match="did not finish a trial"):
        check(stuck)
