import io
import re
from types import SimpleNamespace

import pytest
from rich.console import Console

from fedpriv.report import wording
from fedpriv.report.run.terminal import print_plan, print_results
from fedpriv.results import Checked, LimitResult


def printed(show, value):
    console = Console(file=io.StringIO(), width=80)
    show(value, console)
    return console.file.getvalue()


def squeezed(text):
    return " ".join(text.split())


def row(text, level):
    """One row of the closing table, as its three cells."""
    block = next(part for part in re.split("[├╰]", text) if f"│ {level} " in part)
    lines = [line.split("│")[1:4] for line in block.splitlines() if "│" in line]
    return [squeezed(" ".join(cell)) for cell in zip(*lines, strict=True)]


def test_each_level_has_its_proof_beside_its_measurement(saved_run):
    results = saved_run()
    text = printed(print_results, results)
    epsilon = wording.upper_bound(results.privacy.guarantee("record", "server").epsilon)
    assert max(map(len, text.splitlines())) <= 80
    assert "…" not in text
    assert row(text, "class")[1].startswith("None") and "LEAKS: gan" in row(text, "class")[2]
    assert row(text, "participant")[2] == "not tested"
    assert f"ε = {epsilon}, δ = 1e-05 against everyone" in row(text, "record")[1]
    assert "AUC 0.660 [0.640, 0.680], chance 0.500" in row(text, "record")[2]
    assert "no attacker can tell whether one record was used more than" in squeezed(text)


def test_no_guarantee_is_printed_as_none_with_its_reason(saved_run):
    results = saved_run(noise=0.0, evidence=False)
    text = printed(print_results, results)
    assert row(text, "record")[1].startswith("None against anyone")
    assert results.privacy.guarantee("record", "server").reason[1:] in squeezed(text)
    assert "safe" not in text.lower()


def test_a_person_gets_a_row_and_a_huge_epsilon_is_called_vacuous(saved_run):
    text = printed(print_results, saved_run(noise=0.1, people={((0, 3),): 10}, evidence=False))
    assert row(text, "person")[1].startswith("ε = ")
    assert "VACUOUS" in row(text, "record")[1]


def test_contradictions_and_failed_limits_are_loud(saved_run, made_up_attack):
    attacks = [
        made_up_attack("audit", "record", "leaks", "epsilon_lower", 6.0, (6, 6), 0, refuted=True),
        made_up_attack(
            "m", "record", "leaks", "auc", 0.9, (0.85, 0.95), 0.5, bound=0.7, exceeds_bound=True
        ),
        made_up_attack("broken", "class", "inconclusive", "accepted", None, None, None),
    ]
    limits = [LimitResult(name="epsilon.participant", limit=8, value=None, passed=False)]
    text = printed(print_results, saved_run(attacks=attacks, limits=limits))
    assert "REFUTED: audit" in text and "BOUND EXCEEDED: m scored 0.900" in text
    assert "LIMIT FAILED: epsilon.participant = none (limit: 8)" in text
    assert "inconclusive: broken could not run" in row(text, "class")[2]


def test_names_are_neither_markup_nor_terminal_codes(saved_run):
    text = printed(print_results, saved_run(secret="[/red]", name="[bold]x\x1b[2J"))
    assert "[/red]" in text and "[bold]x?[2J" in text


def test_the_plan_stays_short_with_many_clients(saved_run):
    results = saved_run(clients=500)
    fields = {
        name: getattr(results, name)
        for name in ("name", "parameters", "data", "privacy", "attacks")
    }
    text = printed(
        print_plan,
        Checked(**fields, planned_rounds=7, strategy="fedavg", strategy_memory_bytes=2_500_000),
    )
    assert len(text.splitlines()) < 60
    assert "490 more clients" in text and "2.5 MB" in text
    assert "gan, by client 1 on St Mary" in row(text, "class")[2]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (8.0, "8"),
        (8.001, "8.01"),
        (0.12301, "0.124"),
        (10550.6, "10,550.6"),
        (1.2301e-5, "1.24e-05"),
        (0, "0"),
    ],
)
def test_a_bound_is_never_rounded_down(value, text):
    assert wording.upper_bound(value) == text


@pytest.mark.parametrize(("copied", "name"), [(0.0, "singled out"), (0.95, "recovered")])
def test_records_that_are_only_singled_out_are_not_called_recovered(copied, name):
    attack = SimpleNamespace(
        metric="recovered", score=0.95, interval=None, metrics={"recovered": copied}
    )
    assert wording.score_text(attack) == f"{name} 0.950"
