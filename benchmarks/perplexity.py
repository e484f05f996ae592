"""How much a language model loses to `nn.quantize`, beside GGUF files of it that llama.cpp has quantised.

Perplexity is on the text itself. The divergence from the float model's predictions is the steadier figure.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

import froog
from froog.nn import functional as F

PIECE = 256  # tokens that are read together


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("floats", help="the model in 16 or 32 bits: a folder or a GGUF file")
    parser.add_argument("quantized", nargs="*", help="GGUF files")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--bits", type=int, nargs="*", default=[4, 8])
    parser.add_argument("--pieces", type=int, default=16, help=f"of {PIECE} tokens, from all over the text")
    options = parser.parse_args()

    models = {"floats": froog.models.load(weights=options.floats)}
    for bits in options.bits:
        models[f"nn.quantize, {bits} bits"] = froog.models.load(weights=options.floats, quantize=bits)
    models |= {Path(path).name: froog.models.load(weights=path) for path in options.quantized}
    ids = np.array(models["floats"].tokenizer.encode(options.text.read_text(encoding="utf-8")))
    steps = {name: froog.jit(froog.no_grad()(model)) for name, model in models.items()}
    found: dict[str, list[list[float]]] = {name: [] for name in models}
    for start in np.linspace(0, len(ids) - PIECE - 1, options.pieces, dtype=int):
        piece = ids[start : start + PIECE + 1]
        logits = {name: step(piece[None, :-1])[0] for name, step in steps.items()}
        for name in models:
            found[name].append([x.item() for x in losses(logits[name], logits["floats"], piece[1:])])
    for name, pieces in found.items():
        loss, divergence = np.mean(pieces, axis=0)
        print(f"{name}: perplexity {np.exp(loss):.3f}, divergence {divergence:.5f}")


@froog.jit
def losses(logits: froog.Tensor, exact: froog.Tensor, labels: froog.Tensor) -> tuple[froog.Tensor, ...]:
    ours, theirs = F.log_softmax(logits, -1), F.log_softmax(exact, -1)
    return F.cross_entropy(logits, labels), (theirs.exp() * (theirs - ours)).sum(-1).mean()


if __name__ == "__main__":
    main()
