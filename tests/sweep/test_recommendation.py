"""The rule that picks a setting, on made-up results whose right answer is known."""

import pytest

from fedpriv.report.sweep.recommendation.deciding import recommend
from fedpriv.report.sweep.recommendation.text import RecommendationText
from fedpriv.verdicts import NO_CREDIT

EPSILON = {"epsilon": {"person": 3}}
NONE = {"auc": [0.85, 0.85]}


def dp(noise, auc, **more):
    """One Gaussian release: a noise of 1 gives ε = 4.7, 2 gives 2.2, and 4 gives 1.0."""
    return {"noise": noise, "auc": auc if isinstance(auc, list) else [auc, auc], **more}


def by_label(decision):
    return {each.label: each for each in decision.settings}


def test_the_best_model_within_the_limits_wins_and_its_cost_is_paired(made_up_sweep):
    settings = {"none": NONE, "weak": dp(1, 0.845), "fair": dp(2, 0.83), "strong": dp(4, 0.80)}
    decision = made_up_sweep(settings, limits=EPSILON).recommendation
    assert (decision.outcome, decision.setting) == ("recommended", "fair")
    found = by_label(decision)
    assert found["none"].obstacles == found["weak"].obstacles == ["breaks_limits"]
    # Their own intervals overlap, but the difference on the same records is clear.
    assert found["strong"].utility.interval[1] > found["fair"].utility.value
    assert not found["strong"].tied and not found["strong"].obstacles
    assert decision.cost.value == pytest.approx(0.02) and not decision.cost.is_tied


def test_of_tied_settings_the_more_private_wins(made_up_sweep):
    summed = {"privacy.secure_aggregation": True}
    settings = {
        "fair": dp(2, 0.832),
        "strong": dp(4.001, 0.831),
        "summed": dp(4, 0.830, keys=summed),
        "useless": dp(40, 0.6),
    }
    decision = made_up_sweep(settings, limits=EPSILON).recommendation
    assert decision.setting == "summed"
    assert [each.tied for each in decision.settings] == [True, True, True, False]
    assert "tied with 2 other settings" in RecommendationText(decision).reason


def test_one_lucky_seed_does_not_make_a_setting_the_best(made_up_sweep):
    settings = {"lucky": dp(2, [0.90, 0.80, 0.80]), "steady": dp(4, [0.81, 0.81, 0.81])}
    assert made_up_sweep(settings, limits=EPSILON).recommendation.setting == "steady"


@pytest.mark.parametrize(
    ("facts", "obstacle"),
    [
        (dp(4, 0.52), "no_better_than_baseline"),
        (dp(4, [0.9, None]), "failed_runs"),
        (dp(4, [None, None]), "failed_runs"),
        (dp(4, 0.9, keys={"strategy.name": "standalone"}), "shares_nothing"),
        (dp(4, 0.9, keys={"limits": None}), "no_limits"),
    ],
)
def test_what_is_never_recommended(made_up_sweep, facts, obstacle):
    sweep = made_up_sweep({"none": NONE, "it": facts}, limits=EPSILON)
    decision = sweep.recommendation
    assert (decision.outcome, decision.setting) == ("none_qualifies", None)
    assert by_label(decision)["it"].obstacles == [obstacle]
    assert "Recommended" not in RecommendationText(decision).headline


@pytest.mark.parametrize(
    ("fault", "obstacle"),
    [({"error": "It raised"}, "failed_runs"), ({"exceeds_bound": True}, "contradicts_proof")],
)
def test_nor_is_a_setting_whose_attack_broke_or_beat_the_proof(
    made_up_sweep, attack, fault, obstacle
):
    facts = dp(4, 0.8, attacks=[[attack(0.5)], [attack(0.9, **fault)]])
    decision = made_up_sweep({"it": facts}, limits=EPSILON).recommendation
    assert decision.setting is None and decision.settings[0].obstacles == [obstacle]


def test_without_limits_nothing_is_recommended(made_up_sweep):
    sweep = made_up_sweep(
        {"none": NONE, "dp": dp(2, 0.8), "useless": dp(40, 0.5)},
        sweep={"require": "recommendation"},
    )
    decision = sweep.recommendation
    assert (decision.outcome, decision.setting, decision.described) == ("no_limits", None, "dp")
    assert sweep.passed and not sweep.meets_requirement


def test_where_only_the_model_falls_short_the_closest_is_the_best_model(made_up_sweep):
    settings = {"none": NONE, "fair": dp(2, 0.8), "strong": dp(4, 0.7), "weak": dp(1, 0.81)}
    decision = made_up_sweep(settings, limits=EPSILON | {"min_utility": 0.84}).recommendation
    text = RecommendationText(decision)
    assert (text.headline, decision.described) == ("No setting meets the limits.", "fair")
    assert "AUC is too low" in text.reason


