"""The manual's Python is checked against the library, as a user's would be."""

import re
import sys

import polystate
from tests.releases import surface
from tests.support import tools
from tests.support.repos import run

MISTAKES = """
from polystate import Coordinator, Project
Coordinator.from_env().runs("prod", projet="proxy")
len(Project.load().plan(changes=False).changes)
"""


def test_examples_pass_mypy_and_mistakes_do_not(tmp_path):
    pages = [tools.ROOT / "docs" / name for name in ("library.md", "ci.md")]
    examples = [
        code for page in pages for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert len(examples) > 2
    for number, code in enumerate(examples):
        (tmp_path / f"example_{number}.py").write_text(code)
    (tmp_path / "mistakes.py").write_text(MISTAKES)

    report = run([sys.executable, "-m", "mypy", *tmp_path.glob("*.py")], cwd=tools.ROOT, code=1)

    assert re.findall(r"(\w+\.py:\d+): error", report.out) == ["mistakes.py:3", "mistakes.py:4"], report


def test_every_type_that_the_library_takes_or_returns_is_exported():
    assert sorted(name.partition(":")[2] for name in surface.describe()) == sorted(polystate.__all__)
