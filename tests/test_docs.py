"""The README and the manual: their code runs, and their links lead somewhere."""

import re
from pathlib import Path

import matplotlib
import pytest

import jaxlm
from jaxlm.options import NAMES

matplotlib.use("Agg")

ROOT = Path(__file__).parents[1]
README, PAGES = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))


def fences(page, language):
    """Each fenced block, after blank lines that keep its line numbers those of the page."""
    text = page.read_text(encoding="utf-8")
    blocks = re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


def run(page):
    namespace = {"__name__": page.stem}
    for code in fences(page, "python"):
        exec(compile(code, page, "exec"), namespace)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_readme_shows_its_real_output(capsys):
    def comparable(text):  # the number of steps may differ between devices
        return re.sub(r"\d+ iterations", "", text.strip())

    run(README)
    assert comparable(capsys.readouterr().out) == comparable(fences(README, "text")[0])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(page)


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_public_name_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    members = [name for name in dir(jaxlm.Fit) if not name.startswith("_")]
    assert not [name for name in (*jaxlm.__all__, *NAMES, *members) if not re.search(rf"`{name}\b", text)]
