"""The covariance of sparse rows, which is only ever multiplied by vectors."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, eigsh

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.jit import kernel, lanes_of, load, spread, store
from streampca.core.linalg import iterate_subspace
from streampca.core.sparse import SparseBlock, project
from streampca.core.vectors import vector_rows
from streampca.scatter.covariance.matrix import Covariance, column_squares, reciprocal

# Variances this far below the largest are sought again, once the larger ones are taken out.
_WELL_RESOLVED = 1e-4
_ROUNDING = 1e-28  # of the total variance: what taking them out leaves behind
_CONVERGED = 1e-9  # a residual, as a share of its eigenvalue
_FEW_ROWS = 64  # so many are quicker to solve as dense rows


@dataclass(eq=False, kw_only=True)
class SparseCovariance(Covariance):
    """C = M'M + diag(leftover), where M stacks diag(roots) (X - centre) diag(factors) on `rows`.

    Attributes:
        cells: X, (n, d). It is never centred, which would fill it.
        squares: (d,), the diagonal of the sparse part of M'M.
        n_sketched: The first so many of `rows` are a sketch, which dropped `leftover`.
        guess: Rows near the leading axes. With them, one cheap step replaces the exact solve.
    """

    cells: SparseBlock
    roots: Floats
    centre: Floats
    factors: Floats
    squares: Floats
    n_sketched: int
    guess: Floats | None = field(default=None)

    def plus(self, rows: Floats) -> "SparseCovariance":
        return replace(self, rows=np.concatenate([self.rows, rows]))

    def scaled(self, factors: Floats) -> "SparseCovariance":
        return replace(
            self,
            rows=self.rows * factors,
            leftover=self.leftover * factors * factors,
            factors=self.factors * factors,
            squares=self.squares * factors * factors,
        )

    def diagonal(self) -> Floats:
        return self.squares + column_squares(self.rows) + self.leftover

    def principal_axes(self, count: int, enough: float = np.inf) -> tuple[Floats, Floats]:
        values, axes = self._axes(count)
        return values + self._dropped_along(axes), axes

    def whole(self) -> Covariance:
        """The same, as a d x d matrix."""
        starts, indices, values, width, _ = self.cells
        cells = csr_array((values, indices, starts), (len(self.roots), width))
        weighted = diags_array(self.roots) @ cells
        share, factors = self.roots @ self.roots, self.factors
        matrix = (weighted.T @ weighted).toarray() - share * np.outer(self.centre, self.centre)
        matrix = matrix * factors * factors[:, None] + self.rows.T @ self.rows
        # That difference loses the digits of a column whose mean outweighs its spread. Such a
        # column is more than half full, so there are few.
        for i in np.flatnonzero(share * np.square(self.centre * factors) > self.squares):
            unit = np.zeros((len(matrix), 1))
            unit[i] = 1.0
            matrix[i] = matrix[:, i] = self._transposed_times(self._times(unit))[:, 0]
        return Covariance(self.rows[:0], self.leftover, matrix)

    def sketch(self, rank: int, factors: Floats | None) -> Covariance:
        """`rank` directions, the largest once each feature is multiplied by its factor."""
        values, axes = (self if factors is None else self.scaled(factors)).principal_axes(rank)
        rows = np.sqrt(values)[:, None] * axes * (1.0 if factors is None else reciprocal(factors))
        return Covariance(rows, np.maximum(self.diagonal() - column_squares(rows), 0.0))

    def _axes(self, count: int) -> tuple[Floats, Floats]:
        n_rows = len(self.roots) + len(self.rows)
        if n_rows <= max(_FEW_ROWS, count + 1):
            return self._axes_within(np.eye(n_rows), count)
        if self.guess is not None:
            return self._axes_within(self._span_near(self.guess), count)
        values, axes = np.zeros(0), np.zeros((0, len(self.centre)))
        least = _ROUNDING * self.diagonal().sum()
        while len(axes) < count:
            more_values, more_axes = self._lanczos(count - len(axes), axes, least)
            if not len(more_values):
                break
            values, axes = np.append(values, more_values), np.concatenate([axes, more_axes])
        return values, axes

    def _span_near(self, guess: Floats) -> Floats:
        """Orthonormal mixtures of M's rows, from a step of subspace iteration."""
        start = padded(guess.T, (len(self.centre), len(guess)))
        return iterate_subspace(self._gram_times, self._times(start).T, 1).T

    def _gram_times(self, rows: Floats) -> Floats:
        return self._times(self._transposed_times(np.linalg.qr(rows.T)[0])).T

    def _axes_within(self, mixtures: Floats, count: int) -> tuple[Floats, Floats]:
        return Covariance.of(self._transposed_times(mixtures).T.copy()).principal_axes(count)

    def _lanczos(self, count: int, known: Floats, least: float) -> tuple[Floats, Floats]:
        """The leading variances outside the `known` axes, as far as they are well resolved."""

        def outside(vectors: Floats) -> Floats:
            return vectors - known.T @ (known @ vectors) if len(known) else vectors

        def by_rows(mixtures: Floats) -> Floats:
            return self._times(outside(outside(self._transposed_times(mixtures))))

        def by_columns(vectors: Floats) -> Floats:
            return outside(outside(self._transposed_times(self._times(outside(vectors)))))

        n_rows, width = len(self.roots) + len(self.rows), len(self.centre)
        apply, size = (by_rows, n_rows) if n_rows < width else (by_columns, width)
        start = np.random.default_rng(1).normal(size=size)
        unit = abs(apply(start[:, None])).max()
        if not unit > max(least, 1e-290):
            return np.zeros(0), known[:0]
        operator = LinearOperator((size, size), lambda v: apply(v[:, None]) / unit, dtype=float)
        values, vectors = eigsh(operator, count, which="LA", v0=start, tol=_CONVERGED)
        vectors = vectors[:, values > _WELL_RESOLVED * values.max()][:, ::-1]
        if apply is by_rows:
            vectors = self._transposed_times(vectors)
        # Near the rounding error of the known axes, these are no longer quite orthogonal to them.
        # Left so, each round would magnify the last one's error.
        for _ in range(2):
            vectors = np.linalg.qr(outside(vectors))[0]
        return column_squares(self._times(vectors)), np.ascontiguousarray(vectors.T)

    def _dropped_along(self, axes: Floats) -> Floats | float:
        """An estimate of the variance that the sketch dropped: none along its own directions."""
        if not self.leftover.any():
            return 0.0
        kept = self.rows[: self.n_sketched]
        outside = axes - axes @ kept.T @ np.linalg.pinv(kept @ kept.T, hermitian=True) @ kept
        return np.square(outside, out=outside) @ self.leftover

    def _times(self, vectors: Floats) -> Floats:
        """M V, for V of shape (d, m)."""
        (d, m), n = vectors.shape, len(self.roots)
        table, products = vector_rows(1 + d, m), np.empty((n + len(self.rows), m))
        np.multiply(vectors, self.factors[:, None], out=table[1:, :m])
        table[0] = -(self.centre @ table[1:])
        np.multiply(project(self.cells, table, m), self.roots[:, None], out=products[:n])
        products[n:] = self.rows @ vectors
        return products

    def _transposed_times(self, mixtures: Floats) -> Floats:
        """M' U, for U with a row for each of M's."""
        n, m = len(self.roots), mixtures.shape[1]
        weighted, products = vector_rows(n, m), vector_rows(len(self.centre), m)
        np.multiply(mixtures[:n], self.roots[:, None], out=weighted[:, :m])
        _sum_rows(*self.cells[:3], weighted, self.centre, self.factors, products)
        if len(self.rows):
            products[:, :m] += self.rows.T @ mixtures[n:]
        return products[:, :m]


@kernel
def _sum_rows(
    starts: Ints,
    indices: Ints,
    values: Floats,
    weights: Floats,
    centre: Floats,
    factors: Floats,
    sums: Floats,
) -> None:
    """sums[i] = factors_i sum over t of (X_ti - centre_i) weights[t]. Both are `vector_rows`."""
    for j in range(0, sums.shape[1], lanes_of(sums)):
        whole = spread(0.0, sums)
        for t in range(len(weights)):
            weight = load(weights, t, j)
            whole = whole + weight
            for p in range(starts[t], starts[t + 1]):
                column = indices[p]
                store(sums, column, j, load(sums, column, j) + spread(values[p], sums) * weight)
        for i in range(len(sums)):
            centred = load(sums, i, j) - spread(centre[i], sums) * whole
            store(sums, i, j, centred * spread(factors[i], sums))
