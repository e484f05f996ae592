"""Fit a line by gradient descent, compare it with the closed form, and plot both."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import froog

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", default="linear_regression.png")
args = parser.parse_args()

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, 100).astype(np.float32)
y = 1.5 * x - 0.7 + rng.normal(0, 0.5, 100).astype(np.float32)

slope, intercept = froog.Tensor(0.0), froog.Tensor(0.0)
losses = []
for _ in range(100):
    loss = froog.mean((slope * x + intercept - y) ** 2)
    loss.backward()
    slope -= 0.1 * slope.grad
    intercept -= 0.1 * intercept.grad
    losses.append(loss.item())

found = slope.item(), intercept.item()
exact = np.polyfit(x, y, deg=1)
print("gradient descent: y = {:.4f} x {:+.4f}".format(*found))
print("closed form:      y = {:.4f} x {:+.4f}".format(*exact))
np.testing.assert_allclose(found, exact, atol=1e-4)

figure, (fit, curve) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
ends = np.array([-2, 2])
fit.plot(x, y, ".", color="grey")
fit.plot(ends, np.polyval(found, ends), linewidth=4, label="gradient descent")
fit.plot(ends, np.polyval(exact, ends), "--", label="closed form")
fit.set(xlabel="x", ylabel="y")
fit.legend()
curve.plot(losses)
curve.set(xlabel="step", ylabel="mean squared error", ylim=(0, None))
figure.savefig(args.plot)
print(f"plot saved to {args.plot}")
