"""The learning rules: CRLS's cascade, PSA's step of a subspace, and Brockett's turns inside it."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel, lanes_of, load, spread, store, total
from streampca.core.linalg import aligned_rows

# A unit with less than this share of one residual's energy is initialised again from that residual.
NEGLIGIBLE_UNIT = 1e-4
# Rows that pass through the cascade together, as many as the first-level cache has room for.
_MOST_IN_FLIGHT, _CACHE_BYTES = 8, 2**14
# A projection's rounding error, times the row, must stay well below the residual's square.
_CLEAN_RESIDUAL, _MOST_PROJECTIONS = 1e-12, 4
_LEAST_SEPARATION = 0.1  # of two energies' sum: keeps the rate finite where they are tied
_LARGEST_TURN = 0.3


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


@kernel
def follow_subspace(
    rows: Floats,
    weights: Floats,
    factor: Floats,
    decay: float,
    age: int,
    rounding: float,
    outputs: Floats,
) -> None:
    """For row number n, with b = decay n / (n + 1):

        y = W x;   e = x - W'y;   R = b R + y y';   g = R^-1 y
        c = 1 / sqrt(1 + |g|^2 |e|^2);   W += g (c e + (c - 1) W'g / |g|^2)'

    The last step is W += g e' made orthonormal again. It turns the subspace by less than a right
    angle however large the rate, so nothing can diverge. A unit with negligible R_jj is
    initialised instead: w_j = e / |e|. Vectors are divided by |x|, to stay in float32's range.
    The output is y + c g |e|^2 / 2, halfway through the step; y alone understates variances.
    """
    (k, width), d = weights.shape, rows.shape[1]
    lanes = lanes_of(weights)
    residual = np.zeros((1, width), weights.dtype)
    y, g = np.zeros(k), np.zeros(k)
    zero = spread(0.0, weights)
    for t in range(len(rows)):
        energy = 0.0
        for i in range(d):
            energy += rows[t, i] ** 2
        length = np.sqrt(energy)
        shrink = 1 / length if length > 0 else 0.0
        for i in range(d):
            residual[0, i] = rows[t, i] * shrink
        y[:] = 0.0
        for _ in range(_MOST_PROJECTIONS):
            removed = 0.0
            for j in range(k):
                product = zero
                for i in range(0, width, lanes):
                    product += load(weights, j, i) * load(residual, 0, i)
                g[j] = total(product)
                y[j] += g[j]
                removed += g[j] ** 2
            square = zero
            for i in range(0, width, lanes):
                e = load(residual, 0, i)
                for j in range(k):
                    e = e - spread(g[j], weights) * load(weights, j, i)
                store(residual, 0, i, e)
                square += e * e
            remaining = np.float64(total(square))
            if remaining <= rounding or remaining >= _CLEAN_RESIDUAL * np.sqrt(removed):
                break

        has_residual = bool(remaining > rounding)
        for j in range(k):
            y[j] *= length
            if has_residual and _clear_if_negligible(
                factor, j, y[j], NEGLIGIBLE_UNIT * remaining * energy
            ):
                for i in range(d):
                    weights[j, i] = residual[0, i] / np.sqrt(remaining)
                y[j], has_residual = length * np.sqrt(remaining), False
            outputs[t, j] = y[j]
        n = age + t + 1
        _update_gain(factor, np.sqrt(decay * n / (n + 1)), y, np.sqrt(rounding) * length, g)

        gain = 0.0
        for j in range(k):
            g[j] *= length
            gain += g[j] ** 2
        if not (has_residual and 0 < gain < 1e120):
            continue
        c = 1 / np.sqrt(1 + gain * remaining)
        norm = np.sqrt(gain)
        for j in range(k):
            outputs[t, j] += c * g[j] * remaining * length / 2
            g[j] /= norm
        for i in range(0, width, lanes):
            inside = zero
            for j in range(k):
                inside += spread(g[j], weights) * load(weights, j, i)
            step = (
                spread(c * norm, weights) * load(residual, 0, i) + spread(c - 1, weights) * inside
            )
            for j in range(k):
                store(weights, j, i, load(weights, j, i) + spread(g[j], weights) * step)


@kernel
def _clear_if_negligible(factor: Floats, j: int, output: float, least: float) -> bool:
    """Clear unit j from R = U'U if R_jj + output^2 is below `least`."""
    energy = output**2 + factor[j, j] ** 2
    if energy >= least:
        return False
    for i in range(j):
        energy += factor[i, j] ** 2
    if energy >= least:
        return False
    for i in range(j + 1):
        factor[i, j] = 0.0
    return True


@kernel
def _update_gain(factor: Floats, fade: float, y: Floats, least: float, g: Floats) -> None:
    """R = fade^2 R + y y' and g = R^-1 y, with R = U'U and U = `factor`, by Givens rotations.

    The factor stays accurate where R's inverse would lose its sign. Its diagonal is held above
    `least`, against wind-up in directions where the stream has stopped moving. `y` is used up.
    """
    k = len(y)
    cosines = 1.0
    for j in range(k):
        old = max(fade * factor[j, j], least, 1e-150)
        factor[j, j] = np.sqrt(old**2 + y[j] ** 2)
        cosine, sine = old / factor[j, j], y[j] / factor[j, j]
        g[j] = sine * cosines  # U'^-1 y falls out of the rotations
        cosines *= cosine
        for i in range(np.uint64(j + 1), np.uint64(k)):
            old = fade * factor[j, i]
            factor[j, i] = cosine * old + sine * y[i]
            y[i] = cosine * y[i] - sine * old
    for j in range(k - 1, -1, -1):
        known = 0.0
        for i in range(np.uint64(j + 1), np.uint64(k)):
            known += factor[j, i] * g[i]
        g[j] = (g[j] - known) / factor[j, j]


@kernel
def turn_pairs(outputs: Floats, rotation: Floats, energies: Floats, decay: float, age: int) -> None:
    """With y = G (PSA's outputs) and s = b s + y^2, turn each pair of G's rows i < j by

    a = y_i y_j / max(s_i - s_j, 0.1 (s_i + s_j)),  within +-0.3.
    """
    k = len(rotation)
    y = np.empty(k)
    for t in range(len(outputs)):
        n = age + t + 1
        for i in range(k):
            output = 0.0
            for j in range(k):
                output += rotation[i, j] * outputs[t, j]
            y[i] = output
            energies[i] = decay * n / (n + 1) * energies[i] + output**2
        for i in range(k):
            for j in range(i + 1, k):
                both = energies[i] + energies[j]
                separation = max(energies[i] - energies[j], _LEAST_SEPARATION * both, 1e-300)
                a = min(max(y[i] * y[j] / separation, -_LARGEST_TURN), _LARGEST_TURN)
                shrink = 1 / (1 + a * a / 4)  # an exact rotation without a square root
                cosine, sine = (1 - a * a / 4) * shrink, a * shrink
                for m in range(k):
                    upper, lower = rotation[i, m], rotation[j, m]
                    rotation[i, m] = cosine * upper + sine * lower
                    rotation[j, m] = cosine * lower - sine * upper
