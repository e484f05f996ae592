"""Imports point down only, so that each part can be read without those above it."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "src" / "froog"
# From the bottom up. The parts of one level may import each other.
LEVELS = [
    "atomic cache download dtypes nesting saved",
    # The tensor lists the functions as its methods, and `dispatch` reaches the back ends.
    "dispatch shapes reference autograd primitives tensor"
    " promotion functions operators legacy_methods methods",
    "composites modes batching batching_rules recompute custom random",
    "compiler jitting",
    "transforms gradient formats nn",
    "optim data",
    "models trees distributed",
    "cli",
    "ops utils gradcheck gpu",  # the names of froog 0.5
    "__init__ __main__",
]
LEVEL = {part: number for number, parts in enumerate(LEVELS) for part in parts.split()}
LEVEL["backends"] = LEVEL["compiler"]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, part, *_ = [*(prefix + alias.name).split("."), None]
                if package == "froog" and part in LEVEL:
                    yield part


def test_imports_point_down():
    upward = set()
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        upward |= {(own, part) for part in imported_parts(path) if LEVEL[part] > LEVEL[own]}
    # `backends` loads no device until one is used, and froog 0.5 had `Function` in `tensor`.
    assert {(own, part) for own, part in upward if part != "backends"} == {("tensor", "custom")}
