"""Simulated plants for the monitor's tests."""

import numpy as np
from scipy.signal import lfilter


def plant(n_rows, seed=0):
    """Eight sensors of variance about 1, driven by two loads."""
    rng = np.random.default_rng(seed)
    loads = lfilter([0.8], [1, -0.6], rng.standard_normal((n_rows, 2)), axis=0)
    angles = np.arange(8) * np.pi / 8
    return loads @ [np.cos(angles), np.sin(angles)] + 0.2 * rng.standard_normal((n_rows, 8))


def stopping(n_rows, seed=0, ramp=1):
    """That plant near 50, stopped for the last 120 rows of every 300; and when it runs."""
    runs = np.arange(n_rows) % 300 < 180
    share = 1 - np.convolve(~runs, np.ones(ramp) / ramp)[:n_rows, None]
    stopped = 5 + 0.05 * np.random.default_rng(seed + 1).standard_normal((n_rows, 8))
    stopped[:, 0] = 0
    return share * (50 + plant(n_rows, seed)) + (1 - share) * stopped, runs
