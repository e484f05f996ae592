"""Chat templates. They are programs from a model's makers, so they run in Jinja's sandbox, within limits."""

from __future__ import annotations

import functools
import json
import re
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from froog.models.text.extras import text_library

_MOST_CHARACTERS = 64_000_000
_MOST_ROUNDS = 1_000_000  # of all loops over a `range` together
_MOST_BITS = 4096  # of a number


def render(template: str, **variables: Any) -> str:
    """The template's text, in the setting that transformers gives it."""
    text_library("jinja2")
    rounds = iter(range(_MOST_ROUNDS))

    def counted_range(*bounds: int) -> list[int]:
        return [number if next(rounds, None) is not None else _too_much() for number in range(*bounds)]

    try:
        pieces = _compiled(template).generate(tools=None, documents=None, range=counted_range, **variables)
        return "".join(_limited(pieces))
    except Exception as error:  # a template can fail as any Python can
        raise ValueError(f"the model's chat template failed: {error}") from None


@functools.lru_cache(maxsize=8)
def _compiled(template: str) -> Any:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
    environment.intercepted_binops = frozenset(["*", "**"])
    environment.binop_table.update({"*": _times, "**": _power})
    # These tags mark replies for transformers' trainer, and write nothing.
    plain = re.sub(r"(\{%[-+]?\s*)generation\b", r"\1if true", template)
    return environment.from_string(re.sub(r"(\{%[-+]?\s*)endgeneration\b", r"\1endif", plain))


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own is for web pages, and escapes < and é."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _too_much() -> NoReturn:
    raise ValueError("it does far more work than a conversation needs")


def _times(left: Any, right: Any) -> Any:
    for items, count in ((left, right), (right, left)):
        if isinstance(count, int) and hasattr(items, "__len__") and len(items) * count > _MOST_CHARACTERS:
            _too_much()
    return left * right


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and base.bit_length() * exponent > _MOST_BITS:
        _too_much()
    return base**exponent


def _limited(pieces: Iterator[str]) -> Iterator[str]:
    length = 0
    for piece in pieces:
        if (length := length + len(piece)) > _MOST_CHARACTERS:
            _too_much()
        yield piece
