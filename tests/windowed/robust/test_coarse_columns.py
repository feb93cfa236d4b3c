"""Flags, counts and coarse columns are no outliers, in RobustPCA or in RobustTracker."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

import streampca as sp

pytestmark = pytest.mark.parametrize("kind", [sp.RobustPCA, sp.RobustTracker])
# The tracker's variances rest on its latest 200 rows or so, and err as much on continuous columns.
WHITE = {sp.RobustPCA: 0.1, sp.RobustTracker: 0.4}
RNG, N = np.random.default_rng(0), 500
FACTORS = RNG.normal(size=(N, 3))
SENSORS = FACTORS @ RNG.normal(size=(3, 300)) + 0.1 * RNG.normal(size=(N, 300))
FLAG = RNG.random(N) < 0.2
COLUMNS = {
    "flag": FLAG,
    "rare flag": RNG.random(N) < 0.03,
    "standardised flag": (FLAG - 0.2) / 0.4,
    "large flag": 100 * FLAG,
    "shifts": np.arange(N) // 40 % 4 == 0,
    "count": RNG.poisson(0.3, N),
    "coarse": 5 * np.round(FACTORS[:, 0] / 2),
    "one-hot": np.eye(4)[RNG.integers(4, size=N)],
    "many flags": RNG.random((N, 8)) < 0.2,
}


def learned(kind, rows, k):
    model = kind(k, whiten=True)
    model.learn_many(rows)
    return model


@pytest.mark.parametrize("k", [8, 9, 10])
@pytest.mark.parametrize("scaled", [True, False])
def test_the_sex_of_a_diabetes_patient_is_no_outlier(kind, k, scaled):
    rows = load_diabetes(scaled=scaled).data
    model = learned(kind, rows, k)
    mask = model.outlier_mask_many(rows)
    assert not mask[:, 1].any() and mask.any(axis=1).mean() < 0.1
    assert_allclose(model.transform_many(rows).var(axis=0), 1, atol=WHITE[kind])


@pytest.mark.parametrize(("width", "k"), [(10, 3), (10, 4), (300, 3)])
@pytest.mark.parametrize("name", COLUMNS)
def test_its_values_pass_and_a_spike_in_it_does_not(kind, name, width, k):
    rows = np.c_[SENSORS[:, :width], COLUMNS[name]]
    model = learned(kind, rows, k)
    assert model.outlier_mask_many(rows)[:, width:].mean() < 0.005
    assert_allclose(model.transform_many(rows).var(axis=0), 1, atol=WHITE[kind])
    rows[0, -1] += 30 * np.ptp(rows[:, -1])
    if k == 3:  # with a component to itself, a column has nothing to be checked against
        assert model.outlier_mask_one(rows[0])[-1]


@pytest.mark.parametrize("seed", range(4))
def test_a_table_of_nothing_but_flags(kind, seed):
    rows = np.random.default_rng(seed).random((N, 12)) < 0.3
    model = learned(kind, rows, 3)
    assert not model.outlier_mask_many(rows).any()
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(rows.T))[:-4:-1], 0.35)


def test_a_table_of_ratings(kind):
    rows = np.clip(np.round(3 + SENSORS[:, :10] / 2), 1, 5)
    assert learned(kind, rows, 3).outlier_mask_many(rows).mean() < 0.001


def test_a_fault_code_in_a_coarse_column_is_still_an_outlier(kind):
    is_fault = np.arange(N) % 25 == 3
    rows = np.c_[SENSORS[:, :10], np.where(is_fault, -999, 20 + COLUMNS["coarse"] / 50)]
    assert (learned(kind, rows, 3).outlier_mask_many(rows)[:, -1] == is_fault).all()
