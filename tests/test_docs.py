"""Runs the Python blocks of the README and of each page under docs/.

A page's blocks are joined into one script, which runs in an empty folder with an empty database.
Its `test_` functions are then run by pytest. A block under the line `<!-- not run -->` is only compiled.
"""

import ast
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(?P<skip> *<!-- not run -->\n+)? *```(?:python|py)\n(?P<code>.*?)^ *```", re.M | re.S)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text("utf-8"))
]


def script_of(page):
    """Each line keeps the number that it has in the page."""
    text, script = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        code = "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        compile(code, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if not block["skip"]:
            script += code[script.count("\n") :]
    return script


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, jobkeep_database_url):
    script = re.sub(r'"postgres(ql)?(\+\w+)?://[^"]*"', _in_place_of(jobkeep_database_url), script_of(page))
    (tmp_path / "page.py").write_text(script, "utf-8")
    if re.search(r"^(async )?def test_", script, re.M):
        command = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "page.py"]
    else:
        command = [Path(__file__).with_name("docs_runner.py"), "page.py"]
    done = subprocess.run(
        [sys.executable, *command],
        cwd=tmp_path,
        env={
            **os.environ,
            "JOBKEEP_DATABASE_URL": jobkeep_database_url,
            "DATABASE_URL": jobkeep_database_url,
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stdout
    assert "failed for good" not in done.stdout or "Fail" in script, done.stdout


def _in_place_of(url):
    return lambda found: repr(url.replace("postgresql", f"postgresql{found[2] or ''}", 1))
