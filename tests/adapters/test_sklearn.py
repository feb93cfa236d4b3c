"""The models as scikit-learn estimators."""

import pickle
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import streampca
from streampca.adapters import sklearn as sp

X, Y = load_wine(return_X_y=True)
NEEDS_A_COUNT = {"CRLS", "PSA", "Brockett", "FactorAnalysis", "RobustPCA"}
MODELS = [name for name in sp.__all__ if name in streampca.MODELS]

pytestmark = pytest.mark.filterwarnings("ignore:Heywood")


def made(library, name):
    return getattr(library, name)(*[2] * (name in NEEDS_A_COUNT))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sp.__all__)
def test_check_estimator(name):
    estimator_checks.check_estimator(made(sp, name))
    # scikit-learn holds its own transformers to these too.
    for check in (
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ):
        check(name, made(sp, name))


@pytest.mark.parametrize("name", MODELS)
def test_fit_and_partial_fit_give_the_core_model(name):
    core, parts = made(streampca, name), made(sp, name)
    core.learn_many(X, Y)
    expected = core.transform_many(X)
    assert_allclose(made(sp, name).fit(X[::2], Y[::2]).fit(X, Y).transform(X), expected)
    parts.partial_fit(X[:1], Y[:1]).partial_fit(sparse.csc_array(X[1:]), Y[1:])
    assert_allclose(parts.transform(X), expected, atol=1e-8)


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("name", ["PCA", "LDA", "IncrementalPCA", "TruncatedSVD"])
def test_single_rows_give_what_a_batch_does(name, kind):
    rows = np.random.default_rng(0).normal(size=(300, 4)) * [4, 3, 2, 1]
    labels = np.array(["a", "bb", "ccc"])[rows.argmax(axis=1) % 3]
    rows = kind(rows).add_prefix("x") if kind is pd.DataFrame else rows
    whole, single = (getattr(sp, name)(2).fit(rows[:n], labels[:n]) for n in (300, 290))
    for t in range(290, 300):
        single.partial_fit(rows[t : t + 1], labels[t : t + 1]).transform(rows[:1])
    assert_allclose(abs(single.components_), abs(whole.components_), atol=1e-8)
    for verb in {"transform", "predict", "predict_proba"} & set(dir(whole)):
        one, many = getattr(whole, verb)(rows[:1]), getattr(whole, verb)(rows)[:1]
        assert one.dtype == many.dtype and one.shape == many.shape
        assert (one == many).all() if verb == "predict" else np.allclose(one, many)


@pytest.mark.parametrize("name", ["PCA", "LDA", "PLS", "RobustPCA", "IncrementalPCA"])
def test_small_batches_give_what_one_does_and_a_bad_one_changes_nothing(name):
    whole, parts = (getattr(sp, name)(2).partial_fit(X[:n], Y[:n]) for n in (len(X), 50))
    for start in range(50, len(X), 8):
        rows, before = slice(start, start + 8), pickle.dumps(parts)
        with pytest.raises(ValueError, match="row 7, column 0"):
            parts.partial_fit(X[rows] + 1e200 * np.eye(8, 13, -7), Y[rows])
        assert pickle.dumps(parts) == before
        parts.partial_fit(X[rows], Y[rows])
    assert_allclose(abs(parts.transform(X)), abs(whole.transform(X)), atol=1e-6)


def test_a_few_rows_are_read_nearly_right_after_small_batches_and_many_exactly():
    rows = np.random.default_rng(0).normal(size=(2000, 6)) * [9, 5, 3, 1, 1, 1]
    model, exact = sp.PCA(2).fit(rows[:1000]), sp.PCA(2, max_stale=0).fit(rows[:1000])
    for part in np.split(rows[1000:], 200):
        expected = exact.partial_fit(part).transform(part)
        assert_allclose(model.partial_fit(part).transform(part), expected, atol=0.3)
    assert_allclose(model.transform(rows), exact.transform(rows), atol=1e-9)


def test_attributes_and_the_inverse():
    pca = sp.PCA(whiten=True)
    assert not hasattr(pca, "components_") and not hasattr(sp.LDA(), "inverse_transform")
    with pytest.raises(NotFittedError):
        pca.inverse_transform(X)
    assert_allclose(pca.fit(X).mean_, X.mean(axis=0))
    assert "explained_variance_" in dir(pca)
    assert_allclose(pca.inverse_transform(pca.transform(X)), X, rtol=1e-7)


def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(sp.PCA(10, standardize=True), sp.LDA(), KNeighborsClassifier())
    search = GridSearchCV(pipeline.set_output(transform="pandas"), {"lda__n_components": [1, 2]})
    search.fit(*load_wine(return_X_y=True, as_frame=True))
    assert search.best_params_ == {"lda__n_components": 2} and search.best_score_ > 0.95
    assert search.best_estimator_[-1].feature_names_in_.tolist() == ["lda0", "lda1"]


def test_fit_uses_every_row_unless_a_window_is_given():
    digits = load_digits().data
    assert len(sp.LPP().fit(digits).embedding_) == len(digits)
    assert len(sp.LPP(window=100).fit(digits).embedding_) == 100
    assert len(sp.LPP().partial_fit(digits).embedding_) == streampca.LPP().window


def test_a_refused_fit_changes_nothing():
    pca = sp.PCA(2).fit(pd.DataFrame(X).add_prefix("x"))
    before = pickle.dumps(pca)
    with pytest.raises(ValueError, match="row 1, column 0"):
        pca.fit([[1, 2], [1e200, 3]])
    assert pickle.dumps(pca) == before


