import re

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streampca as sp
from streampca.core.checks import read_only
from streampca.core.jit import _FLAGS
from streampca.core.linalg import as_vector_rows, vector_rows
from streampca.tracking.basis import add_outer_products, diagonalise
from streampca.tracking.imputer import Imputer, fill, imputer_layout
from streampca.tracking.learning import N_ROWS, present_basis
from streampca.tracking.rules import cascade, follow_subspace, turn_pairs
from tests.tracking import twins

cases = given(
    seed=st.integers(0, 999),
    d=st.integers(6, 40),
    k=st.integers(1, 5),
    n=st.integers(1, 70),
    decay=st.sampled_from([1.0, 0.97]),
)


def rows_and_axes(seed, d, k, n):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, d)) * np.geomspace(4, 0.5, d)
    return rows, np.linalg.qr(rng.normal(size=(d, k)))[0].T


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-4)])
@cases
def test_cascade_equals_its_twin(dtype, tolerance, seed, d, k, n, decay):
    rows, _ = rows_and_axes(seed, d, k, n)
    weights, energies = vector_rows(k, d, dtype), np.zeros(k)
    cascade(rows, weights, energies, decay, 0, 1e-20, np.zeros((n, k)))
    expected_weights, expected_energies = twins.cascade(rows, np.zeros((k, d)), np.zeros(k), decay)
    assert_allclose(weights[:, :d], expected_weights, atol=tolerance)
    assert_allclose(energies, expected_energies, rtol=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-4)])
@cases
def test_subspace_rule_equals_its_twin(dtype, tolerance, seed, d, k, n, decay):
    rows, axes = rows_and_axes(seed, d, k, n)
    weights, factor = as_vector_rows(axes.astype(dtype), k, d), 3 * np.eye(k)
    follow_subspace(rows, weights, factor, decay, 0, 1e-20, np.zeros((n, k)))
    expected_weights, expected_scatter = twins.subspace(rows, axes, 9 * np.eye(k), decay)
    assert_allclose(weights[:, :d], expected_weights, atol=tolerance)
    assert_allclose(factor.T @ factor, expected_scatter, atol=tolerance * expected_scatter.max())


@cases
def test_ordering_rule_equals_its_twin(seed, d, k, n, decay):
    outputs = rows_and_axes(seed, d, k, n)[0][:, :k].copy()
    rotation, energies = np.eye(k), np.zeros(k)
    turn_pairs(outputs, rotation, energies, decay, 0)
    expected_rotation, expected_energies = twins.turn_pairs(outputs, decay)
    assert_allclose(rotation, expected_rotation, atol=1e-9)
    assert_allclose(energies, expected_energies, rtol=1e-9)


@cases
def test_a_basis_holds_the_scatter_of_the_reconstructions(seed, d, k, n, decay):
    rows, axes = rows_and_axes(seed, d, k, n)
    weights = axes + 0.2 * np.random.default_rng(seed).normal(size=(k, d))
    outputs, model = rows[:, :k], sp.CRLS(k)
    model.learn_many(rows)
    state, basis = model._state._replace(decay=0.5), model._now
    state.counts[N_ROWS], state.recent[:] = 1, 0
    state.axes[:], state.scatter[:], state.weights[:, :d] = axes, np.eye(k), weights
    add_outer_products(state.recent, as_vector_rows(outputs, n, k), decay)
    present_basis(state, None, basis)
    rebuilt = outputs @ weights * np.sqrt(decay ** np.arange(n)[::-1, None])
    scatter = rebuilt.T @ rebuilt + 0.5 * axes.T @ axes
    assert_allclose(np.abs(basis.axes), np.abs(np.linalg.qr(weights.T)[0].T), atol=1e-10)
    assert_allclose(basis.scatter, basis.axes @ scatter @ basis.axes.T, atol=1e-9)


@given(st.integers(0, 999), st.integers(1, 20), st.sampled_from([1, 1e-3, 1e-30]))
def test_diagonalising_keeps_small_variances(seed, k, least):
    rows = np.random.default_rng(seed).normal(size=(3 * k, k))
    spreads = np.geomspace(least, 1, k)
    scatter = rows.T @ rows * np.outer(spreads, spreads)
    energies, rotation = diagonalise(scatter)
    assert_allclose(rotation @ rotation.T, np.eye(k), atol=1e-12)
    white = rows * spreads @ rotation.T / np.sqrt(energies)
    assert_allclose(white.T @ white, np.eye(k), atol=1e-6)


@cases
def test_the_imputer_fills_in_the_gaussian_conditional_mean(seed, d, k, n, decay):
    (row,), axes = rows_and_axes(seed, d, k, 1)
    rng = np.random.default_rng(seed)
    noise, seen = rng.uniform(0.1, 1, d), np.arange(d) % 3 != n % 3
    imputer = Imputer(*(np.zeros(shape) for shape, *_ in imputer_layout(k, d).values()))
    imputer.totals[0], imputer.feature_weights[:], imputer.noise[:] = 50, 50, noise
    imputer.loadings[:] = imputer.regression[:] = loadings = 3 * axes
    filled = np.empty(d)
    fill(read_only(np.where(seen, row, np.nan)[None]), filled[None], imputer, decay, False)
    covariance = loadings.T @ loadings + np.diag(noise)
    inverse = np.linalg.inv(covariance[seen][:, seen])
    assert_allclose(filled, covariance[:, seen] @ inverse @ row[seen], atol=1e-9)
    unexplained = loadings @ np.linalg.solve(covariance, loadings.T)
    unexplained -= loadings[:, seen] @ inverse @ loadings[:, seen].T
    assert_allclose(imputer.score_covariance, unexplained, atol=1e-9)


def test_the_cascade_compiles_to_vector_instructions():
    uncached = numba.njit(**_FLAGS)(cascade.py_func)  # a cached kernel cannot be inspected
    uncached(np.ones((1, 8)), vector_rows(1, 8), np.zeros(1), 1.0, 0, 1e-20, np.zeros((1, 1)))
    (assembly,) = uncached.inspect_asm().values()
    assert re.search(r"(fn?madd\d+|mul)pd|fmla.*2d", assembly)  # packed doubles on x86 or Arm
