"""Programs keep working: each released name, argument, default and flag is still there.

At a release, `python tests/test_released.py` writes today's interface to files/released.json.
"""

import argparse
import importlib
import inspect
import json
import re
import runpy
from pathlib import Path
from unittest import mock

import pytest

from froog import cli

RELEASED = Path(__file__).with_name("files") / "released.json"


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("froog")


def parameters(value):
    """As Python spells them, without the types; nothing for what is not one of our functions."""
    if inspect.isclass(value) and not issubclass(value, tuple):
        value = value.__init__
    if not (callable(value) and is_ours(value)):
        return []
    plain = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
    marks = {inspect.Parameter.POSITIONAL_ONLY: "/", inspect.Parameter.KEYWORD_ONLY: ":"}
    return [
        marks.get(p.kind, "") + re.sub(r"<(?:function |class ')([\w.]+)[^>]*>", r"\1", str(p)) for p in plain
    ]


def names():
    listed = set()
    for name in runpy.run_path(Path(__file__).parents[1] / "docs/make_api.py")["MODULES"]:
        module = importlib.import_module(name)
        for key in module.__all__:
            yield f"{name}:{key}"
            if inspect.isclass(kind := getattr(module, key)) and is_ours(kind):
                yield from (f"{name}:{key}.{member}" for member in members(kind, listed))


def members(kind, listed):
    """Public methods, properties and operators, but for those that an earlier class has in common."""
    for name in sorted({name for base in kind.__mro__ if is_ours(base) for name in vars(base)}):
        value = inspect.getattr_static(kind, name)
        is_operator = name.startswith("__") and inspect.isfunction(value) and not name.startswith("__init")
        if (name[0] != "_" or is_operator) and (name, id(value)) not in listed:
            listed.add((name, id(value)))
            yield name


def find(name):
    module, path = name.split(":")
    value = importlib.import_module(module)
    for key in path.split("."):
        value = getattr(value, key)
    return value


def flags():
    class Built(BaseException):
        pass

    def stop(parser, *_):
        raise Built(parser)

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop), pytest.raises(Built) as built:
        cli.main(["--help"])
    commands = next(x for x in built.value.args[0]._actions if isinstance(x.choices, dict)).choices
    return sorted(
        f"{command} {flag} {choice}".strip()
        for command, parser in commands.items()
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
        for choice in ["", *(action.choices or ())]
    )


def takes_every_call(new, old):
    """Whether a function with the parameters `new` takes every call that one with `old` took, alike."""

    def by_position(listed):
        return [p for p in listed if p[0] not in ":*"]

    for before, now in zip(by_position(old), [*by_position(new), *["!"] * len(old)]):
        if before.startswith("/") or before == "self":  # its name does not matter
            before, now = (re.sub(r"^/?\w+", "", p) for p in (before, now))
        if now != before and not now.startswith(before + "="):
            return False
    spelled = [p.lstrip(":") for p in new]
    for before in (p[1:] for p in old if p[0] == ":"):
        if not any(now == before or now.startswith(before + "=") for now in spelled):
            return False
    stars = [{p.count("*") for p in listed if p[0] == "*"} for listed in (old, new)]
    added = by_position(new)[len(by_position(old)) :] + [p for p in new if p[0] == ":" and p not in old]
    return stars[0] <= stars[1] and all("=" in p for p in added)


@pytest.mark.parametrize(
    "new, fits",
    [
        ("/a b c=1 d=2 :e=3 :f=4", True),
        ("z b=0 c=1 e=3", True),
        ("/a b :e=3", False),
        ("/a c=1 b :e=3", False),
        ("/a b c=2 :e=3", False),
        ("/a /b c=1 :e=3", False),
        ("/a b c=1", False),
        ("/a b c=1 :e=3 :f", False),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(new, fits):
    assert takes_every_call(new.split(), ["/a", "b", "c=1", ":e=3"]) == fits


def test_released_names_take_the_same_calls():
    released = json.loads(RELEASED.read_text(encoding="utf-8"))["names"]
    today = {name: parameters(find(name)) for name in released}
    broken = {
        name: (old, today[name]) for name, old in released.items() if not takes_every_call(today[name], old)
    }
    assert not broken


def test_released_flags_remain():
    assert not set(json.loads(RELEASED.read_text(encoding="utf-8"))["flags"]) - set(flags())


if __name__ == "__main__":
    rows = ",\n".join(f"{json.dumps(name)}: {json.dumps(parameters(find(name)))}" for name in names())
    RELEASED.write_text(f'{{"flags": {json.dumps(flags())},\n"names": {{\n{rows}\n}}}}\n', encoding="utf-8")
