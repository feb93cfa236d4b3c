import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA as BatchPCA

import streampca as sp
from benchmarks.measures import gaps, photograph_windows, sine, spiked

PHOTOGRAPHS = ["camera", "astronaut", "brick", "grass", "gravel", "coffee", "chelsea", "rocket"]
RULES = [sp.CRLS, sp.PSA, sp.Brockett]


def components(model, rows):
    model.learn_many(rows)
    return model.components_


@pytest.mark.parametrize("name", PHOTOGRAPHS)
def test_one_pass_over_a_photograph(name):
    windows = photograph_windows(name)
    for dtype in ("float64", "float32"):
        cascade = gaps(components(sp.CRLS(16, dtype=dtype), windows), windows)
        assert cascade.mean() <= 0.15 and cascade.max() <= 0.5
        assert gaps(components(sp.PSA(16, dtype=dtype), windows), windows).max() <= 0.2


@pytest.mark.parametrize("verb", ["learn_many", "learn_staged"])
@pytest.mark.parametrize("k", [48, 64])
def test_minor_components(verb, k):
    windows, model = photograph_windows("camera"), sp.CRLS(k)
    getattr(model, verb)(windows)
    assert gaps(model.components_[:48], windows).max() <= 0.5
    assert_allclose(model.components_ @ model.components_.T, np.eye(k), atol=1e-12)


def test_components_carry_over_to_another_photograph():
    camera, astronaut = photograph_windows("camera"), photograph_windows("astronaut")
    ours, exact = components(sp.CRLS(16), camera), BatchPCA(16).fit(camera).components_
    assert (gaps(ours, astronaut) - gaps(exact, astronaut)).max() <= 0.5


def test_brockett_finds_the_first_axes_of_a_photograph():
    windows = photograph_windows("camera", stride=4)
    exact = BatchPCA(3).fit(windows).components_
    for k in (3, 8, 16):
        assert (np.abs((components(sp.Brockett(k), windows)[:3] * exact).sum(axis=1)) > 0.99).all()


def test_brockett_orders_without_an_eigensolver(monkeypatch):
    rows, axes = spiked(20_000, 32, np.sqrt([16, 8, 4, 2]), noise=0.5)
    monkeypatch.delattr(np.linalg, "eigh")
    model = sp.Brockett(4)
    model.learn_many(rows)
    model.refresh()
    unsorted = (model._turns @ model._state.weights[:, :32])[:4]
    assert (np.abs((unsorted * axes).sum(axis=1)) > 0.999).all()


@pytest.mark.parametrize("rule", RULES)
def test_restarting_keeps_the_solution_and_frees_the_rates(rule):
    (old, _), (new, axes) = (spiked(n, 20, [5, 4, 3], 0.1, seed=n) for n in (30_000, 2000))
    stubborn, restarted = rule(3), rule(3)
    stubborn.learn_many(old)
    before, variances = components(restarted, old), restarted.explained_variance_
    restarted.restart_rates()
    assert_allclose(restarted.components_, before, atol=1e-9)
    assert_allclose(restarted.explained_variance_, variances)
    assert (
        sine(components(restarted, new), axes) < 0.01 < 0.5 < sine(components(stubborn, new), axes)
    )
    assert_allclose(restarted.explained_variance_, [25, 16, 9], rtol=0.15)
    assert restarted.n_samples_seen_ == 32_000


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("rule", RULES)
def test_forgetting_follows_a_jump_of_unequal_components(rule, seed):
    rows, axes = spiked(4000, 64, np.tile(np.geomspace(10, 1, 8), 2), noise=0, seed=seed)
    noise = 0.05 * np.random.default_rng(1).normal(size=rows.shape)
    jumping = np.vstack([rows[:2000] @ axes[:8].T @ axes[:8], rows[2000:] @ axes[8:].T @ axes[8:]])
    assert sine(components(rule(8, half_life=200), jumping + noise), axes[8:]) < 0.05


@pytest.mark.parametrize("rule", RULES)
def test_the_state_grows_as_d_times_k(rule):
    model = rule(4)
    model.learn_many(np.random.default_rng(0).normal(size=(40, 20_000)))
    assert len(pickle.dumps(model)) < 8 * 20_000 * 4 * 4


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
def test_staged_learning_of_a_memmap_with_gaps(options, tmp_path):
    rows, _ = spiked(3000, 30, [9, 6, 4], noise=0.1)
    gappy = np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)
    np.save(tmp_path / "rows.npy", gappy)
    model, exact = sp.CRLS(3, **options), sp.PCA(3, **options)
    model.learn_staged(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    assert sine(model.components_, components(exact, rows)) < 0.05
    assert_allclose(model.explained_variance_, exact.explained_variance_, rtol=0.02)
    assert model.n_samples_seen_ == 3000


def test_staged_and_online_learning_go_on_from_each_other():
    rows, axes = spiked(3000, 12, [5, 3], noise=0.1)
    rows[1000:] += 8 * axes[0]
    model = sp.CRLS(2)
    model.learn_many(rows[:1000])
    model.learn_staged(rows[1000:2000])
    model.learn_many(rows[2000:])
    assert sine(model.components_, axes) < 0.01
    assert_allclose(model.explained_variance_, BatchPCA(2).fit(rows).explained_variance_, rtol=0.01)


def test_staged_learning_of_low_rank_rows():
    rows, axes = spiked(500, 6, [5, 3], noise=0)
    model = sp.CRLS(5)
    model.learn_staged(rows)
    assert sine(model.components_[:2], axes) < 1e-7 and not model.components_[2:].any()


@pytest.mark.parametrize("options", [{}, {"center": False}, {"standardize": True}])
def test_float32_rows_teach_what_their_float64_copies_do(options):
    """Every rule gets its rows prepared in float64, so one stands for all."""
    rows = (spiked(600, 9, [5, 3], noise=0.1)[0] + 50).astype("float32")
    rows[300::7, 2] = np.nan
    single, double = (sp.PSA(2, dtype="float32", **options) for _ in range(2))
    expected = components(double, rows.astype(float))
    assert_allclose(components(single, np.asfortranarray(rows)), expected, atol=1e-6)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_wide_rows_teach_the_same_in_blocks_as_singly(noise):
    rows, axes = spiked(700, 515, [9, 8, 6, 5, 3], noise)
    whole, single = sp.CRLS(5), sp.CRLS(5)
    for row in rows:
        single.learn_many(row[None])
    assert_allclose(components(whole, rows), single.components_, atol=1e-9)
    assert_allclose(whole.explained_variance_, single.explained_variance_, rtol=1e-9)
    assert sine(whole.components_, axes) < 0.05


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("share_missing", [0, 0.1])
@pytest.mark.parametrize(
    "options",
    [
        {"half_life": 20},
        {"half_life": 40, "whiten": True, "center": False},
        {"half_life": 20, "standardize": True, "steady": True},
    ],
)
def test_a_stale_read_solves_as_a_full_solve_does(rule, options, share_missing):
    rows = spiked(150, 7, [5, 3], noise=0.1)[0]
    rows[np.random.default_rng(0).random(rows.shape) < share_missing] = np.nan
    stepped, solved = rule(3, **options), rule(3, max_stale=0, **options)
    for row in rows:  # so few are remembered that every read is stale
        stepped.learn_one(row), solved.learn_one(row)
        assert_allclose(stepped.transform_one(row), solved.transform_one(row), atol=1e-8)
    assert_allclose(stepped.explained_variance_ratio_, solved.explained_variance_ratio_)
