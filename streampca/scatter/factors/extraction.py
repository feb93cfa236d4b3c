"""Unrotated factors of a correlation matrix: R is about A'A + diag(uniquenesses).

Given the uniquenesses, the best loadings come from one eigenproblem. So maximum likelihood and
principal axes both search over the uniquenesses alone: in full, or by a few rounds of `climb`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import Bounds, minimize

from streampca.core.arrays import Floats
from streampca.core.jit import LazyRowKernel
from streampca.scatter.covariance.eigen import leading_eigenpairs
from streampca.scatter.covariance.filling import inverted
from streampca.scatter.covariance.running import DIAGONAL, FACTOR, RunningMoments
from streampca.scatter.covariance.stepping import Axes

LEAST_UNIQUENESS = 0.005  # a variable that ends here is a Heywood case
NO_VARIANCE = 1e-9
_WIDE, _WIDE_VARIABLES_A_FACTOR = 150, 8
# Of the gradient. Without Newton's steps, the criterion's rounding hides a smaller one.
_TOLERANCE, _WIDE_TOLERANCE = 1e-10, 1e-6
_MOST_STEPS, _CHEAP_STEPS, _MOST_ITERATIONS = 100, 4, 200
_DAMPING = 1e-7  # keeps steps out of directions that the data do not determine
_SPARE_AXES = 4
_RESIDUAL_SHARE = 0.03  # of the least gradient so far, for eigenvectors that are iterated
CONSTANT = 1e-12  # a standardised variable with less variance does not vary
# A climb ends once the uniquenesses' mean squared relative change is below this / the rows' number.
_STEP_TOLERANCE, _MOST_ROUNDS = 0.3, 8


class Extraction(NamedTuple):
    """Loadings A and regression weights A R^-1, each (m, d), without factors of no variance."""

    loadings: Floats
    weights: Floats
    uniquenesses: Floats


def extract(correlation: Floats, k: int, method: str) -> Extraction:
    if method == "principal":
        values, axes = leading_eigenpairs(correlation, k)
        roots = np.sqrt(values[values > NO_VARIANCE])[:, None]
        loadings = roots * axes[: len(roots)]
        uniquenesses = np.maximum(1 - np.square(loadings).sum(axis=0), 0.0)
        return Extraction(loadings, loadings / roots**2, uniquenesses)
    search = _Search(correlation, k, method == "ml")
    fit = search.by_products() if search.is_wide else search.by_newton()
    excess = fit.values[: fit.m, None]
    loadings = np.sqrt(excess) * fit.axes[: fit.m]
    if method == "ml":  # these weights also exist when R is singular
        roots = np.exp(fit.point / 2)
        return Extraction(loadings * roots, loadings / (1 + excess) / roots, roots**2)
    # Least squares would give a Heywood variable more than all of its variance.
    loadings /= np.sqrt(np.maximum(np.square(loadings).sum(axis=0) / (1 - LEAST_UNIQUENESS), 1.0))
    return Extraction(loadings, loadings @ _bounded_inverse(correlation), fit.point)


class _Fit(NamedTuple):
    """The criterion at a point, and the eigenpairs there. The first `m` make the factors."""

    point: Floats
    value: float
    gradient: Floats
    slope: float  # the gradient's largest entry that no bound holds back
    values: Floats
    axes: Floats
    m: int


class _Search:
    """Minimises a sum over the eigenvalues e of M(x) that the factors leave over.

    Likelihood:     x = ln uniquenesses;   M = exp(-x/2) R exp(-x/2) - I;   sum of e - ln(1 + e)
    Least squares:  x = uniquenesses;      M = R - diag(x);                 sum of e^2 / 2

    Each is worked out, but for a constant, from M's diagonal and leading eigenpairs alone.
    """

    def __init__(self, correlation: Floats, k: int, is_likelihood: bool) -> None:
        self._correlation, self._k, self._is_likelihood = correlation, k, is_likelihood
        self._bounds = (np.log(LEAST_UNIQUENESS), 0.0) if is_likelihood else (LEAST_UNIQUENESS, 1.0)
        self.is_wide = len(correlation) > max(_WIDE, _WIDE_VARIABLES_A_FACTOR * k)
        self._least_slope = 1.0

    def by_newton(self) -> _Fit:
        """Newton's method with bounds and backtracking, from the squared multiple correlations."""
        unexplained = 1 / _bounded_inverse(self._correlation).diagonal()
        fit = self._at(np.log(unexplained) if self._is_likelihood else unexplained)
        for n_steps in range(_MOST_STEPS):
            if fit.slope < _TOLERANCE:
                break
            step = self._newton_step(fit, is_exact=n_steps >= _CHEAP_STEPS)
            step *= min(1.0, (1.0 if self._is_likelihood else 0.2) / np.abs(step).max())
            rounding = 1e-14 * (np.abs(fit.values).sum() + len(step) + abs(fit.value))
            trials = (self._at(fit.point + step / 3**n) for n in range(20))
            if (lower := next((t for t in trials if t.value <= fit.value + rounding), fit)) is fit:
                break
            fit = lower
        return fit

    def by_products(self) -> _Fit:
        """The textbook's steps for as long as each halves the gradient, and then L-BFGS's.

        With many variables for each factor, the Hessian is nearly the identity.
        """
        d, slopes = len(self._correlation), [np.inf] * 3
        start = np.random.default_rng(0).standard_normal((d, self._k + _SPARE_AXES))
        self._axes = np.linalg.qr(start)[0].T
        fit = self._at(np.full(d, 0.0 if self._is_likelihood else 0.5))
        while _WIDE_TOLERANCE < fit.slope < slopes[-3] / 8:
            slopes.append(fit.slope)
            ratios = np.maximum(1 - fit.gradient, LEAST_UNIQUENESS)
            fit = self._at(fit.point + (np.log(ratios) if self._is_likelihood else -fit.gradient))
        point = fit.point
        if fit.slope > _WIDE_TOLERANCE:
            limits = {"gtol": _WIDE_TOLERANCE, "ftol": 1e-15, "maxiter": _MOST_ITERATIONS}
            how = {"method": "L-BFGS-B", "bounds": Bounds(*self._bounds), "options": limits}
            point = minimize(lambda x: self._at(x)[1:3], point, jac=True, **how).x
        self._least_slope = 0.0
        return self._at(point)

    def _at(self, point: Floats) -> _Fit:
        x, matrix = point.clip(*self._bounds), self._correlation
        ones = np.ones(len(x))
        scaling, shift = (np.exp(-x / 2), ones) if self._is_likelihood else (ones, x)
        if self.is_wide:
            values, axes = self._iterated(lambda v: (v * scaling) @ matrix * scaling - v * shift)
        else:
            values, axes = _eigenpairs(matrix * scaling * scaling[:, None] - np.diag(shift))
        m = int(np.count_nonzero(values[: self._k] > NO_VARIANCE))
        kept, diagonal = values[:m], scaling**2 - shift
        if self._is_likelihood:
            value = (diagonal + x).sum() - (kept - np.log1p(kept)).sum()
        else:
            value = (diagonal @ diagonal - kept @ kept) / 2
        gradient = kept @ np.square(axes[:m]) - diagonal
        slope = np.abs((x - gradient).clip(*self._bounds) - x).max()
        self._least_slope = min(self._least_slope, slope)
        return _Fit(x, value, gradient, slope, values, axes, m)

    def _newton_step(self, fit: _Fit, is_exact: bool) -> Floats:
        """Variables that press against a bound follow the gradient; the others take a Newton step.

        H = sum_ab c_ab (v_a * v_b)'(v_a * v_b), over pairs of eigenvectors. Where the model fits,
        only pairs of left-over ones count, and H costs k times less.
        """
        m, values, rest = fit.m, fit.values, fit.axes[fit.m :]
        gains = 1 + values if self._is_likelihood and is_exact else np.ones(len(values))
        hessian = (rest.T @ rest) * (rest.T * gains[m:] @ rest)
        for a in range(m if is_exact else 0):
            gaps, products = np.maximum(values[a] - values[m:], NO_VARIANCE), rest * fit.axes[a]
            hessian -= products.T * (values[m:] * (gains[a] + gains[m:]) / gaps) @ products
        step = -fit.gradient
        nudged = fit.point + step.clip(-1e-4, 1e-4)
        if len(free := np.flatnonzero(nudged == nudged.clip(*self._bounds))):
            hessian = hessian[np.ix_(free, free)] + _DAMPING * np.eye(len(free))
            _, solution, failed = lapack.dposv(hessian, step[free])
            if failed:  # near a saddle, go downhill along the negative curvature too
                curvatures, vectors = np.linalg.eigh(hessian)
                solution = vectors @ (step[free] @ vectors / (np.abs(curvatures) + _DAMPING))
            step[free] = solution
        return step

    def _iterated(self, times: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        """Knyazev's LOBPCG: the best among the last axes, their residuals and their steps."""
        n, tolerance = len(self._axes), _RESIDUAL_SHARE * max(self._least_slope, _WIDE_TOLERANCE)
        basis, images = self._axes, times(self._axes)
        for _ in range(_MOST_ITERATIONS):
            values, mixtures = (part[:n] for part in _eigenpairs(images @ basis.T))
            steps = mixtures[:, n:] @ basis[n:]
            self._axes, images = mixtures @ basis, mixtures @ images
            residuals = images - values[:, None] * self._axes
            is_rough = np.linalg.norm(residuals, axis=1) > tolerance * np.maximum(values, 1.0)
            if not is_rough[: self._k].any():
                break
            span = np.vstack([self._axes, residuals[is_rough], steps[is_rough & steps.any(axis=1)]])
            new = np.linalg.qr(span.T)[0].T[n:]
            basis, images = np.vstack([self._axes, new]), np.vstack([images, times(new)])
        return values, self._axes


def _bounded_inverse(correlation: Floats) -> Floats:
    """R^-1, once its eigenvalues are raised to the least that the model itself allows."""
    if lapack.dpotrf(correlation - LEAST_UNIQUENESS * np.eye(len(correlation)))[1]:
        values, axes = _eigenpairs(correlation)
        return axes.T / np.maximum(values, LEAST_UNIQUENESS) @ axes
    return inverted(correlation)


def _eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    """Largest first, with the vectors as rows."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], np.ascontiguousarray(vectors.T[::-1])


def climb(
    running: RunningMoments, features: Floats, axes: Axes, start: Floats | None
) -> tuple[float, Extraction]:
    """Move `axes`, and the uniquenesses from `start` on, towards a peak of the likelihood.

    Returns `_Search`'s criterion, which is infinite on failure, and the factors. Without a `start`
    they are the principal components.
    """
    (k, d), is_likelihood = axes.leading[0].shape, start is not None
    fit = Extraction(np.empty((k, d)), np.empty((k, d)), np.ones(d) if start is None else +start)
    scaled, tolerance = np.zeros((len(features) + 3, d)), _STEP_TOLERANCE * running.concentration
    for _ in range(_MOST_ROUNDS):
        _rescale.call(features, fit.uniquenesses, scaled)
        if not axes.step(running, scaled):
            return np.inf, fit
        value, change = _move.call(scaled, is_likelihood, (*axes.leading, axes.products), fit)
        if change <= tolerance:
            break
    return value, fit


@LazyRowKernel
def _rescale(features: Floats, uniquenesses: Floats, scaled: Floats) -> None:
    """Describe the correlations times uniquenesses^-1/2 on both sides."""
    for i in range(len(uniquenesses)):
        uniquenesses[i] = uniquenesses[i] or 1.0  # it may have just begun to vary
        varies, variance = features[DIAGONAL, i] > CONSTANT, 1 / uniquenesses[i]
        scaled[DIAGONAL, i] = variance if varies else 0.0
        gain = np.sqrt(variance / features[DIAGONAL, i])
        scaled[FACTOR, i] = gain * features[FACTOR, i] if varies else 0.0


@LazyRowKernel
def _move(
    scaled: Floats, is_likelihood: bool, eigenpairs: tuple[Floats, Floats, Floats], fit: Extraction
) -> tuple[float, float]:
    """Fill in the factors and step the uniquenesses. Returns the criterion and the mean step^2.

    The textbook's step takes each uniqueness to 1 - communality. Dividing that step by 1 - the sum
    of the axes' squares, the row sum of Newton's matrix, keeps it quick near a Heywood case.
    """
    (axes, values, products), (loadings, weights, uniquenesses) = eigenpairs, fit
    (k, d), value, change = axes.shape, 0.0, 0.0
    if is_likelihood and values[k - 1] < 1 + NO_VARIANCE:
        return np.inf, 0.0
    # The last three rows of `scaled` are scratch.
    diagonal, roots, ratios, outside = scaled[DIAGONAL], scaled[-1], scaled[-2], scaled[-3]
    for i in range(d):
        roots[i], ratios[i], outside[i] = np.sqrt(diagonal[i]), diagonal[i], 1.0
    for j in range(k):
        length, gain = np.sqrt(values[j] - is_likelihood), 1 / values[j]
        value -= values[j] - np.log(values[j])
        for i in range(d):
            loading = length * axes[j, i] * roots[i]
            loadings[j, i], weights[j, i] = loading * uniquenesses[i], loading * gain
            # Unlike value times axis, the product is right even if the axes are a little mixed.
            ratios[i] -= (products[j, i] - is_likelihood * axes[j, i]) * axes[j, i]
            outside[i] -= axes[j, i] * axes[j, i]
    for i in range(d):
        if is_likelihood and roots[i]:
            value += diagonal[i] + np.log(uniquenesses[i])
            growth = min(max(1 + (ratios[i] - 1) / max(outside[i], LEAST_UNIQUENESS), 0.05), 20.0)
            ratios[i] = min(max(uniquenesses[i] * growth, LEAST_UNIQUENESS), 1.0)
            change += (ratios[i] * diagonal[i] - 1) ** 2
        uniquenesses[i] = max(ratios[i], 0.0)
    return value, change / d
