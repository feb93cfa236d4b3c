"""Cascade PCA: a Hebbian rule, deflation, and an RLS learning rate for each unit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.checks import Batch
from streampca.core.jit import kernel
from streampca.core.missing import fill_missing
from streampca.core.record import Fields, Record
from streampca.core.subspace import Subspace
from streampca.core.vectors import (
    VECTOR_BYTES,
    lanes_of,
    load,
    spread,
    store,
    total,
    vector_rows,
)
from streampca.tracking.base import FADED, NEGLIGIBLE_UNIT, ROUNDING, Tracker
from streampca.tracking.basis import Basis, add_outer_products

# Rows that pass through the cascade together, as many as the first-level cache has room for.
_MOST_IN_FLIGHT, _CACHE_BYTES = 8, 2**14


class CRLS(Tracker):
    """Principal components by cascade recursive least squares, at O(dk) a row.

    Each unit learns from what the units before it leave over, at a rate that it sets itself, so
    minor components are found as well as major ones.

    Args:
        n_components: How many components to learn.
        half_life: The number of rows after which a row's weight has halved. None never forgets.
        center: Subtract the running mean.
        standardize: Divide each feature by its running standard deviation.
        whiten: True scales the outputs to unit variance; "zca" also turns them back into the
            input's axes.
        steady: Rotate the outputs of each solution onto those of the last, for a learner that
            follows. `components_` stays ordered.
        max_stale: The share of the remembered rows that may arrive before a read solves again.
        dtype: Of the weights and outputs: "float64", or "float32", which is faster on wide rows.

    Examples:
        >>> import numpy as np
        >>> from streampca import CRLS
        >>> X = np.random.default_rng(0).normal(size=(5000, 4)) * [1, 5, 0.1, 3]
        >>> model = CRLS(2)
        >>> model.learn_many(X)
        >>> np.abs(model.components_).argmax(axis=1)
        array([1, 3])
        >>> np.sqrt(model.explained_variance_).round()
        array([5., 3.])

    References:
        A. Cichocki, W. Kasprzak and W. Skarbek (1996). Adaptive learning algorithm for principal
        component analysis with partial data. Cybernetics and Systems '96, vol. 2, 1014-1019.
    """

    _energies: Floats

    def learn_staged(self, X: Any) -> None:
        """Learn `X` by the authors' schedule: one pass for each component.

        Each unit learns alone, on rows deflated by the finished units. One more pass before finds
        the mean, and one after the variances. `X` may be a memmap; its rows are counted once.
        """
        batch = self._checked_batch(X)
        if not batch.n_rows:
            return
        self._start(batch.width)
        self._flush()
        old_basis, (old_mean, old_scale, _) = self._present_basis()[0], self._normalisation()
        fade = self._moments.decay**batch.n_rows
        old_weight = fade * self._moments.weight
        self._learn_batch(batch, lambda start, rows: self._learn(rows))
        self._end_segment()
        self._begin_segment()
        if self.standardize:
            old_basis = self._rescaled(old_basis, old_scale)[0]
        first_fit = self._solve(None)
        self._learn_stages(batch, first_fit)

        no_rows = np.zeros_like(self._recent)
        basis = old_basis.moved_to(self._weights, no_rows, fade)[0]
        recent = self._scatter_along(basis, batch, first_fit)
        shift = basis.axes @ ((old_mean - first_fit.mean) / first_fit.scale)
        self._basis = Basis(
            basis.axes, basis.scatter + recent + old_weight * np.outer(shift, shift)
        )
        self._begin_segment()

    def _learn_stages(self, batch: Batch, first_fit: Subspace) -> None:
        k, d = self._basis.axes.shape
        finished: Floats = np.zeros((k, d))
        for j in range(min(k, self.n_components)):
            unit, energy = self._weights[j : j + 1], self._energies[j : j + 1]
            start = first_fit.components[j] - finished @ first_fit.components[j] @ finished
            unit[0, :d] = start
            # The mean residual energy: a rate that is high, but that no one row can overwhelm.
            energy[0] = (first_fit.total - first_fit.variances[:j].sum()) * start.any()
            age = 0
            for rows in _standard_rows(batch, first_fit) if start.any() else ():
                rows -= rows @ finished[:j].T @ finished[:j]
                self._run_cascade(rows, unit, energy, age, np.zeros((len(rows), 1)))
                age += len(rows)
            finished = self._present_basis()[0].axes
            finished[j + 1 :] = 0.0
        self._weights[:, :d] = finished

    def _scatter_along(self, basis: Basis, batch: Batch, first_fit: Subspace) -> Floats:
        k = len(basis.axes)
        scatter = vector_rows(k, k)
        for rows in _standard_rows(batch, first_fit):
            outputs = padded(rows @ basis.axes.T, (len(rows), scatter.shape[1]))
            add_outer_products(scatter, outputs, self._moments.decay)
        return scatter[:, :k]

    def _n_spare_units(self) -> int:
        # Under forgetting, spares learn a new regime's directions while the old ones fade.
        return 0 if self.half_life is None else max(2, self.n_components // 4)

    def _record(self) -> Record:
        return super()._record() | {"unit_energies": self._energies}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._energies = saved.floats("unit_energies", self._energies.shape, 0)

    def _resize_rates(self, n_units: int) -> None:
        self._energies = padded(getattr(self, "_energies", np.zeros(0)), (n_units,))

    def _scale_energies(self, factors: Floats) -> None:
        self._energies *= np.where(self._energies > FADED, factors, 0.0)

    def _end_segment(self) -> None:
        super()._end_segment()
        # A fading unit goes to the back. Left in front it would take over its neighbour's
        # direction, and that one the next's, at a cost of several half-lives each.
        order, basis = (-self._energies).argsort(kind="stable"), self._basis
        self._weights[:], self._energies = self._weights.take(order, 0), self._energies[order]
        self._basis = Basis(basis.axes.take(order, 0), basis.scatter.take(order, 0).take(order, 1))

    def _apply_rule(self, rows: Floats, outputs: Floats) -> None:
        self._run_cascade(rows, self._weights, self._energies, self._age, outputs)

    def _run_cascade(
        self, rows: Floats, weights: Floats, energies: Floats, age: int, outputs: Floats
    ) -> None:
        _cascade(rows, weights, energies, self._moments.decay, age, ROUNDING[self.dtype], outputs)


def _standard_rows(batch: Batch, fit: Subspace) -> Iterator[Floats]:
    """The batch, centred, scaled and filled in by `fit`, less the rows that have no cell."""
    for _, rows in batch.blocks():
        standard = (rows[~np.isnan(rows).all(axis=1)] - fit.mean) / fit.scale
        fill_missing(standard, fit.components, fit.variances, fit.noise)
        yield standard


@kernel
def _cascade(
    rows: Floats,
    weights: Floats,
    energies: Floats,
    decay: float,
    age: int,
    rounding: float,
    outputs: Floats,
) -> None:
    """For row number n, start with e = x and b = decay n / (n + 1). Then, for each unit j:

        y = w_j . e;   s_j = b s_j + y^2;   g = y / max(s_j, |e|^2)
        r = e - y w_j;   w_j += g r;   e = r (1 - y g)

    A unit with negligible s_j is initialised instead: w_j = e / |e|, and the row stops there.
    The output is the mean of w_j . e before and after the step; y alone understates variances.

    e is kept as a float64 factor times a vector that starts at unit length, so float32 has the
    range for any data. Several rows are in flight, each one unit behind the last, so that the
    processor has other work while it waits for a sum. The result is that of one row at a time.
    """
    (n_rows, d), (k, width) = rows.shape, weights.shape
    lanes = lanes_of(weights)
    in_flight = max(1, min(_MOST_IN_FLIGHT, _CACHE_BYTES // (width * weights.itemsize)))
    memory = np.zeros(in_flight * width + lanes, weights.dtype)
    aligned = -np.int64(memory.ctypes.data) % VECTOR_BYTES // weights.itemsize
    residuals = memory[aligned : aligned + in_flight * width].reshape(in_flight, width)
    # For each row in flight: e's factor; its vector's product with w and with itself; and b.
    factors, overlaps, remainders, fades = np.zeros((4, _MOST_IN_FLIGHT))
    zero = spread(0.0, weights)

    for first in range(0, n_rows, in_flight):
        n_flying = min(in_flight, n_rows - first)
        for step in range(n_flying + k):
            for slot in range(max(0, step - k), min(n_flying, step)):
                t, j, row = np.uint64(slot), np.uint64(step - slot - 1), np.uint64(first + slot)
                factor, overlap, remaining = factors[t], overlaps[t], remainders[t]
                y, energy = factor * overlap, factor * factor * remaining
                energies[j] = s = fades[t] * energies[j] + y * y
                if remaining <= rounding or s <= NEGLIGIBLE_UNIT * energy:
                    if remaining > rounding and energy > 0:
                        for i in range(d):
                            weights[j, i] = residuals[t, i] / np.sqrt(remaining)
                        energies[j], outputs[row, j] = energy, np.sqrt(energy)
                    factors[t] = remainders[t] = 0.0
                    continue

                g = y / max(s, energy)
                outputs[row, j] = y + g * (energy - y * y) / 2
                factors[t] = factor * (1 - y * g)
                along, gain = spread(overlap, weights), spread(g * factor, weights)
                following = min(step - slot, k - 1)
                product = square = other_product = other_square = zero
                for i in range(0, width, lanes):
                    # Two sums take turns, so that neither waits for its last addition.
                    product, other_product = other_product, product
                    square, other_square = other_square, square
                    w = load(weights, j, i)
                    r = load(residuals, t, i) - along * w
                    store(weights, j, i, w + gain * r)
                    store(residuals, t, i, r)
                    product += r * load(weights, following, i)
                    square += r * r
                overlaps[t] = total(product + other_product)
                remainders[t] = total(square + other_square)

            if step < n_flying:  # the next row enters
                energy = 0.0
                for i in range(d):
                    energy += rows[first + step, i] ** 2
                length = np.sqrt(energy)
                shrink = 1 / length if length > 0 else 0.0
                for i in range(d):
                    residuals[step, i] = rows[first + step, i] * shrink
                product = zero
                for i in range(0, width, lanes):
                    product += load(residuals, step, i) * load(weights, 0, i)
                n = age + first + step + 1
                factors[step], overlaps[step] = length, total(product)
                remainders[step], fades[step] = length * shrink, decay * n / (n + 1)
