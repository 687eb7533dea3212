"""What the recommendation must not leave out: a model of no use to a site, and what ε rests on."""

from dataclasses import replace

import pytest

from fedpriv.accounting import GaussianEvent, Ledger
from fedpriv.report.sweep.recommendation.deciding import recommend
from fedpriv.report.sweep.recommendation.text import RecommendationText
from fedpriv.results import SiteUtility

TOO_FEW = "too few test records to show"


@pytest.fixture(scope="module")
def sweep(made_up_sweep):
    return made_up_sweep({"dp": {"noise": 2, "auc": [0.74]}}, limits={"epsilon": {"record": 3}})


def changed(sweep, *, utility=None, **fields):
    (run,) = sweep.runs
    fields["utility"] = run.results.utility.model_copy(update=utility or {})
    return replace(sweep, runs=[replace(run, results=run.results.model_copy(update=fields))])


def sites(*scores, **fields):
    """Each is an AUC with its interval's half width, or None for a site that has none."""
    measured = [
        {"value": s[0], "interval": (s[0] - s[1], s[0] + s[1]), "baseline": 0.5} if s else {}
        for s in scores
    ]
    return {
        "sites": [
            SiteUtility(name=f"St {at}", records=300, **each, **fields)
            for at, each in enumerate(measured)
        ]
    }


def said(decision, words):
    return any(words in each for each in decision.cautions)


@pytest.mark.parametrize(
    ("scores", "is_recommended", "is_doubted"),
    [
        ([(0.54, 0.06), (0.53, 0.12), (0.50, 0.10)], False, False),
        ([(0.61, 0.1), *[(0.5, 0.1)] * 19], False, False),
        ([(0.54, 0.3), (0.53, 0.3), (0.50, 0.3)], True, True),
        ([(0.5, 0.05), None, None], True, True),
        ([None, None], True, True),
        ([(0.6, 0.12)] * 4, True, False),
        ([(0.75, 0.1), (0.4, 0.12), (0.4, 0.12)], True, False),
    ],
)
def test_a_model_must_do_more_than_tell_the_sites_apart(sweep, scores, is_recommended, is_doubted):
    decision = recommend(changed(sweep, utility=sites(*scores)))
    assert decision.settings[0].obstacles == ["no_better_within_sites"] * (not is_recommended)
    assert said(decision, TOO_FEW) == is_doubted
    assert ("useful model" in RecommendationText(decision).reason) == is_recommended


def test_sites_without_test_records_of_their_own_are_not_doubted(sweep):
    decision = recommend(changed(sweep, utility=sites(None, None, own_records=False)))
    assert decision.setting == "dp" and not said(decision, TOO_FEW)


def test_a_site_where_the_model_is_worse_than_guessing_is_named_and_listed(sweep):
    flipped = changed(sweep, utility=sites(*[(0.75, 0.05)] * 5, (0.45, 0.1), (0.28, 0.2)))
    decision = recommend(flipped)
    assert "The model is worse than guessing at “St 6”." in decision.cautions
    assert RecommendationText(decision).sites[0].name == "St 6"
    assert "St 6" not in recommend(flipped, shareable=True).model_dump_json()


@pytest.mark.parametrize("one_answer", [True, False])
def test_a_model_with_one_answer_gets_a_caution(sweep, one_answer):
    decision = recommend(changed(sweep, utility={"one_answer": one_answer}))
    assert said(decision, "always gives the same answer") == one_answer


@pytest.mark.parametrize("delta", [0.01, 1e-5])
def test_a_delta_that_is_too_large_for_the_persons_is_stated(sweep, delta):
    ledger = Ledger(records=[2000], delta=delta, accountant="rdp", people={((0, 1),): 2000})
    ledger.book(0, [GaussianEvent(mechanism="dp_sgd", noise_multiplier=2)])
    decision = recommend(changed(sweep, warnings=ledger.warnings()))
    assert said(decision, "is too large") == (delta == 0.01)
    assert said(decision, "δ = 0.01 is too large for 2,000 persons") == (delta == 0.01)


@pytest.mark.parametrize(
    ("is_local", "most", "is_trusted", "needs_ids"),
    [(True, 1, True, False), (True, 2, False, False), (False, None, False, True)],
)
def test_what_a_persons_epsilon_assumes_of_the_sites(
    made_up_sweep, is_local, most, is_trusted, needs_ids
):
    data = {"clients": {"A": "a.csv", "B": "b.csv"}, "label": "y", "person": "id"}
    sweep = made_up_sweep(
        {"dp": {"noise": 2, "auc": [0.74], "keys": {"privacy.max_sites_per_person": most}}},
        {"A": 0.7, "B": 0.7},
        data=data | {"local_persons": is_local},
    )
    privacy = sweep.runs[0].results.privacy
    both = privacy.model_copy(update={"clients": privacy.clients * 2})
    decision = recommend(changed(sweep, privacy=both))
    assert said(decision, "on trust that no person is at more than 1 site") == is_trusted
    assert said(decision, "on trust") == is_trusted
    assert any("same id at every site" in each for each in decision.untested) == needs_ids


def test_a_records_epsilon_is_not_shown_as_a_persons(sweep):
    privacy = sweep.runs[0].results.privacy
    kept = [each for each in privacy.guarantees if each.unit != "person"]
    decision = recommend(changed(sweep, privacy=privacy.model_copy(update={"guarantees": kept})))
    assert RecommendationText(decision).exposure.headings[0] == "About one record"
    assert any("protected less" in e and "no person column" in e for e in decision.untested)
    assert RecommendationText(recommend(sweep)).exposure.headings[0] == "About one person"
