"""The recommendation opens the report, and prints on one A4 page however much there is to say."""

import re
import shutil
import subprocess

import pytest

from fedpriv.accounting.explanations import delta_warning
from fedpriv.report.sweep import charts
from fedpriv.report.sweep.html import write_sweep_report

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
LONG = "<b>Royal Wolverhampton and West Midlands University Teaching Hospitals NHS Trust, ward"


@pytest.fixture(autouse=True)
def _without_figures(monkeypatch):
    monkeypatch.setattr(charts.charts, "draw", lambda *_, **__: "<svg/>")


@pytest.fixture(scope="module")
def crowded(made_up_sweep, attack):
    """Thirty sites, long names, many limits, an attack in most cells and most cautions."""
    attacks = [
        attack(
            0.7, id=f"{LONG[3:8] * 5}-{level}-{observer}", level=level, observer=observer, victim=0
        )
        for level in ("record", "participant", "class")
        for observer in ("server", "participant", "public")
    ][:-1]
    attacks += [
        attack(0.8, id=f"malicious-{level}", level=level, victim=0, tampers=True, attackers=[1, 2])
        for level in ("record", "participant")
    ]
    keys = {"privacy.secure_aggregation": True, "privacy.selective.upload_fraction": 0.5}
    keys |= {"limits.min_utility": 0.79}
    settings = {"none": {"auc": [0.85]}, "broken": {"noise": 9, "auc": [None]}}
    settings["refuted"] = {"noise": 1, "auc": [0.8], "attacks": [[attack(0.9, refuted=True)]]}
    for noise in range(2, 8):
        facts = {"noise": noise, "auc": [0.8 if noise < 4 else 0.6], "attacks": [attacks]}
        settings[f"{LONG} {LONG} {noise}"] = facts | {"keys": keys}
    limits = {"epsilon": {"person": 3, "record": 3}, "max_score": {a.id: 0.9 for a in attacks}}
    sweep = made_up_sweep(
        settings,
        {f"{LONG} {number}": 0.6 + number / 100 for number in range(30)},
        name=LONG * 2,
        description=LONG * 9,
        limits=limits,
        sweep={"subject": "hospital outpatient"},
    )
    for results in filter(None, (run.results for run in sweep.runs)):
        results.warnings.append(delta_warning(0.01, "person", 12_345))
        sites = results.utility.sites
        sites[-3:] = [site.model_copy(update={"baseline": 0.95}) for site in sites[-3:]]
        object.__setattr__(results.utility, "one_answer", True)
    return sweep


def opening(page):
    return re.search(r'<main>\s*<section id="recommendation".*?>(.*?)</section>', page, re.S)[1]


def test_it_opens_the_report_and_names_stay_text(crowded):
    page = write_sweep_report(crowded).read_text(encoding="utf-8")
    assert "<b>Royal" not in page
    # Joining serves the sites with the best models of their own worst.
    assert re.findall(r">&lt;b&gt;Royal[^<]*…[^<]*ward (\d+)</td><td>50<", opening(page)) == [
        str(number) for number in range(29, 24, -1)
    ]


def test_a_shareable_page_counts_the_sites_and_names_none(made_up_sweep, attack):
    settings = {"none": {"auc": [0.8], "attacks": [[attack(0.5, victim=0)]]}}
    sweep = made_up_sweep(settings, {"Zanzibar": 0.6}, limits={"min_utility": 0.7})
    assert "Zanzibar" in opening(write_sweep_report(sweep).read_text(encoding="utf-8"))
    page = write_sweep_report(sweep, shareable=True).read_text(encoding="utf-8")
    assert "Zanzibar" not in page and "1 better joined" in opening(page)


def test_a_sweep_in_which_nothing_finished_says_so(made_up_sweep):
    sweep = made_up_sweep({"none": {"auc": [None]}}, limits={"min_utility": 0.7})
    assert "No run finished" in opening(write_sweep_report(sweep).read_text(encoding="utf-8"))


@pytest.mark.statistical
@pytest.mark.skipif(
    not (CHROMIUM and shutil.which("pdftotext")), reason="Needs Chromium and Poppler"
)
def test_the_fullest_page_prints_on_one_sheet_of_a4(crowded, tmp_path):
    pdf, page = tmp_path / "report.pdf", write_sweep_report(crowded).as_uri()
    words = [CHROMIUM, *FLAGS, f"--user-data-dir={tmp_path}", f"--print-to-pdf={pdf}", page]
    subprocess.run(words, capture_output=True, check=True, timeout=300)
    read = ["pdftotext", "-l", "2", pdf, "-"]
    first, second, _ = subprocess.check_output(read, encoding="utf-8").split("\f")
    first = " ".join(first.split())
    assert "Recommended:" in first and crowded.recommendation.untested[-1] in first
    assert "Findings" in second and "Findings" not in first
    assert re.search(rb"/MediaBox \[0 0 59[45][.\d]* 84[12][.\d]*\]", pdf.read_bytes())
