"""The learning rules: CRLS's cascade, PSA's step of a subspace, and Brockett's turns inside it."""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import (
    IS_ONE_REGISTER,
    inlined_kernel,
    kernel,
    lanes_of,
    load,
    spread,
    store,
    total,
)
from streampca.core.linalg import aligned_rows, cholesky

# A unit with less than this share of one residual's energy is initialised again from that residual.
NEGLIGIBLE_UNIT = 1e-4
# Rows that pass through the cascade together, as many as the first-level cache has room for.
_MOST_IN_FLIGHT, _CACHE_BYTES = 8, 2**14
# A projection's rounding error, times the row, must stay well below the residual's square.
_CLEAN_RESIDUAL, _MOST_PROJECTIONS = 1e-12, 4
_LEAST_SEPARATION = 0.1  # of two energies' sum: keeps the rate finite where they are tied
_LARGEST_TURN = 0.3
_BLOCK_ROWS = 16
# On fewer features, or fewer for each unit, the work in the small space outweighs the gain.
_NARROWEST, _FEATURES_PER_UNIT = 512, 40
_TILE = 4  # the products keep 4 x 4 vectors of sums in registers
_JITTER = 1e-13  # of a squared length: above the Gram product's rounding, so Cholesky cannot fail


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


def rows_at_once(k: int, d: int, dtype: str) -> int:
    """How many rows `cascade_in_blocks` should be given in a call; 0 where it is not the faster.

    In float32 the Gram product would have too few digits.
    """
    if d < max(_NARROWEST, _FEATURES_PER_UNIT * k) or k < _TILE or dtype != "float64":
        return 0
    return _BLOCK_ROWS * (8 if d <= 2**13 else 2) if IS_ONE_REGISTER else 0