@pytest.mark.parametrize(
    ("scores", "passes"), [([0.79, 0.82, 0.82], True), ([0.81, 0.78, 0.78], False)]
)
def test_the_least_utility_is_judged_on_the_mean(made_up_sweep, scores, passes):
    sweep = made_up_sweep({"it": dp(2, scores)}, limits={"min_utility": 0.8})
    assert not sweep.passed and (sweep.recommendation.setting == "it") == passes
    assert ("No limit concerns privacy." in sweep.recommendation.cautions) == passes


@pytest.mark.parametrize("limits", [{"no_leak": ["record"]}, {"max_score": {"m": 0.55}}])
def test_an_attacks_limit_is_judged_over_all_seeds(made_up_sweep, attack, limits):
    def passes(*results):
        facts = dp(2, [0.8] * len(results), attacks=[[each] for each in results])
        return made_up_sweep({"it": facts}, limits=limits).recommendation.setting == "it"

    calm = [attack(0.49), attack(0.5), attack(0.49)]
    assert attack(0.531).verdict == "leaks" and passes(attack(0.531), *calm)
    assert not passes(attack(0.7), *calm)
    assert not passes(attack(0.5), *[attack(0.58)] * 3)
    assert not passes(attack(0.5, doubtful=True, verdict="inconclusive"), *calm)
    assert not passes(attack(0.5, 0.2), attack(0.5, 0.2))
    failed = attack(0.5).model_copy(update={"score": None, "interval": None, "doubtful": True})
    assert not passes(failed, *calm)

    def controlled(score, width):
        ends = (score - width, score + width)
        control = {"undefended": score, "undefended_interval": ends, "notes": [NO_CREDIT]}
        verdicts = {"verdict": "inconclusive", "undefended_verdict": "inconclusive"}
        return attack(0.5, doubtful=True, **control, **verdicts)

    assert passes(*[controlled(0.5, 0.06)] * 4) and not passes(*[controlled(0.5, 0.3)] * 4)


def test_sites_are_compared_with_the_models_that_the_baseline_trained_alone(made_up_sweep):
    alone = {"Small": 0.6, "Large": 0.9, "Even": 0.8}
    sweep = made_up_sweep({"none": NONE, "dp": dp(2, 0.8)}, alone, limits=EPSILON)
    decision = sweep.recommendation
    gains = {site.name: (round(site.gain.value, 6), site.gain.is_tied) for site in decision.sites}
    assert gains == {"Small": (0.2, False), "Large": (-0.1, False), "Even": (0, True)}
    assert "1 better joined, 1 better alone, 1 tied" in RecommendationText(decision).cost_of_joining
    assert "1 site would do better alone." in decision.cautions
    assert "Large" not in recommend(sweep, shareable=True).model_dump_json()


def test_a_badly_tuned_baseline_does_not_make_a_defence_look_free(made_up_sweep):
    settings = {"same rate": {"auc": [0.7, 0.7]}, "dp": dp(2, 0.8)}
    decision = made_up_sweep(settings, limits=EPSILON).recommendation
    assert decision.cost.value < 0 and "may need tuning" in decision.cautions[0]
    settings["other model"] = {"auc": [0.9, 0.9], "keys": {"model.name": "mlp"}}
    settings["own rate"] = NONE | {"keys": {"training.learning_rate": 0.01}}
    decision = made_up_sweep(settings, limits=EPSILON).recommendation
    assert decision.cost.value == pytest.approx(0.05) and not decision.cautions


def test_each_observer_is_told_apart_and_doubt_is_no_comfort(made_up_sweep, attack):
    attacks = [
        attack(0.5, 0.2, id="wide", level="participant", name="property"),
        attack(0.5, id="quiet", observer="participant", victim=1),
        attack(0.9, id="drawn", level="class", observer="public"),
    ]
    settings = {"dp": dp(2, 0.8, attacks=[attacks, attacks])}
    decision = made_up_sweep(settings, {"A": 0.7, "St Mary": 0.7}, limits=EPSILON).recommendation
    rows = RecommendationText(decision, "patient").exposure.rows
    leak = "Leak found (large)"
    assert {name: [cell.found for cell in row] for name, row in rows.items()} == {
        "The coordinator": ["Not tested", "Leak not ruled out", leak],
        "Another site": ["No leak detected", "Not tested", leak],
        "The public": ["Not tested", "Not tested", leak],
    }
    assert [cell.proved[:13] for cell in rows["The public"]] == ["Proved: ε = 2", *["No proof"] * 2]
    assert "at St Mary: attacker's AUC 0.50" in rows["Another site"][0].evidence
    assert decision.exposures[0].guarantee.unit == "person"
    assert "An attack found a leak that the limits allow." in decision.cautions
    assert any("aimed at one site" in each for each in decision.untested)
