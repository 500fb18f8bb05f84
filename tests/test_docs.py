"""Every Python example in the docs runs, page by page, and every link between pages leads somewhere."""

import re
import sys
import types
from pathlib import Path

import pytest

from longwatch.testing import Simulator

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    with Simulator(lambda request: "Done.") as sim:
        module.client = sim.client()
        monkeypatch.setenv("ANTHROPIC_BASE_URL", sim.url)  # for an example that makes its own client
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        for example in EXAMPLE.findall(page.read_text()):
            exec(compile(example, page.name, "exec"), module.__dict__)
        assert [request.error for request in sim.rejected] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
