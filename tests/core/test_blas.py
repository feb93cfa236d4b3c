from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (so that its BLAS is among those set)
from threadpoolctl import threadpool_limits

import streampca as sp
from streampca.core.blas import _controller, one_blas_thread


def thread_counts():
    return {library.num_threads for library in _controller().lib_controllers}


def fit(seed):
    model = sp.PCA(2)
    model.learn_many(np.random.default_rng(seed).normal(size=(3000, 20)))
    return model.components_


def counts_under_a_limit():
    with threadpool_limits(1, "blas"):
        return thread_counts()


@pytest.fixture
def two_threads():
    """As a process starts: with several threads, and no Python thread in control of them."""
    before = max(thread_counts())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, 2, "blas")
    assert thread_counts() == {2}
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, before, "blas")


def test_the_users_setting_returns_after_the_last_solve_even_if_it_fails(two_threads):
    with pytest.raises(ZeroDivisionError), one_blas_thread():
        with one_blas_thread():
            assert thread_counts() == {1}
        assert thread_counts() == {1}
        raise ZeroDivisionError
    assert thread_counts() == {2}


def test_fits_in_any_thread_leave_the_setting_and_its_control_alone(two_threads):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fit, range(9)))
        assert thread_counts() == {2}
        assert counts_under_a_limit() == {1}
        fit(0)
        assert pool.submit(counts_under_a_limit).result() == {1}
    assert thread_counts() == {2}
