"""Tokens as text, while they are still being made."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence

from froog.models.text.tokenizer import Tokenizer

_BROKEN = "\ufffd"  # what the first bytes of a character decode to
_CONTEXT = 4  # tokens of the prompt that are decoded too, since a text's first space may be dropped


class TextStream(Iterator[str]):
    """Yields pieces of text: never half a character, and nothing of a stop string. `chat` returns one.

    So far it has given `text`, from the tokens `ids`. At its end, `ending` is "end" for an end token, "stop"
    for a stop string, or "length" if the text was cut at its limit of tokens.

    >>> reply = froog.models.chat(model, [{"role": "user", "content": "Hello"}], tokens=2)  # doctest: +SKIP
    >>> list(reply), reply.ending  # doctest: +SKIP
    (['Hello', '!'], 'length')
    """

    def __init__(
        self,
        tokens: Iterator[int],
        limit: int,
        tokenizer: Tokenizer,
        stop: str | Iterable[str] = (),
        before: Sequence[int] = (),
    ) -> None:
        self.text = ""
        self.ids: list[int] = []
        self.ending: str | None = None
        self._times: list[float] = []  # at which each token came
        stops = [stop] if isinstance(stop, str) else list(stop)
        if not all(isinstance(each, str) and each for each in stops):
            raise ValueError(f"stop takes strings that are not empty, not {stop!r}")
        self._pieces = self._until(stops, self._characters(tokens, tokenizer, before[-_CONTEXT:]), limit)

    def __next__(self) -> str:
        piece = next(self._pieces)
        self.text += piece
        return piece

    @property
    def tokens_per_second(self) -> float | None:
        """The speed after the first two tokens, which wait for the prompt and the compiler."""
        times = self._times[1:]
        return (len(times) - 1) / (times[-1] - times[0]) if times and times[-1] > times[0] else None

    def _characters(
        self, tokens: Iterator[int], tokenizer: Tokenizer, before: Sequence[int]
    ) -> Iterator[str]:
        """Only the last few tokens are decoded each time: `known` ones, whose text is out, and `new` ones."""
        known, new = list(before), list[int]()
        for token in tokens:
            self.ids.append(token)
            self._times.append(time.perf_counter())
            new.append(token)
            piece = tokenizer.decode(known + new)[len(tokenizer.decode(known)) :]
            if piece and not piece.endswith(_BROKEN):
                yield piece
                known, new = new, []
        while new and tokenizer.decode(known + new).endswith(_BROKEN):
            new.pop()  # the text ends within a character
        yield tokenizer.decode(known + new)[len(tokenizer.decode(known)) :]

    def _until(self, stops: list[str], pieces: Iterator[str], limit: int) -> Iterator[str]:
        held = ""  # may be the start of a stop string
        for piece in pieces:
            held += piece
            if found := [held.index(stop) for stop in stops if stop in held]:
                held, self.ending = held[: min(found)], "stop"
                break
            safe = next(i for i in range(len(held) + 1) if not held[i:] or _starts_one(held[i:], stops))
            if safe:
                yield held[:safe]
                held = held[safe:]
        else:
            self.ending = "length" if len(self.ids) == limit else "end"
        if held:
            yield held


def _starts_one(text: str, stops: list[str]) -> bool:
    return any(stop.startswith(text) for stop in stops)
