"""Train the digits network, export it as one C file, and classify with classify_digits.c, without Python."""

import argparse
import subprocess
from pathlib import Path

import numpy as np

import froog
from froog import optim
from froog.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

froog.seed(0)
images, labels, test_images, test_labels = froog.data.digits()
model = froog.models.ConvNet()
opt = optim.Adam(model.parameters(), lr=3e-3)


@froog.jit
def step(x, y):
    F.cross_entropy(model(x), y).backward()
    opt.step()


for _ in range(args.epochs):
    for x, y in froog.data.batches(images, labels, size=100, shuffle=True):
        step(x, y)

froog.export(model.eval(), (images[:1],), "digits.c")  # and digits.h
program = Path(__file__).with_name("classify_digits.c")
subprocess.run(["cc", "-O2", "-I.", program, "digits.c", "-lm", "-o", "classify_digits"], check=True)

pixels = np.round(np.asarray(test_images) * 255).astype(np.uint8).tobytes()
guesses = subprocess.run(["./classify_digits"], input=pixels, capture_output=True, check=True).stdout.split()
print(f"test accuracy {(np.array(guesses, int) == test_labels).mean():.1%}")
