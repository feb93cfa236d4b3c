"""What PCA, CRLS, PSA and Brockett all get right, against batch PCA or the known truth."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA as BatchPCA

from benchmarks.measures import sine, spiked
from streampca.tracking.learning import AGE

X, AXES = spiked(20_000, 32, np.sqrt([16, 8, 4, 2]), noise=0.5)


def learned(pca, rows, k=4, **options):
    model = pca(k, **options)
    model.learn_many(rows)
    return model


def assert_orthonormal(model, tolerance=1e-10):
    components = model.components_.astype(float)
    assert_allclose(components @ components.T, np.eye(len(components)), atol=tolerance)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_variances_and_whitening(pca, dtype):
    model, batch = learned(pca, X, whiten=True, dtype=dtype), BatchPCA(4).fit(X)
    assert_allclose(model.explained_variance_, batch.explained_variance_, rtol=0.01)
    assert_allclose(model.explained_variance_ratio_, batch.explained_variance_ratio_, rtol=0.01)
    assert_allclose(model.mean_, batch.mean_, atol=1e-12)
    assert (np.abs((model.components_ * AXES).sum(axis=1)) > 0.999).all()
    assert_allclose(np.cov(model.transform_many(X).T), np.eye(4), atol=0.03)


@pytest.mark.parametrize("whiten", [False, True, "zca"])
@pytest.mark.parametrize("standardize", [False, True])
def test_reconstruction_and_distances(pca, whiten, standardize):
    model, rows = learned(pca, X[:2000], whiten=whiten, standardize=standardize), X[-5:]
    standard = (rows - model.mean_) / model.scale_
    scores = standard @ model.components_.T
    inside = scores @ model.components_
    expected = inside * model.scale_ + model.mean_
    assert_allclose(model.inverse_transform_many(model.transform_many(rows)), expected)
    assert_allclose(model.inverse_transform_one(model.transform_one(rows[0])), expected[0])
    assert_allclose(model.spe_many(rows), ((standard - inside) ** 2).sum(axis=1))
    assert_allclose(model.t2_many(rows), (scores**2 / model.explained_variance_).sum(axis=1))
    assert model.t2_one(rows[0]) == pytest.approx(model.t2_many(rows)[0])
    assert model.spe_one(rows[0]) == pytest.approx(model.spe_many(rows)[0])
    if whiten == "zca":
        white = scores / np.sqrt(model.explained_variance_) @ model.components_
        assert_allclose(model.transform_many(rows), white)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_scale_and_offset_do_not_matter(pca, factor, offset, dtype):
    moved = learned(pca, X[:3000] * factor + offset, dtype=dtype)
    assert sine(moved.components_, learned(pca, X[:3000]).components_) < 1e-4


@pytest.mark.parametrize("standardize", [False, True])
def test_a_stream_that_starts_with_identical_rows(pca, standardize):
    rows = np.vstack([np.tile(X.mean(axis=0), (5000, 1)), X])
    model = learned(pca, rows, standardize=standardize)
    batch = BatchPCA(4).fit(rows / model.scale_)
    assert sine(model.components_, batch.components_) < 0.02
    assert_allclose(model.explained_variance_, batch.explained_variance_, rtol=0.05)


@pytest.mark.parametrize("center", [True, False])
def test_standardizing_follows_scales_that_change(pca, center):
    rows = X[:3000].copy()
    rows[1000:] *= 1e3
    model, single = (pca(4, standardize=True, center=center) for _ in range(2))
    model.learn_many(rows)
    for part in np.array_split(rows, 700):
        single.learn_many(part)
    standard = rows / rows.std(axis=0) - center * (rows / rows.std(axis=0)).mean(axis=0)
    energies = np.linalg.eigvalsh(standard.T @ standard / len(rows))
    assert_allclose(model.explained_variance_, energies[:-5:-1], rtol=0.1)
    assert_allclose(single.explained_variance_, model.explained_variance_, rtol=1e-9)


def test_components_stay_orthonormal_just_after_a_spike(pca):
    for n_rows in range(10, 70):
        rows = X[n_rows : 2 * n_rows + 40, :6].copy()
        rows[n_rows, 2] = 1e12
        components = learned(pca, rows, k=3, half_life=100).components_
        kept = components[components.any(axis=1)]
        assert_allclose(kept @ kept.T, np.eye(len(kept)), atol=1e-9)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_lower_rank_than_components(pca, dtype):
    rows, axes = spiked(3000, 12, [5, 2], noise=0)
    model = learned(pca, rows, k=5, whiten=True, dtype=dtype)
    assert sine(model.components_[:2], axes) < 1e-5
    assert_allclose(model.explained_variance_[:2], BatchPCA(2).fit(rows).explained_variance_, 0.01)
    assert not model.transform_many(X[:9, :12])[:, 2:].any()


def test_more_components_than_features(pca):
    model = learned(pca, X[:500, :3], k=5)
    assert_allclose(model.inverse_transform_many(model.transform_many(X[:9, :3])), X[:9, :3])
    assert model.components_.shape == (5, 3) and not model.components_[3:].any()


@pytest.mark.parametrize("seed", range(3))
def test_a_fifth_of_the_cells_missing(pca, seed):
    rows, axes = spiked(5000, 100, np.linspace(10, 5, 5), noise=0.05, seed=seed)
    gappy = np.where(np.random.default_rng(seed).random(rows.shape) < 0.2, np.nan, rows)
    model = learned(pca, gappy, k=5)
    assert sine(model.components_, axes) < 0.005
    assert_allclose(model.explained_variance_, BatchPCA(5).fit(rows).explained_variance_, 0.05)
    assert_allclose(model.transform_many(gappy[:50]), model.transform_many(rows[:50]), atol=0.2)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("n_frozen", [0, 300_000])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_forgetting_follows_a_jump(pca, n_frozen, noise, dtype):
    rng = np.random.default_rng(0)
    axes = np.eye(16) if noise == 0 else np.linalg.qr(rng.normal(size=(16, 16)))[0]
    old, new = (
        rng.normal(size=(2000, 3)) * [5, 4, 3] @ part + noise * rng.normal(size=(2000, 16))
        for part in (axes[:3], axes[3:6])
    )
    model = learned(pca, old, k=3, half_life=200, dtype=dtype)
    model.learn_many(np.broadcast_to(old[-1], (n_frozen, 16)))
    assert np.isfinite(model.transform_many(new)).all()
    model.learn_many(new)
    assert sine(model.components_, axes[3:6]) < 0.05
    assert_orthonormal(model, 1e-6)


def test_heavy_tails(pca):
    rows = X / np.sqrt(np.random.default_rng(0).chisquare(2.5, (len(X), 1)))
    model, batch = learned(pca, rows), BatchPCA(4).fit(rows)
    assert_orthonormal(model)
    assert model.transform_many(rows).var(axis=0).sum() > 0.95 * batch.explained_variance_.sum()


def test_variances_spread_over_twelve_orders(pca):
    rows, axes = spiked(5000, 10, [1e6, 1e4, 1e2, 1], noise=0.01)
    model = learned(pca, rows)
    assert (np.abs((model.components_ * axes).sum(axis=1)) > 0.999).all()
    assert_allclose(
        model.explained_variance_,
        BatchPCA(4, svd_solver="full").fit(rows).explained_variance_,
        0.01,
    )


def test_tied_variances(pca):
    rows, axes = spiked(20_000, 16, [3, 3, 3, 3], noise=0.1)
    model = learned(pca, rows)
    assert sine(model.components_, axes) < 0.005
    assert_orthonormal(model)


def test_a_first_batch_smaller_than_k_and_a_last_of_one_row(pca):
    model = learned(pca, X[:2])
    assert_allclose(model.explained_variance_, [X[:2].var(axis=0, ddof=1).sum(), 0, 0, 0])
    model.learn_many(X[2:-1])
    model.learn_many(X[-1:])
    assert_allclose(model.explained_variance_, BatchPCA(4).fit(X).explained_variance_, rtol=0.01)


def test_a_hundred_uint8_batches(pca):
    rows = (spiked(1_000_000, 9, [40, 20], noise=3)[0] + 128).clip(0, 255).astype("uint8")
    model = pca(2)
    for batch in np.split(rows, 100):
        model.learn_many(batch)
    assert model.n_samples_seen_ == len(rows)
    assert_allclose(model.mean_, rows.mean(axis=0))
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(rows.T))[:-3:-1], 1e-3)


def test_counts_beyond_32_bits(pca):
    model = learned(pca, X)
    expected = model.explained_variance_
    if hasattr(model, "merge"):
        for _ in range(18):
            model.merge(pickle.loads(pickle.dumps(model)))
    else:  # no test can wait for five billion rows, so the state is aged by hand
        model._end_segment()
        model._fade(2.0**18)
        model._n_rows = model._state.counts[AGE] = len(X) * 2**18
        model._begin_segment()
    model.learn_one(X[0])
    model.learn_many(X[1:])
    assert model.n_samples_seen_ == len(X) * (2**18 + 1) > 2**32
    assert_allclose(model.explained_variance_, expected, rtol=1e-3)
    assert sine(model.components_, AXES) < 0.03


def test_more_features_than_rows(pca):
    rows = spiked(12, 700, [9, 7, 5], noise=1)[0]
    model = learned(pca, rows, k=20)
    assert 0.95 < model.explained_variance_ratio_.sum() <= 1 + 1e-12
    assert_allclose(model.inverse_transform_many(model.transform_many(rows)), rows, atol=1e-6)
    assert np.count_nonzero(model.explained_variance_) == 11


def test_an_uncentred_stream_with_a_large_mean(pca):
    rows = X + 1e4
    model = learned(pca, rows, center=False)
    energies, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    assert not model.mean_.any()
    assert_allclose(model.explained_variance_, energies[:-5:-1], rtol=0.02)
    assert sine(model.components_, axes[:, -4:].T) < 0.03


@pytest.mark.parametrize("constant", [0, 0.1, 1e9 + 0.1])
def test_a_constant_column_under_standardize(pca, constant):
    rows = np.column_stack([X * np.geomspace(1e-3, 1e3, 32), np.full(len(X), constant)])
    model = learned(pca, rows, standardize=True)
    batch = BatchPCA(4).fit(X / X.std(axis=0))
    assert_allclose(model.scale_, [*rows[:, :-1].std(axis=0), 1])
    assert_allclose(model.explained_variance_, batch.explained_variance_, rtol=0.02)
    assert_allclose(model.components_[:, -1], 0, atol=1e-12)


def test_a_gigabyte_memmap(pca, tmp_path):
    # Mostly a hole in the file system, so the test writes 4 MB and reads 1 GB.
    rows = np.memmap(tmp_path / "rows", "float32", "w+", shape=(2**18, 1024))
    rows[-1000:], axes = spiked(1000, 1024, [90, 70], noise=0.01)
    model = learned(pca, np.zeros((1, 1024)), k=2)
    tracemalloc.start()
    model.learn_many(rows)
    components = model.components_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert sine(components, axes) < 0.1
