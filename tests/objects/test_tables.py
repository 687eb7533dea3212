"""Results as DataFrames, and as tables for a notebook and for a paper."""

import re
import shutil
import subprocess
from functools import partial
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import fedpriv
from fedpriv.accounting import format_epsilon
from fedpriv.report.sweep.results import load_sweep
from fedpriv.report.tables import Table

AWKWARD = (
    "<b>bold</b> & <script>x</script> &amp;",
    "[a](b) ![c](d) *e* _f_ `g` ~~h~~ a|b \\| \\",
    r"\input{/etc/hosts} 50% $x^2$ #1 {a}_b ~ --- ?` " + '"',
    "# 1. ε ≤ δ for Zoë",
    "10. one [1](x) [2]",
    "*",
)


class Read(HTMLParser):
    """The tags of a page, and the text of its cells and paragraphs."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.texts, self.inside = set(), [], False
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag in ("td", "th", "p"):
            self.texts.append("")
            self.inside = True

    def handle_endtag(self, tag):
        self.inside &= tag not in ("td", "th", "p")

    def handle_data(self, data):
        if self.inside:
            self.texts[-1] += data


def from_markdown(text):
    return Read(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 3)), columns=list("abc"))
    variants = {
        AWKWARD[0]: {"attacks": []},
        AWKWARD[2]: {"privacy.dp_sgd": {"noise_multiplier": 2.0}},
    }
    scenario = {
        "name": AWKWARD[1],
        "rounds": 1,
        "data": {"frame": frame.assign(y=frame.a > 0), "label": "y"},
        "partition": {"records_per_client": 60},
        "model": {"name": "linear"},
        "attacks": [{"name": "membership", "method": "loss"}],
        "sweep": {"variants": variants},
    }
    return fedpriv.sweep(scenario, out=tmp_path_factory.mktemp("sweep"), workers=1)


@pytest.mark.parametrize("text", AWKWARD)
def test_users_text_stays_text_in_html_and_markdown(text):
    table = Table(text, [text, "b"], [[text, "two\nlines"]], [text])
    for page in (Read(table.to_html()), from_markdown(table.to_markdown())):
        assert page.texts == [text, text, "b", text, "two lines", text]
        assert page.tags <= {"div", "p", "b", "table", "thead", "tbody", "tr", "th", "td"}


def test_users_text_stays_text_in_latex():
    written = Table("", ["a"], [[r"[1] \input{x} 50% $a_b^c$ & #~"]]).to_latex()
    assert (
        r"{}[1] \textbackslash{}input\{x\} 50\% \$a\_b\textasciicircum{}c\$ \& "
        r"\#\textasciitilde{} \\"
    ) in written.splitlines()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(swept, tmp_path):
    awkward = Table(" ".join(AWKWARD), AWKWARD[:2], [[each, each] for each in AWKWARD])
    rules = r"\let\toprule\hline \let\midrule\hline \let\bottomrule\hline"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\IfFileExists{{booktabs.sty}}{{\usepackage{{booktabs}}}}{{{rules}}}"
        rf"\begin{{document}}{swept.to_latex()}{awkward.to_latex()}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout


def test_a_run_has_a_row_for_each_attack(swept):
    without, results = (each.results for each in swept.runs)
    (attack,), (row,) = results.attacks, results.to_frame().to_dict("records")
    assert (row["id"], row["verdict"], row["score"]) == (attack.id, attack.verdict, attack.score)
    assert (row["score_low"], row["score_high"]) == attack.interval
    assert row["epsilon"] == results.privacy.guarantee("record", "participant").epsilon > 0
    assert row["metrics.advantage"] == attack.metrics["advantage"]
    assert without.to_frame().empty and without.to_frame().score.dtype == float


def test_a_sweeps_frame_agrees_with_its_csv_and_keeps_a_run_without_attacks(swept):
    frame, stored = swept.to_frame(), pd.read_csv(swept.folder / "sweep.csv")
    assert list(frame.variant) == [AWKWARD[0], AWKWARD[2]] and list(frame.id.isna()) == [1, 0]
    for ours, theirs in {
        "utility": "utility",
        "score": "membership-loss.score",
        "epsilon": "epsilon.record.participant",
    }.items():
        np.testing.assert_allclose(frame[ours], stored[theirs])


def test_a_sweep_writes_its_table_for_a_paper(swept):
    results, again = swept.runs[1].results, load_sweep(swept.folder)
    markdown, latex = ((swept.folder / f"table.{end}").read_text() for end in ("md", "tex"))
    assert (markdown, latex) == (again.to_markdown(), again.to_latex())
    cells = from_markdown(markdown).texts
    epsilon = format_epsilon(results.privacy.guarantee("record", "server").epsilon)
    row = cells[cells.index(AWKWARD[2]) :]
    assert row[1].startswith(f"{results.accuracy:.1%} [") and row[2] == epsilon
    assert row[4].startswith(f"AUC {results.attacks[0].score:.3f} [")
    assert "not tested" in cells and "δ = 1e-05" in markdown
    rows = [line for line in latex.splitlines() if line.endswith(r"\\")]
    assert [len(re.findall(r"(?<!\\)&", line)) for line in rows] == [6] * 3


def test_a_notebook_shows_both_as_tables(swept):
    for shown in (swept, swept.runs[1].results):
        page = Read(shown._repr_html_())
        assert page.texts[0].startswith(AWKWARD[1]) and "membership-loss" in page.texts
        assert "script" not in page.tags
        assert any("cannot be repeated from its folder" in each for each in page.texts)


def test_a_grids_objects_go_by_their_names(small, tmp_path):
    def scaled(update, by=1.0):
        return update * by

    grid = {"privacy.transform": [partial(scaled, by=0.5), partial(scaled, by=0.1), lambda u: u]}
    scenario = small(rounds=1, attacks=[], sweep={"grid": grid})
    found = fedpriv.sweep(scenario, out=tmp_path / "sweep", workers=1)
    labels = {each.label for each in found.recommendation.settings}
    assert {each.partition("=")[2] for each in labels} == {"scaled 1", "scaled 2", "lambda"}
    assert labels <= set(from_markdown(found.to_markdown()).texts)
