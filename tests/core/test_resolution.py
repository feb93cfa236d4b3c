"""A sensor's step is found in flags, counts and rounded readings, and nowhere else."""

import numpy as np
import pytest

from streampca.core.resolution import resolutions

RNG = np.random.default_rng(0)
NOISE, CHANCE = RNG.normal(size=1000), RNG.random(1000)
FLAG = 1.0 * (CHANCE < 0.03)
SLOW = np.round(20 + np.sin(np.arange(1000) / 30), 1)
COLUMNS = {
    "flag": (FLAG, 1),
    "negative flag": (-FLAG, 1),
    "centred flag": (FLAG - FLAG.mean(), 1),
    "count": (RNG.poisson(0.5, 1000), 1),
    "rounded": (np.round(NOISE) / 4, 0.25),
    "through float32": (SLOW.astype(np.float32), 0.1),
    "with gaps": (np.where(CHANCE < 0.3, np.nan, SLOW), 0.1),
    "with spikes": (SLOW + FLAG * 50 * NOISE, 0.1),
    "with a code": (np.where(FLAG, -999, SLOW), 0.1),
    "continuous": (NOISE, 0),
    "constant": (0 * NOISE, 0),
    "constant with spikes": (FLAG * NOISE, 0),
    "constant with a code": (np.where(FLAG, -9999, 7), 0),
}


@pytest.mark.parametrize(("column", "step"), COLUMNS.values(), ids=COLUMNS)
def test_resolution(column, step):
    assert resolutions(column[:, None])[0] == pytest.approx(step, rel=1e-3)
