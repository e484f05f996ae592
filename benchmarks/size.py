"""Count froog's lines of code, without blank lines, comments and docstrings: `python benchmarks/size.py`.

With `--install`, also install this checkout into a new virtual environment, and weigh what that adds.
"""

import argparse
import ast
import re
import subprocess
import sys
import tempfile
import venv
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/froog"
KERNEL_SUFFIXES = {".c", ".h", ".cu", ".cuh", ".cl", ".wgsl"}


def python_lines(text: str) -> int:
    docstrings: set[int] = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)) and ast.get_docstring(node):
            docstrings.update(range(node.body[0].lineno, node.body[0].end_lineno + 1))
    lines = [line.strip() for number, line in enumerate(text.split("\n"), 1) if number not in docstrings]
    return sum(1 for line in lines if line and not line.startswith("# ") and line != "#")


def kernel_lines(text: str) -> int:
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)
    return sum(1 for line in code.split("\n") if line.strip())


def part_of(path: Path) -> str:
    folders = path.relative_to(PACKAGE).parts[:-1]
    if not folders:
        return "public paths"
    return "/".join(folders[: 2 if folders[0] == "backends" else 1])


def lines_by_part() -> Counter[str]:
    lines: Counter[str] = Counter()
    for path in sorted(PACKAGE.rglob("*")):
        if path.suffix == ".py" or path.suffix in KERNEL_SUFFIXES:
            count = python_lines if path.suffix == ".py" else kernel_lines
            lines[part_of(path)] += count(path.read_text(encoding="utf-8"))
    return lines


def megabytes(folder: Path) -> float:
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def weigh_install() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder, with_pip=True)
        empty = megabytes(folder)
        subprocess.run([next(folder.glob("*/pip")), "install", "-q", ROOT], check=True)
        own = megabytes(next(folder.glob("lib/*/site-packages/froog")))
        version = sys.version.split()[0]
        print(f"installed: {megabytes(folder) - empty:.0f} MB, of which froog {own:.1f} (Python {version})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--install", action="store_true")
    arguments = parser.parse_args()
    lines = lines_by_part()
    for part, count in [*lines.most_common(), ("package", lines.total())]:
        print(f"{count:7,}  {part}")
    if arguments.install:
        weigh_install()
