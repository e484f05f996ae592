"""Embed sentences with all-MiniLM-L6-v2, and find those closest to a question. Needs the extra `text`."""

import argparse
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import froog
from froog.models.hub import hub_file
from froog.nn import functional as F

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
HEADS, LAYERS, MOST_TOKENS = 12, 6, 256
SENTENCES = [
    "Tadpoles lose their tails as they turn into adults.",
    "The train to the coast leaves at nine.",
    "Frogs catch flies, beetles and other insects with their long, sticky tongues.",
    "Gradient descent follows the slope of the loss downhill.",
    "Knead the dough for ten minutes, and let it rise in a warm place until it has doubled.",
]


class MiniLM:
    """BERT, straight from the tensors of its checkpoint."""

    def __init__(self):
        self.weights = froog.load(hub_file(REPOSITORY, "model.safetensors"))

    def linear(self, name, x):
        return F.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def norm(self, name, x):
        weight, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return F.layer_norm(x, x.shape[-1:], weight, bias, eps=1e-12)

    def layer(self, name, x, mask):
        q, k, v = (
            self.linear(f"{name}.attention.self.{part}", x).reshape((*x.shape[:2], HEADS, -1)).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        mixed = F.scaled_dot_product_attention(q, k, v, mask).swapaxes(1, 2).reshape(x.shape)
        x = self.norm(f"{name}.attention.output", x + self.linear(f"{name}.attention.output.dense", mixed))
        hidden = F.gelu(self.linear(f"{name}.intermediate.dense", x))
        return self.norm(f"{name}.output", x + self.linear(f"{name}.output.dense", hidden))

    def __call__(self, tokens):
        """(B, T) tokens, padded with 0, give (B, 384) vectors of length 1."""
        words, places, kinds = (
            self.weights[f"embeddings.{part}_embeddings.weight"]
            for part in ("word", "position", "token_type")
        )
        x, is_word = (
            self.norm("embeddings", words[tokens] + places[: tokens.shape[1]] + kinds[0]),
            tokens != 0,
        )
        for number in range(LAYERS):
            x = self.layer(f"encoder.layer.{number}", x, is_word[:, None, None, :])
        return F.normalize((x * is_word[:, :, None]).sum(1))


def embed(model, sentences, batch_size=16):
    """Sentences of about one length go together, so that nearly every batch has a length of its own."""
    tokenizer = Tokenizer.from_file(str(hub_file(REPOSITORY, "tokenizer.json")))
    tokenizer.enable_truncation(MOST_TOKENS)
    tokenizer.enable_padding()
    order, vectors = np.argsort([len(x) for x in sentences]), np.empty((len(sentences), 384), np.float32)
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        tokens = np.array([x.ids for x in tokenizer.encode_batch([sentences[i] for i in batch])])
        vectors[batch] = model(tokens)
    return vectors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What do amphibians eat?")
    parser.add_argument("--file", type=Path, help="the sentences to search, one on each line")
    args = parser.parse_args()
    sentences = args.file.read_text(encoding="utf-8").splitlines() if args.file else SENTENCES

    with froog.no_grad():
        question, *others = embed(froog.jit(MiniLM(), frozen=True), [args.question, *sentences])
    for score, sentence in sorted(zip(np.dot(others, question), sentences), reverse=True)[:3]:
        print(f"{score:.3f}  {sentence}")
