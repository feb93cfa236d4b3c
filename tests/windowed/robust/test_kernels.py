"""The kernels against plain numpy and scipy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from streampca.windowed.robust.cells import NO_WEIGHTS, frozen_rows, medians_and_spreads
from streampca.windowed.robust.regression import FLOOR, GAIN, SCALE, TRUST, regress

CELLS = st.one_of(st.integers(-3, 3), st.floats(-1e6, 1e6), st.just(np.nan))


@given(arrays(float, st.tuples(st.just(3), st.integers(1, 12)), elements=CELLS), st.booleans())
def test_medians_and_spreads(lines, center):
    for line, median, spread in zip(lines, *medians_and_spreads(lines, center), strict=True):
        seen = line[~np.isnan(line)] if not np.isnan(line).all() else np.zeros(1)
        assert median == pytest.approx(np.median(seen) * center)
        assert spread == pytest.approx(1.4826 * np.median(np.abs(seen - median)))


def problem(seed, k, m=61):
    """A line with bad and missing cells, and a basis that is orthonormal under uneven trust."""
    rng = np.random.default_rng(seed)
    by_cell = np.ones((3, m))
    by_cell[TRUST] = rng.uniform(0.2, 1, m)
    basis = np.linalg.qr(rng.normal(size=(m, k)))[0].T / np.sqrt(by_cell[TRUST])
    x = 5 * rng.normal(size=k)
    line = x @ basis + 0.1 * rng.normal(size=m) + 5 * (rng.random(m) < 0.1)
    line[:6] = np.nan
    return line, np.ascontiguousarray(basis), by_cell, x, rng.uniform(0.1, 2, m)


def run(line, weights, basis, by_cell, x, width, relaxation=1.0):
    """Steps with the scale held at 0.1. Returns the coefficients and the table by line."""
    by_line, found = np.zeros((4, 1)), x[None].copy()
    by_line[GAIN], by_line[FLOOR] = 0, 0.1
    offset, ridge = np.zeros(len(line)), np.zeros(len(x))
    regress(
        found, line[None], weights, offset, basis, ridge, by_cell, by_line, width, 0.0, relaxation
    )
    return found[0], by_line


@given(st.integers(0, 999), st.integers(1, 9))
def test_an_endless_width_gives_weighted_least_squares(seed, k):
    line, basis, by_cell, x, weights = problem(seed, k)
    found, _ = run(line, weights[None], basis, by_cell, 0 * x, np.inf)
    roots = np.sqrt(weights * by_cell[TRUST])[6:]
    assert_allclose(found, np.linalg.lstsq((basis[:, 6:] * roots).T, line[6:] * roots)[0])


@given(st.integers(0, 999), st.integers(1, 9))
def test_steps_end_at_a_minimum_of_the_geman_mcclure_loss(seed, k):
    line, basis, by_cell, x, _ = problem(seed, k)

    def loss(x):
        squares = ((line - x @ basis) / 0.4) ** 2
        return np.nansum(by_cell[TRUST] * squares / (1 + squares))

    found, _ = run(line, NO_WEIGHTS, basis, by_cell, x, 4.0)
    assert_allclose(found, minimize(loss, x).x, atol=1e-3)


@pytest.mark.parametrize("size", [1e-8, 1, 1e20])
def test_the_scale_is_the_median_absolute_residual(size):
    line, basis, by_cell, x, _ = problem(0, 3)
    found, by_line = run(line * size, NO_WEIGHTS, basis, by_cell, x * size, 4.0, relaxation=0.0)
    expected = 1.4826 * size * np.nanmedian(np.abs(line - x @ basis))
    assert by_line[SCALE, 0] == pytest.approx(expected, rel=0.01)
    assert (found == x * size).all()


def test_only_long_runs_in_a_minority_are_frozen():
    rows = np.random.default_rng(0).normal(size=(60, 3))
    rows[5, 0] = np.nan
    rows[5:20], rows[30:33] = rows[5], rows[30]
    assert np.flatnonzero(frozen_rows(rows)).tolist() == list(range(6, 20))
    rows[40:] = rows[40]
    assert not frozen_rows(rows).any()
