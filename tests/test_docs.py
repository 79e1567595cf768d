"""Every Python block in the manual is a whole program. A `text` block behind one is its output."""

import re
import subprocess
import sys

import pytest

from smarthole_actors import Settings
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
PLUGIN = "smarthole_actors.testing.pytest_plugin"


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("program", "output"),
    [
        pytest.param(*block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(BLOCK.findall(read(page)), 1)
    ],
)
def test_an_example_runs(program, output, tmp_path):
    (tmp_path / "example.py").write_text(program, encoding="utf-8")
    runner = ["-m", "pytest", "-q", "-p", PLUGIN] if "def test_" in program else ["-W", "error"]
    command = [sys.executable, *runner, "example.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
    if output:
        assert done.stdout == output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_page_is_in_the_sites_navigation():
    listed = set(re.findall(r"[\w/-]+\.md$", read("mkdocs.yml"), flags=re.MULTILINE))
    docs = ROOT / "docs"
    assert listed == {page.relative_to(docs).as_posix() for page in docs.rglob("*.md")}


def test_the_guarantees_name_tests_that_exist():
    sources = "".join(map(read, (ROOT / "tests").rglob("test_*.py")))
    named = re.findall(r"`(test_\w+)`", read("docs/guarantees.md"))
    assert len(named) > 20
    assert [name for name in named if f"def {name}(" not in sources] == []


def test_every_setting_is_described():
    page = read("docs/settings.md")
    assert [name for name in Settings.model_fields if f"| `{name}` |" not in page] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for line in read("README.md").splitlines() if line.endswith("/tox")]
    assert command in read(".ci/run").splitlines()
