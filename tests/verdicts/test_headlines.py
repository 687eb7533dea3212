"""Headlines and a sweep's rows allow for the attacks and seeds behind them, and give the size."""

import numpy as np
import pytest
from rich.console import Console

import fedpriv
from fedpriv.accounting import format_epsilon
from fedpriv.report import wording
from fedpriv.report.run.findings import headline
from fedpriv.report.run.terminal import print_results
from fedpriv.report.sweep.pooled import Pooled


def test_a_leak_has_a_size(result):
    sizes = [result(score).size for score in (0.5, 0.53, 0.7, 0.99, 0.01)]
    assert sizes == [None, "slight", "moderate", "large", "large"]
    assert result(0.001, metric="recovered", chance=0.0, verdict="leaks").size == "large"


def test_the_headline_allows_for_the_number_of_attacks(run, small, result):
    results, lucky = run(small(rounds=0)), result(0.521, id="lucky")

    def of(*attacks):
        return headline(results.model_copy(update={"attacks": list(attacks)}))

    assert "found a leak about single records (slight)" in of(lucky)
    assert "could be luck" in (text := of(lucky, *[result(0.5)] * 9)) and "found a leak" not in text
    assert "single records (large)" in of(result(0.9), lucky, *[result(0.5)] * 9)


@pytest.mark.parametrize(("claim", "agrees"), [(None, True), (0.01, False)])
def test_an_audit_that_agrees_with_the_proof_says_so(run, small, claim, agrees):
    scenario = small(
        rounds=1,
        model={"name": "mlp", "hidden": [200]},
        training={"batch_size": 60, "steps": 1},
        privacy={"dp_sgd": {"noise_multiplier": 1}},
        attacks=[{"name": "audit", "observer": "server", "claimed_epsilon": claim}],
    )
    results, console = run(scenario, report=True), Console(record=True, width=200, quiet=False)
    print_results(results, console)
    printed, page = console.export_text(), (results.folder / "report.html").read_text()
    assert results.attacks[0].verdict == "leaks"
    assert ("agrees with the proof" in printed, "LEAKS" in printed) == (agrees, not agrees)
    assert ('class="badge leaks"' in page) == (not agrees)


def test_a_sweeps_verdict_pools_its_seeds(result):
    def verdict(*scores, width=0.06, **changes):
        return Pooled([result(score, width, **changes) for score in scores]).verdict

    assert verdict(0.55) == "inconclusive" and verdict(0.55, 0.54, 0.55, 0.56) == "leaks"
    assert verdict(0.5) == "inconclusive" and verdict(0.5, 0.51, 0.49, 0.5) == "not_detected"
    assert verdict(0.521, 0.5, 0.49, 0.5, 0.495, width=0.02) == "not_detected"
    assert verdict(0.9, 0.5, 0.5) == "leaks"
    assert verdict(0.5, 0.51, 0.49, 0.5, doubtful=True) == "inconclusive"
    weak = {"undefended_verdict": "inconclusive", "undefended_interval": (0.3, 0.7)}
    assert verdict(0.5, 0.51, 0.49, 0.5, undefended=0.5, **weak) == "inconclusive"


def test_a_row_is_not_cleared_if_more_seeds_leak_than_false_alarms_explain(result):
    def verdict(*scores):
        return Pooled([result(score, 0.015) for score in scores], attacks=7).verdict

    assert verdict(0.488, 0.517, 0.516) == "inconclusive"
    assert verdict(0.487, 0.517, 0.51) == "not_detected"


@pytest.mark.parametrize("seeds", [2, 10])
def test_a_row_of_many_seeds_and_attacks_rarely_leaks_by_luck(result, seeds):
    rows = np.random.default_rng(0).normal(0.5, 0.02 / 1.96, (200, 3, seeds))
    pooled = [[Pooled([result(s) for s in scores], attacks=3) for scores in row] for row in rows]
    assert (
        sum(any(e.verdict == "leaks" for each in row for e in each.results) for row in pooled) > 20
    )
    assert sum(any(each.verdict == "leaks" for each in row) for row in pooled) <= 10


def test_seeds_that_share_their_non_members_do_not_add_up_to_a_leak(result):
    random, error = np.random.default_rng(0), 0.02 / 1.96
    rows = 0.5 + error * 0.5**0.5 * (random.normal(size=(200, 1)) + random.normal(size=(200, 30)))

    def leaks(shared):
        return sum(Pooled([result(s) for s in row], 1, shared).verdict == "leaks" for row in rows)

    assert leaks(0.625) <= 10 < 50 < leaks(0.0)


def test_the_worst_of_many_victims_is_not_averaged_into_a_leak(result):
    pooled = Pooled([result(0.56 + seed / 1000, 0.08, worst_of=20) for seed in range(10)])
    assert (pooled.verdict, pooled.score.mean) == ("inconclusive", pytest.approx(0.569))
    assert pooled.score.low < 0.5 and "worst of 20 victims" in pooled.tally
    assert result(0.5, notes=["The worst of 7 victims. The interval allows"]).worst_of == 7


def test_a_strategy_that_may_decode_gets_no_baseline(small, code, tmp_path):
    own = {
        "factory": code("Own", "from flwr.serverapp.strategy import FedAvg\nclass Own(FedAvg): ...")
    }
    negate = {"transform": {"factory": code("negate", "negate = lambda: lambda update: -update")}}
    variants = {"plain": {"privacy": negate}, "paired": {"privacy": negate, "strategy": own}}
    sweep = fedpriv.sweep(
        small(rounds=1, sweep={"variants": variants}), out=tmp_path / "s", workers=1
    )
    assert [run.accuracy_loss is None for run in sweep.runs] == [False, True]


@pytest.mark.parametrize(
    "value", [0.00012341, 0.1 + 0.2, 0.9999, 2.99999, 3.0001, 10550.04, 1.231e12]
)
def test_an_epsilon_is_rounded_up_alike_everywhere(value):
    text = format_epsilon(value)
    assert value * (1 - 1e-12) <= float(text.replace(",", "")) < value * 1.01
    assert wording.upper_bound(value) == wording.measure("epsilon_proved", value) == text


def test_an_audit_that_found_no_bound_is_not_said_to_agree(result):
    def audit(lower, verdict):
        fields = {"metric": "epsilon_lower", "chance": 0.0, "bound": 4.0}
        return result(lower, interval=(lower, 4.0), verdict=verdict, **fields)

    blind, seeing = audit(0.0, "inconclusive"), audit(1.0, "leaks")
    assert [wording.label(each).kind for each in (blind, seeing)] == ["inconclusive", "agrees"]
    rows = [Pooled([blind, blind]), Pooled([blind, seeing])]
    assert [each.label.kind for each in rows] == ["inconclusive", "agrees"]
    assert all(each.is_audit_below_proof for each in rows)


def test_a_sweep_does_not_call_singled_out_records_recovered(result):
    def seed(copied):
        return result(0.5, metric="recovered", chance=0.0, metrics={"recovered": copied})

    assert Pooled([seed(0.5), seed(0.5)]).score_name == "recovered"
    assert Pooled([seed(0.5), seed(0.0)]).score_name == "singled out"
