"""The README and the docs are true: their Python runs and their links lead somewhere."""

import re
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- tested in (?P<test>\S+) -->\s*)?^ *```python\n(?P<code>.*?)^ *```", re.M | re.S)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)")


def by_name(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def script_of(page):
    """The page's blocks, each on its own line numbers, so that a traceback points into the page."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        if not block["test"]:
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += textwrap.dedent(block["code"])
    return script


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@by_name([page for page in PAGES if script_of(page)])
def test_python_blocks_run(page, tmp_path):
    if "import torch" in script_of(page) and find_spec("torch") is None:
        pytest.skip("PyTorch is not installed")
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@by_name(PAGES)
def test_blocks_left_to_another_test_are_read_by_it(page):
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        if block["test"]:
            assert page.name in (ROOT / block["test"]).read_text(encoding="utf-8")


@by_name(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
