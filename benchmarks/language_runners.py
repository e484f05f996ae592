"""One language model in one library, as the process that language.py asks for timings."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import machine, random_decoders

PROMPT = np.random.default_rng(0).integers(100, 30000, 512).tolist()
START, STEPS = PROMPT[:16], 64


class Froog:
    def __init__(self, model: str, device: str) -> None:
        import froog
        from froog.core import devices

        if model.endswith(".gguf"):
            self.model = froog.models.load(weights=model).to(device)
        else:
            size, mixture = model.split("-")
            self.model = random_decoders.in_froog(random_decoders.SIZES[size], mixture, device)
        self.cache, self.generate = froog.models.Cache(self.model), froog.models.generate
        self.hardware = devices.get(device).description

    def read(self, ids: list[int]) -> np.ndarray:
        self.cache.clear()
        return self.cache.read(ids).numpy().astype(np.float32)

    def step(self, ids: list[int]) -> np.ndarray:
        self.read(ids[:-1])
        return self.cache.read(ids).numpy().astype(np.float32)

    def decode(self) -> Iterator[int]:
        return self.generate(self.model, START, STEPS + 1, temperature=0, cache=self.cache)


class LlamaCpp:
    """`device` is "cpu", or "flash" for the CPU with its fused attention."""

    def __init__(self, model: str, device: str) -> None:
        import llama_cpp

        threads = int(os.environ["FROOG_THREADS"])
        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": device == "flash"}
        self.llama = llama_cpp.Llama(model, n_ctx=1024, verbose=False, no_perf=True, **options)
        self.hardware = machine.processor()

    def extend(self, ids: list[int]) -> np.ndarray:
        self.llama.eval(ids)
        return np.ctypeslib.as_array(self.llama._ctx.get_logits_ith(-1), (self.llama.n_vocab(),))

    def read(self, ids: list[int]) -> np.ndarray:
        self.llama.reset()
        return self.extend(ids)

    def step(self, ids: list[int]) -> np.ndarray:
        self.read(ids[:-1])
        return self.extend(ids[-1:])

    def decode(self) -> Iterator[int]:
        yield (token := int(self.read(START).argmax()))
        for _ in range(STEPS):
            yield (token := int(self.extend([token]).argmax()))


class Torch:
    """The Llama of transformers with a static cache. Its step is compiled into one CUDA graph, and steps are
    queued without waiting for their tokens."""

    def __init__(self, model: str, device: str) -> None:
        import torch
        import transformers

        size, dtype = model.split("-")
        ours = random_decoders.SIZES[size]
        config = transformers.LlamaConfig(
            vocab_size=ours.vocabulary,
            hidden_size=ours.width,
            intermediate_size=ours.hidden,
            num_hidden_layers=ours.layers,
            num_attention_heads=ours.heads,
            num_key_value_heads=ours.kv_heads,
            rms_norm_eps=ours.eps,
            tie_word_embeddings=ours.tied,
        )
        torch.set_grad_enabled(False)
        with torch.device(device):
            self.model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
        for matrix in random_decoders.matrices(ours, dtype):
            rows = torch.from_numpy(random_decoders.distinct_rows(matrix.depth, dtype)).to(device)
            self.model.get_parameter(matrix.key).copy_(rows[random_decoders.row_numbers(matrix)])
        self.torch, self.device = torch, device
        self.cache = transformers.StaticCache(
            config, max_cache_len=128
        )  # no longer than this benchmark needs
        self.compiled = torch.compile(self.forward, mode="reduce-overhead", fullgraph=True)
        self.hardware = torch.cuda.get_device_name() if device == "cuda" else machine.processor()

    def forward(self, tokens: Any, positions: Any) -> tuple[Any, Any, Any]:
        logits = self.model(tokens, position_ids=positions, past_key_values=self.cache).logits[:, -1:]
        return logits, logits.argmax(-1), positions[:, -1:] + 1

    def start(self, ids: list[int]) -> tuple[Any, Any, Any]:
        self.cache.reset()
        return self.forward(*(self.torch.tensor([x], device=self.device) for x in (ids, [*range(len(ids))])))

    def read(self, ids: list[int]) -> np.ndarray:
        logits = self.model(self.torch.tensor([ids], device=self.device), logits_to_keep=1).logits
        return logits.float().cpu().numpy().ravel()

    def step(self, ids: list[int]) -> np.ndarray:
        _, token, position = self.start(ids[:-1])
        return self.compiled(token.fill_(ids[-1]), position)[0].float().cpu().numpy().ravel()

    def decode(self) -> Iterator[int]:
        _, token, position = self.start(START)
        yield int(token)
        tokens = []
        for _ in range(STEPS):
            token, position = (x.clone() for x in self.compiled(token, position)[1:])
            tokens.append(token)
        yield from self.torch.cat(tokens).ravel().tolist()


def speeds(runner: Any) -> list[float]:
    """Tokens a second: decoding, and reading the prompt."""
    tokens = runner.decode()
    next(tokens)
    start = time.perf_counter()
    count = len(list(tokens))
    middle = time.perf_counter()
    runner.read(PROMPT)
    return [count / (middle - start), len(PROMPT) / (time.perf_counter() - middle)]


def main(library: str, device: str, model: str) -> None:
    runner = {"froog": Froog, "llama.cpp": LlamaCpp, "torch": Torch}[library](model, device)
    logits = runner.step(START)[:256].tolist() + runner.read(PROMPT)[:256].tolist()
    list(runner.decode())
    print(json.dumps([runner.hardware, logits]), flush=True)
    for _ in sys.stdin:
        print(json.dumps(speeds(runner)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
