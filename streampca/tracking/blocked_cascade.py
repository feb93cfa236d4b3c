"""CRLS on wide rows, a block at a time, at the speed of matrix products.

The k weights and a block of rows span few dimensions, and the cascade never leaves them. So it runs
on their coordinates there, between one Gram product and one product back.
"""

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
from streampca.core.solvers import cholesky
from streampca.tracking.rules import NEGLIGIBLE_UNIT, cascade

_BLOCK_ROWS = 16
# On fewer features, or fewer for each unit, the work in the small space outweighs the gain.
_NARROWEST, _FEATURES_PER_UNIT = 512, 40
_TILE = 4  # the products keep 4 x 4 vectors of sums in registers
_JITTER = 1e-13  # of a squared length: above the Gram product's rounding, so Cholesky cannot fail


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
        cascade(
            factor[k:], coordinates, energies, decay, age + first, rounding, outputs[first:last]
        )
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
def _add_scaled(sums: Any, factor: Any, vectors: Any) -> Any:
    return (
        sums[0] + factor * vectors[0],
        sums[1] + factor * vectors[1],
        sums[2] + factor * vectors[2],
        sums[3] + factor * vectors[3],
    )


@inlined_kernel
def _add_outer(tile: Any, left: Any, right: Any) -> Any:
    return (
        _add_scaled(tile[0], left[0], right),
        _add_scaled(tile[1], left[1], right),
        _add_scaled(tile[2], left[2], right),
        _add_scaled(tile[3], left[3], right),
    )


@inlined_kernel
def _load_rows(rows: Floats, four: Any, column: int) -> Any:
    a, b, c, d = four
    return (
        load(rows, a, column),
        load(rows, b, column),
        load(rows, c, column),
        load(rows, d, column),
    )


@inlined_kernel
def _load_columns(rows: Floats, row: int, four: Any) -> Any:
    a, b, c, d = four
    return load(rows, row, a), load(rows, row, b), load(rows, row, c), load(rows, row, d)


@inlined_kernel
def _spread_rows(rows: Floats, four: Any, column: int) -> Any:
    a, b, c, d = np.uint64(four[0]), np.uint64(four[1]), np.uint64(four[2]), np.uint64(four[3])
    i = np.uint64(column)  # unsigned indices need no test for wrapping round
    return (
        spread(rows[a, i], rows),
        spread(rows[b, i], rows),
        spread(rows[c, i], rows),
        spread(rows[d, i], rows),
    )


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
                tile = _add_outer(tile, _load_rows(left, lefts, i), _load_rows(right, rights, i))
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
                taken = _spread_rows(shares, units, b)
                tile = _add_outer(tile, taken, _load_columns(weights, b, columns))
            for b in range(len(block)):
                taken = _spread_rows(shares, units, k + b)
                tile = _add_outer(tile, taken, _load_columns(block, b, columns))
            for p in range(_TILE):
                for q in range(_TILE):
                    store(weights, units[p], columns[q], tile[p][q])
