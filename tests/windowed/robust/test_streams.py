"""Changes, bursts and hostile stretches, with the model read along the way."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca as sp
from benchmarks.measures import sine
from benchmarks.robust import CASES, fitted, low_rank
from streampca.windowed.robust import search

OLD, OTHER = np.split(np.linalg.qr(np.random.default_rng(0).normal(size=(100, 10)))[0].T, 2)
MODES = ["both", "cells", "rows", "none"]


def rows_of(axes, n, seed, bad_share=0.1):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, 5)) * np.linspace(10, 5, 5) @ axes + rng.normal(0, 0.05, (n, 100))
    return rows + (rng.random(rows.shape) < bad_share) * rng.uniform(-10, 10, rows.shape)


def follow(model, rows):
    """Learn and read, as a pipeline does. Returns the components after each 50 rows."""
    seen = []
    for start in range(0, len(rows), 50):
        model.learn_many(rows[start : start + 50])
        assert np.isfinite(model.transform_many(rows[start : start + 5])).all()
        seen.append(model.components_)
    return seen


@pytest.mark.parametrize(
    ("axes", "offset"),
    [(OTHER, 0), (OTHER, 5), (0.996 * OLD + 0.087 * OTHER, 0), (np.vstack([OLD[:4], OTHER[0]]), 0)],
    ids=["a right angle", "and a new mean", "five degrees", "one axis"],
)
def test_a_change_is_followed_once_it_is_the_majority(axes, offset):
    model = fitted(rows_of(OLD, 500, 1), 5)
    seen = follow(model, rows_of(axes, 500, 2) + offset)
    assert max(sine(found, OLD) for found in seen[:4]) < 0.008
    assert max(sine(found, axes) for found in seen[6:]) < 0.008


@pytest.mark.parametrize("outliers", MODES)
def test_every_mode_follows_within_a_window(outliers):
    model = fitted(rows_of(OLD, 500, 1, 0), 5, outliers=outliers)
    assert sine(follow(model, rows_of(OTHER, 500, 2, 0))[-1], OTHER) < 0.007


@pytest.mark.parametrize(
    "burst",
    [
        rows_of(3 * OTHER, 150, 3),
        rows_of(0.3 * OTHER, 150, 3),
        1e12 * rows_of(OLD, 150, 3),
        np.tile(rows_of(OLD, 1, 3), (200, 1)),
        np.full((200, 100), np.nan),
    ],
    ids=["loud", "quiet", "spikes", "frozen", "empty"],
)
def test_a_burst_leaves_the_subspace_alone(burst):
    model = fitted(rows_of(OLD, 500, 1), 5)
    seen = follow(model, np.vstack([burst, rows_of(OLD, 500, 2)]))
    assert max(sine(found, OLD) for found in seen) < 0.008


def test_a_burst_that_would_capture_a_fit_from_scratch_leaves_the_subspace_alone():
    rng = np.random.default_rng(0)
    X, axes, _ = low_rank(n=400, d=40, k=3)
    X[260:330] = X.mean(axis=0) + 3 * rng.normal(size=40) + rng.normal(0, 0.05, (70, 40))
    assert sine(fitted(X[200:], 3).components_, axes) > 0.5
    assert max(sine(found, axes) for found in follow(fitted(X[:200], 3), X[200:])) < 0.01


@pytest.mark.parametrize(("kind", "share"), CASES)
def test_a_model_that_was_read_agrees_with_one_that_was_not(kind, share):
    X = low_rank(kind, share, n=900)[0]
    watched = sp.RobustPCA(5)
    watched.learn_many(X[:150])
    for x in X[150:]:
        watched.learn_one(x)
        watched.transform_one(x)
    watched.refresh()
    alone = fitted(X[-500:], 5)
    assert sine(watched.components_, alone.components_) < 0.001
    np.testing.assert_allclose(watched.explained_variance_, alone.explained_variance_, rtol=0.005)


def test_a_steady_stream_needs_no_cold_fit(monkeypatch):
    model = fitted(rows_of(OLD, 500, 1), 5)
    monkeypatch.delattr(search, "cold_fit")
    assert sine(follow(model, rows_of(OLD, 2000, 2))[-1], OLD) < 0.007


@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"standardize": True}])
def test_steady_outputs_keep_their_meaning_while_the_axes_swap(options):
    rng = np.random.default_rng(0)
    X = 5 * rng.normal(size=(900, 5)) @ OLD + rng.normal(0, 0.05, (900, 100))
    steady, plain = (fitted(X[:300], 5, steady=flag, **options) for flag in (True, False))
    first = steady.transform_many(X)
    for model in (steady, plain):
        follow(model, X[300:])
    outputs = steady.transform_many(X)
    assert np.std(outputs - first) < 0.25 * first.std() < np.std(plain.transform_many(X) - first)
    np.testing.assert_array_equal(steady.components_, plain.components_)
    np.testing.assert_allclose(steady.inverse_transform_many(outputs), plain.decompose_many(X)[0])


def spoil(rows, fault, rng):
    cells = rng.random(rows.shape) < 0.1
    return {
        "frozen": np.tile(rows[0], (len(rows), 1)),
        "empty": rows * np.nan,
        "gaps": np.where(cells, rows, np.nan),
        "dead": np.where(cells[0] | cells[1], np.nan, rows),
        "stuck": np.where(cells[0], rows, 3.0),
        "spikes": np.where(cells, 1e12, rows),
        "largest": np.where(cells, -1e150, rows),
        "tiny": rows * 1e-200,
        "zeros": np.where(cells, rows, 0.0),
        "change": rows[:, ::-1],
    }[fault]


FAULTS = "frozen empty gaps dead stuck spikes largest tiny zeros change"


@pytest.mark.filterwarnings("error")
@settings(max_examples=20)
@given(
    faults=st.lists(st.tuples(st.sampled_from(FAULTS.split()), st.integers(2, 70)), max_size=5),
    outliers=st.sampled_from(MODES),
    standardize=st.booleans(),
    is_weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_nothing_becomes_nan_and_the_model_recovers(
    faults, outliers, standardize, is_weighted, seed
):
    rng = np.random.default_rng(seed)
    X, _, truth = low_rank(n=140, d=12, k=2, seed=seed)
    model = sp.RobustPCA(2, 60, outliers=outliers, standardize=standardize, whiten=True)
    for rows in [*(spoil(X[:n], fault, rng) for fault, n in faults), X[70:]]:
        for part in np.array_split(rows, 3):
            weights = rng.uniform(0.5, 2, part.shape) if is_weighted else None
            model.learn_many(part, weights=weights)
            for answer in (model.decompose_many(part), model.explained_variance_ratio_):
                assert np.isfinite(answer).all()
        model = copy.deepcopy(model)  # every state passes the checks of the model file
    fresh = fitted(X[80:], 2, outliers=outliers, standardize=standardize)
    error, least = (np.median(np.abs(m.decompose_many(X)[0] - truth)) for m in (model, fresh))
    assert error < 1.5 * least
