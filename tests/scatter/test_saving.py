"""Saved states: those of format version 1, their size, and those that hostile streams reach."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp

# Each file was saved by format version 1's code, in the middle of a block. Its metadata holds its
# options, nine rows, its outputs for them, and its outputs once it had learned them too.
FILES = sorted((Path(__file__).parent / "format-1").glob("*.npz"))
LABELS = np.arange(9) % 3


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_version_1_file_opens_whole(path):
    model = pickle.loads(pickle.dumps(sp.load(path)))
    then, tolerance = model.metadata, 1e-5 if model.dtype == "float32" else 1e-8
    assert then["options"].items() <= model.get_options().items()
    if "outputs" in then:
        assert_allclose(model.transform_many(then["rows"]), then["outputs"], atol=tolerance)
    model.learn_many(then["rows"], np.roll(LABELS, 1) if "few-rows" in path.stem else LABELS)
    assert_allclose(model.transform_many(then["rows"]), then["later outputs"], atol=tolerance)


def test_a_saved_sketch_goes_on_where_new_models_are_exact():
    model = sp.load(Path(__file__).parent / "format-1" / "PCA-sketch.npz")
    rows = np.random.default_rng(0).normal(size=(300, 520)) + model.mean_
    rows[:, 0] *= 300
    model.learn_many(rows)
    assert model.to_record()["state"]["scatter"]["rank"] == 18
    new = sp.PCA(2, whiten=True)
    new.learn_many(rows)
    for merged in pickle.loads(pickle.dumps(new)).merge(model), model.merge(new):
        assert abs(merged.components_[0, 0]) > 0.99 and merged.n_samples_seen_ == 731


@pytest.mark.parametrize(("n_rows", "most"), [(20, 110_000), (1500, 1_100_000)])
def test_a_file_holds_the_rows_or_one_triangle(n_rows, most):
    model = sp.PCA(2)
    model.learn_many(np.random.default_rng(0).normal(size=(n_rows, 500)))
    model.refresh()
    assert len(pickle.dumps(model)) < most


@pytest.mark.parametrize(
    ("model", "width"),
    [
        (sp.PCA(2), 5),
        (sp.PCA(2, half_life=50), 140),
        (sp.PCA(2, method="sketch", standardize=True), 30),
        (sp.PCA(2, window=300), 5),
        (sp.PCA(2), 20),
        (sp.LDA(half_life=5, steady=True), 5),
        (sp.RidgeDCA(2), 5),
    ],
    ids=repr,
)
def test_resuming_is_exact_on_hostile_streams(model, width):
    rows = np.random.default_rng(0).normal(size=(450, width))
    gappy, y = np.where(np.eye(450, width, -230), np.nan, rows), np.arange(450) % 3
    for stream in rows, rows * 1e148, rows * 1e-160, rows * 0 + 3, rows * np.nan, gappy:
        straight, resumed = (type(model)(**model.get_options()) for _ in range(2))
        for each in straight, resumed:
            each.learn_many(stream[:70, 1:], y[:70], weights=np.linspace(0, 3, 70))
            each.refresh()
            each.widen(width, "zero")
        for t in range(70, 450):
            if t % 95 == 70:
                resumed = pickle.loads(pickle.dumps(resumed))
            for each in straight, resumed:
                each.learn_one(stream[t], y[t])
            if t % 150 < 2:
                assert_array_equal(resumed.transform_one(rows[0]), straight.transform_one(rows[0]))
        assert_array_equal(resumed.transform_many(stream[:9]), straight.transform_many(stream[:9]))
        assert np.isfinite(straight.transform_many(stream[:9])).all()
