"""Rows as tokens, with those marked that the loss counts."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from froog.cli.common import notice
from froog.cli.finetuning.rows import Row, blaming
from froog.models import Tokenizer


class Example(NamedTuple):
    """It goes by place and not by id which tokens count, so padding is never taken for an end token."""

    ids: np.ndarray
    counted: np.ndarray  # the places of the tokens whose next one is learnt

    @property
    def length(self) -> int:
        return len(self.ids) - 1  # the last token is only predicted


def of_rows(rows: Sequence[Row], tokenizer: Tokenizer, longest: int, vocabulary: int) -> list[Example]:
    examples, cut = [], []
    for row in rows:
        with blaming(row.place):
            found = []
            for ids, learnt in _marked(row, tokenizer):
                if max(ids) >= vocabulary:
                    raise ValueError(f"it has the token {max(ids)}, and the model knows only {vocabulary}")
                if row.text:  # a long text goes on in the next example
                    pieces = [slice(start, start + longest + 1) for start in range(0, len(ids), longest)]
                else:
                    pieces = [slice(longest + 1)]
                    cut += [row.place] * (len(ids) > longest + 1)
                found += [Example(np.array(ids[x], np.int32), np.flatnonzero(learnt[x][1:])) for x in pieces]
            if not any(example.counted.size for example in found):
                raise ValueError(f"nothing to learn is within its first {longest} tokens; see --max-length")
            examples += [example for example in found if example.counted.size]
    if cut:
        others = f" and {len(set(cut)) - 1} more rows" if len(set(cut)) > 1 else ""
        notice(f"{cut[0]}{others}: cut to {longest} tokens; see --max-length")
    return examples


def _marked(row: Row, tokenizer: Tokenizer) -> Iterator[tuple[list[int], list[bool]]]:
    """Sequences of ids, and whether each id is to be learnt."""
    if row.text:
        ids = _ended(tokenizer.encode(row.text), tokenizer)
        yield ids, [True] * len(ids)
    elif row.is_pair and tokenizer.template is None:
        prompt, completion = (message["content"] for message in row.messages)
        ids = _ended(tokenizer.encode(prompt + completion, special=False), tokenizer)
        start = _shared(tokenizer.encode(prompt, special=False), ids)
        yield ids, [place >= start for place in range(len(ids))]
    else:
        yield from _replies(row, tokenizer)


def _replies(row: Row, tokenizer: Tokenizer) -> Iterator[tuple[list[int], list[bool]]]:
    """A reply is what the template writes after its prompt for one, up to the end token.

    A conversation is one sequence, unless the template writes old turns otherwise than new, as Qwen3's does.
    """
    ids, learnt = list[int](), list[bool]()
    for number, message in enumerate(row.messages):
        if message["role"] != "assistant" or number < row.first_learnt:
            continue
        longer = tokenizer.encode_chat(row.messages[: number + 1], reply=False)
        start = _shared(tokenizer.encode_chat(row.messages[:number]), longer)
        ends = (place + 1 for place in range(start, len(longer)) if longer[place] in tokenizer.end_ids)
        longer = _ended(longer[: next(ends, None)], tokenizer)
        if _shared(ids, longer[:start]) < len(ids):
            yield ids, learnt
            learnt = []
        ids, learnt = longer, learnt + [place >= start for place in range(len(learnt), len(longer))]
    yield ids, learnt


def _ended(ids: list[int], tokenizer: Tokenizer) -> list[int]:
    return ids if ids and ids[-1] in tokenizer.end_ids else [*ids, *tokenizer.end_ids[:1]]


def _shared(one: list[int], other: list[int]) -> int:
    """For how many tokens the two start alike."""
    return [*map(operator.eq, one, other), False].index(False)
