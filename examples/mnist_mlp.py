"""Recognise handwritten digits with bare tensors: no layers, no optimizer, no compiler."""

import froog
from froog.nn import functional as F

froog.seed(0)
images, labels, test_images, test_labels = froog.data.digits()  # or froog.data.mnist()

w1 = froog.Tensor(froog.random.normal((784, 128), std=0.05))
w2 = froog.Tensor(froog.random.normal((128, 10), std=0.1))


def model(x):
    return (x.reshape((-1, 784)) @ w1).relu() @ w2


for epoch in range(10):
    for x, y in froog.data.batches(images, labels, size=64, shuffle=True):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        w1 -= 0.3 * w1.grad
        w2 -= 0.3 * w2.grad
    print(f"epoch {epoch + 1}: loss {loss.item():.3f}")

guesses = model(froog.Tensor(test_images)).argmax(axis=1)
print(f"test accuracy {(guesses.numpy() == test_labels).mean():.1%}")
