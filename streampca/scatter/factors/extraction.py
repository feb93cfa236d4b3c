"""Unrotated factors of a correlation matrix: R is about A A' + diag(uniquenesses).

Given the uniquenesses, the best loadings come from one eigenproblem. So maximum likelihood and
principal axes both search over the uniquenesses alone, and share one Newton iteration.
Each of its steps finds all eigenvectors, so many variables go to `wide` instead.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from streampca.core.arrays import Floats
from streampca.scatter.covariance.eigen import leading_eigenpairs
from streampca.scatter.factors import wide

LEAST_UNIQUENESS = 0.005  # a variable that ends here is a Heywood case
_NO_VARIANCE = 1e-9
_WIDE, _WIDE_VARIABLES_A_FACTOR = 150, 8
_TOLERANCE = 1e-10
_MOST_STEPS = 100
_CHEAP_STEPS = 4
_DAMPING = 1e-7  # keeps steps out of directions that the data do not determine


class Extraction(NamedTuple):
    """Loadings (d, m), uniquenesses (d,) and regression weights A'R^-1 (m, d).

    Factors with no variance are left out, so m may be less than was asked for.
    """

    loadings: Floats
    uniquenesses: Floats
    weights: Floats
    discrepancy: float = np.inf  # the likelihood's F, if that was minimised and R is not singular


def principal_components(correlation: Floats, k: int) -> Extraction:
    """A = V sqrt(L), from the k leading eigenpairs of R."""
    values, axes = leading_eigenpairs(correlation, k)
    m = _count_above(values, 0.0)
    loadings = axes.T[:, :m] * np.sqrt(values[:m])
    uniquenesses = np.maximum(1 - np.square(loadings).sum(axis=1), 0.0)
    return Extraction(loadings, uniquenesses, (loadings / values[:m]).T)


def principal_axes(correlation: Floats, k: int) -> Extraction:
    """The limit of putting communalities on R's diagonal and taking principal components again."""
    inverse = _bounded_inverse(correlation)
    if _is_wide(correlation, k):
        uniquenesses, values, vectors = wide.least_squares(correlation, k, LEAST_UNIQUENESS)
    else:
        fit = _minimise(_LeastSquares(correlation, k, 1 / inverse.diagonal()))
        uniquenesses, values, vectors = fit.point, fit.values, fit.vectors
    m = _count_above(values[:k], 0.0)
    loadings = vectors[:, :m] * np.sqrt(values[:m])
    # Least squares would give a Heywood variable more than all of its variance.
    communalities = np.square(loadings).sum(axis=1, keepdims=True)
    loadings /= np.sqrt(np.maximum(communalities / (1 - LEAST_UNIQUENESS), 1.0))
    return Extraction(loadings, uniquenesses, loadings.T @ inverse)


def maximum_likelihood(correlation: Floats, k: int) -> Extraction:
    """The loadings and uniquenesses under which Gaussian rows most likely have this R."""
    if _is_wide(correlation, k):
        point, values, vectors = wide.most_likely(correlation, k, LEAST_UNIQUENESS)
    else:
        unexplained = 1 / _bounded_inverse(correlation).diagonal()
        fit = _minimise(_Likelihood(correlation, k, np.log(unexplained)))
        point, values, vectors = fit.point, fit.values, fit.vectors
    m = _count_above(values[:k], 1.0)
    uniquenesses, values = np.exp(point), values[:m]
    scaled, root = vectors[:, :m] * np.sqrt(values - 1), np.sqrt(uniquenesses)[:, None]
    # The sum of t - ln t - 1 over the left-over eigenvalues is that over all, less the kept ones.
    of_all = (1 / uniquenesses + point - 1).sum() - _log_determinant(correlation)
    discrepancy = max(float(of_all - (values - np.log(values) - 1).sum()), 0.0)
    # These weights equal A'R^-1, and also exist when R is singular.
    return Extraction(scaled * root, uniquenesses, (scaled / values / root).T, discrepancy)


def _is_wide(correlation: Floats, k: int) -> bool:
    return len(correlation) > max(_WIDE, _WIDE_VARIABLES_A_FACTOR * k)


def _bounded_inverse(correlation: Floats) -> Floats:
    """R^-1, once its eigenvalues are raised to the least that the model itself allows."""
    if lapack.dpotrf(correlation - LEAST_UNIQUENESS * np.eye(len(correlation)))[1]:
        values, vectors = _eigenpairs(correlation)
        return vectors / np.maximum(values, LEAST_UNIQUENESS) @ vectors.T
    upper = lapack.dpotri(lapack.dpotrf(correlation)[0])[0]
    return upper + np.triu(upper, 1).T


def _log_determinant(correlation: Floats) -> float:
    """Minus infinity if a variable is redundant."""
    factor, failed = lapack.dpotrf(correlation.T, lower=1, clean=0)
    unexplained = np.square(factor.diagonal())
    return -np.inf if failed or unexplained.min() <= _NO_VARIANCE else np.log(unexplained).sum()


