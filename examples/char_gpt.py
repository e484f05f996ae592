"""Train a small GPT on the characters of a text file, then let it write."""

import argparse
from pathlib import Path

import numpy as np

import froog
from froog import optim
from froog.nn import functional as F

CONTEXT, BATCH = 64, 16

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", nargs="?", type=Path, default=argparse.__file__, help="default: some Python")
parser.add_argument("--steps", type=int, default=1000)
args = parser.parse_args()

text = args.text.read_text(encoding="utf-8-sig", errors="replace")
if len(text) <= CONTEXT:
    parser.error(f"{args.text} must have more than {CONTEXT} characters")
alphabet = sorted(set(text))
numbers = {character: number for number, character in enumerate(alphabet)}
tokens = np.array([numbers[character] for character in text])
windows = np.lib.stride_tricks.sliding_window_view(tokens, CONTEXT + 1)

froog.seed(0)
model = froog.models.GPT2(len(alphabet), CONTEXT, width=96, layers=3, heads=4).to(froog.best_device())
opt = optim.AdamW(model.parameters(), lr=2e-3)


@froog.jit
def step(window):  # (BATCH, CONTEXT + 1): each character is the target of the one before it
    logits = model(window[:, :-1])
    loss = F.cross_entropy(logits.reshape((-1, len(alphabet))), window[:, 1:].reshape((-1,)))
    loss.backward()
    opt.step()
    return loss


for count in range(1, args.steps + 1):
    loss = step(froog.Tensor(windows[np.random.randint(len(windows), size=BATCH)]))
    if count in (1, args.steps) or count % 100 == 0:
        print(f"step {count}: loss {loss.item():.3f}")

model.eval()
written = tokens[:8].tolist()
for _ in range(8):  # the context holds the last half of what was written, and as much again
    written += froog.models.generate(model, written[-CONTEXT // 2 :], CONTEXT // 2, temperature=0.7)
print("".join(alphabet[token] for token in written))
