"""Columns of text and categories."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support import need

import froog
from froog import trees
from froog.trees import builder, reference

KINDS = [
    getattr(trees, a + b) for a in ("RandomForest", "GradientBoosting") for b in ("Classifier", "Regressor")
]
SAVED = Path(__file__).parents[1] / "files/trees-v2.safetensors"


def small(kind, **params):
    return kind(
        **{"n_estimators" if "Forest" in kind.__name__ else "max_iter": 4, "random_state": 0} | params
    )


def towns(rows, classes=0, seed=0):
    random, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=40)
    town, band, size = (
        (random.random(rows) ** 2 * 40).astype(int),
        random.random(rows),
        random.normal(size=rows),
    )
    pandas = need("pandas")
    frame = pandas.DataFrame(
        {"town": [f"t{x}" for x in town], "size": size, "band": pandas.cut(band, [0, 0.3, 0.6, 1])}
    )
    frame.loc[random.random(rows) < 0.05, "town"] = None
    y = effects[town] + size * (band > 0.6) + 0.3 * random.normal(size=rows)
    return frame, np.digitize(y, np.linspace(-1, 1, classes - 1)) if classes else y


def test_one_split_parts_categories_that_no_order_would():
    x = need("pandas").DataFrame({"letter": list("abcdef") * 20})
    y = np.tile([0, 1, 0, 1, 1, 0], 20)
    stump = trees.RandomForestRegressor(1, max_depth=1, bootstrap=False).fit(x, y)
    assert np.allclose(stump.predict(x), y)


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_as_accurate_as_scikit_learn(classes):
    name = "GradientBoosting" + ("Classifier" if classes else "Regressor")
    (x, y), (x_test, y_test) = towns(2000, classes), towns(2000, classes, seed=1)
    ours = getattr(trees, name)(max_iter=30).fit(x, y).score(x_test, y_test)
    x, x_test = (each.astype({"band": str}) for each in (x, x_test))
    with need("threadpoolctl").threadpool_limits(1, "openmp"):
        theirs = getattr(need("sklearn.ensemble"), f"Hist{name}")(max_iter=30, categorical_features=[0, 2])
        assert ours > theirs.fit(x, y).score(x_test, y_test) - 0.015


@pytest.mark.parametrize("kind", KINDS)
def test_numpy_grows_the_same_trees_and_files_keep_them(kind, monkeypatch, tmp_path):
    x, y = towns(1200, 3 if "Classifier" in kind.__name__ else 0)
    model = small(kind, max_depth=5).fit(x, y)
    expected = model._raw(x, "")
    model.save(tmp_path / "model")
    for copy in trees.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy._raw(x, ""), expected)
    monkeypatch.setattr(builder, "_loops", lambda: reference)
    assert np.array_equal(small(kind, max_depth=5).fit(x, y)._raw(x, ""), expected)


def test_categories_go_by_value_and_new_ones_count_as_missing():
    x, y = towns(600)
    model = small(trees.GradientBoostingRegressor).fit(x, y)
    renumbered = x.astype({"town": need("pandas").CategoricalDtype(sorted(x.town.dropna().unique())[::-1])})
    assert np.array_equal(model.predict(renumbered), model.predict(x))
    assert np.array_equal(model.predict(x.assign(town="new")), model.predict(x.assign(town=None)))


def test_a_column_with_more_categories_than_bins_keeps_the_commonest():
    names = [f"id{i}" for i in range(1000)] + ["often"] * 100
    x, y = need("pandas").DataFrame({"name": names}), [0] * 1000 + [1] * 100
    assert trees.GradientBoostingClassifier(max_iter=20).fit(x, y).score(x, y) == 1


def test_columns_by_name_number_or_mask():
    x, y = towns(300)
    expected = small(trees.RandomForestRegressor).fit(x, y).predict(x)
    for given, columns in (
        (x, ["band", "town"]),
        (x.to_numpy(), [0, 2]),
        (x.to_numpy().tolist(), [True, False, True]),
    ):
        model = small(trees.RandomForestRegressor, categorical_features=columns).fit(given, y)
        assert np.array_equal(model.predict(given), expected)
    for columns in ["city"], [3], [True], "town":
        with pytest.raises(ValueError, match="categorical_features must be"):
            small(trees.RandomForestRegressor, categorical_features=columns).fit(x, y)
    with pytest.raises(ValueError, match="column 1, must hold numbers"):
        model.predict(x.assign(size="large"))


def test_numbers_that_were_read_as_text_stay_numbers():
    x = need("pandas").DataFrame({"x": [str(i) for i in range(100)]})
    model = trees.RandomForestRegressor(5, random_state=0).fit(x, np.arange(100))
    assert model.predict(x.assign(x="90.5"))[0] == pytest.approx(90, abs=2)


def test_a_file_of_version_2(tmp_path):
    assert trees.load(SAVED).predict([["pear", 1], ["fig", 1], ["leek", 1]]).tolist() == [
        "fruit",
        "fruit",
        "other",
    ]
    for damage in {"categories": [["fig", "fig"], None]}, {"categories": [None, None]}:
        froog.save(froog.load(SAVED) | damage, tmp_path / "bad")
        with pytest.raises(ValueError, match="damaged"):
            trees.load(tmp_path / "bad")
