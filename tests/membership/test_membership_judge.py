import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from fedpriv.errors import InputError, RunError
from fedpriv.experiments.from_scenario import prepare
from fedpriv.judge.low_fpr import tpr_at
from fedpriv.judge.membership.candidates import draw_candidates
from fedpriv.judge.membership.scoring import membership_finding
from fedpriv.scenario import load_scenario

LOSS = {"name": "membership", "method": "loss", "observer": "public"}
FIXED_SCORES = """
import numpy as np
from fedpriv.threat import Attack, NoGuess
from fedpriv.threat.membership import MembershipGuess, MembershipQuestion

class Fixed(Attack):
    def question(self):
        return MembershipQuestion()

    def guess(self, view, challenge):
        n = len(challenge.candidates)
        return {}
"""


def planned(scenario):
    plan = prepare(load_scenario(scenario | {"attacks": [LOSS]}))
    return plan, plan.attacks[0].games[0].case


@pytest.fixture
def large(blobs):
    """A case with enough candidates for `not_detected`, and a judge of any scores on them."""
    data = {"path": blobs(records=6000, features=2)}
    plan, case = planned({"data": data, "model": {"name": "logistic"}})
    drawn = draw_candidates(case, most=1500, auxiliary=0)
    ledger = plan.experiment.planned_ledger()
    return drawn.member, lambda s: membership_finding(case, ledger, drawn.rows, drawn.member, s)


def test_results_can_be_recomputed_from_the_saved_scores(run, memorised, table_of):
    results = run(memorised | {"attacks": [LOSS]})
    [attack], saved = results.attacks, table_of(results, "scores")
    assert list(saved.columns) == ["record", "member", "score"]
    assert attack.score == pytest.approx(roc_auc_score(saved.member, saved.score))
    fpr, tpr, _ = roc_curve(saved.member, saved.score, drop_intermediate=False)
    for percent in (1, 2, 5):
        expected = tpr[fpr <= percent / 100].max()
        assert attack.metrics[f"tpr_at_{percent}%_fpr"] == pytest.approx(expected)
    members = saved[saved.member == 1]
    assert list(table_of(results, "most_exposed").record) == list(
        members.nlargest(16, "score").record
    )

    # Every member is a candidate here, so their mean loss is Yeom's threshold.
    assert len(members) == 150
    loss = np.logaddexp(0, -saved.score)
    claimed = loss < loss[saved.member == 1].mean()
    advantage = claimed[saved.member == 1].mean() - claimed[saved.member == 0].mean()
    assert attack.metrics["advantage"] == pytest.approx(advantage)


def test_tpr_at_a_tenth_of_a_percent_is_not_measurable_from_200_non_members():
    assert tpr_at(np.ones(200), np.zeros(200), 0.001) is None
    assert tpr_at(np.ones(200), np.zeros(1000), 0.001) == 1
    assert tpr_at(np.ones(200), np.ones(1000), 0.05) == 0


def test_noise_rarely_leaks_and_is_mostly_not_detected(large):
    member, judge = large
    stream = np.random.default_rng(0)
    verdicts = [judge(stream.normal(size=len(member))).verdict for _ in range(200)]
    assert verdicts.count("leaks") <= 10
    assert verdicts.count("not_detected") >= 180


def test_scores_tied_to_each_other_within_pairs_rarely_leak(blobs):
    data = {"path": blobs(records=1000, features=2, classes=500), "test_fraction": 0.5}
    plan, case = planned({"data": data, "model": {"name": "logistic"}, "partition": {"clients": 1}})
    drawn, ledger = draw_candidates(case, most=500, auxiliary=0), plan.experiment.planned_ledger()
    labels, stream = case.dataset.records.y[drawn.rows], np.random.default_rng(0)
    alarms = 0
    for _ in range(400):
        scores = stream.normal(size=500)[labels] * np.where(drawn.member, 1, -1)
        finding = membership_finding(case, ledger, drawn.rows, drawn.member, scores)
        alarms += finding.verdict == "leaks"
    assert alarms <= 20


def test_tied_or_non_finite_scores_are_inconclusive(large):
    member, judge = large
    assert judge(np.full(len(member), 0.1)).verdict == "inconclusive"
    for bad in (np.nan, np.inf):
        finding = judge(np.r_[bad, np.random.default_rng(0).normal(size=len(member) - 1)])
        assert (finding.verdict, finding.score) == ("inconclusive", None)


def test_a_few_exposed_members_do_not_pass_as_not_detected(large):
    member, judge = large
    scores = np.zeros(len(member))
    scores[member] = scores[~member] = np.linspace(0, 1, member.sum())
    assert judge(scores).verdict == "not_detected"
    scores[np.flatnonzero(member)[-25:]] += 1
    assert judge(scores).verdict == "inconclusive"


