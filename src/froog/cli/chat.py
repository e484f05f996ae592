"""`froog chat`."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

from froog import models
from froog.cli import common, language
from froog.cli.common import notice, printable, whole_number
from froog.models.text.cache import LanguageModel
from froog.models.text.chatting import tokenizer_of

SUMMARY = "talk with a language model"

_ROOM_FOR_A_REPLY = 512  # tokens, or a quarter of a short context; old turns are dropped to keep it
_HELP = "Ctrl-C stops a reply, /clear starts afresh, and Ctrl-D or /exit leaves"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    language.add_model_arguments(parser, language.CHAT_MODEL)
    add("--system", metavar="TEXT", help="tells the model how to behave")
    add(
        "--tokens",
        type=whole_number(1),
        help="the most tokens in a reply (default: until the context is full)",
    )
    language.add_sampling_arguments(parser)
    common.add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    device = common.chosen_device(args)
    conversation = Conversation(language.load_model(args, language.CHAT_MODEL).to(device), args)
    is_terminal = sys.stdin is not None and sys.stdin.isatty()
    name = args.weights or args.model or args.adapter
    if is_terminal:
        notice(f"{name} on {device}. {_HELP}")
    status = 0
    try:
        for line in _typed_lines(conversation, args.json) if is_terminal else _piped_lines():
            try:
                conversation.answer(line)
            except ValueError as error:  # such as a message that is too long; the chat can go on
                status = common.fail(str(error))
    finally:
        if args.json:
            report = {"messages": conversation.transcript, "turns": conversation.turns}
            print(json.dumps({**report, "model": name, "device": device}))
    return 0 if is_terminal else status


class Conversation:
    def __init__(self, model: LanguageModel, args: argparse.Namespace) -> None:
        self.model, self.args = model, args
        self.tokenizer, self.cache = tokenizer_of(model), models.Cache(model, quick_start=True)
        self.system = [] if args.system is None else [{"role": "system", "content": args.system}]
        self.remembered: list[dict[str, str]] = []  # questions and replies that the model still sees
        self.transcript = list(self.system)
        self.turns: list[dict[str, Any]] = []
        # A template that is missing, or takes no system prompt, should say so before the user types.
        self.tokenizer.encode_chat([*self.system, {"role": "user", "content": "Hello"}])

    def answer(self, text: str) -> None:
        args, question = self.args, {"role": "user", "content": text}
        started, first, reply = time.perf_counter(), None, None
        try:
            self._make_room(question)
            reply = models.chat(
                self.model,
                [*self.system, *self.remembered, question],
                args.tokens,
                stop=args.stop,
                seed=None if args.seed is None else args.seed + len(self.turns),
                cache=self.cache,
                **language.given_sampling(args),
            )
            for piece in reply:
                first = first or time.perf_counter() - started
                if not args.json:
                    print(printable(piece), end="", flush=True)
        except KeyboardInterrupt:
            if reply is None:
                return
        ending = reply.ending or "interrupted"
        turn = [question, {"role": "assistant", "content": reply.text}]
        self.remembered += turn
        self.transcript += turn
        timing = {"seconds": time.perf_counter() - started, "first_token_seconds": first}
        timing["tokens_per_second"] = reply.tokens_per_second
        self.turns.append(
            {"prompt": text, "reply": reply.text, "tokens": reply.ids, "ending": ending, **timing}
        )

        if not args.json:
            print(flush=True)
            print(f"[{len(reply.ids)} tokens{language.speed(reply)}]", file=sys.stderr, flush=True)
        if ending == "length" and len(reply.ids) == args.tokens:
            notice(f"the reply was cut at --tokens {args.tokens}")
        elif ending == "length":
            notice(f"the reply was cut, since the model's context of {self.model.context} tokens is full")

    def _make_room(self, question: dict[str, str]) -> None:
        context = self.model.context

        def length(history: list[dict[str, str]]) -> int:
            return len(self.tokenizer.encode_chat([*self.system, *history, question]))

        if (alone := length([])) >= context:
            raise ValueError(
                f"this message takes {alone} tokens, and the model's context holds {context}; shorten it"
            )
        most = context - min(self.args.tokens or _ROOM_FOR_A_REPLY, context // 4)
        if not self.remembered or length(self.remembered) <= most:
            return
        # All that stays must be read again, so a quarter goes at once rather than a turn each time.
        before = len(self.remembered)
        while self.remembered and length(self.remembered) > most * 3 // 4:
            del self.remembered[:2]
        count = (before - len(self.remembered)) // 2
        notice(f"the context of {context} tokens is full, so {count} of {before // 2} old turns were dropped")


def _piped_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
    return (line.rstrip("\r\n") for line in sys.stdin or () if line.strip())


def _typed_lines(conversation: Conversation, is_json: bool) -> Iterator[str]:
    with contextlib.suppress(ImportError):  # Windows has none, and its console edits lines itself
        importlib.import_module("readline")
    while True:
        try:
            with contextlib.redirect_stdout(
                sys.stdout if sys.stdout.isatty() and not is_json else sys.stderr
            ):
                line = input("> ")
        except KeyboardInterrupt:
            print(f"\n{_HELP}", file=sys.stderr)
            continue
        except EOFError:
            print(file=sys.stderr)
            return
        if line.strip() == "/exit":
            return
        if line.strip() == "/clear":
            conversation.remembered.clear()
        elif line.strip():
            yield line
