"""Saved states: those of format version 1, and those that hostile streams reach."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp

RULES = ["CRLS", "PSA", "Brockett"]
# Each file was saved by format version 1's code, in the middle of a segment. Its metadata holds
# its options, some rows, its outputs for them, and its outputs once it had learned them too.
CASES = ["gaps", "standardized", "float32", "widened", "empty"]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("rule", RULES)
def test_a_version_1_file_opens_whole(rule, case):
    model = sp.load(Path(__file__).parent / "format-1" / f"{rule}-{case}.npz")
    then = model.metadata
    assert type(model).__name__ == rule and then["options"].items() <= model.get_options().items()
    if case != "empty":
        assert_allclose(model.transform_many(then["rows"]), then["outputs"], rtol=1e-5, atol=1e-6)
    model.learn_many(then["rows"])
    # Missing cells, and CRLS's spare units, were learned by other rules then.
    tolerance = {"gaps": 0.15, "empty": 0.7 if rule == "CRLS" else 1e-4}.get(case, 1e-4)
    assert_allclose(model.transform_many(then["rows"]), then["later outputs"], atol=tolerance)


@pytest.mark.parametrize("options", [{}, {"standardize": True, "half_life": 5}, {"center": False}])
@pytest.mark.parametrize("rule", RULES)
def test_resuming_is_exact_on_hostile_streams(rule, options):
    rows = np.random.default_rng(0).normal(size=(90, 5))
    gappy = np.where(rows[::-1] > 0, np.nan, rows)
    for stream in (rows * 1e148, rows * 1e-160, rows * 0 + 3, rows * np.nan, gappy * 1e148, gappy):
        model = getattr(sp, rule)(2, **options)
        model.learn_many(stream[:45, :4])
        model.refresh()
        model.widen(5)
        for part in (stream[45:60], stream[60:], gappy):
            resumed = pickle.loads(pickle.dumps(model))
            for each in (model, resumed):
                each.learn_many(part)
            assert_array_equal(resumed.transform_many(rows), model.transform_many(rows))
            assert np.isfinite(model.transform_many(rows)).all()


@pytest.mark.parametrize("rule", RULES)
def test_every_array_of_a_record_is_checked(rule):
    model = getattr(sp, rule)(2, standardize=True)
    model.learn_many(np.where(np.eye(50, 5), np.nan, np.random.default_rng(0).normal(size=(50, 5))))
    record = model.to_record()
    parts = [record["state"], *(part for part in record["state"].values() if type(part) is dict)]
    arrays = [(p, name) for p in parts for name in p if isinstance(p[name], np.ndarray)]
    assert len(arrays) >= 9
    for part, name in arrays:
        good = part[name]
        for part[name] in (good[..., 1:], good * np.nan):
            with pytest.raises(ValueError, match=name):
                type(model).from_record(record)
        part[name] = good
