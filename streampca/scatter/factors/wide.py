"""The uniquenesses of many variables, from products with their correlation matrix R alone.

The criteria are those in `extraction`, written in terms of the leading eigenpairs only. With many
variables for each factor their Hessian is nearly the identity, so no Newton step is needed.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import Bounds, minimize

from streampca.core.arrays import Floats

# The point, the leading eigenvalues there, and their vectors as columns.
Optimum = tuple[Floats, Floats, Floats]

_SPARE_VECTORS = 4
_FEWEST_STEPS, _MOST_ITERATIONS = 3, 200
# The criteria are differences of large sums, whose rounding hides a smaller gradient.
_TOLERANCE = 1e-6
# Eigenvectors are refined until their residuals are this share of the last gradient.
_RESIDUAL_SHARE = 0.03


def most_likely(correlation: Floats, k: int, least: float) -> Optimum:
    """x = ln(uniquenesses), with the eigenpairs of R scaled by exp(-x/2) on both sides."""
    pairs = _Eigenpairs(len(correlation), k)

    def criterion(x: Floats) -> tuple[float, Floats]:
        scaling = np.exp(-x / 2)
        values, vectors = pairs.refined(lambda rows: (rows * scaling) @ correlation * scaling)
        excess, diagonal = np.maximum(values - 1, 0.0), np.square(scaling)
        value = diagonal.sum() + x.sum() - (excess - np.log1p(excess)).sum()
        return value, 1 - diagonal + excess @ np.square(vectors)

    def textbook_step(gradient: Floats) -> Floats:
        return np.log(np.maximum(1 - gradient, least))

    start = np.zeros(len(correlation))
    return pairs.minimised(criterion, textbook_step, start, np.log(least), 0.0)


def least_squares(correlation: Floats, k: int, least: float) -> Optimum:
    """x = the uniquenesses, with the eigenpairs of R - diag(x)."""
    pairs = _Eigenpairs(len(correlation), k)

    def criterion(x: Floats) -> tuple[float, Floats]:
        values, vectors = pairs.refined(lambda rows: rows @ correlation - rows * x)
        values = np.maximum(values, 0.0)
        value = np.square(1 - x).sum() - values @ values
        return value / 2, x - 1 + values @ np.square(vectors)

    return pairs.minimised(criterion, np.negative, np.full(len(correlation), 0.5), least, 1.0)


class _Eigenpairs:
    """The k leading eigenpairs of a matrix that changes a little from one call to the next."""

    def __init__(self, width: int, k: int) -> None:
        start = np.random.default_rng(0).standard_normal((k + _SPARE_VECTORS, width))
        self._k, self._vectors, self._values = k, _orthonormal(start), np.zeros(len(start))
        self._residual = _RESIDUAL_SHARE

    def refined(self, times: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        """Knyazev's LOBPCG: the best among the last vectors, their residuals and their steps."""
        k, vectors = self._k, self._vectors
        basis, images = vectors, times(vectors)
        for _ in range(_MOST_ITERATIONS):
            values, mixtures = np.linalg.eigh(images @ basis.T)
            values, mixtures = values[::-1][: len(vectors)], mixtures.T[::-1][: len(vectors)].copy()
            step = mixtures[:, len(vectors) :] @ basis[len(vectors) :]
            vectors, images = mixtures @ basis, mixtures @ images
            residuals = images - values[:, None] * vectors
            is_rough = np.linalg.norm(residuals, axis=1) > self._residual * np.maximum(values, 1.0)
            if not is_rough[:k].any():
                break
            new = np.concatenate([residuals[is_rough], step[is_rough]])
            for _ in range(2):
                new = _orthonormal(new - new @ vectors.T @ vectors)
            basis, images = np.concatenate([vectors, new]), np.concatenate([images, times(new)])
        self._values, self._vectors = values, vectors
        return values[:k], vectors[:k]

    def minimised(
        self,
        criterion: Callable[[Floats], tuple[float, Floats]],
        textbook_step: Callable[[Floats], Floats],
        x: Floats,
        lowest: float,
        highest: float,
    ) -> Optimum:
        """Take the textbook's steps for as long as each halves the gradient, then L-BFGS's."""
        slopes = [np.inf]

        def evaluate(x: Floats) -> tuple[float, Floats]:
            value, gradient = criterion(x)
            slopes.append(np.abs((x - gradient).clip(lowest, highest) - x).max())
            self._residual = _RESIDUAL_SHARE * min(max(min(slopes), _TOLERANCE), 1.0)
            return value, gradient

        while len(slopes) <= _FEWEST_STEPS or _TOLERANCE < slopes[-1] < slopes[-2] / 2:
            x = (x + textbook_step(evaluate(x)[1])).clip(lowest, highest)
        if slopes[-1] > _TOLERANCE:
            options = {"gtol": _TOLERANCE, "ftol": 1e-15, "maxls": 8, "maxiter": _MOST_ITERATIONS}
            bounds = Bounds(lowest, highest)
            x = minimize(evaluate, x, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        self._residual = _RESIDUAL_SHARE * _TOLERANCE
        criterion(x)
        return x, self._values[: self._k], self._vectors[: self._k].T


def _orthonormal(rows: Floats) -> Floats:
    """An orthonormal basis of these rows, without the directions that they hardly span."""
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    squares, mixtures = np.linalg.eigh(rows @ rows.T)
    is_spanned = squares > 1e-10
    return (mixtures[:, is_spanned] / np.sqrt(squares[is_spanned])).T @ rows
