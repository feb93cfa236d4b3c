"""A 64-byte vector for kernels, with `+`, `-` and `*`, and arrays laid out for it.

On short rows, an automatically vectorised loop spends a third of its time on overlap checks and
leftovers. Rows that are padded to whole vectors need neither. The compiler splits a vector into
whatever registers the processor has, so nothing here is tied to one instruction set.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from streampca.core.arrays import CACHE_LINE, Floats, aligned_zeros
from streampca.core.jit import IS_COMPILED, kernel

VECTOR_BYTES = CACHE_LINE
# Only then are there enough registers for a kernel that holds twenty vectors at once.
IS_ONE_REGISTER = IS_COMPILED and bool(binding.get_host_cpu_features().get("avx512f"))
Operation = Callable[..., Any]


def intrinsic(plain: Operation) -> Callable[[Operation], Operation]:
    """Define an operation by its machine code. `plain` does the same where nothing is compiled."""
    return extending.intrinsic if IS_COMPILED else lambda _: plain


class _PlainVector(np.ndarray):
    """A vector where nothing is compiled. It is a value, so `+=` must not write in place."""

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return self + other


def _lanes(rows: Floats) -> int:
    return VECTOR_BYTES // rows.itemsize


def _cells(rows: Floats, row: int, column: int) -> Floats:
    return rows[row, column : column + _lanes(rows)]


def vector_rows(n_rows: int, width: int, dtype: Any = "float64") -> Floats:
    """Zeros, with each row aligned and padded to a whole number of vectors."""
    lanes = VECTOR_BYTES // np.dtype(dtype).itemsize
    n_vectors = -(-width // lanes)
    # Rows a multiple of 2 kB apart would all compete for the same few cache lines.
    return aligned_zeros(n_rows, lanes * (n_vectors + (n_vectors % 32 == 0)), dtype)


def as_vector_rows(array: Floats, n_rows: int, width: int) -> Floats:
    """`array` in the leading corner of new `vector_rows`."""
    result = vector_rows(n_rows, width, array.dtype)
    corner = array[:, :width]
    result[: len(array), : corner.shape[1]] = corner
    return result


@kernel
def aligned_rows(n_rows: int, width: int, like: Floats) -> Floats:
    """An empty array of `like`'s type that starts on a cache line, for use inside a kernel."""
    memory = np.empty(n_rows * width + VECTOR_BYTES // like.itemsize, like.dtype)
    start = -np.int64(memory.ctypes.data) % VECTOR_BYTES // like.itemsize
    return memory[start : start + n_rows * width].reshape(n_rows, width)


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    rows = signature.args[0]
    array = context.make_array(rows)(context, builder, args[0])
    first = cgutils.get_item_pointer(context, builder, rows, array, args[1:3])
    return builder.bitcast(first, context.get_value_type(_Vector(rows.dtype)).as_pointer())


def _mask(numbers: Any) -> Any:
    return ir.VectorType(ir.IntType(32), len(numbers))(list(numbers))


@intrinsic(_lanes)
def lanes_of(_: Any, rows: Any) -> Any:
    """How many of these numbers a vector holds: a constant, which spares loops a division."""
    lanes = _Vector(rows.dtype).lanes
    return types.intp(rows), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic(lambda rows, row, column: _cells(rows, row, column).copy().view(_PlainVector))
def load(_: Any, rows: Any, row: Any, column: Any) -> Any:
    """The vector that starts at rows[row, column]."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=1)

    return _Vector(rows.dtype)(rows, types.intp, types.intp), build


@intrinsic(lambda rows, row, column, vector: np.copyto(_cells(rows, row, column), vector))
def store(_: Any, rows: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector from rows[row, column] on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, signature, args), align=1)

    return types.none(rows, types.intp, types.intp, _Vector(rows.dtype)), build


@intrinsic(lambda number, rows: np.full(_lanes(rows), number, rows.dtype).view(_PlainVector))
def spread(_: Any, number: Any, rows: Any) -> Any:
    """A vector of the type that `rows` holds, with `number` in every lane."""
    vector = _Vector(rows.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank = context.get_value_type(vector)(None)
        first = builder.insert_element(blank, args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, blank, _mask([0] * vector.lanes))

    return vector(rows.dtype, rows), build


@intrinsic(lambda vector: np.asarray(vector).sum())
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, half = args[0], vector.lanes // 2
        while half:
            low = builder.shuffle_vector(sums, sums, _mask(range(half)))
            high = builder.shuffle_vector(sums, sums, _mask(range(half, 2 * half)))
            sums, half = builder.fadd(low, high), half // 2
        return builder.extract_element(sums, ir.IntType(32)(0))

    return vector.dtype(vector), build


def _define(operators: tuple[Any, ...], instruction: str) -> None:
    @intrinsic(operators[0])
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])

        return left(left, left), build

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, _Vector) and left == right else None

    for each in operators:
        overload(each)(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub")
_define((operator.mul,), "fmul")
