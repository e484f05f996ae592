"""froog.trees beside scikit-learn, each on all cores: `python -m benchmarks.trees boosting forest`.

Exits with 1 if a target is missed.
"""

import argparse
import sys
import time
import tracemalloc

import numpy as np
from sklearn import datasets, ensemble
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score

from froog import trees

FEATURES = 50
HELD_OUT = 20_000


def table(rows, seed=0):
    """Features, and a noisy target with linear terms, curves and interactions."""
    x = np.random.default_rng(seed).standard_normal((rows, FEATURES), np.float32)
    y = (
        x[:, :20] @ np.linspace(1, 0.1, 20)
        + 2 * np.sin(2 * x[:, 20])
        + 2 * x[:, 0] * x[:, 21]
        - np.abs(x[:, 22])
    )
    return x, y + np.random.default_rng(seed + 1).standard_normal(rows)


def targets(y, task):
    return {"regression": y, "binary": y > -0.8, "5-class": np.digitize(y, [-4, -1.8, 0.2, 2.4])}[task]


def timed(function, *arguments):
    time.sleep(0.05)  # lets the other side's threads stop spinning
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def compare(name, ours, theirs, most, args, **params):
    (x, y), (x_test, y_test) = table(args.rows), table(HELD_OUT, seed=2)
    met = True
    for task in args.tasks:
        kind = "Regressor" if task == "regression" else "Classifier"
        models = [getattr(trees, ours + kind)(**params), getattr(ensemble, theirs + kind)(**params)]
        for model in models:  # loads libraries and starts threads
            model.fit(x[:200], targets(y, task)[:200])
        seconds = [
            [timed(model.fit, x, targets(y, task))[0] for model in models] for _ in range(args.repeats)
        ]
        fit = np.median(seconds, axis=0)
        predict, score = zip(*(timed(model.score, x_test, targets(y_test, task)) for model in models))
        print(
            f"{name}, {task}, {args.rows:,} x {FEATURES}: froog {fit[0]:.2f} s, scikit-learn {fit[1]:.2f} s, "
            f"ratio {fit[0] / fit[1]:.2f} (at most {most}); test score {score[0]:.4f} and {score[1]:.4f}, "
            f"in {predict[0] * 1e3:.0f} and {predict[1] * 1e3:.0f} ms",
            flush=True,
        )
        met &= fit[0] <= most * fit[1]
    return met


def boosting(args):
    params = {"max_iter": args.rounds, "random_state": 0}
    return compare(
        f"boosting, {args.rounds} rounds", "GradientBoosting", "HistGradientBoosting", 1.5, args, **params
    )


def forest(args):
    params = {"n_estimators": args.trees, "n_jobs": -1, "random_state": 0}
    return compare(f"forest, {args.trees} trees", "RandomForest", "RandomForest", 1, args, **params)


def accuracy(args):
    """Five-fold cross-validation at the defaults, on the sets that come with scikit-learn."""
    met = True
    for name in ("wine", "breast_cancer", "digits", "diabetes"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        kind, folds, margin = (
            ("Regressor", KFold, 0.02) if name == "diabetes" else ("Classifier", StratifiedKFold, 0.01)
        )
        for ours, theirs in (("RandomForest", "RandomForest"), ("GradientBoosting", "HistGradientBoosting")):
            scores = np.zeros(2)
            for seed in range(args.repeats):
                splits = folds(5, shuffle=True, random_state=seed)
                for side, model in enumerate((getattr(trees, ours + kind), getattr(ensemble, theirs + kind))):
                    scores[side] += (
                        cross_val_score(model(random_state=seed), x, y, cv=splits).mean() / args.repeats
                    )
            print(f"{name}, {ours}: froog {scores[0]:.4f}, scikit-learn {scores[1]:.4f}", flush=True)
            met &= scores[0] >= scores[1] - margin
    return met


def categories(args):
    """Boosting on a data frame: six columns of text with 3 to 200 values each, and ten of numbers."""
    import pandas

    random, rows = np.random.default_rng(0), args.rows + HELD_OUT
    x, y = table(rows)
    frame, y = pandas.DataFrame(x[:, :10]).add_prefix("number"), x[:, :10].sum(axis=1) * 0.5 + y * 0.3
    for count in 3, 8, 20, 50, 100, 200:
        codes = (random.random(rows) ** 2 * count).astype(int)
        frame[f"text{count}"] = pandas.Categorical(codes.astype(str))
        y += random.normal(size=count)[codes] + random.normal(size=count)[codes] * x[:, count % 10] * 0.5
    met = True
    for task in args.tasks:
        kind, target = "Regressor" if task == "regression" else "Classifier", targets(y, task)
        params, seconds, scores = {"max_iter": args.rounds, "random_state": 0}, [], []
        for family in (
            getattr(trees, f"GradientBoosting{kind}"),
            getattr(ensemble, f"HistGradientBoosting{kind}"),
        ):
            model, given = family(**params), (frame[HELD_OUT:], target[HELD_OUT:])
            seconds.append(min(timed(model.fit, *given)[0] for _ in range(args.repeats)))
            scores.append(model.score(frame[:HELD_OUT], target[:HELD_OUT]))
        print(
            f"categories, {task}: froog {seconds[0]:.2f} s, scikit-learn {seconds[1]:.2f} s; "
            f"test score {scores[0]:.4f} and {scores[1]:.4f}",
            flush=True,
        )
        met &= seconds[0] <= 1.1 * seconds[1] and scores[0] >= scores[1] - 0.01
    return met


def growth(args):
    """Processor time, and peak memory beside the table itself, at ten times the rows."""
    models = {
        f"boosting, {args.rounds} rounds": trees.GradientBoostingClassifier(
            max_iter=args.rounds, random_state=0
        ),
        f"forest, {args.trees} trees": trees.RandomForestClassifier(args.trees, random_state=0),
    }
    costs = {name: [] for name in models}
    for rows in (args.rows, 10 * args.rows):
        x, y = table(rows)
        for name, model in models.items():
            tracemalloc.start()  # sees all of it, since the C code allocates nothing
            model.fit(x, targets(y, "binary"))  # also compiles the loss for this number of rows
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            start = time.process_time()
            model.fit(x, targets(y, "binary"))
            costs[name].append((time.process_time() - start, peak / 1e6))
    met = True
    for name, (small, large) in costs.items():
        print(
            f"{name}, {args.rows:,} to {10 * args.rows:,} rows: {small[0]:.2f} to {large[0]:.2f} s "
            f"({large[0] / small[0]:.1f}x), {small[1]:.0f} to {large[1]:.0f} MB ({large[1] / small[1]:.1f}x)"
        )
        met &= max(large[0] / small[0], large[1] / small[1]) <= 15  # room for caches, and for deeper trees
    return met


def main():
    parts = {part.__name__: part for part in (accuracy, boosting, forest, categories, growth)}
    tasks = ["regression", "binary", "5-class"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--trees", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    results = [parts[name](args) for name in args.parts]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
