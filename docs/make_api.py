"""Write docs/api.md from the docstrings: `python docs/make_api.py`. A test checks that it is current."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
# The public modules. A name that several of them offer is described in the first.
MODULES = [
    "froog.transforms", "froog.random", "froog.gradient", "froog.gpu", "froog", "froog.tensor", "froog.nn",
    "froog.nn.functional", "froog.nn.init", "froog.nn.utils", "froog.nn.utils.rnn",
    "froog.nn.utils.parametrize", "froog.nn.utils.parametrizations",
    "froog.optim", "froog.optim.lr_scheduler", "froog.data",
    "froog.models", "froog.distributed", "froog.trees", "froog.utils", "froog.ops", "froog.gradcheck",
    "froog.gpu.buffer_utils", "froog.gpu.metal", "froog.linalg", "froog.fft",
    "froog.distributions", "froog.onnx", "froog.pytorch",
]  # fmt: skip

HEAD = """\
# API reference

**Public is what this page lists,** with the attributes, commands and environment variables that the manual
describes; see [what stays the same](limits.md#what-stays-the-same). All else may change in any release:
`core/`, `functions/`, `composites/`, `compiler/`, `backends/`, `jitting/`, `dispatch.py` and the like, and
every name that starts with an underscore. Import a name from the module that it is listed under, not from
the file that defines it.

`python docs/make_api.py` writes this page from the docstrings. `help(name)` adds the types and an example.
"""


def is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("froog")


def signature(value: Any, bound: bool = False) -> str:
    if inspect.isclass(value) and not issubclass(value, tuple):
        value, bound = value.__init__, True
    if not (inspect.isroutine(value) or inspect.isclass(value)) or not is_ours(value):
        return ""
    parameters = list(inspect.signature(value).parameters.values())[bound:]
    plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return re.sub(r"<(?:function |class ')([\w.]+)[^>]*>", r"\1", str(plain))


def prose(value: Any) -> str:
    """The docstring up to its example, on one line, with `*` and `<` escaped outside code."""
    text = " ".join((inspect.getdoc(value) or "").partition(">>> ")[0].split())
    return re.sub(r"`[^`]*`|[*<]", lambda found: found[0] if len(found[0]) > 1 else "\\" + found[0], text)


def entry(name: str, value: Any, bound: bool = False) -> str:
    return f"**`{name}{signature(value, bound)}`**: {prose(value)}"


def members(kind: type, described: set[int]) -> Iterator[str]:
    """The methods and properties that no public base class has already."""
    bases = [base for base in kind.__mro__ if is_ours(base)]
    inherited = {name for base in bases[1:] if id(base) in described for name in dir(base)}
    functions = []
    for name in sorted({name for base in bases for name in vars(base) if name[0] != "_"} - inherited):
        raw, value = inspect.getattr_static(kind, name), getattr(kind, name, None)
        if id(raw) in described:
            functions.append(f"`{name}`")
        elif isinstance(raw, property) or inspect.isroutine(value):
            yield "  - " + entry("." + name, value, bound=inspect.isfunction(raw)).removesuffix(": ")
    if functions:
        yield "  - These functions of `froog` are methods too: " + ", ".join(functions)


def section(module: Any, homes: dict[int, str], described: set[int]) -> Iterator[str]:
    yield f"\n## {module.__name__}\n"
    constants, elsewhere = [], []
    for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
        value = getattr(module, name)
        if inspect.ismodule(value):
            continue
        if not callable(value):
            constants.append(f"`{name}`")
        elif (home := homes[id(value)]) != f"{module.__name__}.{name}":
            elsewhere.append(f"`{name}` (see `{home}`)")
        else:
            yield "- " + entry(name, value)
            if inspect.isclass(value) and name[0] != "_":  # the Array API's own is described there
                yield from members(value, described)
    for title, names in ("Constants", constants), ("Also here", elsewhere):
        if names:
            yield f"- {title}: {', '.join(names)}"


def page() -> str:
    modules = [importlib.import_module(name) for name in MODULES]
    homes: dict[int, str] = {}
    for module in modules:
        for name in module.__all__:
            homes.setdefault(id(getattr(module, name)), f"{module.__name__}.{name}")
    modules.sort(key=lambda module: module.__name__)
    lines = [HEAD, " · ".join(f"[{m.__name__}](#{m.__name__.replace('.', '')})" for m in modules)]
    for module in modules:
        lines += section(module, homes, set(homes))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
