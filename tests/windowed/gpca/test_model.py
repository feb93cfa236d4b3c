"""What GPCA publishes, how its labels last, and what it refuses."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.linalg import expm

import streampca as sp
from benchmarks.gpca import fitted, union


def test_the_transform_is_the_distance_to_each_subspace():
    X, _, _ = union(5, [1, 2, 3])
    model = fitted(X + 3, affine=True)
    distances = model.transform_many(X + 3)
    assert model.subspace_labels_ == [0, 1, 2]
    assert model.noise_ == pytest.approx(0.01, rel=0.1)
    for j, (basis, normals) in enumerate(zip(model.bases_, model.normals_, strict=True)):
        axes = np.vstack([basis, normals])
        np.testing.assert_allclose(axes @ axes.T, np.eye(5), atol=1e-12)
        expected = np.linalg.norm((X + 3 - model.centers_[j]) @ normals.T, axis=1)
        np.testing.assert_allclose(distances[:, j], expected, atol=1e-12)
    assert (distances[:, 3:].min(axis=1) > distances[:, :3].max(axis=1)).all()


def test_among_like_subspaces_the_prediction_is_the_nearest():
    X, _, _ = union(3, [2, 2, 2])
    model = fitted(X)
    assert model.predict_many(X).tolist() == model.transform_many(X).argmin(axis=1).tolist()
    assert model.predict_one(X[0].tolist()) == model.predict_many(X)[0]


def test_a_row_with_missing_cells_is_measured_on_the_others():
    X, _, _ = union(6, [2, 2], noise=0)
    model = fitted(X, 2)
    row = np.array([0.3, np.nan, -1, 0.5, 0.2, np.nan])
    seen = ~np.isnan(row)
    squares = [np.linalg.lstsq(basis[:, seen].T, row[seen])[1][0] for basis in model.bases_]
    np.testing.assert_allclose(model.transform_one(row) ** 2, squares, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "width"),
    [({}, 6), ({"max_subspaces": 4}, 4), ({"n_subspaces": 2}, 2), ({"dimensions": [2, 1]}, 2)],
)
def test_the_transform_has_one_width_from_the_first_row(options, width):
    model = sp.GPCA(**options)
    for row in union(3, [1, 2])[0][:60]:
        model.learn_one(row)
        assert model.transform_one(row).shape == (width,)
    assert model.subspace_labels_ == [0, 1]


def test_labels_follow_the_order_of_given_dimensions():
    assert fitted(union(5, [1, 2, 3])[0], dimensions=[3, 1, 2]).dimensions_ == [3, 1, 2]


@pytest.mark.parametrize("scale", [1e-200, 1e-6, 1e140])
def test_the_scale_does_not_matter(scale):
    X, _, _ = union(3, [1, 2])
    plain, scaled = fitted(X), fitted(scale * X)
    np.testing.assert_allclose(
        scaled.transform_many(scale * X) / scale, plain.transform_many(X), atol=1e-9
    )
    assert scaled.predict_many(scale * X).tolist() == plain.predict_many(X).tolist()


@pytest.mark.parametrize(("width", "dimensions"), [(3, [2, 2, 2, 2]), (5, [1, 2, 3, 2])])
def test_labels_last_while_subspaces_come_go_and_return(width, dimensions):
    X, y, _ = union(width, dimensions, sizes=[2000] * 4)
    model, labels = sp.GPCA(window=400), {}
    phases = ([0, 1], [0, 1, 2], [1, 2], [2, 3], [], [0, 3])
    for start, active in zip(range(0, 8000, 1300), phases, strict=False):
        rows = X[start:][np.isin(y[start:], active)] if active else np.ones((600, width))
        for step, batch in enumerate(np.array_split(rows[:600], 6)):
            model.learn_many(batch)
            model.refresh()
            for j in active if step else ():
                label = np.bincount(model.predict_many(X[y == j][:50])).argmax()
                assert labels.setdefault(j, label) == label
        if active:
            assert model.subspace_labels_ == sorted(labels[j] for j in active)
    assert len(set(labels.values())) == 4


def test_a_turning_line_keeps_its_label_and_sign():
    rng, model, labels = np.random.default_rng(0), sp.GPCA(window=100), set()
    directions = []
    for angle in np.radians(range(30, 150, 6)):
        ends = np.array([[1, 0], [np.cos(angle), np.sin(angle)]])
        model.learn_many(rng.normal(size=(100, 1)) * ends[rng.integers(2, size=100)])
        labels.add(tuple(model.predict_many(ends)))
        directions.append(model.bases_[model.predict_one(ends[1])][0])
    assert labels in ({(0, 1)}, {(1, 0)})
    assert np.linalg.norm(np.diff(directions, axis=0), axis=1).max() < 0.2


def test_the_label_longest_gone_is_reused_when_none_is_new():
    rng, model, labels = np.random.default_rng(0), sp.GPCA(window=50, max_subspaces=3), []
    for angle in np.radians(range(0, 180, 36)):
        model.learn_many(rng.normal(size=(60, 1)) * [np.cos(angle), np.sin(angle)])
        labels += model.subspace_labels_
    assert labels == [0, 1, 2, 0, 1]


def test_labels_outlast_a_new_feature():
    X, _, _ = union(3, [2, 2, 2])
    model = fitted(X)
    before = model.predict_many(X)
    model.widen(4, past="zero")
    assert model.predict_many(np.pad(X, ((0, 0), (0, 1)))).tolist() == before.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_subspaces": 5, "dimensions": 9}, "2,002 monomials.*project the rows"),
        ({"dimensions": 59}, "monomials.*project the rows"),
        ({"n_subspaces": 1000}, "monomials.*fewer"),
        ({"n_subspaces": 0}, "at least 1"),
        ({"dimensions": 0}, "at least 1"),
        ({"dimensions": []}, "one number for each"),
        ({"n_subspaces": 3, "dimensions": [1, 2]}, "one number for each"),
    ],
)
def test_impossible_options_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        sp.GPCA(**options)


def test_rows_too_narrow_for_the_dimensions_are_refused_and_change_nothing():
    model = sp.GPCA(2, dimensions=3)
    with pytest.raises(ValueError, match="at least 4 features"):
        model.learn_one([1, 2, 3])
    model.learn_one([1, 2, 3, 4])
    assert model.n_samples_seen_ == 1


@pytest.mark.parametrize(("width", "k"), [(2, 1), (3, 1), (3, 2), (5, 2)])
def test_normals_keep_their_signs_while_a_subspace_turns_right_round(width, k):
    rng = np.random.default_rng(0)
    basis, turn = np.eye(k, width), rng.normal(size=(width, width))
    turn = expm(0.1 * (turn - turn.T) / np.linalg.norm(turn - turn.T, 2))
    model, last = sp.GPCA(1, k, window=60), None
    for step in range(70):
        basis = basis @ turn
        if step == 40:
            model.widen(width + 1, "zero")
        X = rng.normal(size=(60, k)) @ basis + 0.001 * rng.normal(size=(60, width))
        model.learn_many(np.pad(X, [(0, 0), (0, int(step >= 40))]))
        axes = np.vstack([*model.bases_, *model.normals_])
        np.testing.assert_allclose(axes @ axes.T, np.eye(len(axes)), atol=1e-12)
        if last is not None:
            assert (axes[: len(last), : len(last)] * last).sum(axis=1).min() >= 0
        last = axes


def test_normals_that_would_not_fit_are_refused():
    model = fitted(np.outer(np.arange(-10, 10), np.ones(30_000)), window=20)
    assert model.dimensions_ == [1]
    with pytest.raises(sp.TooLargeError, match="use bases_"):
        _ = model.normals_


cells = st.one_of(st.floats(-3, 3), st.sampled_from([0, 1, np.nan, 1e12, 1e-300, -1e150]))


@settings(max_examples=75)
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=16), elements=cells),
    st.sampled_from([None, 1, 3]),
    st.booleans(),
)
@pytest.mark.filterwarnings("error")
def test_any_rows_give_a_finite_answer(X, count, affine):
    model = copy.deepcopy(fitted(X, count, affine=affine))  # through the model file's checks
    assert np.isfinite(model.transform_many(X)).all()
    assert set(model.predict_many(X)) <= set(model.subspace_labels_ or [-1])
