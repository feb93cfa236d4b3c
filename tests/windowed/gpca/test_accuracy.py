"""What GPCA finds in one window."""

import numpy as np
import pytest

from benchmarks.gpca import (
    CASES,
    NOISES,
    error,
    fitted,
    motion_error,
    motion_sequences,
    trial,
    union,
)
from benchmarks.measures import sine


def assert_recovers(model, X, y, dimensions, most_error=4.0):
    assert model.has_structure_
    assert sorted(model.dimensions_) == dimensions
    assert error(y, model.predict_many(X)) <= most_error


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("case", CASES)
class TestTargets:
    """Every one of a few runs must be right. `python -m benchmarks.gpca` makes many more."""

    def test_count_dimensions_and_error(self, case, noise):
        right, ours, informed = trial(case, noise, runs=3)
        assert right == 1
        assert ours <= informed + 1

    def test_with_outliers(self, case, noise):
        assert trial(case, noise, runs=3, outliers=0.1)[0] == 1

    def test_with_very_unequal_sizes(self, case, noise):
        assert trial(case, noise, runs=3, unequal=True)[0] == 1


def test_motion_segmentation(reference):
    sequences = motion_sequences(reference("hopkins155.npz"))
    assert np.mean([motion_error(X, y) for X, y in sequences]) <= 2.4


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("centres", [[-0.5, 0.7], [-0.9, -0.65, 0.1, 0.4, 0.95]])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_points_on_a_line(centres, noise, is_sorted):
    rng = np.random.default_rng(0)
    y = rng.integers(len(centres), size=600)
    y = np.sort(y) if is_sorted else y
    X = (np.array(centres)[y] + noise * rng.normal(size=600))[:, None]
    model = fitted(X, affine=True)
    assert model.dimensions_ == [0] * len(centres)
    np.testing.assert_allclose(model.centers_[:, 0], centres, atol=0.01)
    assert (model.predict_many(X) == y).mean() > 0.99


@pytest.mark.parametrize(
    ("width", "dimensions"),
    [
        (3, [2]),
        (3, [2] * 5),
        (10, [9, 9]),
        (60, [5]),
        (60, [1, 2, 3]),
        (60, [5] * 5),
        (900, [2, 2]),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.005])
def test_other_shapes(width, dimensions, noise):
    X, y, bases = union(width, dimensions, noise)
    model = fitted(X)
    assert_recovers(model, X, y, dimensions)
    for basis in bases:
        assert min(sine(found, basis) for found in model.bases_ if len(found) == len(basis)) < 0.03


@pytest.mark.parametrize(("width", "dimensions"), [(2, [1, 1, 1]), (3, [1, 2]), (40, [1, 2, 3])])
def test_affine_subspaces_far_from_the_origin(width, dimensions):
    X, y, _ = union(width, dimensions)
    X += 1e6 + np.random.default_rng(0).uniform(-1, 1, (len(dimensions), width))[y]
    assert_recovers(fitted(X, affine=True), X, y, dimensions)


@pytest.mark.parametrize("options", [{"n_subspaces": 3}, {"dimensions": [3, 1, 2]}])
@pytest.mark.parametrize("width", [5, 60])
def test_a_known_count_with_outliers(options, width):
    X, y, _ = union(width, [1, 2, 3], outliers=0.1)
    assert_recovers(fitted(X, **options), X, y, [1, 2, 3])


def test_a_search_for_the_count_goes_on_past_the_limit_on_monomials():
    X, y, _ = union(80, [15] * 4)
    assert_recovers(fitted(X, dimensions=15), X, y, [15] * 4)
    assert fitted(np.random.default_rng(0).normal(size=(300, 40)), dimensions=30).n_subspaces_ == 0


@pytest.mark.parametrize(("width", "share"), [(5, 0.1), (20, 0.2), (60, 0.2)])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_missing_cells(width, share, noise):
    X, y, _ = union(width, [1, 2, 3], noise)
    X[np.random.default_rng(0).random(X.shape) < share] = np.nan
    assert_recovers(fitted(X), X, y, [1, 2, 3])


