"""On each task, every attack wins where there is a leak and scores chance where there is none."""

import numpy as np
import pytest
from scipy import stats

MEMBERSHIP = [
    *(
        {"name": "membership", "observer": "public", "method": m}
        for m in ("loss", "shadow", "lira", "rmia")
    ),
    {"name": "membership", "observer": "server"},
]
ON_RECORDS = [
    *MEMBERSHIP,
    {"name": "attribute", "observer": "server", "column": "x5"},
    {"name": "attribute", "observer": "public", "column": "x5"},
    {"name": "audit", "observer": "public", "canaries": 200},
]
PROPERTY = {"name": "property", "observer": "server", "copies": 2}
ON_OWNERS = [
    {"name": "reidentification", "observer": "server"},
    {"name": "participation", "observer": "server"},
    {"name": "participation", "observer": "public"},
]
ANALYTIC = {"name": "gradient_leakage", "observer": "server"}
AUDIT = {"name": "audit", "observer": "server", "canaries": 200}
MLP = {"name": "mlp", "hidden": [64]}
INVERSION = ANALYTIC | {"method": "inversion", "updates": 1, "iterations": 150}


def overfitted(table, task, seed=0):
    return {
        "seed": seed,
        "rounds": 2,
        "data": table(task, records=800, features=20, noise=6, seed=seed),
        "partition": {"clients": 1, "records_per_client": 150},
        "model": MLP,
        "training": {"learning_rate": 0.1, "momentum": 0.9, "batch_size": 300, "steps": 30},
        "attacks": ON_RECORDS,
    }


def unlike_owners(table, task, seed=0, shift=1.0, strength=2.0):
    return {
        "seed": seed,
        "rounds": 1,
        "data": table(task, records=2000, features=12, owners=40, shift=shift, seed=seed),
        "partition": {"kind": "by_owner", "clients": 20},
        "model": {"name": "mlp", "hidden": [16]},
        "training": {"learning_rate": 0.1, "batch_size": 50, "steps": 1},
        "attacks": [*ON_OWNERS, PROPERTY | {"strength": strength}],
    }


def one_batch(table, task, size, model, attack, seed=0):
    return {
        "seed": seed,
        "rounds": 1,
        "data": table(task, records=200, features=16, seed=seed),
        "partition": {"clients": 2, "records_per_client": size},
        "model": model,
        "training": {"learning_rate": 0.05, "batch_size": size, "steps": 1},
        "attacks": [attack],
    }


def without_a_leak(table, task, seed):
    """An untrained model, and one of owners and clients who are all alike."""
    untrained = overfitted(table, task, seed)
    untrained["training"] = {"learning_rate": 0, "steps": 1}
    return [untrained, unlike_owners(table, task, seed, shift=0, strength=0.005)]


def deviation(attack):
    """The score's distance from chance, in standard errors."""
    end = attack.interval[0] if attack.score > attack.chance else attack.interval[1]
    return 1.96 * (attack.score - attack.chance) / max(abs(attack.score - end), 1e-9)


def missed(results):
    return [each.id for each in results.attacks if each.verdict != "leaks"]


def test_attacks_on_records_win_against_an_overfitted_model(run, table, task):
    results = run(overfitted(table, task))
    assert missed(results) == []
    assert all(each.score > 0.75 for each in results.attacks if each.metric == "auc")


@pytest.mark.statistical
def test_attacks_on_owners_win_where_owners_differ(run, table, task):
    assert missed(run(unlike_owners(table, task))) == []


@pytest.mark.parametrize(("size", "model"), [(1, {"name": "linear"}), (3, MLP)])
def test_records_and_outcomes_are_read_out_of_an_update(run, table, task, size, model):
    (found,) = run(one_batch(table, task, size, model, ANALYTIC)).attacks
    assert (found.verdict, found.score, found.metrics["label_accuracy"]) == ("leaks", 1, 1)


def test_two_classes_are_unmixed_as_a_single_output_is(run, table):
    scenario = one_batch(table, "multilabel", 4, MLP, ANALYTIC)
    scenario["data"] |= {"task": "classification", "label": "heart"}
    assert run(scenario).attacks[0].score == 1


def test_inversion_finds_a_record_without_knowing_its_outcome(run, table, task):
    (found,) = run(one_batch(table, task, 1, MLP, INVERSION)).attacks
    assert found.metrics["best_psnr"] > 30 and found.metrics["label_accuracy"] == 1


def test_noise_defeats_the_audit_and_gradient_leakage(run, table, task):
    scenario = one_batch(table, task, 3, MLP, AUDIT)
    scenario["attacks"] = [AUDIT, ANALYTIC]
    scenario["training"]["batch_size"] = 200
    assert missed(run(scenario)) == []
    scenario["training"]["batch_size"] = 3
    audit, leakage = run(scenario | {"privacy": {"dp_sgd": {"noise_multiplier": 100}}}).attacks
    assert audit.score == leakage.metrics["records_recovered"] == 0


def test_attacks_on_records_score_chance_against_an_untrained_model(run, table, task):
    for attack in run(without_a_leak(table, task, seed=1)[0]).attacks:
        assert attack.score == 0 or abs(deviation(attack)) < 3.5, attack.id


def test_a_few_persons_with_steady_outcomes_can_all_be_tested(run, table):
    patient = np.arange(600) // 30
    data = table("regression", patient=patient, score=patient**2) | {"person": "patient"}
    scenario = {"rounds": 0, "data": data, "model": {"name": "linear"}, "attacks": MEMBERSHIP[:1]}
    for seed in range(3):
        partition = {"clients": 1, "records_per_client": 240}
        (found,) = run(scenario | {"seed": seed, "partition": partition}).attacks
        assert found.metrics["members"] == 8


@pytest.mark.statistical
def test_false_alarms_keep_within_their_level(run, table, task):
    found = [
        attack
        for seed in range(100, 103)
        for scenario in without_a_leak(table, task, seed)
        for attack in run(scenario).attacks
    ]
    for name in {attack.id for attack in found}:
        own = [attack for attack in found if attack.id == name]
        assert sum(each.verdict == "leaks" for each in own) <= stats.binom.isf(1e-3, len(own), 0.05)
        if own[0].metric != "epsilon_lower":
            assert abs(sum(map(deviation, own))) < 3.5 * np.sqrt(len(own)), name
