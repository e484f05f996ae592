"""Learn the vector field of a spiral, by differentiating through an ODE solver."""

import argparse

import froog
from froog import nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1000, help="of training")
args = parser.parse_args()


def solve(field, start, steps, dt=0.02):
    """The path from `start` by the classical Runge-Kutta method: (steps, *start.shape)."""

    def step(y, _):
        k1 = field(y)
        k2 = field(y + dt / 2 * k1)
        k3 = field(y + dt / 2 * k2)
        k4 = field(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return froog.scan(step, start, length=steps)[1]


def spiral(y):
    return y**3 @ froog.asarray([[-0.1, 2.0], [-2.0, -0.1]])


froog.seed(0)
network = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2))
optimizer = optim.Adam(network.parameters(), lr=3e-3)


def error(start, steps):
    return (solve(network, start, steps) - solve(spiral, start, steps)).abs().mean()


@froog.jit  # each solver's step is compiled once, however long the path is
def train():
    loss = error(froog.random.uniform((32, 2)) * 3 - 1.5, steps=25)
    loss.backward()
    optimizer.step()
    return loss


for number in range(args.steps):
    loss = train()
    if number % 100 == 0 or number == args.steps - 1:
        print(f"step {number}: loss {loss.item():.4f}")

with froog.no_grad():
    loss = froog.jit(error)(froog.Tensor([[1.2, 0]]), 250)
print(f"mean error on a path ten times as long: {loss.item():.3f}")
