"""What the reports say of coalitions and of a malicious server, on made-up results."""

import io
import re

import pytest
from rich.console import Console

from fedpriv.accounting import GaussianEvent, Ledger
from fedpriv.experiments.limits import check_limits
from fedpriv.report import charts, threats, wording
from fedpriv.report.run import servers
from fedpriv.report.run.findings import headline
from fedpriv.report.run.html import write_report
from fedpriv.report.run.terminal import print_results
from fedpriv.results import PrivacyResult, ThreatGuarantees
from fedpriv.scenario.schema import LimitsConfig

SERVER = {"observer": "server", "attacker": None}
SIGN = "Client St Mary was called in 7 of 7 rounds."


def ledger(noise, rounds=1):
    made = Ledger(records=[100] * 4, delta=1e-5, accountant="rdp")
    events = [GaussianEvent(mechanism="dp_sgd", noise_multiplier=noise)] if noise else []
    for client in range(4):
        made.book(client, events, rounds)
    return made


def privacy(noise=0.0, malicious_rounds=1, secure=True):
    """A malicious server calls each client so many times, where a curious one does once."""
    honest = ledger(noise)
    worst = [g for g in ledger(noise, malicious_rounds).guarantees() if g.observer == "server"]
    return PrivacyResult(
        guarantees=honest.guarantees(),
        clients=honest.clients(),
        threats=[ThreatGuarantees(observer="server", tampers=True, colluders=0, guarantees=worst)],
        secure_aggregation=secure,
    )


@pytest.fixture(scope="module")
def attacks(made_up_attack):
    def auc(name, score, **more):
        verdict = "leaks" if score > 0.6 else "not_detected"
        return made_up_attack(
            name, "record", verdict, "auc", score, (score - 0.02, score + 0.02), 0.5, **more
        )

    return {
        "curious": auc("curious", 0.5, **SERVER),
        "curious leak": auc("curious", 0.9, **SERVER),
        "malicious": auc("active", 0.97, **SERVER, tampers=True, noticed=[SIGN]),
        "stopped": auc("active", 0.5, **SERVER, tampers=True),
        "pair": auc("pair", 0.5, attackers=[1, 2]),
        "all": auc("all", 0.5, **SERVER, attackers=[1, 2, 3]),
    }


@pytest.fixture
def results(saved_run, attacks):
    def saved(*names, **keys):
        chosen = [attacks[name] for name in names]
        return saved_run(clients=4, evidence=False, attacks=chosen, privacy=privacy(**keys))

    return saved


def printed(results):
    console = Console(file=io.StringIO(), width=80)
    print_results(results, console)
    assert max(map(len, console.file.getvalue().splitlines())) <= 80
    return console.file.getvalue()


def test_a_broken_secure_sum_is_said_first_and_the_servers_stand_side_by_side(results, monkeypatch):
    monkeypatch.setattr(charts, "draw", lambda *_, **__: "<svg/>")
    found = results("curious", "malicious")
    assert "found by a malicious server; the other attacks detected none" in headline(found)
    page = write_report(found.folder).read_text(encoding="utf-8")
    assert page.index(servers.BROKEN) < page.index('class="level')
    curious, malicious = re.search(
        r"<th>A record</th>\s*<td>(.*?)<td>(.*?)</tr>", page, re.S
    ).groups()
    assert "not detected" in curious and "leaks (large)" in malicious and SIGN in page
    shareable = write_report(found.folder, shareable=True).read_text(encoding="utf-8")
    assert servers.BROKEN in shareable and "1 sign," in shareable and "St Mary" not in shareable

    text = printed(found)
    assert re.search(r"│ not detected +│ LEAKS \(large\)", text)
    assert "Secure aggregation does not hold" in text and "Client St Mary" in text
    assert "Not tested: the class level, the participant level, collusion, stronger" in text
    assert SIGN in found._repr_html_()


