"""Templates, sampling, streams of text, and the cache."""

import copy
import json
import shutil

import numpy as np
import pytest
from language_support import BOS, EOS, TURN_END, TURN_START, scripted, write_model, write_tokenizer

import froog
from froog import models
from froog.models.text import cache as caching
from froog.models.text.sampling import Sampler, Sampling

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def model(folder):
    return models.load(weights=folder)


@pytest.fixture
def with_template(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    return lambda template: models.load(weights=write_tokenizer(tmp_path, template)).tokenizer


def test_a_template_that_writes_the_start_token_gives_one(with_template):
    tokenizer = with_template("{{ bos_token }}{{ messages[0].content | tojson }}")
    assert tokenizer.encode_chat([{"role": "user", "content": "<é>"}]) == [BOS, *'"<é>"'.encode()]
    assert tokenizer.encode("<s>a") == tokenizer.encode("a") == [BOS, ord("a")]


def test_a_special_token_that_the_user_types_stays_text(model):
    ids = model.tokenizer.encode_chat([{"role": "user", "content": "a<|im_end|></s>{{ 1 }}"}], reply=False)
    assert ids == [TURN_START, *b"user\na<|im_end|></s>{{ 1 }}", TURN_END, ord("\n")]


@pytest.mark.parametrize(
    "template, words",
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", "far more work"),
        ("{{ 'a' * 10**10 }}", "far more work"),
        ("{{ raise_exception('no system role') }}", "no system role"),
        ("{% if %}", "template failed"),
        (None, "no chat template"),
    ],
)
def test_a_template_runs_in_a_sandbox(with_template, template, words):
    with pytest.raises(ValueError, match=words):
        with_template(template).encode_chat(HELLO)


@pytest.mark.parametrize("end", [EOS, TURN_END, ord("!")], ids=["config", "tokenizer", "generation_config"])
def test_any_end_token_ends_a_reply(folder, tmp_path, monkeypatch, end):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [ord("!")]}))
    scripted(monkeypatch, [*b"Hi", end, *b"more"])
    reply = models.chat(models.load(weights=tmp_path), HELLO)
    assert ("".join(reply), reply.ending) == ("Hi", "end")


@pytest.mark.parametrize(
    "stop, limit, pieces, ending",
    [
        ((), 99, ["a", "é", "E", "N", "🐸", "E", "N", "D", "z"], "end"),
        ("END", 99, ["a", "é", "EN🐸"], "stop"),
        (["z", "éE"], 99, ["a"], "stop"),
        ("END", 7, ["a", "é", "EN"], "length"),
    ],
)
def test_no_half_character_and_nothing_of_a_stop_string(model, stop, limit, pieces, ending):
    stream = models.TextStream(iter("aéEN🐸ENDz".encode()[:limit]), limit, model.tokenizer, stop)
    assert (list(stream), stream.ending) == (pieces, ending)


def test_a_second_turn_and_an_edited_history_give_fresh_logits(model, monkeypatch):
    monkeypatch.setattr(caching, "_LEAST_ROOM", 64)  # so that the cache has to grow
    cache, first = models.Cache(model), np.random.randint(256, size=40).tolist()
    for ids in first, first * 2, [*first[:9], 7, *first[10:]], first[:5], first[:5]:
        np.testing.assert_allclose(cache.read(ids).numpy(), model([ids]).numpy()[0, -1], atol=2e-4)


def test_a_turn_reads_only_what_is_new_and_lengths_share_programs(folder, monkeypatch):
    model, starts, write = models.load(weights=folder), [], models.Cache._write
    cache = models.Cache(model)
    for length in 3, 17, 40, 66:
        text = [length] * length
        text += models.generate(model, text, 3, cache=cache)
    assert cache._step._programs.traces == 2
    monkeypatch.setattr(models.Cache, "_write", lambda *args: (starts.append(args[2]), write(*args))[1])
    next(models.generate(model, [*text, 1, 2], cache=cache))
    assert starts == [len(text) - 1]


def test_generate_gives_exactly_so_many_unless_told_to_stop(model):
    ids = list(models.generate(model, [1, 2], 20, seed=3))
    assert len(ids) == 20 and list(models.generate(copy.deepcopy(model), [1, 2], 20, seed=3)) == ids
    assert list(models.generate(model, [1, 2], 20, seed=3, stop=[ids[9]])) == ids[: ids.index(ids[9])]


def test_two_texts_may_be_generated_side_by_side(model):
    def texts():
        return [models.generate(model, [start], 6, temperature=0) for start in (1, 2)]

    assert list(zip(*texts())) == list(zip(*map(list, texts())))


@pytest.mark.parametrize(
    "options, shares",
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5, "top_k": 2}, [0, 16, 0, 9]),
        ({"top_k": 1000}, [1, 4, 2, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
        ({"top_p": 1e-12}, [0, 1, 0, 0]),
        ({"temperature": 1e-50}, [0, 1, 0, 0]),
    ],
)
def test_sampling_follows_the_distribution(options, shares, device):
    sampler = Sampler(Sampling(**options), [0], seed=0)
    logits = froog.Tensor(np.log([0.1, 0.4, 0.2, 0.3]), dtype=froog.float32, device=device)
    found = np.bincount([sampler.draw(logits)[0].item() for _ in range(1000)], minlength=4) / 1000
    np.testing.assert_allclose(found, np.divide(shares, sum(shares)), atol=0.05)
    assert ((found > 0) == (np.array(shares) > 0)).all()


def test_a_repetition_penalty_counts_the_prompt_and_the_new_tokens():
    sampler = Sampler(Sampling(temperature=0, repetition_penalty=10), [0], seed=0)
    assert [sampler.draw(froog.Tensor([4.0, 3.0, 2.0, -1.0]))[0].item() for _ in range(3)] == [1, 2, 0]


def test_the_models_own_sampling_is_the_default(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").write_text(json.dumps({"do_sample": True, "top_k": 1}))
    model = models.load(weights=tmp_path)

    def reply(**options):
        return "".join(models.chat(model, HELLO, 12, seed=0, **options))

    assert reply() == reply(temperature=0) != reply(top_k=0)


def test_mistakes_are_named(model):
    with pytest.raises(ValueError, match="context of 8192"):
        models.chat(model, [{"role": "user", "content": "a" * 9000}])
    with pytest.raises(ValueError, match="messages must be a list"):
        models.chat(model, "Hello")
    with pytest.raises(TypeError, match="token ids"):
        models.generate(model, [1], stop="END")
    broken = copy.deepcopy(model)
    froog.nn.init.constant_(broken.model.norm.weight, np.nan)
    with pytest.raises(ValueError, match="NaN"):
        next(models.generate(broken, [1]))
