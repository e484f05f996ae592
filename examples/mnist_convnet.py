"""Train a convnet on handwritten digits, with the whole step compiled."""

import argparse

import froog
from froog import nn, optim
from froog.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=8)
args = parser.parse_args()

froog.seed(0)
device = froog.best_device()
images, labels, test_images, test_labels = froog.data.digits()  # or froog.data.mnist()

model = nn.Sequential(
    nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2),
    nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2),
    nn.Flatten(), nn.Linear(1600, 10),
).to(device)  # fmt: skip
opt = optim.Adam(model.parameters(), lr=3e-3)


@froog.jit
def step(x, y):
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    opt.step()
    return loss


for epoch in range(args.epochs):
    for x, y in froog.data.batches(images, labels, size=100, shuffle=True):
        loss = step(x, y)
    print(f"epoch {epoch + 1}: loss {loss.item():.3f}")

with froog.no_grad():
    guesses = model(froog.Tensor(test_images, device=device)).argmax(axis=1)
print(f"test accuracy {(guesses.numpy() == test_labels).mean():.1%}")
