"""The code of all kernels, as one translation unit that needs none of the flags that `jit` compiles with."""

from __future__ import annotations

import re
from collections.abc import Iterable

from froog.backends.cpu import native, toolchain
from froog.backends.cpu.native import Launch, Library

_SHARED = ("task.h", "math.h")
_WORD = re.compile(r"\b[A-Za-z]\w*")
_KEYWORDS = (
    "bool char const double enum extern float inline int long short signed static struct typedef union"
)
_NOT_NAMES = {*_KEYWORDS.split(), "unsigned", "void", "volatile", "sizeof", "true", "false"}


def _macros(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"^\s*#define (\w+)", text, re.MULTILINE)))


def declared(text: str, with_macros: bool = False) -> set[str]:
    """The names that C code gives to functions, variables, types and enumerators."""
    top = re.sub(r"//.*|^\s*#(.*\\\n)*.*", "", text, flags=re.MULTILINE)
    top = re.sub(r"\benum\s*\{([^}]*)\}", r"\1", top)
    pointers = re.findall(r"^static [\w *]*\(\*(\w+)\)", top, re.MULTILINE)
    replaced = 1
    while replaced:  # what stands in brackets is local
        top, replaced = re.subn(r"\([^(){}]*\)|\{[^(){}]*\}", " ", top)
    stems = re.findall(r"\bstatic [\w *]*?(\w+)##", text)  # a macro adds numbers to these
    pasted = [name for stem in stems for name in re.findall(rf"\b{stem}\d*\b", text)]
    names = {*_WORD.findall(top), *pointers, *pasted} - _NOT_NAMES - set(_macros(text))
    names = {name for name in names if not re.fullmatch(r"\w+_t|PTHREAD_\w+", name)}
    return names | set(_macros(text) if with_macros else ())


def _private(text: str) -> str:
    text = re.sub(r"^(?=void )", "static ", text, flags=re.MULTILINE)
    return re.sub(r"#pragma omp simd.*", "FROOG_SIMD", text)


def _apart(text: str, prefix: str, shared: set[str]) -> str:
    """Libraries use the same names, so each gets a prefix for them, and its macros end with it."""
    own = declared(text) - shared
    pieces = re.split(r'(//.*|#include.*|"[^"\n]*")', text)
    for i in range(0, len(pieces), 2):
        pieces[i] = _WORD.sub(lambda word: prefix + word[0] if word[0] in own else word[0], pieces[i])
    return _private("".join(pieces)) + "".join(f"#undef {macro}\n" for macro in _macros(text))


class Kernels:
    def __init__(self, launches: Iterable[Launch]) -> None:
        self.generated: dict[str, str] = {}  # their names, by their text
        self.libraries: dict[Library, str] = {}  # their prefixes
        for launch in launches:
            if launch.library is None:
                self.generated.setdefault(launch.function, f"froog_kernel{len(self.generated)}")
            else:
                self.libraries.setdefault(launch.library, f"froog{len(self.libraries) + 1}_")

    def name(self, launch: Launch) -> str:
        return (
            self.libraries[launch.library] + launch.function
            if launch.library
            else self.generated[launch.function]
        )

    def source(self, with_pool: bool) -> str:
        parts = list(map(toolchain.source, _SHARED))
        shared = declared("".join(parts), with_macros=True)
        parts += [
            _private(text.replace("void kernel(", f"void {name}(", 1))
            for text, name in self.generated.items()
        ]
        if with_pool:
            parts.append(_apart(toolchain.source("pool.c"), "froog0_", shared | {"froog_parallel"}))
        parts.append("FROOG_ALLOW_FUSED_SUMS")
        last = ["FROOG_VECTORISED_BY_HAND"]  # saying so makes them build sooner
        for library, prefix in self.libraries.items():
            own = library._replace(files=tuple(name for name in library.files if name not in _SHARED))
            text = _apart(native.library_source(own), prefix, shared)
            (parts if "FROOG_SIMD" in text else last).append(text)
        return "\n".join(parts + last)
