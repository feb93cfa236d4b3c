"""Arithmetic on the k x k scatter of a tracker's outputs, and publishing its axes in place."""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel, lanes_of, load, spread, store
from streampca.core.linalg import EXACT, dot, jacobi, multiply, orthonormalise
from streampca.core.subspace import Subspace, SubspaceModel

# A weight with less than this share of its length outside the earlier ones adds nothing to them.
DEPENDENT = 1e-5
LARGEST_FOR_JACOBI = 16  # beyond this size LAPACK is faster
_LEAST_FOR_LAPACK = 1e-8  # of the largest variance: a smaller one would lose half of its digits
_ROWS_IN_REGISTERS = 8


def overwritten(model: SubspaceModel, old: Subspace) -> tuple[Any, ...]:
    """The last arguments of `core.subspace.republish`, for a kernel to write over `old`."""
    if model.steady and model.whiten != "zca" and old.rotation is None:
        old.rotation = np.eye(len(old.components))
    arrays = old.components, old.variances, old.gains, old.scale, old.table, old.rotation
    return bool(model.whiten), *arrays


def diagonalise(scatter: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues, largest first, and the eigenvectors as rows."""
    k = len(scatter)
    if k > LARGEST_FOR_JACOBI:
        used = np.flatnonzero(scatter.diagonal() > 0)  # an axis with no direction stays apart
        sizes, block = scatter.diagonal()[used], np.ix_(used, used)
        if len(used) > LARGEST_FOR_JACOBI and sizes.min() > _LEAST_FOR_LAPACK * sizes.max():
            energies, vectors = np.zeros(k), np.eye(k)
            energies[used], vectors[block] = np.linalg.eigh(scatter[block])
            order = np.argsort(-energies, kind="stable")
            return energies[order], vectors.T[order]
    matrix, rotation = scatter.copy(), np.empty((k, k))
    jacobi(matrix, rotation, EXACT)
    return matrix.diagonal(), rotation


@kernel
def along_turns(scatter: Floats, turns: Floats, rotation: Floats) -> None:
    """As `jacobi`, but unsorted, and taking Brockett's `turns` for the eigenvectors."""
    k, own, product = len(scatter), turns.copy(), np.empty(scatter.shape)
    for j in range(k):
        if scatter[j, j] == 0:  # a spike can leave a unit without a direction
            for a in range(k):
                own[a, j] = 0.0
            orthonormalise(own, product, DEPENDENT)
    multiply(own, scatter, product)
    for a in range(k):
        scatter[a, a] = dot(product[a], own[a])
        for b in range(k):
            rotation[a, b] = own[a, b]


@kernel
def add_congruent(total: Floats, keep: float, matrix: Floats, factor: Floats, gain: float) -> None:
    """total = keep total + gain factor' matrix factor. `matrix` may be padded, or be `total`."""
    product = np.empty(total.shape)
    multiply(matrix, factor, product)
    for a in range(len(total)):
        for b in range(a + 1):
            entry = 0.0
            for c in range(len(total)):
                entry += factor[c, a] * product[c, b]
            total[a, b] = total[b, a] = gain * entry + (keep * total[a, b] if keep else 0.0)


@kernel
def add_outer_products(scatter: Floats, outputs: Floats, decay: float) -> None:
    """S = decay S + y y' for each row y of `outputs`. Both arrays are `vector_rows`."""
    decays = spread(decay, scatter)
    for first in range(0, len(outputs), _ROWS_IN_REGISTERS):
        last = min(first + _ROWS_IN_REGISTERS, len(outputs))
        for a in range(len(scatter)):
            for b in range(0, scatter.shape[1], lanes_of(scatter)):
                sums = load(scatter, a, b)
                for t in range(np.uint64(first), np.uint64(last)):
                    sums = decays * sums + spread(outputs[t, a], scatter) * load(outputs, t, b)
                store(scatter, a, b, sums)
