"""The code in the README, the docs and examples/ runs as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_python(*arguments, folder):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_a_pages_code_runs(page, tmp_path):
    code = "\n".join(PYTHON_BLOCK.findall(page.read_text("utf-8")))
    assert run_python("-c", f"{code}\nprint('done')", folder=tmp_path).endswith("done\n")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_an_example_runs(example, tmp_path):
    assert run_python(example, folder=tmp_path).strip()


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    linked = {ROOT / target for target in re.findall(r"\]\((docs/[^)#]+)", readme)}
    assert all(path.exists() for path in linked)
    assert set(PAGES[1:]) - linked == {ROOT / "docs/index.md"}
