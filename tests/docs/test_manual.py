"""The manual's links lead somewhere, and its commands name real scenarios, keys and flags."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from fedpriv.cli import app
from fedpriv.scenario import bundled_scenarios, load_scenario

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@each_page
def test_commands_parse_and_their_scenarios_load(page):
    group = typer.main.get_command(app)
    for block in re.findall(r"```(?:sh|bash)\n(.*?)```", page.read_text(), re.S):
        for line in re.findall(r"^fedpriv (.+)$", block.replace("\\\n", " "), re.M):
            name, *words = shlex.split(line.split(" > ")[0], comments=True)
            words = [*words, "local"] if words[-1:] == ["--ray"] else words
            given = group.commands[name].make_context(name, words).params
            if given.get("source") in bundled_scenarios():
                load_scenario(given["source"], given["overrides"] or ())
