"""Forests and boosting: against scikit-learn, the NumPy path against C, conventions, files, bad input."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import missing, need

import froog
from froog import trees
from froog.backends.cpu import threads
from froog.core import devices
from froog.trees import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    builder,
    reference,
)

KINDS = [RandomForestClassifier, RandomForestRegressor, GradientBoostingClassifier, GradientBoostingRegressor]
SAVED = Path(__file__).parents[1] / "files/trees-v1.safetensors"
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(autouse=True)
def _one_openmp_thread():
    with need("threadpoolctl").threadpool_limits(1, "openmp"):  # on a busy machine, they wait for each other
        yield


def small(kind, size=5, **params):
    return kind(
        **{"n_estimators" if "Forest" in kind.__name__ else "max_iter": size, "random_state": 0} | params
    )


def table(kind, rows=300, features=5, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    y = 2 * x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(0, 0.3, rows)
    x[:, -1] = x[:, -1].round()
    x[rng.random(x.shape) < 0.05] = np.nan
    return x, np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])] if "Class" in kind.__name__ else y


def outputs(model, x):
    return getattr(model, "predict_proba", model.predict)(x)


@pytest.mark.parametrize("data", ["wine", "breast_cancer", "digits", "diabetes"])
@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
def test_as_accurate_as_scikit_learn(family, data):
    selection = need("sklearn.model_selection")
    x, y = getattr(need("sklearn.datasets"), f"load_{data}")(return_X_y=True)
    task, margin = ("Regressor", 0.02) if data == "diabetes" else ("Classifier", 0.01)
    folds = selection.KFold if data == "diabetes" else selection.StratifiedKFold
    params = {"max_iter": 15} if (family, data) == ("GradientBoosting", "digits") else {}
    # On the two smallest sets, a forest's seed alone moves the score by a point.
    seeds = range(4 if family == "RandomForest" and data in ("wine", "breast_cancer") else 1)
    peer = getattr(need("sklearn.ensemble"), family.replace("Gradient", "HistGradient") + task)

    def accuracy(kind, seed):
        splits = folds(3, shuffle=True, random_state=seed)
        return selection.cross_val_score(kind(random_state=seed, **params), x, y, cv=splits).mean()

    gaps = [accuracy(getattr(trees, family + task), seed) - accuracy(peer, seed) for seed in seeds]
    assert np.mean(gaps) >= -margin


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_boosting_equals_scikit_learn_where_the_bins_do(classes):
    rng = np.random.default_rng(1)
    x, weight = rng.integers(0, 30, (3000, 4)).astype(float), rng.uniform(0.5, 2, 3000)
    y = np.sin(x[:, 0] / 5) + x[:, 1] * x[:, 2] / 400 + rng.normal(0, 0.5, 3000)
    y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes)) if classes else y
    x[rng.random(x.shape) < 0.1] = np.nan
    name = "GradientBoosting" + ("Classifier" if classes else "Regressor")
    ours, theirs = (
        kind(max_iter=8, max_leaf_nodes=12, l2_regularization=1.5).fit(x, y, weight)
        for kind in (getattr(trees, name), getattr(need("sklearn.ensemble"), "Hist" + name))
    )
    np.testing.assert_allclose(outputs(ours, x), outputs(theirs, x), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_one_tree_equals_scikit_learn(kind):
    x, y = table(kind, 200)
    x, weight = np.nan_to_num(x), np.random.default_rng(0).uniform(0.5, 2, 200)
    params = {"bootstrap": False, "max_features": None, "max_depth": 3, "min_samples_leaf": 10}
    peer = getattr(need("sklearn.ensemble"), kind.__name__)
    ours, theirs = (each(1, **params).fit(x, y, weight) for each in (kind, peer))
    np.testing.assert_allclose(outputs(ours, x), outputs(theirs, x), atol=1e-9)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)


@each_kind
@pytest.mark.parametrize(
    "rows, features, params",
    [
        (150, 5, {}),
        (3000, 37, {"max_leaf_nodes": 12, "max_features": None}),
        (3000, 6, {"max_leaf_nodes": None, "max_depth": 4, "max_features": 2, "max_bins": 16}),
    ],
)
def test_numpy_and_any_number_of_threads_grow_the_same_trees(kind, rows, features, params, monkeypatch):
    if not devices.get("cpu").can_compile():
        missing("there is no C compiler")
    x, y = table(kind, rows, features)
    x[::50, 1], x[::70, 1], x[:, 3] = np.inf, -np.inf, 7
    weight = np.random.default_rng(0).choice([0, 0.3, 1, 2.5], rows)

    def fitted():
        model = small(kind, 2, **params).fit(x, y, weight)
        return model._trees.forks.tolist(), outputs(model, x).tolist(), model.feature_importances_.tolist()

    monkeypatch.setattr(threads, "count", lambda: 1)
    expected = fitted()
    monkeypatch.setattr(threads, "count", lambda: 4)
    assert fitted() == expected
    monkeypatch.setattr(builder, "_loops", lambda: reference)
    assert fitted() == expected


def test_works_without_a_compiler_or_scikit_learn():
    code = (
        "import sys, froog; x = [[i] for i in range(60)];"
        "model = froog.trees.GradientBoostingClassifier(max_iter=3).fit(x, ['a'] * 30 + ['b'] * 30);"
        "print(*model.predict([[0], [59]]), {'sklearn', 'froog.trees.compiled'} & set(sys.modules))"
    )
    env = {**os.environ, "CC": "no-such-compiler"}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.stdout == "a b set()\n" and "NumPy alone" in done.stderr


@each_kind
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks(kind):
    results = need("sklearn.utils.estimator_checks").check_estimator(
        small(
            kind, 10, **({} if "Forest" in kind.__name__ else {"learning_rate": 0.5, "min_samples_leaf": 5})
        ),
        on_fail=None,
    )
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    # Draws and leaf sizes count rows, not weights; and a column of targets is taken without a warning.
    assert len(results) > 40
    assert failed <= {"check_sample_weight_equivalence_on_dense_data"}


def test_pipelines_and_searches():
    x, y = table(GradientBoostingClassifier)
    pipeline = need("sklearn.pipeline").make_pipeline(
        need("sklearn.preprocessing").StandardScaler(), small(GradientBoostingClassifier, 10)
    )
    grid = {"gradientboostingclassifier__learning_rate": [1e-4, 0.3]}
    search = need("sklearn.model_selection").GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss")
    assert search.fit(x, y).best_estimator_[-1].learning_rate == 0.3


@each_kind
def test_one_seed_one_result(kind):
    x, y = table(kind)
    first, again, other = (
        outputs(small(kind, max_features=2, random_state=s).fit(x, y), x) for s in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    unseeded = []
    for _ in range(2):
        froog.seed(3)
        unseeded.append(outputs(small(kind, max_features=2, random_state=None).fit(x, y), x))
    assert np.array_equal(*unseeded)


@each_kind
def test_rows_of_no_weight_are_absent(kind):
    x, y = table(kind)
    weight = np.arange(300) % 3
    weighted = small(kind).fit(x, y, weight)
    dropped = small(kind).fit(x[weight > 0], y[weight > 0], weight[weight > 0])
    assert np.array_equal(outputs(weighted, x), outputs(dropped, x))


@each_kind
def test_learns_from_what_is_missing(kind):
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = np.arange(400) % 2
    x[y == 1, 0] = np.nan
    model = small(kind, 40).fit(x, y)
    predicted = model.predict([[np.nan, 0], [1e30, 0], [-np.inf, 0], [np.inf, np.nan]])
    np.testing.assert_allclose(predicted, [1, 0, 0, 0], atol=0.05)
    assert model.feature_importances_[0] > 0.7 and np.isclose(model.feature_importances_.sum(), 1)


def test_exact_splits():
    tree = RandomForestClassifier(1, bootstrap=False)
    xor = [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert tree.fit(xor, [0, 1, 1, 0]).predict(xor).tolist() == [0, 1, 1, 0]
    close = np.array([[-np.inf], [-1e308], [1.0], [np.nextafter(1, 2)], [1.7e308], [np.inf]])
    assert tree.fit(close, range(6)).predict(close).tolist() == list(range(6))


@pytest.mark.parametrize("scale, offset", [(1e-30, 0), (1e30, 0), (1, 1e9)])
@pytest.mark.parametrize("kind", [RandomForestRegressor, GradientBoostingRegressor])
def test_the_targets_unit_does_not_matter(kind, scale, offset):
    x, y = table(kind)
    expected = small(kind, max_depth=3).fit(x, y).predict(x)
    moved = small(kind, max_depth=3).fit(x, y * scale + offset).predict(x)
    np.testing.assert_allclose((moved - offset) / scale, expected, atol=1e-4)


def test_early_stopping():
    x, y = table(GradientBoostingRegressor, 400)
    model = GradientBoostingRegressor(
        learning_rate=0.5, early_stopping=True, n_iter_no_change=4, random_state=0
    )
    scores = model.fit(x, y).validation_score_
    assert 4 < model.n_iter_ < 100 and len(scores) == len(model.train_score_) == model.n_iter_ + 1
    assert scores[-4:].max() <= scores[-5] + model.tol
    model.fit(x[:200], y[:200], X_val=x[200:], y_val=y[200:])
    assert np.isclose(model.validation_score_[-1], -0.5 * np.mean((model.predict(x[200:]) - y[200:]) ** 2))
    assert model.set_params(early_stopping="auto", max_iter=30).fit(x, y).n_iter_ == 30


def test_a_class_of_one_row_stays_in_training():
    x, y = table(GradientBoostingClassifier)
    y[0] = "odd"
    model = small(GradientBoostingClassifier, 1, early_stopping=True, validation_fraction=0.9).fit(x, y)
    assert model.predict_proba(x)[:, 2].min() > 1e-3


@pytest.mark.parametrize("kind", [RandomForestClassifier, GradientBoostingClassifier])
def test_class_weights(kind):
    x, y = np.zeros((100, 1)), ["a"] * 90 + ["b"] * 10
    for weights, share in ((None, 0.1), ("balanced", 0.5), ({"b": 3}, 0.25)):
        assert abs(small(kind, 50, class_weight=weights).fit(x, y).predict_proba([[0]])[0, 1] - share) < 0.04


@pytest.mark.parametrize("kind", KINDS[:2])
def test_out_of_bag_score_foretells_the_test_score(kind):
    x, y = table(kind, 3000)
    model = small(kind, 30, oob_score=True).fit(x[:1500], y[:1500])
    assert abs(model.oob_score_ - model.score(x[1500:], y[1500:])) < 0.04


@each_kind
def test_progress_bar(kind, capsys):
    small(kind).fit(*table(kind))
    assert capsys.readouterr() == ("", "")
    small(kind, verbose=1).fit(*table(kind))
    assert "5/5" in capsys.readouterr().err


def test_takes_tensors_frames_and_any_layout():
    x, y = table(RandomForestRegressor)
    x = (x * 8).round()
    expected = small(RandomForestRegressor).fit(x, y).predict(x)
    frame = need("pandas").DataFrame(x, columns=list("abcde")).convert_dtypes()
    masked = np.ma.array(np.nan_to_num(x).astype(int), mask=np.isnan(x))
    for form in (
        froog.Tensor(x),
        x.tolist(),
        np.asfortranarray(x, np.float32),
        x.astype(">f8"),
        masked,
        frame,
    ):
        model = small(RandomForestRegressor).fit(form, y[:, None])
        assert np.array_equal(model.predict(form), expected)
    with pytest.raises(ValueError, match="column 'e' where fit had 'a'"):
        model.predict(frame[list("edcba")])


@each_kind
def test_saving_and_pickling(kind, tmp_path):
    x, y = table(kind)
    model = small(kind, max_depth=np.int64(4)).fit(x, y)
    model.save(tmp_path / "model.safetensors")
    for copy in (trees.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is kind and copy.get_params() == model.get_params()
        assert np.array_equal(outputs(copy, x), outputs(model, x))
        assert np.array_equal(copy.predict(x), model.predict(x))
        assert np.array_equal(copy.feature_importances_, model.feature_importances_)


def test_a_file_of_version_1():
    model = trees.load(SAVED)
    assert model.predict([[5, 0], [45, 0], [85, 0], [np.nan, 0]]).tolist() == [
        "egg",
        "tadpole",
        "frog",
        "frog",
    ]


@pytest.mark.parametrize(
    "name, index, value, message",
    [
        ("left", 0, 10**6, "outside its tree"),
        ("left", 0, -1, "outside its tree"),
        ("left", 2, 1, "back up it"),
        ("left", -1, 2**31 - 1, "outside its tree"),
        ("feature", 0, 2, "outside the features"),
        ("feature", -1, -1, "outside the features"),
        ("starts", -1, 10**6, "starts outside"),
        ("starts", 1, -(2**63), "starts outside"),
        ("starts", 1, 2, "outside its tree"),
        ("threshold", 0, np.nan, "NaN"),
        ("values", -1, np.inf, "leaves"),
    ],
)
def test_damaged_trees_are_refused(name, index, value, message, tmp_path):
    state = froog.load(SAVED)
    state["trees"][name][index] = value
    froog.save(state, tmp_path / "bad")
    with pytest.raises(ValueError, match=message):
        trees.load(tmp_path / "bad")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"version": 3}, "version 3, not"),
        ({"format": None}, "no tree model"),
        ({"model": "Other"}, "damaged"),
        ({"model": "GradientBoostingRegressor"}, "damaged"),
        ({"classes": ["one", "two"]}, "baseline"),
        ({"trees": {}}, "damaged"),
    ],
)
def test_other_files_are_refused(change, message, tmp_path):
    froog.save(froog.load(SAVED) | change, tmp_path / "bad")
    with pytest.raises(ValueError, match=message):
        trees.load(tmp_path / "bad")


@each_kind
def test_bad_input_is_named_and_leaves_the_model_whole(kind):
    x, y = table(kind)
    with pytest.raises(ValueError, match="not fitted"):
        kind().predict(x)
    model = small(kind).fit(x, y)
    before = model.predict(x)
    with pytest.raises(ValueError, match=f"{kind.__name__}.predict: X has 4 features, but .* 5"):
        model.predict(x[:, :4])
    for arguments, message in [
        ((x[:0], y[:0]), "no rows"),
        ((x[0], y), r"\(rows, features\)"),
        ((x[:, :2], y[1:]), "each of the 300 rows"),
        ((x, [*y[:-1].tolist(), np.nan]), "NaN.* row 299"),
        (([["red"], ["green"]], y[:2]), "must hold numbers"),
        (([[1, 2], [3]], y[:2]), "different lengths"),
        ((x, y, -np.ones(300)), "negative weight"),
        ((x, y, np.zeros(300)), "zero in all rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    assert np.array_equal(model.predict(x), before)


@pytest.mark.parametrize(
    "kind, params",
    [
        (RandomForestRegressor, {"n_estimators": 0}),
        (RandomForestRegressor, {"max_features": 6}),
        (RandomForestRegressor, {"max_features": "auto"}),
        (RandomForestRegressor, {"max_bins": 256}),
        (RandomForestRegressor, {"oob_score": True, "bootstrap": False}),
        (RandomForestRegressor, {"random_state": "seed"}),
        (RandomForestRegressor, {"n_jobs": 0}),
        (RandomForestClassifier, {"class_weight": {"lo": 2}}),
        (GradientBoostingClassifier, {"loss": "hinge"}),
        (GradientBoostingClassifier, {"learning_rate": 0}),
        (GradientBoostingClassifier, {"max_leaf_nodes": 1}),
        (GradientBoostingRegressor, {"loss": "quantile"}),
        (GradientBoostingRegressor, {"loss": "poisson"}),
        (GradientBoostingRegressor, {"validation_fraction": 1.0, "early_stopping": True}),
    ],
)
def test_bad_parameters(kind, params):
    with pytest.raises(ValueError, match=f"{kind.__name__}.*{next(iter(params))}"):
        kind(**params).fit(*table(kind))


@pytest.mark.parametrize("kind, count", [(RandomForestRegressor, 2), (GradientBoostingRegressor, 3)])
def test_a_share_of_the_features_rounds_as_in_scikit_learn(kind, count):
    x, y = np.random.rand(200, 5), np.random.rand(200)
    share, whole = (small(kind, max_features=n).fit(x, y).predict(x) for n in (0.5, count))
    np.testing.assert_array_equal(share, whole)
