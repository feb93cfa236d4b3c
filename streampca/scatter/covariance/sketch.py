"""Keep a covariance's leading directions, and of the others a diagonal and a random sample."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.scatter.covariance.eigen import leading_eigenpairs
from streampca.scatter.covariance.matrix import EPSILON, Covariance, column_squares

_SIGNS = np.array([-1, 1], np.float32)
_SPARE_DIRECTIONS = 8
# Power steps end once one gains no more than this share of the variance that it drops. Later
# blocks correct what is left, which they cannot do for a read.
_SETTLED, _SETTLED_FOR_READ, _MOST_STEPS = 0.03, 0.005, 3
# A Gram matrix squares the rows, so it must leave this many roundings to its smallest variance.
_LEAST_ROUNDINGS = 1e3
# With p probes, the dropped variance along an axis is known to sqrt(2 / p) of itself. Very wide
# rows get fewer, and need fewer: little of what is dropped lies along any one axis.
_FEWEST_PROBES, _MOST_PROBES, _PROBE_CELLS = 4, 128, 2**19


def n_probes(n_features: int) -> int:
    return max(min(_PROBE_CELLS // n_features, n_features // 4, _MOST_PROBES), _FEWEST_PROBES)


def sketched(
    covariance: Covariance, rank: int, factors: Floats | None, seed: int, is_read: bool
) -> Covariance:
    """Keep `rank` directions, the largest once each feature is multiplied by its factor.

    Later rows turn these directions towards others, whose variance so far is being dropped. So
    that it can still be counted, the dropped rows are added to the probes with random signs.

    Args:
        seed: For those signs. It must differ from block to block.
        is_read: Whether the result is to be solved, and not kept.
    """
    rows = covariance.factor()
    if len(rows) <= rank:
        return Covariance(rows, covariance.leftover, None, covariance.probes)
    weighted = rows if factors is None else rows * factors
    rng, count = np.random.default_rng(seed), n_probes(rows.shape[1])
    fold = _random_fold(rng, len(rows))
    probes, squares = _folded(rows, *fold, count)
    total = float(squares.sum() if factors is None else squares @ np.square(factors))
    found = _power_steps(weighted, rank, total, _SETTLED_FOR_READ if is_read else _SETTLED, rng)
    mixtures, kept = found or _leading_mixtures(weighted.astype(float, copy=False), rank)
    if factors is not None:
        kept = mixtures.T @ rows
    probes -= _folded(mixtures, *fold, count)[0] @ kept
    old = covariance.probes
    if old is not None and len(old) != count:  # those of merged parts
        old = _folded(old, *_random_fold(rng, len(old)), count)[0]
    dropped = np.maximum(squares - column_squares(kept), 0.0)
    if old is not None:
        probes += old
    return Covariance(
        kept.astype(rows.dtype, copy=False), covariance.leftover + dropped, None, probes
    )


def _leading_mixtures(rows: Floats, rank: int) -> tuple[Floats, Floats]:
    """Orthonormal columns U such that U'A holds the leading directions of A = `rows`; and U'A."""
    variances, mixtures = leading_eigenpairs(rows @ rows.T, rank)
    if variances[-1] <= _LEAST_ROUNDINGS * EPSILON * variances[0]:
        # Those of small features would be lost among the rounding errors of large ones.
        axes = Covariance.of(rows).principal_axes(rank)[1]
        mixtures = np.linalg.qr(rows @ axes.T)[0].T
    mixtures = np.ascontiguousarray(mixtures.T)
    return mixtures, mixtures.T @ rows


def _power_steps(
    rows: Floats, rank: int, total: float, settled: float, rng: np.random.Generator
) -> tuple[Floats, Floats] | None:
    """As `_leading_mixtures`, or None unless the first `rank` rows nearly span those directions.

    With V an orthonormal basis of those rows, a step is U = qr(A V'). A few mixtures of the other
    rows go along, to show a new direction that V has no part in.
    """
    limits = np.finfo(rows.dtype)
    if len(rows) <= 2 * rank + _SPARE_DIRECTIONS:  # so few rows are as quickly solved exactly
        return None
    if not limits.tiny**0.25 < total < limits.max**0.25:
        return None
    mixing = rng.standard_normal((_SPARE_DIRECTIONS, len(rows) - rank), rows.dtype)
    start = np.concatenate([rows[:rank], mixing @ rows[rank:]])
    for _ in range(_MOST_STEPS):
        scores = _orthonormalised(rows @ start.T, start @ start.T)
        if scores is None or (basis := _orthonormalised(scores, scores.T @ scores)) is None:
            break
        start = basis.T @ rows
        variances = np.vecdot(start, start).astype(float)
        gain, dropped = variances.sum() - column_squares(scores).sum(), total - variances.sum()
        is_resolved = variances.min() > _LEAST_ROUNDINGS * limits.eps * variances.max()
        is_whole = variances[rank:].max() < np.sort(variances[:rank])[rank // 4]
        if not (is_resolved and is_whole):
            break
        if gain <= settled * dropped:
            return np.ascontiguousarray(basis[:, :rank]), start[:rank]
    return None


def _orthonormalised(columns: Floats, gram: Floats) -> Floats | None:
    """columns L'^-1, where L L' = gram; None if that is nearly singular.

    scipy's routines would wake a second BLAS, whose idle threads then hold up numpy's products.
    """
    try:
        factor = np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        return None
    least = _LEAST_ROUNDINGS * np.finfo(gram.dtype).eps * gram.diagonal()
    if (np.square(factor.diagonal()) <= least).any():
        return None
    return columns @ np.linalg.inv(factor.T)


def _random_fold(rng: np.random.Generator, n_rows: int) -> tuple[Ints, Floats]:
    return rng.permutation(n_rows), rng.choice(_SIGNS, n_rows)


@kernel
def _folded(rows: Floats, places: Ints, signs: Floats, count: int) -> tuple[Floats, Floats]:
    """Add each row, signed, to row `place` mod `count` of Z. On average Z'Z is rows' rows.

    Returns Z, and the columns' sums of squares, which would otherwise take a pass of their own.
    """
    sums, squares = np.zeros((count, rows.shape[1]), rows.dtype), np.zeros(rows.shape[1])
    for t in range(len(rows)):
        source, target = rows[t], sums[places[t] % count]
        for i in range(len(source)):
            target[i] += signs[t] * source[i]
            squares[i] += np.float64(source[i]) ** 2
    return sums, squares
