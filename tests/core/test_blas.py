import pytest
import scipy.linalg  # noqa: F401  (so that its BLAS is among those set)
from threadpoolctl import threadpool_info, threadpool_limits

from streampca.core.blas import _libraries, one_blas_thread


def thread_counts():
    ours = {library.filepath for library in _libraries()}
    return {info["num_threads"] for info in threadpool_info() if info["filepath"] in ours}


def test_the_users_setting_returns_after_the_last_solve_even_if_it_fails():
    with threadpool_limits(2, "blas"):
        with pytest.raises(ZeroDivisionError), one_blas_thread:
            with one_blas_thread:
                assert thread_counts() == {1}
            assert thread_counts() == {1}
            raise ZeroDivisionError
        assert thread_counts() == {2}
