"""The expectation step for a mixture of Gaussians, on rows that may have missing cells."""

import math

import numpy as np

from streampca.core.arrays import TINY, Floats
from streampca.core.jit import kernel
from streampca.core.linalg import add_scaled, dot, multiply
from streampca.core.solvers import cholesky, cholesky_invert, cholesky_solve

_LEAST_LOG = -20.0  # a membership whose log is below this counts as zero, which saves its work


class Rows:
    """The rows that a mixture is fitted to. Put the complete ones first: they are quicker."""

    def __init__(self, values: Floats) -> None:
        self.count, self.width = values.shape
        self.n_complete = int(np.append(np.isnan(values).any(axis=1), True).argmax())
        self.filled = np.nan_to_num(values)
        self._incomplete = np.ascontiguousarray(values[self.n_complete :])
        self._columns = np.ones((self.width + 1, self.n_complete))  # each row and then a 1
        self._columns[:-1] = values[: self.n_complete].T

    def expect(
        self, centres: Floats, axes: Floats, variances: Floats, shares: Floats
    ) -> tuple[float, Floats, Floats, Floats]:
        """Return the log likelihood, the memberships m, the moments and the completed rows.

        Each Gaussian has orthonormal `axes` as rows and a variance along each. Its moments are the
        sum of m E[z z'], where z is a row and then a 1.
        """
        whiteners = axes / np.sqrt(variances)[:, :, None]
        constants = (np.log(shares) - 0.5 * np.log(variances).sum(axis=1))[:, None]
        maps = np.concatenate([whiteners, -whiteners @ centres[..., None]], axis=2).copy()
        memberships = constants.repeat(self.n_complete, axis=1)
        likelihood, moments = _expect_complete(self._columns, maps, memberships)
        if not len(rows := self._incomplete):
            return likelihood, memberships, moments, self.filled
        others, filled = constants.repeat(len(rows), axis=1), self.filled.copy()
        gaussians = centres, whiteners.mT @ whiteners
        likelihood += _add_incomplete(rows, *gaussians, others, moments, filled[self.n_complete :])
        return likelihood, np.hstack([memberships, others]), moments, filled


@kernel
def _normalise(scores: Floats) -> float:
    """Turn log densities into memberships in place, and return sum_r log sum_j exp(scores)."""
    likelihood = 0.0
    for row in range(scores.shape[1]):
        top, total = -np.inf, 0.0
        for j in range(len(scores)):
            top = max(top, scores[j, row])
        for j in range(len(scores)):
            excess = scores[j, row] - top
            scores[j, row] = math.exp(excess) if _LEAST_LOG < excess < 0 else excess == 0
            total += scores[j, row]
        for j in range(len(scores)):
            scores[j, row] /= total
        likelihood += top if total == 1.0 else top + math.log(total)
    return likelihood


@kernel
def _expect_complete(columns: Floats, maps: Floats, scores: Floats) -> tuple[float, Floats]:
    """scores[j, r] -= |maps[j] z_r|² / 2 for each column z_r. They then become memberships."""
    size, n = columns.shape
    work, moments = np.empty((size - 1, n)), np.empty((len(maps), size, size))
    for j in range(len(maps)):
        multiply(maps[j], columns, work)
        for a in range(size - 1):
            for r in range(n):
                scores[j, r] -= 0.5 * work[a, r] ** 2
    likelihood = _normalise(scores)
    for j, a in np.ndindex(len(maps), size):
        for r in range(n):
            work[0, r] = scores[j, r] * columns[a, r]
        for b in range(a + 1):
            moments[j, a, b] = moments[j, b, a] = dot(work[0], columns[b])
    return likelihood, moments


@kernel
def _add_incomplete(
    rows: Floats, centres: Floats, inverses: Floats, scores: Floats, moments: Floats, filled: Floats
) -> float:
    """As `Rows.expect`, in place. `scores` go in as log constants, and come out as memberships.

    Given the observed cells o, a Gaussian with centre c and inverse covariance P expects the offset
    e_h = -inv(P_hh) P_ho (x_o - c_o) in the holes h, with covariance inv(P_hh). The row's log
    density is its constant less (e'P e + log det P_hh) / 2.
    """
    (count, width), likelihood = centres.shape, 0.0
    offsets, factors = np.empty(centres.shape), np.empty(inverses.shape)
    guess, z, own = np.empty(width), np.ones(width + 1), np.empty((count, 1))
    for r in range(len(rows)):
        holes = np.flatnonzero(np.isnan(rows[r]))
        for j in range(count):
            offset, factor, own[j, 0] = offsets[j], factors[j], scores[j, r]
            for i in range(width):
                offset[i] = 0.0 if math.isnan(rows[r, i]) else rows[r, i] - centres[j, i]
            for a, hole in enumerate(holes):
                guess[a] = -dot(inverses[j, hole], offset)
                for b in range(a + 1):
                    factor[a, b] = inverses[j, hole, holes[b]]
            cholesky(factor, len(holes), TINY)
            cholesky_solve(factor, guess, len(holes))
            for a, hole in enumerate(holes):
                offset[hole] = guess[a]
                own[j, 0] -= math.log(factor[a, a])
            for i in range(width):
                own[j, 0] -= 0.5 * offset[i] * dot(inverses[j, i], offset)
        likelihood += _normalise(own)
        for j in range(count):
            weight = scores[j, r] = own[j, 0]
            if weight == 0:
                continue
            for i in range(width):
                z[i] = offsets[j, i] + centres[j, i]
            for i in range(width + 1):
                add_scaled(moments[j, i], weight * z[i], z)
            cholesky_invert(factors[j], len(holes))
            for a, hole in enumerate(holes):
                filled[r, hole] += weight * z[hole]
                for b in range(len(holes)):
                    moments[j, hole, holes[b]] += weight * factors[j, a, b]
    return likelihood
