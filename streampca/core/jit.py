"""How a function becomes a kernel, and every trick that reaches into numba.

No other module imports numba. Each trick has a test in tests/core/test_jit.py.
"""

import ctypes
import operator
import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from streampca.core.arrays import CACHE_LINE, Floats

Function = TypeVar("Function", bound=Callable[..., Any])
Operation = Callable[..., Any]

# With NUMBA_DISABLE_JIT=1 every kernel runs as plain Python.
IS_COMPILED = not numba.config.DISABLE_JIT  # type: ignore[attr-defined]
_FLAGS: dict[str, Any] = {
    "nogil": True,
    # Sums may be reordered, so that they vectorise. The other fastmath flags would erase NaN tests.
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # no kernel is passed as a value, and the wrapper is slow to compile
}
# Of every kernel imported so far. A row kernel does not show its own.
DISPATCHERS: list[Any] = []
_ENTRY_POINTS: dict[tuple[Any, ...], Operation] = {}


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL, and cache on disk where a folder is writable."""
    return cast(Function, _dispatcher(function))


def inlined_kernel(function: Function) -> Function:
    """A kernel so short that a call from another would cost as much as its work."""
    return cast(Function, _dispatcher(function, forceinline=True))


def inner_kernel(function: Function) -> Function:
    """An inlined kernel that Python must never call, which spares compiling the way in."""
    return cast(Function, _dispatcher(function, forceinline=True, no_cpython_wrapper=True))


class LazyRowKernel:
    """A kernel for Python to call on every row, as `name.call(...)`, at less than half the cost.

    It skips numba's choice of a version and its reference counts. So it cannot allocate or get an
    array from another kernel, and later calls must pass the first call's types and layouts.
    Given a `kernel`, which may allocate, it only skips numba's choice of a version.
    """

    def __init__(self, function: Any) -> None:
        self._dispatcher = function if _is_compiled(function) else _dispatcher(function, _nrt=False)
        self.call: Operation = self._first_call if IS_COMPILED else self._dispatcher

    def _first_call(self, *arguments: Any) -> Any:
        kinds = [numba.typeof(each) for each in arguments]
        # Read-only arrays would otherwise be compiled for a second time.
        kinds = [k.copy(readonly=False) if isinstance(k, types.Array) else k for k in kinds]
        self.call = self._dispatcher.compile(tuple(kinds))
        return self.call(*arguments)


def bound(compiled: Operation, leading: tuple[Any, ...], later: tuple[Any, ...] = ()) -> Operation:
    """A kernel with its `leading` arguments fixed. Call it with others of the types of `later`.

    It skips numba's choice of a version, which takes a microsecond with twenty arguments.
    """
    if IS_COMPILED:
        arguments = *leading, *later
        if (key := (compiled, _kind(arguments))) not in _ENTRY_POINTS:
            _ENTRY_POINTS[key] = cast(Any, compiled).compile(tuple(map(numba.typeof, arguments)))
        compiled = _ENTRY_POINTS[key]
    return partial(compiled, *leading)


def _kind(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value), *map(_kind, value)
    return (value.dtype, value.ndim, value.flags.num) if type(value) is np.ndarray else type(value)


def _dispatcher(function: Operation, **options: Any) -> Any:
    if not IS_COMPILED:
        return np.errstate(all="ignore")(function)  # as compiled code does
    # numba names its cache files after the function, and watches only the function's own file.
    function.__qualname__ += f"_{_imports_checksum(function.__module__):08x}"
    # Left unset, these two are inherited from whichever caller happens to be compiled first.
    options = _FLAGS | {"_nrt": True, "forceinline": False} | options
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install with no home directory
        dispatcher = numba.njit(**options)(function)
    DISPATCHERS.append(dispatcher)
    return dispatcher


@cache
def _imports_checksum(module_name: str) -> int:
    """Covers all that a module's kernels take from other files: flags, constants and kernels."""
    bounds_checks = numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
    taken: list[Any] = [bounds_checks, sorted(_FLAGS["fastmath"]), _FLAGS["error_model"]]
    for name, value in vars(sys.modules[module_name]).items():
        home = getattr(value, "__module__", None) or ""
        if isinstance(value, int | float):
            taken.append((name, value))
        elif home.startswith("streampca.") and home != module_name and _is_compiled(value):
            source = Path(str(sys.modules[home].__file__)).read_bytes()
            taken.append((zlib.crc32(source), _imports_checksum(home)))
    return zlib.crc32(repr(taken).encode())


def _is_compiled(value: Any) -> bool:
    """Whether it is a kernel or an intrinsic."""
    return type(value).__module__.startswith("numba.")


@cache
def blas_function(name: str, n_arguments: int) -> Any:
    """A BLAS routine that takes pointers. scipy's own wrapper of it would hold the GIL."""
    address = extending.get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def intrinsic(plain: Operation) -> Callable[[Operation], Operation]:
    """Define an operation by its machine code. `plain` does the same where nothing is compiled."""
    return extending.intrinsic if IS_COMPILED else lambda _: plain


@intrinsic(lambda value: value)
def borrowed(_: Any, value: Any) -> Any:
    """An array, or a tuple of arrays, with no owner. Only for arguments that Python keeps alive.

    Each view of an owned array takes two atomic operations, which were a third of a row's time.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def disown(kind: Any, each: Any) -> Any:
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, each)
                array.meminfo = array.meminfo.type(None)
                return array._getvalue()
            if not isinstance(kind, types.BaseTuple):
                return each
            kinds: Any = kind
            parts = [disown(part, builder.extract_value(each, i)) for i, part in enumerate(kinds)]
            return context.make_tuple(builder, kind, parts)

        return disown(value, args[0])

    return value(value), build


# A 64-byte vector for kernels, with `+`, `-` and `*`. On short rows, an automatically vectorised
# loop spends a third of its time on overlap checks and leftovers. Rows that are padded to whole
# vectors need neither. The compiler splits a vector into whatever registers the processor has.
VECTOR_BYTES = CACHE_LINE


class _PlainVector(np.ndarray):
    """A vector where nothing is compiled. It is a value, so `+=` must not write in place."""

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return self + other


def _lanes(rows: Floats) -> int:
    return VECTOR_BYTES // rows.itemsize


def _cells(rows: Floats, row: int, column: int) -> Floats:
    return rows[row, column : column + _lanes(rows)]


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@extending.register_model(_Vector)
class _VectorModel(extending.models.PrimitiveModel):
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
        extending.overload(each)(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub")
_define((operator.mul,), "fmul")