def beside_dead_sensors(X, y):
    return np.column_stack([X, 0 * y, np.nan * y])


def beside_a_quiet_sensor(X, y):
    return np.column_stack([X, 1e-4 * np.random.default_rng(0).normal(size=len(y))])


def mixed_into_more_features(X, y):
    return X @ np.linalg.qr(np.random.default_rng(0).normal(size=(50, 3)))[0].T


def in_unlike_units(X, y):
    return X * [1, 1000, 0.01]


def with_one_noisy_plane(X, y):
    return X + 0.03 * (y == 0)[:, None] * np.random.default_rng(0).normal(size=X.shape)


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize(
    "change",
    [
        beside_dead_sensors,
        beside_a_quiet_sensor,
        mixed_into_more_features,
        in_unlike_units,
        with_one_noisy_plane,
    ],
)
def test_awkward_features(change, noise):
    X, y, _ = union(3, [2, 2, 2], noise)
    X = change(X, y)
    assert_recovers(fitted(X), X, y, [2, 2, 2], most_error=5)


@pytest.mark.parametrize("affine", [False, True])
def test_spikes_empty_rows_and_a_frozen_stretch_are_ignored(affine):
    X, y, _ = union(3, [2, 2, 2])
    spoilt = np.vstack([X[:300], np.tile([0.3, -0.2, 0.9], (390, 1)), X[300:]])
    spoilt[5, 0], spoilt[10:20] = 1e12, np.nan
    assert_recovers(fitted(spoilt, affine=affine), X, y, [2, 2, 2])


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 3), (2, 3), (12, 10), (100, 60), (500, 1), (500, 2), (500, 5)]
)
@pytest.mark.parametrize("law", ["standard_normal", "random", "standard_exponential"])
def test_no_structure_is_reported_as_such(law, shape, affine):
    X = getattr(np.random.default_rng(0), law)(shape)
    model = fitted(X, affine=affine)
    assert (model.n_subspaces_, model.has_structure_, model.bases_) == (0, False, [])
    assert (model.predict_many(X) == -1).all()
    assert model.transform_many(X).tolist() == np.zeros((len(X), 6)).tolist()


@pytest.mark.parametrize("shape", [(30, 2), (40, 3), (100, 3), (300, 5)])
def test_cauchy_noise_has_no_structure(shape):
    for seed in range(3, 7):
        assert not fitted(np.random.default_rng(seed).standard_cauchy(shape)).has_structure_


def test_subspaces_with_heavy_tails_are_real():
    X, y, _ = union(3, [1, 2], noise=0)
    rng = np.random.default_rng(0)
    X = X * rng.standard_cauchy((400, 1)) + 0.003 * rng.normal(size=X.shape)
    assert_recovers(fitted(X), X, y, [1, 2])


@pytest.mark.parametrize("count", [5, None])
def test_hyperplanes_beyond_the_reach_of_the_algebra(count):
    X, y, _ = union(10, [9] * 5, noise=0.005)
    assert_recovers(fitted(X, count), X, y, [9] * 5)


def test_a_given_count_of_hyperplanes_is_found_with_too_few_rows_for_bic():
    X, y, _ = union(20, [19] * 3)
    assert error(y, fitted(X, 3).predict_many(X)) < 5


def test_no_dimension_is_lost_for_its_units():
    X = union(3, [2], noise=0.001)[0]
    assert fitted(X * [3e7, 1, 0.1]).dimensions_ == [2]
    line = union(2, [1], noise=0)[0]
    assert fitted(np.column_stack([line, 1e-17 * X[:, 0]])).dimensions_ == [1]


def test_a_given_count_is_fitted_but_not_vouched_for():
    model = fitted(np.random.default_rng(0).normal(size=(500, 3)), 2)
    assert (model.n_subspaces_, model.has_structure_) == (2, False)
