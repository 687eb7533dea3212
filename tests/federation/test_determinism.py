import pytest

from fedpriv import RunError

# Enough work for several groups, so that several workers really share a round.
BUSY = {"learning_rate": 0.05, "batch_size": 50, "epochs": 15}
CASES = {
    "fedavg": {"privacy": {"dp_sgd": {"noise_multiplier": 1}}},
    "server noise": {
        "strategy": {"fraction": 0.7},
        "privacy": {"client_dp": {"noise_multiplier": 0.1}},
    },
    "async": {"strategy": {"name": "dssgd", "schedule": "async", "download_fraction": 0.5}},
    "median": {"strategy": {"name": "fedmedian"}},
    "standalone": {"strategy": {"name": "standalone"}},
}


@pytest.mark.parametrize("case", CASES)
def test_weights_depend_on_neither_workers_nor_attacks(run, small, case):
    partition = {"clients": 12, "records_per_client": 50}
    scenario = small(partition=partition, training=BUSY, rounds=2, **CASES[case])
    attacks = [{"name": "membership", "method": "trajectory", "observer": "server", "victim": 5}]
    first, *others = (
        run(scenario),
        run(scenario, workers=3),
        run(scenario | {"attacks": attacks}, workers=2),
    )
    for other in others:
        assert (other.weights_sha256, other.rounds) == (first.weights_sha256, first.rounds)
    assert run(scenario | {"seed": 1}).weights_sha256 != first.weights_sha256


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("fault", "message"), [("1 / 0", "ZeroDivisionError"), ("float('nan')", "NaN")]
)
def test_a_failing_client_ends_the_run_by_name_and_round(run, small, code, workers, fault, message):
    # Only client 2, with 140 records, has a batch of 40.
    loss = code(
        "loss",
        f"""
        from torch.nn.functional import cross_entropy

        def loss(logits, labels):
            factor = {fault} if len(labels) == 40 else 1
            return factor * cross_entropy(logits, labels, reduction="none")
        """,
    )
    with pytest.raises(RunError, match=f"client 2 failed in round 1: .*{message}"):
        run(small(training=BUSY | {"loss": loss}), workers=workers)


def test_rounds_may_go_untested_but_never_the_last(run, small):
    every, some = run(small(rounds=5)), run(small(rounds=5, evaluate_every=2))
    assert [each.round for each in some.rounds] == [2, 4, 5]
    assert (some.accuracy, some.weights_sha256) == (every.accuracy, every.weights_sha256)
