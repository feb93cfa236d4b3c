"""Keep a model's outputs from jumping between one solution and the next."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel

# Added to the diagonal of overlaps of size 1, it keeps a new output in its own place and sign.
_TIE_BREAK = 1e-10


@kernel
def steady_signs(axes: Floats, previous: Floats) -> Floats:
    """For each row of `axes`, the sign that makes it agree with the same row of `previous`.

    An axis with nothing to agree with gets its largest entry positive, as in scikit-learn.
    `previous` may have fewer rows or columns.
    """
    signs = np.ones(len(axes))
    for j in range(len(axes)):
        agreement = 0.0
        if j < len(previous):
            for i in range(min(axes.shape[1], previous.shape[1])):
                agreement += axes[j, i] * previous[j, i]
        if agreement == 0:
            for i in range(axes.shape[1]):
                if abs(axes[j, i]) > abs(agreement):
                    agreement = axes[j, i]
        if agreement < 0:
            signs[j] = -1.0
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
def _prepare(overlaps: Floats, patterns: Floats) -> int:
    """Scale the overlaps and break their ties. Return how many leading outputs take part.

    None does if the overlaps are all zero, or have overflowed.
    """
    k, n_used, largest = len(overlaps), 0, 0.0
    for a in range(k):
        if patterns[a].any():
            n_used = max(n_used, a + 1)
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
