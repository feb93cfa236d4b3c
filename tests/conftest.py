import os
import signal

# Small solves gain nothing from BLAS threads, and test workers would fight over the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.measures import reference_path

# A shell starts its background jobs with Ctrl-C ignored, and several tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],  # a first call compiles
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """Gives the path of a reference data file by name, or skips the test where it is absent."""

    def find(name):
        if not (path := reference_path(name)).exists():
            pytest.skip(f"{name} is absent: set STREAMPCA_DATA to the reference data folder")
        return path

    return find


@pytest.fixture(autouse=True)
def _reseed(request):
    """A module's generator starts afresh, or a test's data would depend on the tests before it."""
    if rng := getattr(request.module, "RNG", None):
        rng.bit_generator.state = type(rng.bit_generator)(0).state
