"""The user's own cell weights."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp
from benchmarks.measures import sine
from benchmarks.robust import fitted, low_rank

X, AXES, _ = low_rank(n=120, d=12, k=2, noise=0.5)
WEIGHTS = np.random.default_rng(1).uniform(0.05, 3, X.shape)


def weighted(rows, weights, **options):
    model = sp.RobustPCA(2, len(rows), **options)
    model.learn_many(rows, weights=weights)
    return model


def criss_cross(rows, weights, k):
    """Gabriel and Zamir's weighted fit, one plain regression at a time."""

    def regress(design, targets, roots):
        pairs = zip(targets, roots, strict=True)
        return np.array([np.linalg.lstsq(design * w[:, None], y * w)[0] for y, w in pairs])

    roots, mean = np.sqrt(weights), rows.mean(axis=0)
    loadings = np.linalg.svd(rows - mean)[2][:k].T
    for _ in range(20):
        scores = regress(loadings, rows - mean, roots)
        both = regress(np.column_stack([scores, np.ones(len(rows))]), rows.T, roots.T)
        loadings, mean = both[:, :k], both[:, k]
    return loadings.T


def test_weights_give_the_weighted_least_squares_subspace():
    found = weighted(X, WEIGHTS, outliers="none").components_
    assert sine(found, criss_cross(X, WEIGHTS, 2)) < 1e-5


@pytest.mark.parametrize("outliers", ["both", "none"])
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_zero_is_missing_and_only_ratios_matter(outliers, size):
    is_bad = WEIGHTS < 0.5
    model = weighted(np.where(is_bad, 1e9, X), size * ~is_bad, outliers=outliers)
    twin = fitted(np.where(is_bad, np.nan, X), 2, outliers=outliers)
    assert_allclose(model.transform_many(X), twin.transform_many(X), atol=1e-9)


def test_light_cells_count_for_little():
    is_bad = WEIGHTS < 0.5
    model = weighted(X + 100 * is_bad, np.where(is_bad, 1e-9, 1), outliers="none")
    assert sine(model.components_, AXES) < 0.06


def test_a_row_weight_is_like_repeating_the_row():
    counts = np.arange(len(X)) % 3
    model = weighted(X, counts[:, None], outliers="none")
    twin = fitted(np.repeat(X, counts, axis=0), 2, outliers="none")
    assert_allclose(model.transform_many(X), twin.transform_many(X), atol=1e-4)


def test_weights_stay_with_their_rows(tmp_path):
    weights = WEIGHTS.copy()
    weights[:40], weights[80:90], weights[90:100] = 1, 1, 0.5
    model = sp.RobustPCA(2, 100)
    for x in X[:40]:
        model.learn_one(x)
    model.learn_many(X[40:80], weights=weights[40:80].tolist())
    model.save(tmp_path / "model.npz")
    model = sp.load(tmp_path / "model.npz")
    model.learn_many(X[80:90])
    for t in range(90, 120):
        model.learn_one(X[t], weights=0.5 if t < 100 else weights[t])
    assert model.n_samples_seen_ == 120
    assert_array_equal(model.components_, weighted(X[20:], weights[20:]).components_)


def test_a_weighted_model_widens():
    model, twin = sp.RobustPCA(2), sp.RobustPCA(2)
    model.learn_many(X[:60, :-1], weights=WEIGHTS[:60, :-1])
    model.widen(12)
    model.learn_many(X[60:], weights=WEIGHTS[60:])
    weights = WEIGHTS.copy()
    weights[:60, -1] = 0
    twin.learn_many(X, weights=weights)
    assert_array_equal(model.components_, twin.components_)


@pytest.mark.parametrize("wrap", [np.asarray, list, pd.Series, lambda w: pd.DataFrame({"w": w})])
def test_one_weight_a_row_comes_in_any_container(wrap):
    frame = pd.DataFrame(X).add_prefix("x")
    expected = weighted(X, WEIGHTS[:, :1]).components_
    assert_array_equal(weighted(frame, wrap(WEIGHTS[:, 0])).components_, expected)


def test_named_weights_go_by_name_and_plain_ones_with_their_cells():
    rows, weights = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(WEIGHTS).add_prefix("x")
    back, rolled = rows.columns[::-1], np.roll(rows.columns, 5)
    model = sp.RobustPCA(2, 120)
    model.learn_one(rows.iloc[0], weights=weights[back].iloc[0])
    model.learn_one(rows[back].iloc[1], weights=WEIGHTS[1, ::-1])
    model.learn_many(rows[back][2:40], weights=weights[rolled][2:40])
    model.learn_many(rows[back][40:80], weights=WEIGHTS[40:80, ::-1])
    model.learn_many(X[80:], weights=weights[rolled][80:])
    assert model.feature_names_in_.tolist() == rows.columns.tolist()
    twin = weighted(X, WEIGHTS)
    assert_array_equal(model.decompose_many(rows[back]), twin.decompose_many(X))
    with pytest.raises(ValueError, match="'x3' is missing; 'z' is unknown"):
        model.learn_many(rows, weights=weights.rename(columns={"x3": "z"}))


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, None, "heavy"])
def test_a_bad_weight_is_named_and_changes_nothing(value):
    model, weights = fitted(X, 2), WEIGHTS.tolist()
    before = pickle.dumps(model)
    weights[77][3] = value
    with pytest.raises((ValueError, TypeError), match="weights: row 77, column 3"):
        model.learn_many(X, weights=weights)
    with pytest.raises((ValueError, TypeError), match="weights: row 0, column 3"):
        model.learn_one(X[77], weights=weights[77])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "weights",
    [
        WEIGHTS[1:],
        WEIGHTS[:, 1:],
        WEIGHTS[0],
        WEIGHTS[1:, 0],
        WEIGHTS.T,
        WEIGHTS[..., None],
        [],
        2.0,
    ],
)
def test_weights_of_the_wrong_shape_are_refused(weights):
    model = sp.RobustPCA(2)
    with pytest.raises((ValueError, TypeError), match=r"weights: .*\(120, 12\)"):
        model.learn_many(X, weights=weights)
    with pytest.raises(sp.NotFittedError):
        model.transform_one(X[0])
