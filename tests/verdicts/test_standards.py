"""`not_detected` has to be earned, by every attack, and so has `leaks`."""

import numpy as np
import pytest
from scipy import stats

from fedpriv import RunError, load_scenario
from fedpriv.experiments.from_scenario import check, prepare
from fedpriv.experiments.limits import check_limits
from fedpriv.judge.low_fpr import rate_at
from fedpriv.judge.statistics import auc
from fedpriv.judge.transform_doubt import transform_doubt
from fedpriv.scenario.schema import LimitsConfig
from fedpriv.verdicts import verdict_of

NOISE = "MembershipGuess(scores=noise)"
TOKEN = {"client_dp": {"noise_multiplier": 1e-9, "clip_norm": 100, "noise_at": "client"}}


@pytest.mark.parametrize(
    ("score", "interval", "verdict"),
    [
        (0.50, (0.46, 0.54), "not_detected"),
        (0.27, (0.0, 0.54), "inconclusive"),
        (0.48, (0.44, 0.52), "inconclusive"),
        (0.47, (0.445, 0.495), "inconclusive"),
        (0.20, (0.18, 0.22), "leaks"),
        (0.53, (0.51, 0.55), "leaks"),
    ],
)
def test_power_is_needed_on_both_sides(score, interval, verdict):
    assert verdict_of(score, interval, 0.5, reversible=True) == verdict


@pytest.mark.parametrize("members", [12, 400])
def test_luck_gives_leaks_under_5_percent_of_the_time_on_both_sides_together(members):
    random, trials = np.random.default_rng(0), 1000
    estimates = [auc(*random.normal(size=(2, members))) for _ in range(trials)]
    verdicts = [verdict_of(e.score, e.interval, 0.5, reversible=True) for e in estimates]
    assert 0 < verdicts.count("leaks") <= 0.05 * trials


def test_a_plugin_that_answers_backwards_has_found_a_leak(run, small, blobs, plugin):
    scenario = small(
        data={"path": blobs(records=600, features=200, classes=20)},
        partition={"clients": 1, "records_per_client": 150},
        model={"name": "logistic"},
        training={"learning_rate": 1.0, "batch_size": 150, "steps": 30},
        attacks=[plugin("MembershipGuess(scores=-fit)")],
        limits={"max_score": {"Own": 0.6}},
    )
    results = run(scenario)
    (found,) = results.attacks
    assert found.score < 0.3 and found.verdict == "leaks" and "reverses" in found.summary
    assert not results.passed and "backwards" in results.limits[0].reason


@pytest.mark.parametrize(
    ("undefended", "privacy", "verdict", "control"),
    [
        (NOISE, TOKEN, "not_detected", "not_detected"),
        ("NoGuess('Broken.')", TOKEN, "inconclusive", "inconclusive"),
        ("NoGuess('Broken.')", {"secure_aggregation": True}, "inconclusive", "inconclusive"),
        ("MembershipGuess(scores=noise, doubt='Lost.')", TOKEN, "inconclusive", "inconclusive"),
        ("1 / 0", TOKEN, "inconclusive", "inconclusive"),
        ("NoGuess('Broken.')", {"dp_sgd": {"target_epsilon": 0.1}}, "not_detected", "inconclusive"),
    ],
)
def test_a_defence_gets_credit_only_from_an_attack_that_works_without_it_or_from_a_proof(
    run, large, plugin, undefended, privacy, verdict, control
):
    attack = plugin(f"{NOISE} if defended else {undefended}")
    results = run(large(attacks=[attack], privacy=privacy, limits={"max_score": {"Own": 0.6}}))
    (found,) = results.attacks
    assert (found.verdict, found.undefended_verdict) == (verdict, control)
    assert results.passed == (verdict == "not_detected")


def test_the_control_is_the_same_attack_on_the_same_federation(run, large):
    scenario = large(attacks=[{"name": "membership", "observer": "public"}])
    plain = run(scenario)
    defended = run(scenario | {"privacy": {"dp_sgd": {"noise_multiplier": 500}}}, report=True)
    assert plain.attacks[0].undefended is None
    assert defended.attacks[0].undefended == plain.attacks[0].score != defended.attacks[0].score
    assert "Without the defences" in (defended.folder / "report.html").read_text()


def test_generators_that_share_one_draw_of_noise_are_one_trial(run):
    scenario = {
        "rounds": 3,
        "data": {"name": "mnist-5k"},
        "partition": {"kind": "by_label", "labels": [[0, 3], [5, 6]], "records_per_client": 100},
        "model": {"name": "mlp", "hidden": [16]},
        "privacy": {"dp_sgd": {"noise_multiplier": 500}},
        "attacks": [{"name": "gan", "target_class": 3, "steps": 1}],
        "limits": {"no_leak": ["class"], "max_score": {"gan": 0.1}},
    }
    results = run(scenario)
    found = results.attacks[0]
    assert (found.score, found.verdict) == (0, "inconclusive") and found.interval[1] > 0.9
    assert not any(limit.passed for limit in results.limits)


