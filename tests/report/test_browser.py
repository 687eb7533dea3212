"""The reports in headless Chromium, each in a wide and a narrow frame."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from fedpriv.report.run.html import write_report
from fedpriv.report.sweep.html import write_sweep_report
from fedpriv.report.sweep.results import SweepEntry, SweepResults, SweptRun
from fedpriv.scenario import load_scenario

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
WIDTHS = (1280, 360)
MEASURE = """<script>onload = () => {
  const found = {};
  for (const frame of [...document.querySelectorAll("iframe")]) {
    const page = frame.contentDocument, root = page.documentElement;
    const seen = [...page.images].filter(image => image.offsetParent);
    found[frame.name] = {
      overflow: root.scrollWidth - root.clientWidth,
      images: seen.length,
      broken: seen.filter(image => !image.naturalWidth || image.width < 24).length,
      findings_at: page.querySelector(".lead").getBoundingClientRect().top,
      dead_links: [...page.querySelectorAll("a[href^='#']")]
        .filter(link => !page.getElementById(link.getAttribute("href").slice(1))).length,
      injected: page.querySelectorAll("marquee").length,
    };
    frame.remove();
  }
  document.body.textContent = JSON.stringify(found);
}</script>"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def measured(saved_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    awkward = "<marquee>$x_$" + "W" * 60
    results = saved_run(secret=awkward, name=awkward)
    entry = SweepEntry(folder="a", variant=awkward, point={"rounds": 1}, settings={}, seed=0)
    scenario = load_scenario(results.folder / "scenario.yaml")
    sweep = SweepResults(folder, scenario, [SweptRun(entry, results, 0.9)])
    pages = {"run": write_report(results.folder), "sweep": write_sweep_report(sweep)}
    frames = [
        f'<iframe name="{name} {width}" width="{width}" height="800" '
        f'srcdoc="{html.escape(path.read_text(encoding="utf-8"))}"></iframe>'
        for name, path in pages.items()
        for width in WIDTHS
    ]
    (folder / "frames.html").write_text(f"<meta charset=utf-8>{MEASURE}{''.join(frames)}", "utf-8")
    profile = f"--user-data-dir={folder / 'profile'}"
    words = [CHROMIUM, *FLAGS, profile, "--dump-dom", (folder / "frames.html").as_uri()]
    done = subprocess.run(words, capture_output=True, check=True, timeout=300)
    return json.loads(re.search(rb"<body>(\{.*\})", done.stdout)[1])


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("page", ["run", "sweep"])
def test_it_fits_the_screen_and_every_picture_shows(measured, page, width):
    found = measured[f"{page} {width}"]
    assert found["overflow"] == found["broken"] == found["dead_links"] == found["injected"] == 0
    assert found["images"] >= 4
    assert found["findings_at"] < 800
