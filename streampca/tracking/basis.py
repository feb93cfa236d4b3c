"""Orthonormal axes that follow a rule's weights, and the stream's scatter along them."""

from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.jit import kernel
from streampca.core.vectors import lanes_of, load, spread, store

# A weight with less than this share of its length outside the earlier ones adds nothing to them.
_DEPENDENT = 1e-5
_ROWS_IN_REGISTERS = 8


@dataclass(eq=False)
class Basis:
    """A rule's outputs refer to weights that have since moved, so their scatter is carried along.

    Attributes:
        axes: (k, d), orthonormal, but zero for a unit that has no direction yet.
        scatter: (k, k), of the rows' coordinates on the axes.
    """

    axes: Floats
    scatter: Floats

    def moved_to(self, weights: Floats, recent: Floats, fade: float) -> tuple["Basis", Floats]:
        """The basis of `weights`, and the length of each weight outside the earlier ones.

        With W = L Q (Gram-Schmidt), T = Q Q_old' and `recent` the scatter of the outputs since
        this basis was made:  S = fade T S_old T' + L' recent L.
        """
        k, d = self.axes.shape
        axes, scatter, lengths = np.empty((k, d)), np.empty((k, k)), np.empty(k)
        move_basis(self.axes, self.scatter, fade, weights, recent, axes, scatter, lengths)
        return Basis(axes, scatter), lengths

    def mapped(self, images: Floats) -> tuple["Basis", Floats]:
        """The basis after a linear map that takes its axes to `images`, and their new lengths."""
        lengths = np.linalg.norm(images, axis=1)
        axes = images / np.where(lengths > 0, lengths, 1.0)[:, None]
        basis, outside = self.moved_to(axes, self.scatter * lengths * lengths[:, None], fade=0.0)
        return basis, lengths * outside

    def padded(self, k: int, d: int) -> "Basis":
        return Basis(padded(self.axes, (k, d)), padded(self.scatter, (k, k)))


@kernel
def move_basis(
    old_axes: Floats,
    old_scatter: Floats,
    fade: float,
    weights: Floats,
    recent: Floats,
    axes: Floats,
    scatter: Floats,
    lengths: Floats,
) -> None:
    k, d = axes.shape
    factor, turn = np.zeros((k, k)), np.zeros((k, k))
    for a in range(k):
        for i in range(d):
            axes[a, i] = weights[a, i]
    orthonormalise(axes, factor)
    for a in range(k):
        lengths[a] = factor[a, a]
        for b in range(k if fade else 0):
            overlap = 0.0
            for i in range(d):
                overlap += old_axes[a, i] * axes[b, i]
            turn[a, b] = overlap
    scatter[:] = 0.0
    _add_congruent(scatter, old_scatter, turn, fade)
    _add_congruent(scatter, recent, factor, 1.0)


@kernel
def _add_congruent(total: Floats, matrix: Floats, factor: Floats, weight: float) -> None:
    """total += weight factor' matrix factor."""
    k = len(total)
    row = np.empty(k)
    for a in range(k):
        row[:] = 0.0
        for b in range(k):
            for c in range(k):
                row[c] += matrix[a, b] * factor[b, c]
        for b in range(k):
            for c in range(k):
                total[b, c] += weight * factor[a, b] * row[c]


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


@kernel
def orthonormalise(rows: Floats, factor: Floats) -> None:
    """rows = factor Q by Gram-Schmidt, leaving Q in `rows`. A dependent row becomes zero."""
    k, d = rows.shape
    for j in range(k):
        length = 0.0
        for _ in range(2):
            for earlier in range(j):
                overlap = 0.0
                for i in range(d):
                    overlap += rows[j, i] * rows[earlier, i]
                for i in range(d):
                    rows[j, i] -= overlap * rows[earlier, i]
                factor[j, earlier] += overlap
            energy = 0.0
            for i in range(d):
                energy += rows[j, i] ** 2
            length = np.sqrt(energy)
            if length > 0.5:  # weights are about unit length: little cancelled, so once is enough
                break
        factor[j, j] = length if length > _DEPENDENT else 0.0
        shrink = 1 / length if length > _DEPENDENT else 0.0
        for i in range(d):
            rows[j, i] *= shrink