@kernel
def cascade_in_blocks(
    rows: Floats,
    weights: Floats,
    energies: Floats,
    decay: float,
    age: int,
    rounding: float,
    outputs: Floats,
) -> None:
    """`cascade` to rounding, for float64 weights and rows that are padded alike.

    The weights and a block of rows span few dimensions, and the cascade never leaves them. So it
    runs on their coordinates there, and wide rows are learned at the speed of matrix products.
    With Z the weights stacked on a block, and Z Z' = L L', the rows of L are the coordinates of
    Z's. The cascade takes the first k of them to V, and the new weights are V L^-1 Z.
    """
    k, lanes = len(weights), lanes_of(weights)
    size = k + _BLOCK_ROWS
    factor = np.zeros((size, -(-size // lanes) * lanes))
    coordinates = np.zeros((k, factor.shape[1]))
    _set_products(weights, weights, factor, 0, 0)
    first = 0
    while first + _BLOCK_ROWS <= len(rows):
        last = first + _BLOCK_ROWS
        block = rows[first:last]
        _set_products(block, weights, factor, k, 0)
        _set_products(block, block, factor, k, k)
        # A unit that might start again from a residual needs more of its digits than these have.
        largest, fade = 0.0, decay**_BLOCK_ROWS * (age + first + 1) / (age + last + 1)
        for a in range(k, size):
            largest = max(largest, factor[a, a])
        if fade * energies.min() <= NEGLIGIBLE_UNIT * largest:
            break
        for a in range(size):
            factor[a, a] *= 1 + _JITTER
        cholesky(factor, size, 1e-300)
        for a in range(k):
            for b in range(size):
                coordinates[a, b] = factor[a, b]
        cascade(factor[k:], coordinates, energies, decay, age + first, rounding, outputs[first:])
        weights_in_block = coordinates.copy()
        _divide_by_factor(weights_in_block, factor)
        _combine(weights_in_block, weights, block)
        _set_products(coordinates, coordinates, factor, 0, 0)
        for a in range(k):
            factor[a, a] /= 1 + _JITTER
        first = last
    if first < len(rows):
        cascade(rows[first:], weights, energies, decay, age + first, rounding, outputs[first:])


@kernel
def _divide_by_factor(rows: Floats, factor: Floats) -> None:
    """rows = rows L^-1, where L is zero above its diagonal."""
    for b in range(len(factor) - 1, -1, -1):
        reciprocal = 1 / factor[b, b]
        for a in range(len(rows)):
            solved = rows[a, b] * reciprocal
            for i in range(0, b, lanes_of(rows)):
                store(rows, a, i, load(rows, a, i) - spread(solved, rows) * load(factor, b, i))
            rows[a, b] = solved


@inlined_kernel
def _four(first: int, step: int, last: int) -> tuple[int, int, int, int]:
    """Four indices. Repeating the last one fills a tile at the edge."""
    return first, min(first + step, last), min(first + 2 * step, last), min(first + 3 * step, last)


@inlined_kernel
def _load_four(rows: Floats, lines: Any, columns: Any) -> Any:
    (a, b, c, d), (p, q, r, s) = lines, columns
    return load(rows, a, p), load(rows, b, q), load(rows, c, r), load(rows, d, s)


@inlined_kernel
def _spread_four(rows: Floats, lines: Any, column: int) -> Any:
    # Unsigned indices need no test for wrapping round.
    (a, b, c, d), i = lines, np.uint64(column)
    p, q = rows[np.uint64(a), i], rows[np.uint64(b), i]
    r, s = rows[np.uint64(c), i], rows[np.uint64(d), i]
    return spread(p, rows), spread(q, rows), spread(r, rows), spread(s, rows)


@inlined_kernel
def _add(sums: Any, factor: Any, vectors: Any) -> Any:
    (a, b, c, d), (p, q, r, s) = sums, vectors
    return a + factor * p, b + factor * q, c + factor * r, d + factor * s


@inlined_kernel
def _add_outer(tile: Any, left: Any, right: Any) -> Any:
    (a, b, c, d), (p, q, r, s) = tile, left
    return _add(a, p, right), _add(b, q, right), _add(c, r, right), _add(d, s, right)


@kernel
def _set_products(left: Floats, right: Floats, result: Floats, top: int, start: int) -> None:
    """result[top + a, start + b] = left[a] . right[b], on and below the diagonal."""
    zero = spread(0.0, left)
    zeros = (zero, zero, zero, zero)
    for a in range(0, len(left), _TILE):
        for b in range(0, min(len(right), top + a - start + 1), _TILE):
            lefts, rights = _four(a, 1, len(left) - 1), _four(b, 1, len(right) - 1)
            tile = (zeros, zeros, zeros, zeros)
            for i in range(0, left.shape[1], lanes_of(left)):
                at = i, i, i, i
                tile = _add_outer(tile, _load_four(left, lefts, at), _load_four(right, rights, at))
            for p in range(_TILE):
                for q in range(_TILE):
                    if start + rights[q] <= top + lefts[p]:
                        result[top + lefts[p], start + rights[q]] = total(tile[p][q])


@kernel
def _combine(shares: Floats, weights: Floats, block: Floats) -> None:
    """weights = shares [weights; block], in place: a unit takes nothing from later ones."""
    (k, width), lanes, zero = weights.shape, lanes_of(weights), spread(0.0, weights)
    zeros = (zero, zero, zero, zero)
    for i in range(0, width, _TILE * lanes):
        columns = _four(i, lanes, width - lanes)
        for a in range((k - 1) // _TILE * _TILE, -1, -_TILE):
            units, tile = _four(a, 1, k - 1), (zeros, zeros, zeros, zeros)
            for b in range(units[-1] + 1):
                taken = _spread_four(shares, units, b)
                tile = _add_outer(tile, taken, _load_four(weights, (b, b, b, b), columns))
            for b in range(len(block)):
                taken = _spread_four(shares, units, k + b)
                tile = _add_outer(tile, taken, _load_four(block, (b, b, b, b), columns))
            for p in range(_TILE):
                for q in range(_TILE):
                    store(weights, units[p], columns[q], tile[p][q])
