"""Solve a damped oscillator's equation without data: a network learns from the equation itself, by LBFGS."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import froog
from froog import nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=40, help="of up to 50 iterations each")
parser.add_argument("--plot", default="physics_informed.png")
args = parser.parse_args()

DAMPING, FREQUENCY = 0.3, 2.0  # u'' + 2 * DAMPING * u' + FREQUENCY**2 * u = 0, from rest at u = 1

froog.seed(0)
network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = optim.LBFGS(network.parameters(), max_iter=50, line_search_fn="strong_wolfe")
times = froog.linspace(0, 6, 100)[:, None]


def derivative(function):
    """Each row depends on its own time alone, so the gradient of the sum holds them all."""
    return froog.grad(lambda t: function(t).sum())


velocity = derivative(network)
acceleration = derivative(velocity)


@froog.jit  # LBFGS calls this many times in each step
def closure():
    u, v = network(times), velocity(times)
    residual = acceleration(times) + 2 * DAMPING * v + FREQUENCY**2 * u
    loss = (residual**2).mean() + (u[0, 0] - 1) ** 2 + v[0, 0] ** 2
    loss.backward()
    return loss


losses = [optimizer.step(closure).item() for _ in range(args.steps)]

t, found = times.numpy()[:, 0], network(times).numpy()[:, 0]
rate = np.sqrt(FREQUENCY**2 - DAMPING**2)
exact = np.exp(-DAMPING * t) * (np.cos(rate * t) + DAMPING / rate * np.sin(rate * t))
print(f"largest error {np.abs(found - exact).max():.4f}")

figure, (fit, curve) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
fit.plot(t, found, linewidth=4, label="network")
fit.plot(t, exact, "--", label="exact")
fit.set(xlabel="t", ylabel="u")
fit.legend()
curve.semilogy(losses)
curve.set(xlabel="step", ylabel="loss")
figure.savefig(args.plot)
print(f"plot saved to {args.plot}")
