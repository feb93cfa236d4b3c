"""Keep a model's outputs from jumping between one solution and the next."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import borrowed, kernel
from streampca.core.linalg import dot, multiply_transposed

# Added to the diagonal of overlaps of size 1, it keeps a new output in its own place and sign.
_TIE_BREAK = 1e-10
_MOST_STEPS = 100  # enough to raise a singular value of that size to 1


@kernel
def steady_sign(axis: Floats, previous: Floats) -> float:
    """The sign that makes an axis agree with the `previous` one, which must be no longer.

    An axis with nothing to agree with gets its largest entry positive, as in scikit-learn.
    """
    agreement = dot(previous, axis)
    for i in range(len(axis) if agreement == 0 else 0):
        if abs(axis[i]) > abs(agreement):
            agreement = axis[i]
    return -1.0 if agreement < 0 else 1.0


@kernel
def steady_signs(axes: Floats, previous: Floats) -> Floats:
    """`steady_sign` for each row. `previous` may have other numbers of rows and columns."""
    signs, width = np.empty(len(axes)), axes.shape[1]
    for j in range(len(axes)):
        signs[j] = steady_sign(axes[j], previous[j, :width] if j < len(previous) else signs[:0])
    return signs


def nearest_orthogonal(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def steady_rotation(patterns: Floats, previous: Floats) -> Floats:
    """The orthogonal (k, k) matrix that takes new outputs nearest to the old ones (Procrustes).

    Args:
        patterns: (k, d), for each new output the deviation from the mean that it stands for.
        previous: The old outputs' matrix, which may have other numbers of rows and fewer columns.
    """
    k = len(patterns)
    previous = previous[:k]
    overlaps = np.zeros((k, k))
    with np.errstate(all="ignore"):
        overlaps[:, : len(previous)] = patterns[:, : previous.shape[1]].dot(previous.T)
    rotation = np.eye(k)
    # Outputs that are undetermined in both solutions take no part, and so stay exactly zero.
    if n := _prepare(overlaps, patterns):
        rotation[:n, :n] = nearest_orthogonal(overlaps[:n, :n])
    return rotation


@kernel
def rotate_onto(patterns: Floats, previous: Floats, matrix: Floats, rotation: Floats) -> None:
    """Put `steady_rotation` of a few outputs in `rotation`, and fold it into `matrix`.

    Newton and Schulz's iteration R <- (3 I - R R') R / 2 finds the nearest orthogonal matrix. It
    takes three steps for a solution that has hardly moved, and a tenth of the time of an SVD.
    """
    k = len(patterns)
    patterns, previous = borrowed((patterns, previous))
    gram, nearer = np.empty((k, k)), np.empty((k, k))
    multiply_transposed(patterns, previous, nearer)
    n_used = _prepare(nearer, patterns)
    for n_steps in range(_MOST_STEPS):
        error = bound = 0.0
        for a in range(k):
            for b in range(k):
                rotation[a, b] = nearer[a, b] if max(a, b) < n_used else a == b
        for a in range(k):
            row_sum = 0.0
            for b in range(k):
                total = 0.0
                for c in range(k):
                    total += rotation[a, c] * rotation[b, c]
                gram[a, b], row_sum = total, row_sum + abs(total)
                error = max(error, abs(total - (a == b)))
            bound = max(bound, row_sum)
        if error < 1e-14:
            break
        if n_steps == _MOST_STEPS - 2:  # exactly singular, so any rotation is as good
            n_used = 0
        # It diverges from 3 on. After one step no singular value passes 1, and shrinking again
        # would keep a tiny one from growing.
        shrink = 1 / np.sqrt(bound) if bound > 2 and n_steps == 0 else 1.0
        for a in range(k):
            for b in range(k):
                total = 0.0
                for c in range(k):
                    total += gram[a, c] * rotation[c, b]
                nearer[a, b] = shrink * (1.5 * rotation[a, b] - 0.5 * shrink * shrink * total)
    fold_rotation(rotation, matrix)


@kernel
def fold_rotation(rotation: Floats, matrix: Floats) -> None:
    """matrix <- rotation' matrix."""
    (k, d), before = matrix.shape, matrix.copy()
    for j in range(k):
        for i in range(d):
            matrix[j, i] = 0.0
        for other in range(k):
            for i in range(d):
                matrix[j, i] += rotation[other, j] * before[other, i]


@kernel
def _prepare(overlaps: Floats, patterns: Floats) -> int:
    """Scale the overlaps and break their ties. Return how many leading outputs take part.

    None does if the overlaps are all zero, or have overflowed.
    """
    k, n_used, largest = len(overlaps), 0, 0.0
    for a in range(k):
        for i in range(patterns.shape[1]):
            if patterns[a, i] != 0:
                n_used = max(n_used, a + 1)
                break
        for b in range(k):
            if not np.isfinite(overlaps[a, b]):
                return 0
            if overlaps[a, b] != 0:
                n_used, largest = max(n_used, b + 1), max(largest, abs(overlaps[a, b]))
    if largest == 0:
        return 0
    for a in range(k):
        for b in range(k):
            overlaps[a, b] /= largest
        overlaps[a, a] += _TIE_BREAK
    return n_used
