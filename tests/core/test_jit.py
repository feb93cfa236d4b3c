"""Each trick that reaches into numba. A failure here means that numba has changed under it."""

import ctypes
import importlib
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca.core import jit, linalg
from streampca.core.jit import borrowed, lanes_of, load, spread, store, total

compiled_only = pytest.mark.skipif(not jit.IS_COMPILED, reason="it is about compiled code")


@jit.LazyRowKernel
def count_beyond(x, limit):
    n = 0
    for i in range(len(x)):
        n += x[i] != x[i] or x[i] > limit
    return n


@jit.inner_kernel
def last_of(rows):
    return rows[-1, -1]


@jit.kernel
def twice_the_last(rows):
    return 2 * last_of(rows)


@jit.LazyRowKernel
def dot_of_ends(rows):
    return linalg.dot(rows[0], rows[-1])


@jit.kernel
def borrow(arrays):
    first, second = borrowed(arrays)
    second[0] = first[0]
    return second


@jit.kernel
def vector_arithmetic(rows):
    vector = load(rows, 0, 0) * load(rows, 1, 0) - spread(2.0, rows)
    vector += load(rows, 0, 0)
    store(rows, 2, 0, vector)
    return total(vector), lanes_of(rows)


@compiled_only
def test_an_inner_kernel_serves_other_kernels_and_has_no_way_in_from_python():
    assert twice_the_last(np.eye(2)) == 2
    assert last_of.targetoptions["no_cpython_wrapper"]


@compiled_only
def test_a_row_kernel_is_a_bare_entry_point_that_sees_nan_and_takes_read_only_rows():
    x = np.array([1.0, np.nan, 3.0])
    x.flags.writeable = False
    assert count_beyond.call(x, 2.0) == 2
    assert type(count_beyond.call) is type(len), "Dispatcher.compile no longer returns the entry"


@compiled_only
def test_a_lazy_row_kernel_is_compiled_by_its_first_call_and_may_call_other_kernels():
    rows = np.arange(6.0).reshape(2, 3)
    assert not dot_of_ends._dispatcher.signatures
    assert dot_of_ends.call(rows) == dot_of_ends.call(rows) == 14
    assert type(dot_of_ends.call) is type(len), "Dispatcher.compile no longer returns the entry"


def test_a_bound_kernel_has_a_version_for_each_type():
    for dtype in ("float64", "float32", "float64"):
        x = np.arange(3, dtype=dtype)
        assert jit.bound(linalg.dot, (x,), (x,))(x + 1) == 8, "Dispatcher.compile has changed"


@compiled_only
def test_a_row_kernel_counts_no_references():
    def allocate(n):
        return np.zeros(n).sum()

    with pytest.raises(Exception, match="zeros"):  # or numba no longer heeds _nrt=False
        jit.LazyRowKernel(allocate).call(3)


@compiled_only
def test_a_borrowed_array_shares_its_memory_and_has_no_owner():
    first, second = np.ones(2), np.zeros(2)
    n_references = sys.getrefcount(second)
    assert borrow((first, second))[0] == second[0] == 1
    assert sys.getrefcount(second) == n_references, "numba's array model has changed"


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_vectors_do_numpys_arithmetic(dtype):
    lanes = jit.VECTOR_BYTES // np.dtype(dtype).itemsize
    rows = np.arange(3 * lanes, dtype=dtype).reshape(3, lanes)
    expected = rows[0] * rows[1] - 2 + rows[0]
    assert vector_arithmetic(rows) == (expected.sum(), lanes)
    assert_allclose(rows[2], expected)


@compiled_only
def test_the_cache_notices_a_changed_constant_from_another_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "from streampca.core.jit import kernel\nfrom streampca.core.linalg import EXACT\n"
    (tmp_path / "cached_user.py").write_text(source + "@kernel\ndef read():\n    return EXACT\n")
    for value, n_hits in [(1.0, 0), (2.0, 0), (1.0, 1)]:
        monkeypatch.setattr(linalg, "EXACT", value)
        jit._imports_checksum.cache_clear()
        read = importlib.import_module("cached_user").read
        assert read() == value, "numba no longer names its cache files after __qualname__"
        assert sum(read.stats.cache_hits.values()) == n_hits
        del sys.modules["cached_user"]


def test_blas_can_be_called_by_address():
    x, n, factor, stride = np.ones(3), ctypes.c_int(3), ctypes.c_double(2), ctypes.c_int(1)
    scale = jit.blas_function("dscal", 4)
    scale(ctypes.byref(n), ctypes.byref(factor), x.ctypes.data, ctypes.byref(stride))
    assert_allclose(x, 2)
