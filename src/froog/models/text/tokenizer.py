"""Text to token ids and back, by the tokenizers library, which loads on first use."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from froog.models.text import chat_template
from froog.models.text.extras import text_library
from froog.support import nesting

Message = Mapping[str, Any]

# The library looks for special tokens first, and tidies the rest of the text afterwards. So this
# noncharacter, put inside the text of a special token and removed by the tidying, keeps it plain text.
_SHIELD = "\ufdd0"


class Tokenizer:
    """A model's tokenizer and chat template. `froog.models.load` gives one as `model.tokenizer`.

    >>> tokenizer = froog.models.load("distilgpt2").tokenizer  # doctest: +SKIP
    >>> tokenizer.encode("A frog"), tokenizer.decode([32, 21264])  # doctest: +SKIP
    ([32, 21264], 'A frog')
    """

    def __init__(
        self,
        definition: Callable[[], str],
        template: str | None = None,
        named_tokens: Mapping[str, str] | None = None,
        end_ids: Iterable[int] = (),
    ) -> None:
        self._definition = definition  # gives the text of a tokenizer.json
        self._named_tokens, self._end_ids = dict(named_tokens or {}), tuple(end_ids)
        self.template = template

    def encode(self, text: str, *, special: bool = True, start: bool = True) -> list[int]:
        """The ids of a text, after the model's start token if it has one and `start` is true.

        The text of a special token, such as "<|im_end|>", becomes that token, unless `special` is false.
        """
        if not isinstance(text, str):
            raise TypeError(f"encode: expected a string, not {type(text).__name__}")
        text = re.sub("[\ud800-\udfff]", "\ufffd", text)  # what Python makes of bytes that are not text
        ids = list(
            self._library.encode(text if special else self._shielded(text), add_special_tokens=start).ids
        )
        wrote_its_own = start and len(ids) > 1 and ids[0] == ids[1] and self.encode("") == ids[:1]
        return ids[1:] if wrote_its_own else ids

    def decode(self, ids: Iterable[int], *, special: bool = False) -> str:
        """The text of some ids. Special tokens are left out, unless `special` is true."""
        return self._library.decode([int(each) for each in ids], skip_special_tokens=not special)

    def encode_chat(self, messages: Sequence[Message], *, reply: bool = True) -> list[int]:
        """The ids of a conversation in the model's template, which with `reply` ends where a reply begins.

        Each message has a "role" and a "content". Whatever they hold stays text.
        """
        return self.encode(self._rendered(messages, reply), start=False)

    @functools.cached_property
    def end_ids(self) -> tuple[int, ...]:
        """The tokens that end a text or a reply, according to any of the model's files."""
        own = (
            self._library.token_to_id(self._named_tokens["eos_token"])
            if "eos_token" in self._named_tokens
            else None
        )
        return tuple(dict.fromkeys(each for each in (own, *self._end_ids) if each is not None))

    def _rendered(self, messages: Sequence[Message], reply: bool) -> str:
        if self.template is None:
            raise ValueError(
                "this model has no chat template, so it was not made for chat. Take its Instruct version, "
                "or let it continue a text with `generate`"
            )
        leaves, structure = nesting.flatten([dict(message) for message in messages])
        shielded = [self._shielded(leaf) if isinstance(leaf, str) else leaf for leaf in leaves]
        return chat_template.render(
            self.template,
            messages=nesting.unflatten(structure, shielded),
            add_generation_prompt=reply,
            **self._named_tokens,
        )

    def _shielded(self, text: str) -> str:
        return self._special_starts.sub(rf"\g<0>{_SHIELD}", text)

    @functools.cached_property
    def _special_starts(self) -> re.Pattern[str]:
        """Matches the first character of each special token."""
        texts = [token.content for token in _special_tokens(self._library) if len(token.content) > 1]
        return re.compile(f"(?={'|'.join(map(re.escape, texts))})." if texts else "(?!)", re.DOTALL)

    @functools.cached_property
    def _library(self) -> Any:
        tokenizers = text_library("tokenizers")
        try:
            return _prepared(tokenizers, tokenizers.Tokenizer.from_str(self._definition()))
        except OSError:
            raise
        except Exception as error:  # the library raises nothing more specific
            raise ValueError(f"cannot read the model's tokenizer: {error}") from None


def _prepared(tokenizers: Any, tokenizer: Any) -> Any:
    steps = [tokenizers.normalizers.Replace(_SHIELD, "")]
    if tokenizer.normalizer is not None:
        steps.append(tokenizer.normalizer)
    tokenizer.normalizer = tokenizers.normalizers.Sequence(steps)
    ready = _ready(tokenizer)
    late = [
        tokenizers.AddedToken(x.content, lstrip=x.lstrip, rstrip=x.rstrip, normalized=False, special=True)
        for x in _special_tokens(ready)
        if x.normalized  # it would be looked for after the shield has gone
    ]
    if not late:
        return ready
    tokenizer.add_special_tokens(late)
    return _ready(tokenizer)


def _ready(tokenizer: Any) -> Any:
    if hasattr(tokenizer, "compile"):  # from version 1 of the library on, only its result can encode
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _special_tokens(tokenizer: Any) -> list[Any]:
    added = getattr(tokenizer, "added_tokens", None)  # as version 1 calls them
    added = tokenizer.get_added_tokens_decoder() if added is None else added
    return [token for token in added.values() if token.special]
