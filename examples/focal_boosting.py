"""Find a rare class by boosting trees on the focal loss (Lin et al., 2017), which discounts easy rows."""

import numpy as np

import froog
from froog.trees import GradientBoostingClassifier


def focal_loss(logit, target, alpha=0.75):
    """Not convex: its curvature is negative for rows that are far on the wrong side."""
    wrongness = (1 - 2 * target) * logit
    weight = alpha * target + (1 - alpha) * (1 - target)
    return weight * froog.sigmoid(wrongness) ** 2 * froog.logaddexp(wrongness, 0.0)


rng = np.random.default_rng(0)
x = rng.normal(size=(16000, 6))
y = np.where(x[:, 0] * x[:, 1] + x[:, 2] + rng.normal(0, 0.7, len(x)) > 3, "fraud", "fine")
x[rng.random(x.shape) < 0.02] = np.nan
x_train, x_test, y_train, y_test = x[:8000], x[8000:], y[:8000], y[8000:]
print(f"{np.mean(y == 'fraud'):.1%} of the rows are fraud")

for name, loss in (("log loss", "log_loss"), ("focal loss", focal_loss)):
    model = GradientBoostingClassifier(loss, max_leaf_nodes=8, early_stopping=True, random_state=0)
    flagged, fraud = model.fit(x_train, y_train).predict(x_test) == "fraud", y_test == "fraud"
    print(f"{name}: recall {flagged[fraud].mean():.0%}, precision {fraud[flagged].mean():.0%}")
