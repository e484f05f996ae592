"""Fit a Gaussian process to noisy points by its likelihood, and plot what it believes between them."""

import argparse

import matplotlib.pyplot as plt

import froog
from froog import linalg, optim
from froog.distributions import MultivariateNormal

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", default="gaussian_process.png")
args = parser.parse_args()

froog.seed(0)
x = froog.concat([froog.random.uniform(40, -4, -0.5), froog.random.uniform(40, 1, 4)])
y = (2 * x).sin() + 0.3 * x + froog.random.normal(len(x), std=0.2)
logs = froog.zeros(3)  # of the length scale, the signal's size and the noise's
optimizer = optim.Adam([logs], lr=0.05)


def kernel(a, b):
    length, signal, _ = logs.exp()
    return signal**2 * (-0.5 * ((a[:, None] - b) / length) ** 2).exp()


def covariance(x):
    return kernel(x, x) + (2 * logs[2]).exp() * froog.eye(len(x))


@froog.jit
def step(x, y):
    loss = -MultivariateNormal(froog.zeros(len(x)), covariance(x)).log_prob(y)
    loss.backward()
    optimizer.step()


for _ in range(200):
    step(x, y)
print("length scale {:.2f}, signal {:.2f}, noise {:.2f}".format(*logs.exp().tolist()))

with froog.no_grad():
    grid, factor = froog.linspace(-5, 5, 300), linalg.cholesky(covariance(x))
    weights = linalg.solve_triangular(factor, kernel(x, grid), upper=False)  # (points, grid)
    mean = linalg.solve_triangular(factor, y, upper=False) @ weights
    spread = 2 * (kernel(grid, grid).diagonal() - (weights**2).sum(axis=0)).sqrt()

figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.fill_between(grid.numpy(), (mean - spread).numpy(), (mean + spread).numpy(), alpha=0.3, label="95%")
axes.plot(grid.numpy(), mean.numpy(), label="mean")
axes.plot(x.numpy(), y.numpy(), "k.", label="data")
axes.legend()
figure.savefig(args.plot)
print(f"plot saved to {args.plot}")