def test_declared_classes_have_a_column_from_the_start():
    lda = sp.LDA().partial_fit(X[Y > 0], Y[Y > 0], classes=[2, 1, 0])
    assert lda.classes_.tolist() == [0, 1, 2]
    probabilities = lda.predict_proba(X)
    assert not probabilities[:, 0].any()
    assert_array_equal(probabilities.argmax(axis=1), lda.predict(X))
    assert lda.partial_fit(X[Y == 0], Y[Y == 0]).score(X, Y) > 0.98


def test_tensor_models_take_matrices():
    images = load_digits().images[:100]
    csa = sp.CSA((8, 8)).fit(images)
    assert csa.n_features_in_ == len(csa.get_feature_names_out()) == 64
    assert_allclose(csa.transform(images), csa.transform(images.reshape(100, 64)))
    assert_allclose(csa.inverse_transform(csa.transform(images)), images, atol=1e-8)


def test_gpca_clusters_lines():
    lines = np.arange(200) % 2
    rows = np.random.default_rng(0).normal(size=(200, 1)) * np.array([[1, 2], [3, -1]])[lines]
    gpca = sp.GPCA()
    assert adjusted_rand_score(gpca.fit_predict(rows), lines) == 1
    assert gpca.dimensions_ == [1, 1]


def test_robust_pca_takes_weights():
    weights = np.ones(X.shape)
    weights[::3, 4] = 0
    weighted = sp.RobustPCA(2).fit(X, weights=weights)
    masked = sp.RobustPCA(2).fit(np.where(weights, X, np.nan))
    assert_allclose(weighted.components_, masked.components_, atol=1e-6)
    assert_allclose(sum(weighted.decompose(X)), X)


def test_the_robust_tracker_finds_a_bad_cell():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 20)) + 0.05 * rng.normal(size=(300, 20))
    rows[-1, 7] += 50
    model = sp.RobustTracker(2).fit(rows)
    assert model.outlier_mask(rows[-1:]).nonzero()[1].tolist() == [7]
    assert model.decompose(rows)[1][-1, 7] == pytest.approx(50, abs=1)


def test_a_graph_function_gets_the_labels():
    def same_class(rows, labels):
        return (labels[:, None] == labels).astype(float)

    core = streampca.GraphEmbedding(graph=same_class)
    core.learn_many(X, Y)
    assert_allclose(sp.GraphEmbedding(graph=same_class).fit_transform(X, Y), core.transform_many(X))


@pytest.mark.parametrize("as_rows", [lambda cells: cells, list])
@pytest.mark.parametrize("name", ["PCA", "CRLS", "LDA", "LPP", "IncrementalPCA"])
def test_a_masked_cell_is_missing(name, as_rows):
    mask = np.random.default_rng(0).random(X.shape) < 0.05
    low, high = (as_rows(np.ma.array(np.where(mask, junk, X), mask=mask)) for junk in (-9999, 1e9))
    model = made(sp, name).fit(low, Y)
    assert_allclose(model.mean_, np.ma.array(X, mask=mask).mean(axis=0), rtol=0.03)
    assert_array_equal(model.transform(low), model.transform(high))
    assert np.isfinite(model.transform(low)).all()


def test_a_masked_cell_is_missing_in_the_svd():
    rows = np.outer(X[:, 0], [1, 2, 3])
    masked = np.ma.masked_equal(np.where(np.eye(len(X), 3, -100), -9999, rows), -9999)
    assert_allclose(sp.TruncatedSVD(1).fit_transform(masked)[:, 0], X[:, 0] * 14**0.5, rtol=0.02)


def test_masked_whole_numbers_and_labels():
    cells = np.ma.masked_equal([[4, 1], [-9999, 2], [8, 3]], -9999)
    assert sp.PCA(1).fit(cells).mean_[0] == pytest.approx(6)
    with pytest.raises(ValueError, match="row 1: the label is masked"):
        sp.LDA().fit(X[:3], cells[:, 0])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("value", [datetime(2024, 1, 1), timedelta(1)])
@pytest.mark.parametrize("make", [sp.PCA, sp.IncrementalPCA])
def test_times_are_not_numbers(make, value, library):
    frame = library({"a": [1.0, 2.0], "b": [value, value]})
    for verb in make().fit, make().partial_fit, make().fit(X[:, :2]).transform:
        with pytest.raises(TypeError, match="row 0, column 1"):
            verb(frame)


@pytest.mark.parametrize("make", [sp.PCA, sp.IncrementalPCA])
def test_columns_in_another_order_are_never_taken_by_position(make):
    frame = load_wine(as_frame=True).data
    model, turned = make(2).fit(frame), frame.iloc[:, ::-1]
    with pytest.raises(ValueError, match="same order"):
        model.transform(turned)
    assert_allclose(model.model_.transform_many(turned), model.model_.transform_many(X))
    assert "feature_names_in_" not in dir(model.fit(X))


def test_an_option_set_after_fit_takes_effect_or_raises():
    model = sp.PCA(2).fit(X).set_params(half_life=5)
    assert_allclose(model.partial_fit(X[:1].repeat(200, 0)).mean_, X[0])
    model.set_params(n_components=3)
    for verb in model.transform, model.partial_fit, model.inverse_transform:
        with pytest.raises(ValueError, match=r"n_components.*fit"):
            verb(X)
    assert model.fit_transform(X).shape[1] == 3
    windowed = sp.LPP().fit(np.tile(X, (7, 1))).set_params(max_stale=0.5)
    assert windowed.transform(X).shape[1] == 2 and windowed.model_.max_stale == 0.5
