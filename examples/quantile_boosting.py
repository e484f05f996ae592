"""Predict a range rather than a point, by boosting trees on a quantile loss written in one line."""

import numpy as np

import froog
from froog.trees import GradientBoostingRegressor


def quantile_loss(quantile):
    """Its curvature is zero everywhere, so each leaf's value comes from a line search."""

    def loss(prediction, target):
        error = target - prediction
        return froog.maximum(quantile * error, (quantile - 1) * error)

    return loss


rng = np.random.default_rng(0)
x = rng.uniform(0, 10, (8000, 1))
y = x[:, 0] * np.sin(x[:, 0]) + rng.normal(0, 0.3 + 0.3 * x[:, 0])  # the noise grows with x
x_train, x_test, y_train, y_test = x[:4000], x[4000:], y[:4000], y[4000:]

low, high = (
    GradientBoostingRegressor(quantile_loss(quantile), max_leaf_nodes=8).fit(x_train, y_train)
    for quantile in (0.05, 0.95)
)

for point in (1, 5, 9):
    print(f"at x = {point}: from {low.predict([[point]])[0]:.1f} to {high.predict([[point]])[0]:.1f}")
inside = (low.predict(x_test) <= y_test) & (y_test <= high.predict(x_test))
print(f"the 90% range holds {inside.mean():.1%} of new points")
