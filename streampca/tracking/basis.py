"""Orthonormal axes that follow a rule's weights, and the stream's scatter along them."""

from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.jit import kernel, lanes_of, load, spread, store
from streampca.core.linalg import EXACT, jacobi, multiply, multiply_transposed, orthonormalise

# A weight with less than this share of its length outside the earlier ones adds nothing to them.
DEPENDENT = 1e-5
_ROWS_IN_REGISTERS = 8
LARGEST_FOR_JACOBI = 16  # beyond this size LAPACK is faster
_LEAST_FOR_LAPACK = 1e-8  # of the largest variance: a smaller one would lose half of its digits


@dataclass(eq=False, slots=True)
class Basis:
    """A rule's outputs refer to weights that have since moved, so their scatter is carried along.

    Attributes:
        axes: (k, d), orthonormal, but zero for a unit that has no direction yet.
        scatter: (k, k), of the rows' coordinates on the axes.
    """

    axes: Floats
    scatter: Floats

    def moved_to(self, weights: Floats, recent: Floats, fade: float) -> "Basis":
        """The basis of `weights`, as in `move`."""
        basis, lengths = self.padded(*self.axes.shape), np.empty(len(self.axes))
        move(
            self.axes, self.scatter, fade, weights, recent, 1.0, basis.axes, basis.scatter, lengths
        )
        return basis

    def padded(self, k: int, d: int) -> "Basis":
        return Basis(padded(self.axes, (k, d)), padded(self.scatter, (k, k)))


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
def move(
    old_axes: Floats,
    old_scatter: Floats,
    fade: float,
    weights: Floats,
    recent: Floats,
    gain: float,
    axes: Floats,
    scatter: Floats,
    lengths: Floats,
) -> None:
    """Fill in the basis of `weights`, and each weight's length outside the earlier ones.

    `recent` is the scatter of their outputs since the old basis was made. With W = L Q by
    Gram-Schmidt and T = Q_old Q':  S = fade T' S_old T + gain L' recent L.
    """
    k, d = axes.shape
    factor = np.empty((k, k))
    for a in range(k):
        for i in range(d):
            axes[a, i] = weights[a, i]
    orthonormalise(axes, factor, DEPENDENT)
    for a in range(k):
        lengths[a] = factor[a, a]
        for b in range(k):
            scatter[a, b] = 0.0
    add_congruent(scatter, recent, factor, gain)
    if fade:
        multiply_transposed(old_axes, axes, factor)
        add_congruent(scatter, old_scatter, factor, fade)


@kernel
def add_congruent(total: Floats, matrix: Floats, factor: Floats, weight: float) -> None:
    """total += weight factor' matrix factor, for a symmetric matrix, which may be padded."""
    product = np.empty(total.shape)
    multiply(matrix, factor, product)
    for a in range(len(total)):
        for b in range(a + 1):
            entry = 0.0
            for c in range(len(total)):
                entry += factor[c, a] * product[c, b]
            total[a, b] = total[b, a] = total[a, b] + weight * entry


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
