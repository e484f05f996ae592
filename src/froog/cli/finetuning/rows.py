"""Reading the rows of a data file: JSON Lines, or one JSON list."""

from __future__ import annotations

import json
import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

_ROLES = ("system", "user", "assistant", "tool")
_SPACE = re.compile(r"[ \t\n]*")


class Row(NamedTuple):
    """A `text`, or `messages` of which those from `first_learnt` on are replies to learn."""

    place: str  # the file and the line
    text: str = ""
    messages: tuple[dict[str, str], ...] = ()
    first_learnt: int = 0
    is_pair: bool = False  # a prompt and a completion, which need no chat template


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def read(path: str) -> list[Row]:
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: it is not UTF-8 text; save the file as UTF-8") from None
    rows = []
    for place, value in _values(text, path):
        with blaming(place):
            rows.append(_row(place, value))
    if not rows:
        raise ValueError(f'{path} has no rows; write one on each line, such as {{"text": "..."}}')
    return rows


def _values(text: str, path: str) -> Iterator[tuple[str, Any]]:
    """The values one after the other, or the items of the one list, each with the line where it starts."""
    decoder, position, line = json.JSONDecoder(object_pairs_hook=_without_repeats), 0, 1

    def advance(start: int) -> str:
        """Go to the first character from `start` on that is no space, and give it."""
        nonlocal position, line
        space: Any = _SPACE.match(text, start)
        position, line = space.end(), line + text.count("\n", position, space.end())
        return text[position : position + 1]

    is_list = advance(0) == "["
    ahead = advance(position + is_list)
    while ahead and not (is_list and ahead == "]"):
        place = f"{path}, line {line}"
        with blaming(place):
            try:
                value, end = decoder.raw_decode(text, position)
            except (json.JSONDecodeError, RecursionError) as error:
                raise ValueError(f"the row is not valid JSON ({error})") from None
        yield place, value
        ahead = advance(end)
        if is_list and ahead == ",":
            ahead = advance(position + 1)
    if is_list and not ahead:
        raise ValueError(f"{path}, line {line}: the list has no closing ], so the file may be cut short")
    if is_list and advance(position + 1):
        raise ValueError(f"{path}, line {line}: the file goes on after the end of its list")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is there twice")
        found[key] = value
    return found


def _row(place: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise ValueError(f'a row must be an object such as {{"text": "..."}}, not {reprlib.repr(value)}')
    given = {key for key, part in value.items() if part is not None}
    if "messages" in given:
        row = Row(place, messages=_messages(value, "messages"))
    elif {"prompt", "completion"} <= given:
        prompt, completion = _messages(value, "prompt", "user"), _messages(value, "completion", "assistant")
        is_pair = isinstance(value["prompt"], str) and isinstance(value["completion"], str)
        row = Row(place, messages=prompt + completion, first_learnt=len(prompt), is_pair=is_pair)
    elif "text" in given:
        if not _string(value, "text").strip():
            raise ValueError("its text is empty")
        return Row(place, text=value["text"])
    else:
        raise ValueError(
            f'a row needs "messages", or "prompt" and "completion", or "text", and this one has '
            f"{reprlib.repr(sorted(given))}"
        )
    replies = [each["content"] for each in row.messages[row.first_learnt :] if each["role"] == "assistant"]
    if not any(map(str.strip, replies)):
        raise ValueError("it has no reply of the assistant to learn, or that is empty")
    if row.messages[0]["role"] == "assistant":
        raise ValueError("it starts with a reply; put a message of the user or the system before that")
    return row


def _messages(value: dict[str, Any], key: str, role: str | None = None) -> tuple[dict[str, str], ...]:
    """With a `role`, a string stands for one message."""
    if role and not isinstance(value[key], list):
        return ({"role": role, "content": _string(value, key)},)
    if not isinstance(value[key], list) or not all(isinstance(each, dict) for each in value[key]):
        raise ValueError(f'its {key} must be a list such as [{{"role": "user", "content": "..."}}]')
    messages = []
    for number, message in enumerate(value[key], 1):
        with blaming(f"message {number}"):
            messages.append(_message(message))
    return tuple(messages)


def _message(given: dict[str, Any]) -> dict[str, str]:
    if (role := _string(given, "role").strip().lower()) not in _ROLES:
        raise ValueError(f"its role is {reprlib.repr(given['role'])}, not one of {', '.join(_ROLES)}")
    if given.get("tool_calls"):
        raise ValueError("it has tool_calls; write them into its content")
    return {"role": role, "content": _string(given, "content")}


def _string(value: dict[str, Any], key: str) -> str:
    if key not in value:
        raise ValueError(f'it has no "{key}"')
    if not isinstance(value[key], str):
        raise ValueError(f"its {key} must be a string, not {reprlib.repr(value[key])}")
    return value[key]
