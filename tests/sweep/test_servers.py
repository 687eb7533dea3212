"""A sweep's pages keep the curious and the malicious server apart."""

from dataclasses import replace

import pytest

from fedpriv.report.run.servers import BROKEN, UNPROVED
from fedpriv.report.sweep import charts
from fedpriv.report.sweep.groups import group_runs
from fedpriv.report.sweep.html import write_sweep_report
from fedpriv.report.sweep.recommendation.deciding import recommend
from fedpriv.report.sweep.recommendation.text import RecommendationText
from fedpriv.report.sweep.servers import secure_aggregation_notice
from fedpriv.results import ThreatGuarantees

SECURE = {"privacy.secure_aggregation": True}


@pytest.fixture
def swept(made_up_sweep, attack):
    def make(malicious, curious=0.5, **facts):
        attacks = [attack(curious)]
        if malicious:
            attacks.append(attack(malicious, id="active", tampers=True, noticed=["<A sign.>"]))
        setting = {"auc": [0.8], "attacks": [attacks], "keys": SECURE} | facts
        return made_up_sweep({"sum": setting}, {"a": 0.7, "b": 0.7}, limits={"min_utility": 0.7})

    return make


def found(sweep):
    rows = RecommendationText(sweep.recommendation).exposure.rows
    return {name: cells[0].found for name, cells in rows.items()}


def test_a_leak_through_the_secure_sum_has_its_own_row_and_is_cautioned(swept, monkeypatch):
    monkeypatch.setattr(charts.charts, "draw", lambda *_, **__: "<svg/>")
    sweep = swept(0.95)
    assert found(sweep)["The coordinator"] == "No leak detected"
    assert found(sweep)["A coordinator who cheats"] == "Leak found (large)"
    assert (
        sweep.recommendation.cautions[0] == "A coordinator who cheats got through the secure sum."
    )
    assert any("cheats to learn about a site" in each for each in sweep.recommendation.untested)
    page = write_sweep_report(sweep).read_text(encoding="utf-8")
    assert BROKEN in page and "&lt;A sign.&gt;" in page
    assert "In 1 of those with a leak, only a malicious server found it." in page
    assert "active, by a malicious server" in sweep.to_markdown()


def test_an_untested_secure_sum_is_cautioned_unless_noise_backs_it(swept):
    bare, noised = swept(None), swept(None, noise=2)
    assert secure_aggregation_notice(group_runs(bare)).title == UNPROVED
    assert "does not stop a coordinator who cheats" in bare.recommendation.cautions[0]
    assert any("A coordinator who cheats and" in each for each in bare.recommendation.untested)
    assert secure_aggregation_notice(group_runs(noised)) is None
    assert "A coordinator who cheats" not in found(noised)


def test_what_the_curious_server_finds_counts_for_the_malicious_one(swept):
    assert found(swept(0.5, curious=0.95))["A coordinator who cheats"] == "Leak found (large)"
    assert found(swept(0.5, curious=0.525))["A coordinator who cheats"] == "Leak not ruled out"


def test_an_epsilon_that_a_malicious_server_weakens_says_so(swept):
    sweep = swept(None, noise=2)
    threat = sweep.runs[0].results.privacy.threats[0]
    none = [replace(each, epsilon=None) for each in threat.guarantees]
    weakened = sweep.runs[0].results.privacy.model_copy(
        update={"threats": [threat.model_copy(update={"guarantees": none})]}
    )
    object.__setattr__(sweep.runs[0].results, "privacy", weakened)
    assert group_runs(sweep)[0].proved("record").endswith("(none against a malicious server)")
    assert found(sweep)["A coordinator who cheats"] == "Not tested"
    row = sweep.to_frame().iloc[0]
    assert row["epsilon.record.server"] > 0 and row.isna()["epsilon.record.malicious_server"]


def test_an_epsilon_that_rests_on_the_other_sites_noise_is_cautioned(swept):
    sweep = swept(None, noise=2)
    assert not any("colluding" in each for each in sweep.recommendation.cautions)
    privacy = (results := sweep.runs[0].results).privacy
    weaker = [replace(each, epsilon=15.0) for each in privacy.threats[0].guarantees]
    coalition = ThreatGuarantees(observer="server", tampers=False, colluders=9, guarantees=weaker)
    changed = privacy.model_copy(update={"threats": [*privacy.threats, coalition]})
    object.__setattr__(results, "privacy", changed)
    assert any("with 9 sites colluding, it is 15." in each for each in recommend(sweep).cautions)