@pytest.mark.parametrize(
    ("names", "keys", "title"),
    [
        (["curious"], {}, servers.UNPROVED),
        (["stopped"], {}, servers.UNPROVED),
        (["curious"], {"noise": 0.05}, servers.UNPROVED),
        (["stopped"], {"noise": 2}, None),
        (["malicious"], {"noise": 2}, servers.BROKEN),
        (["malicious"], {"secure": False}, None),
    ],
)
def test_only_a_useful_proof_lifts_the_warning_on_secure_aggregation(results, names, keys, title):
    notice = servers.secure_aggregation_notice(results(*names, **keys))
    assert (notice and notice.title) == title


def test_a_malicious_server_never_looks_safer_than_the_curious_one(results):
    for names in (["curious leak", "stopped"], ["curious leak"]):
        curious, malicious = servers.compared(results(*names))["record"]
        assert malicious.label == curious.label == wording.Label("leaks", "large")


def test_an_epsilon_holds_against_everyone_only_if_it_survives_every_threat(results):
    same, weaker = results(noise=2), results(noise=2, malicious_rounds=9)
    assert [each.against for each in wording.claims(same, "record")] == ["everyone"]
    usual, exception = wording.claims(weaker, "record")
    assert usual.against == "a curious server, a participant and the public"
    assert exception.guarantee.epsilon == ledger(2, 9).guarantee("record", "server").epsilon
    assert f"Against a malicious server, a record has only {exception.value}." in headline(weaker)
    rows = {row[0]: row[-1] for row in wording.survival_table(weaker)[1]}
    assert (rows["A malicious server"], rows["The server"]) == (exception.value, usual.value)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["curious"], ["collusion", "a malicious server"]),
        (["malicious"], ["collusion"]),
        (["stopped", "all"], []),
        (
            ["stopped", "pair"],
            ["participants who work for the server", "more than 2 colluding participants"],
        ),
    ],
)
def test_only_what_was_not_tested_is_listed_so(attacks, names, expected):
    assert threats.untested_threats([attacks[name] for name in names], clients=4) == expected


def test_a_threat_that_was_tested_at_one_level_is_still_open_at_another(attacks):
    trait = attacks["curious"].model_copy(update={"level": "participant"})
    gaps = threats.untested([attacks["malicious"], attacks["all"], trait], clients=4)
    assert "A malicious server at the participant level." in gaps
    assert "Collusion at the participant level." in gaps


def test_an_epsilon_limit_names_the_threat_that_breaks_it_and_can_be_held_against_it():
    proved = privacy(noise=2, malicious_rounds=9)

    def checked(**keys):
        limits = LimitsConfig(epsilon={"record": 3}, **keys)
        return check_limits(limits, proved.guarantees, threats=proved.threats)[0]

    usual, strict = checked(), checked(malicious_server=True)
    assert usual.passed and "But against a malicious server the ε is" in usual.reason
    assert not strict.passed and strict.value > 3 > usual.value
    assert checked(observer="public").reason == ""
    with pytest.raises(ValueError, match="Remove one of the two"):
        checked(observer="public", malicious_server=True)


def test_a_gate_fails_on_a_malicious_servers_leak_and_says_when_none_played(attacks):
    def gate(*names):
        return check_limits(LimitsConfig(no_leak=["record"]), [], [attacks[n] for n in names])[0]

    assert not gate("curious", "malicious").passed
    assert gate("curious").passed and "no attack by a malicious server" in gate("curious").reason
    assert (
        gate("curious", "stopped").passed and "malicious" not in gate("curious", "stopped").reason
    )


def test_a_server_with_colluders_stands_beside_the_guarantee_against_them(results):
    found = results("curious", "all", noise=2.0)
    weaker = [each for each in ledger(1.0).guarantees() if each.observer == "server"]
    threat = ThreatGuarantees(observer="server", tampers=False, colluders=3, guarantees=weaker)
    found.privacy.threats.append(threat)
    curious, malicious = servers.compared(found)["record"]
    theirs = wording.proved_text(found.privacy.against("record", "server", colluders=3))
    assert curious.proved == f"{malicious.proved}; with 3 participants, {theirs}"
