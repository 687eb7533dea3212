import numpy as np
import pytest

from fedpriv.accounting import GaussianEvent, Ledger
from fedpriv.errors import InputError
from fedpriv.experiments.limits import check_limits, validate_limits
from fedpriv.judge.statistics import auc, verdict_for
from fedpriv.results import AttackResult
from fedpriv.scenario.schema import LimitsConfig


def result(id="m", verdict="not_detected", interval=(0.48, 0.52), **changes):
    fields = {
        "name": "membership",
        "method": None,
        "level": "record",
        "observer": "server",
        "attacker": None,
        "victim": 0,
        "metric": "auc",
        "score": interval and sum(interval) / 2,
        "chance": 0.5,
        "summary": "",
    }
    return AttackResult(id=id, verdict=verdict, interval=interval, **fields | changes)


def passes(attacks=(), guarantees=(), accuracy=None, **limits):
    (checked,) = check_limits(LimitsConfig(**limits), guarantees, attacks, accuracy)
    assert checked.passed or checked.reason
    return checked.passed


@pytest.fixture(scope="module")
def server_noise():
    """One Gaussian step at the server, whose published ε is 5.22 under RDP."""
    ledger = Ledger(records=[10], delta=1e-6, accountant="rdp")
    ledger.book(0, [])
    ledger.book_server([GaussianEvent(mechanism="client_dp_server", noise_multiplier=1.0)])
    return ledger.guarantees()


def test_epsilon_is_held_against_the_named_observer(server_noise):
    assert passes((), server_noise, epsilon={"participant": 5.3}, observer="public")
    assert not passes((), server_noise, epsilon={"participant": 4.8}, observer="public")


def test_no_guarantee_fails_every_epsilon_limit(server_noise):
    assert not passes((), server_noise, epsilon={"participant": 1e300})
    assert not passes((), server_noise, epsilon={"person": 1e300}, observer="public")


def test_an_audit_above_the_limit_fails_it_whatever_was_proved(server_noise):
    audit = result("audit", "leaks", (9.0, 9.0), level="participant", refuted=True)
    assert not passes([audit], server_noise, epsilon={"participant": 8.0}, observer="public")


def test_before_training_only_epsilon_is_checked():
    limits = LimitsConfig(epsilon={"record": 1.0}, no_leak=["record"], min_accuracy=0.5)
    assert [each.name for each in check_limits(limits, [])] == ["epsilon.record"]


@pytest.mark.parametrize(
    ("attacks", "expected"),
    [
        ([result(verdict="leaks", interval=(0.52, 0.59))], True),
        ([result(verdict="inconclusive", interval=(0.45, 0.58))], True),
        ([result(verdict="inconclusive", interval=(0.45, 0.61))], False),
        ([result(verdict="inconclusive", interval=None)], False),
        ([result(verdict="inconclusive", interval=(0.1, 0.2), doubtful=True)], False),
        ([result(verdict="inconclusive", interval=(0.45, 0.58), doubtful=True)], False),
        ([], False),
    ],
)
def test_max_score_needs_a_trusted_upper_end(attacks, expected):
    assert passes(attacks, max_score={"m": 0.6}) is expected


def test_no_leak_needs_an_attack_there_and_a_clear_verdict():
    assert passes([result()], no_leak=["record"])
    assert not passes([result()], no_leak=["participant"])
    assert not passes([result(), result("b", "inconclusive", (0.4, 0.6))], no_leak=["record"])
    assert not passes([result(), result("b", "leaks", (0.6, 0.7))], no_leak=["record"])


def test_no_leak_allows_for_luck_among_many_attacks_but_not_for_a_recovered_record():
    lucky, quiet = result("b", "leaks", (0.501, 0.541)), [result(f"m{n}") for n in range(5)]
    assert not passes([lucky], no_leak=["record"])
    assert passes([lucky, *quiet], no_leak=["record"])
    assert not passes([result("b", "leaks", (0.501, 0.561)), *quiet], no_leak=["record"])
    recovered = result("g", "leaks", (0.001, 0.04), metric="recovered", chance=0.0)
    assert not passes([recovered, *quiet], no_leak=["record"])


def test_ten_attacks_on_noise_rarely_fail_the_gate_as_a_leak():
    random = np.random.default_rng(0)
    estimates = [auc(*random.normal(size=(2, 4000))) for _ in range(1000)]
    results = [
        result(f"m{n}", verdict_for(e, 0.5), e.interval, score=e.score)
        for n, e in enumerate(estimates)
    ]
    gates = [
        check_limits(LimitsConfig(no_leak=["record"]), [], results[n : n + 10])[0]
        for n in range(0, 1000, 10)
    ]
    assert sum(each.verdict == "leaks" for each in results) > 12
    assert sum(gate.value == "leaks" for gate in gates) <= 6


def test_min_accuracy():
    assert passes(accuracy=0.9, min_accuracy=0.9)
    assert not passes(accuracy=0.89, min_accuracy=0.9)
    assert not passes(accuracy=None, min_accuracy=0.0)


def test_a_limit_on_an_unknown_attack_is_refused_with_the_nearest_id():
    with pytest.raises(InputError, match=r"limits\.max_score\.membership: .*'membership-loss'"):
        validate_limits(LimitsConfig(max_score={"membership": 0.6}), ["membership-loss"])
