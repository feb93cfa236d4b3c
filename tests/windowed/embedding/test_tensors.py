"""The models whose samples are matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp
from benchmarks.measures import sine

TENSOR_MODELS = [sp.CSA, sp.DATER, sp.TensorMFA]
RNG = np.random.default_rng(0)
LEFT, RIGHT = RNG.normal(size=(3, 7)), RNG.normal(size=(2, 5))
LABELS = np.arange(120) % 4
CORES = 2 * RNG.normal(size=(4, 3, 2))[LABELS] + RNG.normal(size=(120, 3, 2))
EXACT = LEFT.T @ CORES @ RIGHT + 10
NOISY = EXACT + RNG.normal(size=EXACT.shape)


def fitted(model, X, y=LABELS):
    model.learn_many(X, y)
    return model


def test_csa_recovers_both_subspaces_and_rebuilds_the_samples():
    model = fitted(sp.CSA((3, 2)), EXACT)
    left, right = model.mode_components_
    assert sine(left, LEFT) < 1e-9 and sine(right, RIGHT) < 1e-9
    assert_allclose(model.components_ @ model.components_.T, np.eye(6), atol=1e-12)
    assert_allclose(model.inverse_transform_many(model.transform_many(EXACT)), EXACT)
    assert_allclose(model.inverse_transform_one(model.transform_one(EXACT[0])), EXACT[0])


def test_each_of_csas_modes_is_the_pca_of_the_other_modes_outputs():
    left, right = fitted(sp.CSA((2, 1)), NOISY).mode_components_
    outputs = (NOISY - NOISY.mean(axis=0)) @ right[0]
    assert sine(left, np.linalg.svd(outputs)[2][:2]) < 1e-4


@pytest.mark.parametrize("kind", TENSOR_MODELS)
def test_matrices_lists_and_flat_rows_are_the_same_samples(kind):
    flat = NOISY.reshape(120, -1)
    model = fitted(kind((3, 2)), NOISY)
    expected = model.transform_many(NOISY)
    left, right = model.mode_components_
    assert_allclose((left @ (NOISY - NOISY.mean(axis=0)) @ right.T).reshape(120, 6), expected)
    assert_allclose((flat - model.mean_) @ model.components_.T, expected)
    one_by_one = kind((3, 2))
    for sample, label in zip(NOISY, LABELS, strict=True):
        one_by_one.learn_one(sample, label)
    for other in (
        one_by_one,
        fitted(kind((3, 2), shape=(7, 5)), flat),
        fitted(kind((3, 2)), NOISY.tolist()),
        fitted(kind((3, 2)), np.asfortranarray(NOISY)),
    ):
        assert_array_equal(other.transform_many(flat), expected)
        assert_allclose(other.transform_one(NOISY[3].tolist()), expected[3])


@pytest.mark.parametrize(
    ("tensor", "graph"), [(sp.CSA, "pca"), (sp.DATER, "lda"), (sp.TensorMFA, "mfa")]
)
def test_one_column_gives_the_linear_form(tensor, graph):
    X = NOISY.reshape(120, -1)
    linear = fitted(sp.GraphEmbedding(3, graph=graph), X)
    assert sine(fitted(tensor(3), X).components_, linear.components_) < 1e-9


def test_outputs_beyond_the_samples_size_are_zero():
    outputs = fitted(sp.CSA((8, 6)), NOISY).transform_one(NOISY[0]).reshape(8, 6)
    assert outputs[:7, :5].all() and not outputs[7].any() and not outputs[:, 5].any()


def test_none_and_masks_are_missing_cells():
    model = fitted(sp.CSA(), NOISY)
    masked = np.ma.masked_greater(NOISY[0], 12)
    expected = model.transform_one(masked.filled(np.nan))
    for sample in (masked, masked.tolist()):
        assert_array_equal(model.transform_one(sample), expected)
        assert_array_equal(model.transform_many([sample])[0], expected)


@pytest.mark.parametrize("kind", TENSOR_MODELS)
def test_a_bad_sample_changes_nothing(kind, tmp_path):
    model = kind()
    with pytest.raises(ValueError, match="row 0, column 0"):
        model.learn_one(np.full((2, 2), np.inf), 0)
    fitted(model, NOISY).save(tmp_path / "model.npz")
    model = sp.load(tmp_path / "model.npz")
    assert model.n_components == (2, 2)
    with pytest.raises(ValueError, match=r"row 1 has shape \(5, 7\)"):
        model.learn_many([NOISY[0], NOISY[1].T], [0, 1])
    with pytest.raises(ValueError, match="ragged"):
        model.learn_one([[0] * 5] * 6 + [[0] * 4], 0)
    with pytest.raises(TypeError, match="row 0, column 34"):
        model.learn_one([[0] * 5] * 6 + [[0, 0, 0, 0, "Bad"]], 0)
    with pytest.raises(ValueError, match=r"shape \(7, 5\) have 35"):
        model.widen(36)
    assert model.n_samples_seen_ == 120
    with pytest.raises(ValueError, match=r"shape \(7, 5\) have 35"):
        kind(shape=(7, 5)).learn_one(np.zeros(34), 0)


def test_a_first_sample_that_is_refused_sets_no_shape():
    model = sp.CSA(2)
    with pytest.raises(ValueError, match="row 0, column 0"):
        model.learn_one(np.full((2, 2), np.inf))
    model.learn_one(np.ones(4))
    assert [mode.shape for mode in model.mode_components_] == [(2, 4), (1, 1)]