def test_an_attack_that_fails_is_never_not_detected(run, memorised, tmp_path):
    def answering(expression):
        (tmp_path / "fixed.py").write_text(FIXED_SCORES.format(expression))
        attacks = [{"factory": f"{tmp_path / 'fixed.py'}:Fixed"}]
        return run(memorised | {"rounds": 0, "attacks": attacks}).attacks[0]

    assert answering("NoGuess('Stuck.')").verdict == "inconclusive"
    for wrong in ("MembershipGuess(scores=np.ones(n - 1))", "np.ones(n)"):
        with pytest.raises(RunError, match="one score for each"):
            answering(wrong)


def test_the_proved_bound_holds_and_is_saved(run, memorised, table_of):
    private = {
        "privacy": {"dp_sgd": {"target_epsilon": 1}},
        "attacks": [{"name": "membership", "observer": "server"}],
    }
    results = run(memorised | private)
    [attack], curve = results.attacks, table_of(results, "bound")
    assert attack.interval[0] < attack.bound < 0.6 and not attack.exceeds_bound
    assert (curve.tpr <= np.e * curve.fpr + 2e-5).all() and (curve.tpr >= curve.fpr - 1e-9).all()


@pytest.mark.parametrize(
    "partition",
    [
        {"kind": "iid", "clients": 1},
        {"kind": "iid", "clients": 20},
        {"kind": "dirichlet", "alpha": 0.3, "clients": 5},
        {"kind": "by_label", "labels": [[0], [1, 2, 3]]},
        {"kind": "by_owner"},
    ],
)
def test_candidates_match_in_class_and_source_and_overlap_nothing(blobs, partition):
    data = {"path": blobs(records=800, classes=4, owners=25)}
    plan, case = planned({"data": data, "partition": partition, "model": {"name": "logistic"}})
    drawn = draw_candidates(case, most=10_000, auxiliary=100)
    members, others = drawn.rows[drawn.member], drawn.rows[~drawn.member]
    labels = plan.experiment.dataset.records.y
    assert sorted(labels[members]) == sorted(labels[others])
    assert set(members) <= set(plan.experiment.split.rows[0]) and len(drawn.auxiliary) > 0
    everything = np.concatenate([*plan.experiment.split.rows, others, drawn.auxiliary])
    assert len(set(everything)) == len(everything)
    if partition["kind"] == "by_owner":
        assert len(set(plan.experiment.dataset.owner[drawn.rows])) == 1


def test_too_few_unseen_records_says_how_many_are_missing(blobs):
    scenario = {
        "data": {"path": blobs(records=1000), "test_fraction": 0.01},
        "partition": {"clients": 1, "records_per_client": 990},
        "model": {"name": "logistic"},
    }
    with pytest.raises(InputError, match=r"needs 50 unseen records .* 40 are missing"):
        planned(scenario)


@pytest.mark.parametrize("kind", ["iid", "by_owner"])
def test_people_are_attacked_and_counted_whole(run, patients, table_of, kind):
    scenario = patients | {"partition": {"kind": kind}}
    plan, case = planned(scenario)
    person, drawn = plan.experiment.dataset.person, draw_candidates(case, most=10_000, auxiliary=50)
    members, others = person[drawn.rows[drawn.member]], person[drawn.rows[~drawn.member]]
    assert not set(others) & set(
        person[np.concatenate([*plan.experiment.split.rows, drawn.auxiliary])]
    )
    sizes = [sorted(np.unique(side, return_counts=True)[1]) for side in (members, others)]
    assert sizes[0] == sizes[1] and max(sizes[0]) > 1

    results = run(scenario | {"attacks": [{"name": "membership", "observer": "server"}]})
    [attack], saved = results.attacks, table_of(results, "scores")
    assert attack.verdict == "leaks" and "person" in attack.summary
    assert len(set(person[saved.record])) == len(saved) == 2 * attack.metrics["members"]
    assert attack.score == pytest.approx(roc_auc_score(saved.member, saved.score))


def test_people_are_held_to_the_persons_bound(run, patients):
    scenario = patients | {"privacy": {"dp_sgd": {"target_epsilon": 0.5}}, "attacks": [LOSS]}
    ledger = planned(scenario)[0].experiment.planned_ledger()
    [attack] = run(scenario).attacks
    assert attack.bound == pytest.approx(ledger.curve("person", "public").max_auc)
    assert attack.bound > ledger.curve("record", "public").max_auc


def test_an_unusual_server_rule_casts_doubt_on_a_participants_trajectory(run, memorised):
    scenario = memorised | {"rounds": 2, "attacks": [{"name": "membership"}]}
    assert not run(scenario).attacks[0].doubtful
    assert run(scenario | {"strategy": {"name": "fedadam"}}).attacks[0].doubtful
