"""The kernel of CRLS that takes rows through the cascade one at a time."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel, lanes_of, load, spread, store, total
from streampca.core.vectors import aligned_rows

# A unit with less than this share of one residual's energy is initialised again from that residual.
NEGLIGIBLE_UNIT = 1e-4
# Rows that pass through the cascade together, as many as the first-level cache has room for.
_MOST_IN_FLIGHT, _CACHE_BYTES = 8, 2**14


@kernel
def cascade(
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
    residuals = aligned_rows(in_flight, width, weights)
    residuals[:] = 0.0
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
