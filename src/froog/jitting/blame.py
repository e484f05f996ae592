"""A kernel reports only a bad index and its range. This finds the operation and the line that it is from."""

from typing import NamedTuple

from froog.core import primitives as P
from froog.core.reference import index_range
from froog.transforms.graph import Graph


class IndexCheck(NamedTuple):
    allowed: str  # as the error words it
    source: str


def index_checks(graph: Graph) -> list[IndexCheck]:
    checks = []
    for node in graph.nodes:
        for body in node.params.get("bodies", ()):
            checks += index_checks(body)
        if node.op is P.check_index:
            size, what = node.params["size"], node.params["what"]
            operation = "indexing" if what == "index" else what
            checks.append(IndexCheck(index_range(size, what), f"{operation} at {node.line}"))
    return list(dict.fromkeys(checks))


def name_source(error: IndexError, checks: list[IndexCheck]) -> None:
    sources = [check.source for check in checks if str(error).endswith(check.allowed)]
    if sources:
        error.args = (f"{' or '.join(sources)}: {error}",)
