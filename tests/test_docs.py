"""The manual's code runs, its links lead somewhere, and the API reference is current.

The `python` and `pycon` blocks of a page run in order, in one namespace and in a process of their own. Right
above a block, `<!-- needs: a GPU -->` (or MPI, a file...) has it only compiled, and `<!-- from: PATH -->`
says that it quotes that file, which is checked instead. `<!-- part of: EXPRESSION -->` quotes generated C.
"""

import doctest
import importlib
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- (needs|from|part of): ([^\n]*?) -->\n+)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE
)
PRESET = "import numpy as np, froog; from froog import nn, optim; from froog.nn import functional as F"


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def is_quoted(excerpt, source):
    """Whether `source` has these very lines, in a row except where `...` stands. Indentation may differ."""
    rows = [
        r".*?" if row == "..." else re.escape(row + "\n")
        for row in map(str.strip, excerpt.splitlines())
        if row
    ]
    text = "".join(f"{row}\n" for row in map(str.strip, source.splitlines()) if row)
    return re.search("^" + "".join(rows), text, re.DOTALL | re.MULTILINE) is not None


def run_page(page):
    text, scope = read(page), {"__name__": "__main__"}
    exec(PRESET, scope)
    for block in BLOCK.finditer(text):
        marker, detail, language, code = block.groups()
        line = text.count("\n", 0, block.start(4))
        if marker == "from":
            assert is_quoted(code, read(detail)), f"{page}:{line} differs from {detail}"
        elif marker == "part of":
            source = eval(detail, scope)
            assert is_quoted(re.sub("//.*", "", code), source), f"{page}:{line} is not in\n{source}"
        elif language == "python":
            compiled = compile("\n" * line + code, ROOT / page, "exec")
            if not marker:
                exec(compiled, scope)
        elif language == "pycon" and not marker:
            test = doctest.DocTestParser().get_doctest(code, {}, page, page, line)
            test.globs = scope
            runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
            outcome = runner.run(test, clear_globs=False)
            assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("page", [page for page in PAGES if "```py" in read(page)])
def test_the_code_runs(page, tmp_path):
    env = {**os.environ, "FROOG_THREADS": "1"}  # other tests run beside this one
    command = [sys.executable, __file__, page]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", read(page))):
            target = (ROOT / page).parent / path if path else ROOT / page
            titles = re.findall(r"^#+ (.*)", read(target), re.MULTILINE) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            if not target.exists() or anchor and anchor not in anchors:
                broken.append((page, path, anchor))
    assert not broken


def test_the_readme_lists_every_page():
    assert not [page for page in PAGES[1:] if f"({page})" not in read("README.md")]


def test_the_api_reference_is_current():
    command = [sys.executable, "-c", "import make_api as m; assert m.page() == m.PAGE.read_text('utf-8')"]
    done = subprocess.run(command, cwd=ROOT / "docs", capture_output=True, text=True)
    assert done.returncode == 0, "run `python docs/make_api.py`\n" + done.stderr


def test_the_api_reference_leaves_no_export_out():
    def exports(name):
        module = importlib.import_module(name)
        return {id(getattr(module, key)): f"{name}.{key}" for key in module.__all__}

    listed = {key for name in runpy.run_path(ROOT / "docs/make_api.py")["MODULES"] for key in exports(name)}
    for path in (ROOT / "src").rglob("*.py"):
        if "\n__all__ = " in read(path) and "backends" not in path.relative_to(ROOT).parts:
            name = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
            assert not [title for key, title in exports(name).items() if key not in listed]


if __name__ == "__main__":
    run_page(sys.argv[1])