def test_a_gate_runs_the_default_attack_and_leaves_the_model_alone(run, small, blobs, plugin):
    scenario = small(
        data={"path": blobs(records=6000, features=300, classes=30)},
        partition={"clients": 2},
        model={"name": "logistic"},
        training={"learning_rate": 0.01, "batch_size": 100},
        attacks=[plugin(NOISE) | {"observer": "server"}],
        rounds=1,
    )
    alone, gated = run(scenario), run(scenario | {"limits": {"no_leak": ["record"]}})
    assert [each.verdict for each in gated.attacks[:2]] == ["not_detected", "leaks"]
    assert (gated.attacks[1].method, gated.passed) == ("trajectory", False)
    assert (gated.weights_sha256, gated.attacks[0]) == (alone.weights_sha256, alone.attacks[0])


@pytest.mark.parametrize(
    ("listed", "added"),
    [
        ({}, []),
        ({"method": "trajectory"}, []),
        ({"candidates": 20}, ["membership-participant"]),
        ({"method": "loss", "id": "membership-participant"}, ["membership-participant-2"]),
    ],
)
def test_a_gate_adds_the_default_only_if_it_is_not_listed_at_full_strength(small, listed, added):
    scenario = small(
        partition={"clients": 2, "records_per_client": 100},
        attacks=[{"name": "membership"} | listed],
        limits={"no_leak": ["record"]},
    )
    assert [
        each.id for each in check(load_scenario(scenario)).attacks[1:] if each.name == "membership"
    ] == added


def test_a_gate_finds_the_record_of_a_client_that_was_not_named(run, small, blobs):
    scenario = small(
        rounds=1,
        data={"path": blobs(records=3000, features=30)},
        partition={"records_per_client": [400, 400, 1]},
        attacks=[{"name": "membership", "observer": "server"}],
        limits={"no_leak": ["record"]},
    )
    results = run(scenario)
    assert (results.attacks[-1].victim, results.attacks[-1].metrics["records_recovered"]) == (2, 1)
    assert results.limits[0].value == "leaks"


def test_a_long_shot_counts_in_a_gate_only_if_it_finds_a_leak(result):
    limits = LimitsConfig(no_leak=["record"])
    (met,) = check_limits(limits, [], [result(0.5), result(0.5, 0.2, id="g")], None, {}, {"g"})
    assert met.passed and "Only client 0" in met.reason
    assert not check_limits(limits, [], [result(0.5), result(0.9, id="g")], None, {}, {"g"})[
        0
    ].passed


def test_a_participant_gate_does_not_rest_on_an_attack_that_cannot_succeed(small, blobs):
    scenario = small(
        data={"path": blobs(records=2000, owners=20)},
        partition={"kind": "by_owner"},
        privacy={"secure_aggregation": True},
        attacks=[{"name": "reidentification", "observer": "server"}],
        limits={"no_leak": ["participant"]},
    )
    names = [each.name for each in check(load_scenario(scenario)).attacks]
    assert names == ["reidentification", "property"]


@pytest.mark.parametrize("answer", ["__import__('sys').exit(0)", "open('/no/such/file')"])
def test_a_plugin_that_exits_or_lacks_a_file_fails_like_any_other(run, small, plugin, answer):
    scenario = small(
        rounds=1, attacks=[plugin(answer), {"name": "membership", "observer": "public"}]
    )
    with pytest.raises(RunError, match="All other results are in"):
        run(scenario)


@pytest.mark.parametrize(
    ("noise", "is_credited"),
    [
        ("torch.randn_like(u)", True),
        ("2 * torch.rand_like(u) - 1", True),
        ("torch.randn_like(u).sign()", False),
        ("(5 * torch.randn_like(u)).round()", False),
        ("(torch.randn(len(u), 1) * torch.tensor([1, -1])).flatten()[: len(u)]", False),
    ],
)
def test_noise_that_can_be_taken_out_again_earns_no_credit(large, code, noise, is_credited):
    factory = code("noisy", f"import torch\nnoisy = lambda: lambda u: u + {noise}")
    attacks = [{"name": "membership", "observer": "server"}]
    scenario = large(privacy={"transform": {"factory": factory}}, attacks=attacks)
    case = prepare(load_scenario(scenario)).attacks[0].games[0].case
    assert (transform_doubt(case) is None) == is_credited


def test_a_gate_whose_default_attack_cannot_run_fails(result):
    limits, gaps = LimitsConfig(no_leak=["record"]), {"record": "It cannot run."}
    assert check_limits(limits, [], [result(0.5)])[0].passed
    assert not check_limits(limits, [], [result(0.5)], None, gaps)[0].passed


@pytest.mark.parametrize(("others", "fpr"), [(120, 0.01), (2000, 0.001), (2000, 0.05)])
def test_a_rate_at_a_low_fpr_has_counts_and_an_interval_that_holds_the_truth(others, fpr):
    random, truth = np.random.default_rng(1), stats.norm.sf(stats.norm.isf(fpr) - 1.5)
    rates = [
        rate_at(random.normal(1.5, 1, 500), random.normal(0, 1, others), fpr) for _ in range(300)
    ]
    assert sum(each.interval[0] <= truth <= each.interval[1] for each in rates) >= 0.95 * 300
    assert np.mean([each.interval[1] - each.interval[0] for each in rates]) < 0.7
    assert {(each.false_positives, each.non_members) for each in rates} == {
        (int(fpr * others), others)
    }
    assert all(each.tpr == each.found / 500 for each in rates)
