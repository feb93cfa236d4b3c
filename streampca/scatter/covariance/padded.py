"""Products and Cholesky's method on `vector_rows`, for matrices that a kernel keeps between rows.

At a few dozen features, BLAS and LAPACK spend most of their time on packing and on edges. Rows that
are padded with zeros to whole vectors, and come in fours, need neither.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import VECTOR_BYTES, inlined_kernel, kernel, lanes_of, load, spread, store
from streampca.core.linalg import vector_rows

PANEL_ROWS = 32  # of the right-hand matrix, which stay in the cache while they are used
_LEAST_PIVOT_SHARE = 1e-14  # a pivot below this share of its diagonal entry is rounding error


def padded_rows(n_rows: int, width: int) -> Floats:
    """Zeros, in whole vectors and in whole groups of four rows."""
    return vector_rows(-(-n_rows // 4) * 4, width)


@kernel
def padded_zeros(n_rows: int, width: int) -> Floats:
    """`padded_rows` inside a kernel, with exactly `n_rows`."""
    return np.zeros((n_rows, -(-width * 8 // VECTOR_BYTES) * VECTOR_BYTES // 8))


@kernel
def add_product(left: Floats, right: Floats, n_terms: int, keep: float, product: Floats) -> None:
    """product = keep product + left[:, :n_terms] right[:n_terms]. `left` may be unpadded."""
    for first in range(0, n_terms, PANEL_ROWS):
        factor = spread(1.0 if first else keep, product)
        for a in range(np.uint64(len(product) // 4)):
            w, x, y, z = _four_from(a)
            for i in range(0, product.shape[1], lanes_of(product)):
                p, q = factor * load(product, w, i), factor * load(product, x, i)
                r, s = factor * load(product, y, i), factor * load(product, z, i)
                for b in range(np.uint64(first), np.uint64(min(first + PANEL_ROWS, n_terms))):
                    row = load(right, np.int64(b), i)
                    p, q = p + spread(left[w, b], right) * row, q + spread(left[x, b], right) * row
                    r, s = r + spread(left[y, b], right) * row, s + spread(left[z, b], right) * row
                store(product, w, i, p)
                store(product, x, i, q)
                store(product, y, i, r)
                store(product, z, i, s)


@kernel
def add_outer(left: Floats, right: Floats, keep: float, matrix: Floats, reach: int) -> None:
    """matrix = keep matrix + left' right, from `reach` columns before the diagonal on."""
    factor, lanes = spread(keep, matrix), lanes_of(matrix)
    for a in range(np.uint64(len(matrix) // 4)):
        w, x, y, z = _four_from(a)
        for i in range((w - reach) // lanes * lanes if w > reach else 0, matrix.shape[1], lanes):
            p, q = factor * load(matrix, w, i), factor * load(matrix, x, i)
            r, s = factor * load(matrix, y, i), factor * load(matrix, z, i)
            for t in range(len(right)):
                row = load(right, t, i)
                p, q = p + spread(left[t, w], left) * row, q + spread(left[t, x], left) * row
                r, s = r + spread(left[t, y], left) * row, s + spread(left[t, z], left) * row
            store(matrix, w, i, p)
            store(matrix, x, i, q)
            store(matrix, y, i, r)
            store(matrix, z, i, s)


@kernel
def factorise(matrix: Floats, given: Floats, ridge: float, upper: Floats) -> None:
    """U'U = diag(given) matrix diag(given) + ridge I.

    Only U's upper triangle means anything. A pivot that rounding has spoilt is raised to the ridge.
    """
    lanes, width, factors = lanes_of(upper), upper.shape[1], np.zeros((1, upper.shape[1]))
    for i in range(len(given)):
        factors[0, i] = given[i]
    for a in range(np.uint64(len(upper) // 4)):
        w, x, y, z = _four_from(a)
        start = w // lanes * lanes
        for i in range(start, width, lanes):
            scale = load(factors, 0, i)
            p = spread(factors[0, w], upper) * load(matrix, w, i) * scale
            q = spread(factors[0, x], upper) * load(matrix, x, i) * scale
            r = spread(factors[0, y], upper) * load(matrix, y, i) * scale
            s = spread(factors[0, z], upper) * load(matrix, z, i) * scale
            for c in range(w):
                row = load(upper, c, i)
                p, q = p - spread(upper[c, w], upper) * row, q - spread(upper[c, x], upper) * row
                r, s = r - spread(upper[c, y], upper) * row, s - spread(upper[c, z], upper) * row
            store(upper, w, i, p)
            store(upper, x, i, q)
            store(upper, y, i, r)
            store(upper, z, i, s)
        for b in range(w, w + 4):
            pivot = upper[b, b] + ridge
            least = max(
                ridge / 2, _LEAST_PIVOT_SHARE * factors[0, b] * matrix[b, b] * factors[0, b]
            )
            root = np.sqrt(max(pivot, least))
            shrink = spread(1 / root if pivot >= least else 0.0, upper)
            for i in range(start, width, lanes):
                store(upper, b, i, load(upper, b, i) * shrink)
            for later in range(b + 1, w + 4):
                overlap = spread(upper[b, later], upper)
                for i in range(start, width, lanes):
                    store(upper, later, i, load(upper, later, i) - overlap * load(upper, b, i))
            upper[b, b] = root


@kernel
def substitute(upper: Floats, columns: Floats, is_backward: bool) -> None:
    """columns <- U'^-1 columns, or U^-1 columns if `is_backward`.

    `columns` has a row for each feature, and a spare one, so that two can be solved at a time.
    """
    d, step = len(columns) - 1, -1 if is_backward else 1
    for i in range(0, columns.shape[1], lanes_of(columns)):
        for done in range(0, d, 2):
            a = max(d - 1 - done if is_backward else done, 0)
            is_pair = done + 1 < d
            b, place = max(a + step * is_pair, 0), a + step if is_pair else d
            p, q = load(columns, a, i), load(columns, b, i)
            if is_backward:
                for c in range(d - 1, a, -1):
                    row, at = load(columns, c, i), np.uint64(c)
                    p, q = (
                        p - spread(upper[a, at], columns) * row,
                        q - spread(upper[b, at], columns) * row,
                    )
            else:
                for c in range(a):
                    row = load(columns, c, i)
                    p, q = (
                        p - spread(upper[c, a], columns) * row,
                        q - spread(upper[c, b], columns) * row,
                    )
            p = p * spread(1 / upper[a, a], columns)
            q = (q - spread(upper[min(a, b), max(a, b)], columns) * p) * spread(
                1 / upper[b, b], columns
            )
            store(columns, place, i, q)
            store(columns, a, i, p)


@inlined_kernel
def _four_from(group: int) -> tuple[int, int, int, int]:
    """A group's row numbers, which the compiler can see are not negative, and so need not test."""
    first = np.int64(group & 0xFFFFFFF) * 4
    return first, first + 1, first + 2, first + 3  # type: ignore[return-value]
