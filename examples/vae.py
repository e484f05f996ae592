"""Train a variational autoencoder on handwritten digits, and plot the plane in which it has laid them out."""

import argparse

import matplotlib.pyplot as plt

import froog
from froog import nn, optim
from froog.distributions import Bernoulli, Normal, kl_divergence

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--plot", default="vae.png")
args = parser.parse_args()

froog.seed(0)
images, labels, test_images, test_labels = froog.data.digits()  # or froog.data.mnist()
encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 4))
decoder = nn.Sequential(nn.Linear(2, 256), nn.ReLU(), nn.Linear(256, 784))
optimizer, prior = optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=2e-3), Normal(0, 1)


def encode(x):
    mean, log_scale = encoder(x).split(2, axis=1)
    return Normal(mean, log_scale.exp())


@froog.jit
def step(x):
    posterior = encode(x)
    pixels = Bernoulli(logits=decoder(posterior.rsample()))
    loss = (kl_divergence(posterior, prior).sum() - pixels.log_prob(x.flatten(1) > 0.5).sum()) / len(x)
    loss.backward()
    optimizer.step()
    return loss


for epoch in range(args.epochs):
    losses = [step(x).item() for x, _ in froog.data.batches(images, labels, size=100, shuffle=True)]
    print(f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.1f}")

with froog.no_grad():
    places = encode(froog.asarray(test_images)).mean.numpy()
    line = prior.icdf(froog.linspace(0.03, 0.97, 15))
    drawn = decoder(froog.stack(froog.meshgrid(line, line.flip()), axis=-1)).sigmoid()  # (15, 15, 784)

figure, (plane, sheet) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
dots = plane.scatter(*places.T, c=test_labels, cmap="tab10", s=8)
plane.legend(*dots.legend_elements(), title="digit")
sheet.imshow(drawn.reshape(15, 15, 28, 28).swapaxes(1, 2).reshape(420, 420).numpy(), cmap="gray_r")
sheet.set_axis_off()
figure.savefig(args.plot)
print(f"plot saved to {args.plot}")