class _Criterion(ABC):
    """A function of the uniquenesses, evaluated at `point`, which is first put within `bounds`.

    Of the eigenpairs `values` and `vectors`, the first `m` make the factors.
    """

    bounds: tuple[float, float]
    longest_step: float
    values: Floats
    vectors: Floats
    m: int
    value: float
    gradient: Floats

    def __init__(self, correlation: Floats, k: int, point: Floats) -> None:
        self.correlation, self.k, self.point = correlation, k, point.clip(*self.bounds)
        self._evaluate()

    def at(self, point: Floats) -> "_Criterion":
        return type(self)(self.correlation, self.k, point)

    def hessian(self, exact: bool) -> Floats:
        """H = sum_ab c_ab (v_a * v_b)(v_a * v_b)', over pairs of eigenvectors.

        Where the model fits, only pairs of left-over vectors count, and H costs k times less.
        """
        kept, rest = self.vectors[:, : self.m], self.vectors[:, self.m :]
        outside = np.eye(len(kept)) - kept @ kept.T
        if not exact:
            return outside * outside
        within, across = self._curvatures(self.values[: self.m, None], self.values[self.m :])
        hessian = outside * (rest * within @ rest.T)
        for vector, weights in zip(kept.T, across, strict=True):
            products = rest * vector[:, None]
            hessian += products * weights @ products.T
        return hessian

    @abstractmethod
    def _evaluate(self) -> None: ...

    @abstractmethod
    def _curvatures(self, kept: Floats, rest: Floats) -> tuple[Floats, Floats]:
        """The Hessian's c for pairs of left-over vectors, and for a kept with a left-over one."""


class _Likelihood(_Criterion):
    """With x = ln(uniquenesses) and t the eigenvalues of R scaled by exp(-x/2) on both sides:

    F = sum over left-over t of (t - ln t - 1), less the constant ln det R, which may be infinite
    """

    bounds = (float(np.log(LEAST_UNIQUENESS)), 0.0)
    longest_step = 1.0

    def _evaluate(self) -> None:
        scaling = np.exp(-self.point / 2)
        self.values, self.vectors = _eigenpairs(self.correlation * scaling * scaling[:, None])
        self.m = m = _count_above(self.values[: self.k], 1.0)
        rest = self.values[m:] - 1
        self.value = rest.sum() + np.log(self.values[:m]).sum() + self.point.sum()
        self.gradient = -np.square(self.vectors[:, m:]) @ rest

    def _curvatures(self, kept: Floats, rest: Floats) -> tuple[Floats, Floats]:
        return rest, (1 - rest) * (kept + rest) / np.maximum(kept - rest, _NO_VARIANCE)


class _LeastSquares(_Criterion):
    """With x the uniquenesses and t the eigenvalues of R - diag(x): F = sum of left-over t^2 / 2.

    The textbook iteration is gradient descent on F, and can take thousands of steps.
    """

    bounds = (LEAST_UNIQUENESS, 1.0)
    longest_step = 0.2

    def _evaluate(self) -> None:
        self.values, self.vectors = _eigenpairs(self.correlation - np.diag(self.point))
        self.m = m = _count_above(self.values[: self.k], 0.0)
        rest = self.values[m:]
        self.value = float(rest @ rest) / 2
        self.gradient = -np.square(self.vectors[:, m:]) @ rest

    def _curvatures(self, kept: Floats, rest: Floats) -> tuple[Floats, Floats]:
        return np.ones_like(rest), -2 * rest / np.maximum(kept - rest, _NO_VARIANCE)


def _minimise(fit: _Criterion) -> _Criterion:
    """Newton's method with bounds and backtracking."""
    for n_steps in range(_MOST_STEPS):
        descent = (fit.point - fit.gradient).clip(*fit.bounds) - fit.point
        if np.abs(descent).max() < _TOLERANCE:
            break
        step = _newton_step(fit, exact=n_steps >= _CHEAP_STEPS)
        step *= min(1.0, fit.longest_step / np.abs(step).max())
        rounding = 1e-14 * np.abs(fit.values).sum()
        for _ in range(20):
            trial = fit.at(fit.point + step)
            if trial.value <= fit.value + rounding:
                break
            step /= 3
        else:
            break
        fit = trial
    return fit


def _newton_step(fit: _Criterion, exact: bool) -> Floats:
    """Variables that press against a bound follow the gradient; the others take a Newton step."""
    step = -fit.gradient
    nudged = fit.point + step.clip(-1e-4, 1e-4)
    free = np.flatnonzero(nudged == nudged.clip(*fit.bounds))
    if len(free):
        hessian = fit.hessian(exact)[np.ix_(free, free)] + _DAMPING * np.eye(len(free))
        _, solution, failed = lapack.dposv(hessian, step[free])
        if failed:  # near a saddle, go downhill along the negative curvature too
            values, vectors = np.linalg.eigh(hessian)
            solution = vectors @ (step[free] @ vectors / (np.abs(values) + _DAMPING))
        step[free] = solution
    return step


def _eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    """Largest first."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], np.ascontiguousarray(vectors[:, ::-1])


def _count_above(values: Floats, least: float) -> int:
    return int(np.count_nonzero(values > least + _NO_VARIANCE))
