"""Correct apps are upheld with dp-accounting's ε, and every fault is refused by name."""

import pytest
from cases import CORRECT, FAULTY, OWN_DATASET, VARIED, after_training, options_of, reference
from small_apps import BY_HAND, DP_SGD, NOISED_UPDATE, OPACUS

QUICK = {
    "by_hand",
    "server_wrapper",
    "adaptive_clipping",
    "batch_norm_statistics",
    "no_noise_at_all",
}


def cases(table):
    """Each audit forks some twenty processes, so most are left to `make test-statistical`."""
    return [
        pytest.param(case, id=name, marks=[] if name in QUICK else [pytest.mark.statistical])
        for name, case in table.items()
    ]


def statuses(results):
    return {check.name: check.status for check in results.checks}


@pytest.mark.parametrize("case", cases(CORRECT | VARIED))
def test_a_correct_app_is_upheld_with_the_epsilon_of_dp_accounting(audited, case):
    results = audited(case.training, *case.edits, **options_of(case))
    assert [check for check in results.checks if check.status != "passed"] == []
    assert results.claim == "upheld" and results.passed
    claimed = results.claimed
    epsilon = results.privacy.guarantee(claimed.unit, claimed.observer).epsilon
    assert epsilon == pytest.approx(reference(*case.spent), rel=0.005)


@pytest.mark.parametrize("case", cases(FAULTY))
def test_a_fault_is_named_with_its_remedy(audited, case):
    results = audited(case.training, *case.edits, **options_of(case))
    assert not results.passed
    failed = [e for e in results.checks if (e.name, e.status) == (case.failed, "failed")]
    assert any(case.words in each.cause + each.remedy for each in failed), results.checks
    assert all(each.remedy for each in failed)
    if case.failed in ("sensitivity", "noise", "fresh_noise", "side_channels"):
        assert results.claim == "refuted" and all(each.place for each in failed)
        assert {each.epsilon for each in results.privacy.guarantees} == {None}


@pytest.mark.statistical
def test_an_app_that_keeps_its_accountant_is_upheld_by_its_own_figure(audited):
    keeps = after_training(
        "from flwr.app import MetricRecord",
        "steps = context.state.get('spent', {'steps': 0})['steps'] + len(loader)",
        "context.state['spent'] = MetricRecord({'steps': steps})",
        "engine.accountant.history = [(1.5, 1 / len(loader), steps)]",
        "metrics['epsilon'] = float(engine.get_epsilon(1e-6))",
    )
    results = audited(OPACUS, keeps)
    assert (results.claim, results.claimed.by, results.claimed.delta) == ("upheld", "app", 1e-6)


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("training", "edits", "options", "check", "words"),
    [
        (BY_HAND, (), {}, "sensitivity", "noise multiplier of at most 1.5"),
        (BY_HAND, (), {**DP_SGD, "sample_rate": None}, "sampling", "no rate is declared"),
        (
            BY_HAND,
            (
                ("load_data(context).dataset.tensors", "make_records(context)"),
                ("import load_data\n\nCLIP", "import make_records\n\nCLIP"),
            ),
            DP_SGD,
            "side_channels",
            "--data",
        ),
        (NOISED_UPDATE, (("generator.normal", "generator.laplace"),), {}, "epsilon", "Gaussian"),
        (
            OPACUS,
            (after_training("metrics['seconds'] = __import__('time').monotonic()"),),
            {},
            "side_channels",
            "'metrics/seconds'",
        ),
        (
            OPACUS,
            (
                after_training(
                    "from small.task import make_records",
                    "metrics['mean'] = make_records(context)[0].mean().item()",
                ),
            ),
            {},
            "side_channels",
            "'metrics/mean' in the train reply differs from node to node",
        ),
        (
            OPACUS,
            (
                *OWN_DATASET,
                ("return len(self.y)", "return 2 * len(self.y)"),
                ("self.x[row], self.y[row]", "self.x[row // 2] + row % 2, self.y[row // 2]"),
            ),
            {},
            "sensitivity",
            "240 training samples from 120 stored rows",
        ),
    ],
    ids=[
        "undeclared",
        "no_rate",
        "no_records",
        "laplace",
        "duration",
        "earlier_statistic",
        "copies",
    ],
)
def test_what_cannot_be_checked_leaves_the_claim_unverified(
    audited, training, edits, options, check, words
):
    results = audited(training, *edits, claim=2.3, **options)
    assert results.claim == "unverified" and "failed" not in statuses(results).values()
    found = next(each for each in results.checks if each.name == check)
    assert found.status == "not_checked" and words in found.cause + found.remedy
