"""`froog chat`, and `froog generate` on a decoder."""

import io
import sys

import pytest
from language_support import TURN_END, scripted, write_model, write_tokenizer

from froog import models


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("llama"), max_position_embeddings=160)


@pytest.fixture
def chat(run, folder, monkeypatch):
    def chat(typed, *options, is_terminal=False, **expected):
        stdin = io.TextIOWrapper(io.BytesIO(typed.encode()))
        monkeypatch.setattr(stdin, "isatty", lambda: is_terminal)
        monkeypatch.setattr(sys, "stdin", stdin)
        return run("chat", "--weights", folder, "--device", "cpu", *options, **expected)

    return chat


def test_each_line_of_a_pipe_is_a_turn_that_sees_those_before(chat, folder):
    options = "--system", "Hm", "--tokens", 4, "--temperature", 0, "--json"
    report, err = chat("\ufeffOne\r\n\r\nTwo\r\n", *options)
    messages = report["messages"]
    assert [each["role"] for each in messages] == ["system", *["user", "assistant"] * 2]
    assert [turn["prompt"] for turn in report["turns"]] == ["One", "Two"]
    fresh = models.chat(models.load(weights=folder), messages[:4], 4, temperature=0)
    assert ("".join(fresh), fresh.ids) == (messages[4]["content"], report["turns"][1]["tokens"])
    assert "cut at --tokens 4" in err


def test_only_replies_go_to_a_pipe(chat, monkeypatch):
    scripted(monkeypatch, [*"é\x1b!".encode(), TURN_END, *b"one END two"])
    out, err = chat("a\nb\n", "--stop", " END")
    assert out == "é\\x1b!\none\n" and "tokens/s" in err


def test_ctrl_c_stops_a_reply_and_not_the_chat(chat, monkeypatch):
    scripted(monkeypatch, [*b"Hel", KeyboardInterrupt(), *b"Yes", TURN_END])
    report, _ = chat("a\nb\n/exit\nc\n", "--json", is_terminal=True)
    assert [(turn["reply"], turn["ending"]) for turn in report["turns"]] == [
        ("Hel", "interrupted"),
        ("Yes", "end"),
    ]


def test_old_turns_are_dropped_and_a_message_that_is_too_long_is_refused(chat):
    report, err = chat(f"{'a' * 50}\n{'b' * 50}\n{'c' * 200}\nd\n", "--tokens", 2, "--json", status=1)
    assert [turn["prompt"][0] for turn in report["turns"]] == ["a", "b", "d"]
    assert "old turns were dropped" in err and "context holds 160" in err


def test_a_model_without_a_template_only_continues_texts(run, tmp_path):
    folder = write_tokenizer(write_model(tmp_path / "base"), template=None)
    assert "no chat template" in run("chat", "--weights", folder, status=1)[1]
    report, _ = run("generate", "Hi", "--model", folder, "--tokens", 3, "--temperature", 0, "--json")
    model = models.load(weights=folder)
    assert report["tokens"] == list(models.generate(model, model.tokenizer.encode("Hi"), 3, temperature=0))
