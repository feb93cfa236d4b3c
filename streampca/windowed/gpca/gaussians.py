"""The expectation step for a mixture of Gaussians, on rows that may have missing cells."""

import math

import numpy as np

from streampca.core.arrays import TINY
from streampca.core.jit import kernel
from streampca.core.linalg import dot
from streampca.core.solvers import cholesky, cholesky_invert, cholesky_solve

_NEGLIGIBLE = 1e-8  # a membership below this adds nothing to a scatter matrix
_LEAST_LOG = -20.0  # nor does one whose log is below this, which saves an exponential


@kernel
def score_complete(
    columns: np.ndarray, centres: np.ndarray, whiteners: np.ndarray, scores: np.ndarray
) -> None:
    """scores[j, r] -= |W_j (x_r - c_j)|^2 / 2, with one row of data in each column."""
    width, count = columns.shape
    coordinate = np.empty(count)
    for j in range(len(centres)):
        for axis in range(width):
            coordinate[:] = 0.0
            for i in range(width):
                weight, centre = whiteners[j, axis, i], centres[j, i]
                for row in range(count):
                    coordinate[row] += weight * (columns[i, row] - centre)
            for row in range(count):
                scores[j, row] -= 0.5 * coordinate[row] ** 2


@kernel
def normalise(scores: np.ndarray) -> float:
    """Turn log densities into memberships in place, and return sum_r log sum_j exp(scores)."""
    likelihood = 0.0
    for row in range(scores.shape[1]):
        top, total = -np.inf, 0.0
        for j in range(len(scores)):
            top = max(top, scores[j, row])
        for j in range(len(scores)):
            excess = scores[j, row] - top
            scores[j, row] = (
                0.0 if excess < _LEAST_LOG else 1.0 if excess == 0 else math.exp(excess)
            )
            total += scores[j, row]
        for j in range(len(scores)):
            scores[j, row] /= total
        likelihood += top if total == 1.0 else top + math.log(total)
    return likelihood


@kernel
def add_complete(
    columns: np.ndarray, memberships: np.ndarray, sums: np.ndarray, scatters: np.ndarray
) -> None:
    """sums[j] += sum_r m_jr x_r and scatters[j] += sum_r m_jr x_r x_r'."""
    width, count = columns.shape
    weighted = np.empty(count)
    for j in range(len(sums)):
        for a in range(width):
            total = 0.0
            for row in range(count):
                weighted[row] = memberships[j, row] * columns[a, row]
                total += weighted[row]
            sums[j, a] += total
            for b in range(a + 1):
                scatters[j, a, b] += dot(weighted, columns[b])


@kernel
def _condition(
    row: np.ndarray,
    centre: np.ndarray,
    precision: np.ndarray,
    holes: np.ndarray,
    offset: np.ndarray,
    factor: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Condition a Gaussian on the observed cells o of a row, and count its missing cells h.

    offset_o = x_o - c_o,  factor = cholesky(P_hh),  offset_h = -inv(P_hh) P_ho offset_o.
    """
    missing = 0
    for i in range(len(row)):
        offset[i] = row[i] - centre[i]
        if math.isnan(row[i]):
            offset[i], holes[missing] = 0.0, i
            missing += 1
    for a in range(missing):
        scratch[a] = -dot(precision[holes[a]], offset)
        for b in range(a + 1):
            factor[a, b] = precision[holes[a], holes[b]]
    cholesky(factor, missing, TINY)
    cholesky_solve(factor, scratch, missing)
    for a in range(missing):
        offset[holes[a]] = scratch[a]
    return missing


@kernel
def score_incomplete(
    rows: np.ndarray, centres: np.ndarray, precisions: np.ndarray, scores: np.ndarray
) -> None:
    """scores[j, r] -= (e' P_j e + log det P_j,hh) / 2, where e is the completed offset."""
    width = rows.shape[1]
    holes, offset = np.empty(width, np.int64), np.empty(width)
    factor, scratch = np.empty((width, width)), np.empty(width)
    for j in range(len(centres)):
        for row in range(len(rows)):
            missing = _condition(
                rows[row], centres[j], precisions[j], holes, offset, factor, scratch
            )
            misfit = 0.0
            for a in range(missing):
                misfit += 2 * math.log(factor[a, a])
            for a in range(width):
                misfit += offset[a] * dot(precisions[j, a], offset)
            scores[j, row] -= 0.5 * misfit


@kernel
def add_incomplete(
    rows: np.ndarray,
    centres: np.ndarray,
    precisions: np.ndarray,
    memberships: np.ndarray,
    sums: np.ndarray,
    scatters: np.ndarray,
    filled: np.ndarray,
) -> None:
    """sums[j] += m E_j[x], scatters[j] += m E_j[x x'] and filled[r] += m E_j[x], for m = m_jr."""
    width = rows.shape[1]
    holes, expected = np.empty(width, np.int64), np.empty(width)
    covariance, scratch = np.empty((width, width)), np.empty(width)
    for j in range(len(sums)):
        for row in range(len(rows)):
            weight = memberships[j, row]
            if weight < _NEGLIGIBLE:
                continue
            missing = _condition(
                rows[row], centres[j], precisions[j], holes, expected, covariance, scratch
            )
            cholesky_invert(covariance, missing)
            for a in range(width):
                expected[a] += centres[j, a]
                sums[j, a] += weight * expected[a]
                filled[row, a] += weight * expected[a]
                for b in range(a + 1):
                    scatters[j, a, b] += weight * expected[a] * expected[b]
            for a in range(missing):
                for b in range(a + 1):
                    scatters[j, holes[a], holes[b]] += weight * covariance[a, b]


class Rows:
    """The rows that a mixture is fitted to. Put the complete ones first: they are quicker."""

    def __init__(self, values: np.ndarray) -> None:
        self.count, self.width = values.shape
        self.n_complete = int(np.append(np.isnan(values).any(axis=1), True).argmax())
        self.filled = np.nan_to_num(values)
        self._columns = np.ascontiguousarray(values[: self.n_complete].T)
        self._incomplete = np.ascontiguousarray(values[self.n_complete :])

    def expect(
        self, centres: np.ndarray, axes: np.ndarray, variances: np.ndarray, shares: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the log likelihood, memberships, sums, scatters and completed rows.

        Each Gaussian has orthonormal `axes` as rows and a variance along each. Only the lower
        triangles of the scatter matrices are filled.
        """
        whiteners = axes / np.sqrt(variances)[:, :, None]
        constants = (np.log(shares) - 0.5 * np.log(variances).sum(axis=1))[:, None]
        sums, scatters = np.zeros(centres.shape), np.zeros(axes.shape)
        memberships = constants.repeat(self.n_complete, axis=1)
        score_complete(self._columns, centres, whiteners, memberships)
        likelihood = normalise(memberships)
        add_complete(self._columns, memberships, sums, scatters)
        if self.n_complete == self.count:
            return likelihood, memberships, sums, scatters, self.filled

        precisions = whiteners.mT @ whiteners
        others = constants.repeat(len(self._incomplete), axis=1)
        score_incomplete(self._incomplete, centres, precisions, others)
        likelihood += normalise(others)
        filled = np.zeros(self._incomplete.shape)
        add_incomplete(self._incomplete, centres, precisions, others, sums, scatters, filled)
        filled = np.concatenate([self._columns.T, filled])
        return likelihood, np.hstack([memberships, others]), sums, scatters, filled
