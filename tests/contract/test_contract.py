"""The nine points of docs/contract.md, for every exported model."""

import copy
import doctest
import pickle
import random
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp
from streampca.core.jit import DISPATCHERS
from streampca.windowed.embedding.base import Embedding
from tests.contract.subjects import (
    PROBES,
    WIDTH,
    accepts,
    assert_same_up_to_rotation,
    assert_same_up_to_sign,
    fitted,
    learn_each,
    learn_many,
    learn_one,
    make,
    read,
    read_current,
    read_one,
    size,
    stream,
)

X, Y = stream()
MORE = stream(60, seed=2)


class TestNoMinimumBatch:
    def test_reads_before_the_first_row_raise(self, transformer):
        model = make(transformer)
        for attempt in (read, lambda m: read_one(m, X[0]), lambda m: m.n_features_in_):
            with pytest.raises(sp.NotFittedError):
                attempt(model)

    def test_outputs_have_full_width_from_the_first_row(self, name):
        model, width = make(name), len(read_one(fitted(name), X[0]))
        assert learn_one(model, X[0]) is None
        assert_array_equal(read_one(model, X[1]), np.zeros(width))
        for t in range(1, 12):
            learn_one(model, X[t], Y[t])
            outputs = read_one(model, X[t + 1])
            assert outputs.shape == (width,) and np.isfinite(outputs).all()
        assert (model.n_samples_seen_, model.n_features_in_) == (12, WIDTH)

    def test_an_empty_batch_changes_nothing(self, name):
        model = make(name)
        learn_many(model, np.empty((0, 3)), [])
        assert learn_many(model, X, Y) is None
        learn_many(model, np.empty((0, WIDTH)), [])
        assert_array_equal(read(model), read(fitted(name)))

    def test_one_feature_is_enough(self, name):
        model = make(name, **({"dimensions": None} if name == "GPCA" else {}))
        learn_many(model, X[:, :1], Y)
        assert np.isfinite(read(model, PROBES[:, :1])).all()


class TestChunking:
    @pytest.mark.parametrize("name", sp.MODELS)
    @settings(max_examples=4)
    @given(cuts=st.lists(st.integers(0, len(X)), min_size=1, max_size=5), gappy=st.booleans())
    def test_any_split_gives_the_same_model(self, name, cuts, gappy):
        rows = np.where(gappy & (np.random.default_rng(0).random(X.shape) < 0.05), np.nan, X)
        options = {"half_life": 300} if gappy and accepts(name, "half_life") else {}
        whole, pieces = make(name, **options), make(name, **options)
        learn_many(whole, rows, Y)
        for number, part in enumerate(np.split(np.arange(len(X)), sorted(cuts))):
            (learn_many if number % 2 else learn_each)(pieces, rows[part], Y[part])
        assert_same_up_to_sign(read_current(pieces), read_current(whole))

    def test_one_row_and_many_are_read_alike(self, name):
        model, probes = fitted(name), PROBES.copy()
        probes[0, 1] = np.nan
        each = np.array([read_one(model, x) for x in probes])
        assert_allclose(each, read(model, probes), rtol=1e-7, atol=1e-9)


class TestReads:
    def test_reading_does_not_change_what_is_learned(self, name):
        watched, alone = make(name), make(name)
        learn_each(alone, X, Y)
        for t, (x, label) in enumerate(zip(X, Y, strict=True)):
            learn_one(watched, x, label)
            if t % 7 == 0:
                read_one(watched, x)
        ours, theirs = read_current(watched, X), read_current(alone, X)
        if name == "GPCA":  # its subspaces are numbered as they are found
            ours, theirs = (each[:, each[0].argsort()] for each in (ours, theirs))
        if name in ("RobustPCA", "GPCA"):  # a refit starts from the last, and stops short
            assert_same_up_to_sign(ours, theirs, 2e-3)
        elif isinstance(alone, Embedding):  # a refit is rotated onto the last
            assert_same_up_to_rotation(ours, theirs)
        else:
            assert_same_up_to_sign(ours, theirs, 1e-5 if name == "FactorAnalysis" else 1e-12)

    def test_a_solution_is_served_until_it_is_stale(self, transformer):
        model = fitted(transformer, 100, max_stale=0.1)
        before = read(model)
        learn_each(model, X[100:110], Y[100:110])
        assert_array_equal(read(model), before)
        learn_each(model, X[110:113], Y[110:113])
        assert not np.array_equal(read(model), before)

    @pytest.mark.parametrize("way", ["learn_many", "refresh", "max_stale"])
    def test_ways_to_be_current(self, transformer, way):
        model = fitted(transformer, 100, max_stale=0 if way == "max_stale" else 0.5)
        before = read(model)
        (learn_many if way == "learn_many" else learn_each)(model, X[100:101], Y[100:101])
        after = read_current(model) if way == "refresh" else read(model)
        assert not np.array_equal(after, before)

    def test_attributes_are_the_users_own_copies(self, name):
        model = fitted(name)
        before = read(model)
        for attribute in dir(model):
            if attribute.endswith("_") and not attribute.startswith("_"):
                value = getattr(model, attribute, None)
                for array in value if isinstance(value, list | tuple) else [value]:
                    if isinstance(array, np.ndarray) and array.flags.writeable:
                        array[...] = 0
        assert_array_equal(read(model), before)

    @pytest.mark.parametrize("past", ["missing", "zero"])
    def test_a_new_feature_is_taken_in_at_once(self, name, past):
        model = make(name)
        learn_each(model, X[:100, :-1], Y[:100])
        read(model, PROBES[:, :-1])
        model.widen(WIDTH, past)
        assert model.n_features_in_ == WIDTH and np.isfinite(read(model)).all()
        learn_many(model, *stream(400, seed=3))
        moved = PROBES + np.eye(WIDTH)[-1]
        assert np.isfinite(read(model)).all()
        assert not np.allclose(read(model, moved), read(model))


class TestSteadyOutputs:
    def test_outputs_do_not_flip(self, transformer):
        model = fitted(transformer, 120, max_stale=0)
        before = read(model, X)
        for start in range(120, 200, 4):
            learn_each(model, X[start : start + 4], Y[start : start + 4])
            after = read(model, X)
            shared = slice(start + 4 - 120, start)  # the rows that both solutions remember
            assert ((before * after)[shared].sum(axis=0) >= 0).all()
            before = after

    @pytest.mark.parametrize("name", ["PCA", "CRLS", "PSA", "Brockett", "RobustPCA"])
    def test_the_pca_family_is_orthonormal_and_ordered(self, name):
        model = fitted(name, n_components=3)
        assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-12)
        assert (np.diff(model.explained_variance_) <= 0).all()
        assert 0.5 < model.explained_variance_ratio_.sum() <= 1 + 1e-12


class TestMissingCells:
    def test_nan_none_and_masks_agree(self, name):
        absent = np.random.default_rng(0).random(X.shape) < 0.1
        absent[50] = True
        spellings = (
            np.where(absent, np.nan, X),
            np.where(absent, None, X).tolist(),
            np.ma.array(np.where(absent, np.inf, X), mask=absent),
        )
        answers = []
        for rows in spellings:
            model = make(name)
            learn_each(model, rows[:60], Y[:60])
            learn_many(model, rows[60:], Y[60:])
            assert model.n_samples_seen_ == len(X)
            answers.append(read(model, rows[45:55]))
        assert np.isfinite(answers[0]).all() and answers[0].any()
        assert_array_equal(answers[1], answers[0])
        assert_array_equal(answers[2], answers[0])

    def test_a_stream_with_no_complete_row_is_learned(self, name):
        rows = X.copy()
        rows[np.arange(len(X)), np.random.default_rng(0).integers(WIDTH, size=len(X))] = np.nan
        model = make(name)
        learn_many(model, rows, Y)
        assert np.isfinite(read(model)).all() and read(model).std(axis=0).all()

    def test_an_empty_first_row_is_harmless(self, name):
        model = make(name)
        learn_one(model, [None] * WIDTH)
        assert not read(model).any()
        learn_many(model, X, Y)
        assert np.isfinite(read(model)).all() and read(model).any()


class TestBadInput:
    @pytest.mark.parametrize(
        "cell", [np.inf, -1e200, pytest.param(10**400, id="huge"), "text", "1.5", 1j]
    )
    def test_a_bad_cell_is_named_and_changes_nothing(self, name, cell):
        model, twin = fitted(name), fitted(name)
        read(model), read(twin)
        rows = MORE[0].tolist()
        rows[41][4] = cell
        with pytest.raises((ValueError, TypeError), match="row 41, column 4"):
            learn_many(model, rows, MORE[1] + 10)
        with pytest.raises((ValueError, TypeError), match="column 4"):
            learn_one(model, rows[41], "new class")
        with pytest.raises((ValueError, TypeError), match="column 4"):
            read_one(model, rows[41])
        assert pickle.dumps(model) == pickle.dumps(twin)

    def test_a_bad_row_deep_in_a_batch_changes_nothing(self, name):
        model, twin = fitted(name), fitted(name)
        rows, labels = stream(20_000)
        rows[19_000, 2] = np.inf
        with pytest.raises(ValueError, match="row 19000, column 2"):
            learn_many(model, rows, labels)
        assert pickle.dumps(model) == pickle.dumps(twin)

    def test_a_wrong_width_is_refused(self, name):
        model = fitted(name)
        for row in (X[0, :-1], np.append(X[0], 1), np.empty(0)):
            for attempt in (learn_one, read_one, lambda m, x: learn_many(m, [x], [0])):
                with pytest.raises(ValueError):
                    attempt(model, row)
        assert model.n_samples_seen_ == len(X)

    def test_a_bad_first_row_does_not_fix_the_width(self, name):
        model = make(name)
        with pytest.raises(ValueError):
            learn_one(model, np.array([1.0, np.inf]))
        learn_many(model, X, Y)
        assert_array_equal(read(model), read(fitted(name)))

    def test_inputs_are_neither_changed_nor_kept(self, name):
        model, buffer = make(name), X[:100].copy()
        learn_many(model, buffer, Y[:100])
        assert_array_equal(buffer, X[:100])
        for x, label in zip(X[100:], Y[100:], strict=True):
            buffer[:] = x
            learn_one(model, buffer[0], label)
            assert_array_equal(buffer[0], x)
        buffer[:] = 0
        assert_same_up_to_sign(read_current(model), read(fitted(name)))

    def test_array_kinds_agree(self, name):
        whole = np.round(4 * X).clip(0, 255)
        frozen = whole.copy()
        frozen.setflags(write=False)
        kinds = [whole.astype(kind) for kind in ("uint8", "int64", "float32", ">f8")]
        kinds += [whole, frozen, np.asfortranarray(whole), np.repeat(whole, 2, axis=1)[:, ::2]]
        answers = []
        for rows in kinds:
            model = make(name)
            learn_each(model, rows[:20], Y[:20])
            learn_many(model, rows[20:], Y[20:])
            answers.append(np.vstack([read(model, rows[:3]), read_one(model, rows[3])]))
        for answer in answers[1:]:
            assert_array_equal(answer, answers[0])

    @pytest.mark.parametrize("factor", [1e148, 1e-160])
    def test_extreme_sizes_stay_finite(self, name, factor):
        model = make(name)
        learn_many(model, X * factor, Y)
        assert np.isfinite(read(model, PROBES * factor)).all()
        assert_array_equal(
            read(copy.deepcopy(model), PROBES * factor), read(model, PROBES * factor)
        )

    def test_a_bad_option_is_named(self, name):
        bad = {"n_components": 0, "half_life": -1, "window": 0, "max_stale": -1, "dtype": "i4"}
        for option in make(name).get_options():
            for value in [object(), *([bad[option]] if option in bad else [])]:
                with pytest.raises((ValueError, TypeError), match=option) as refusal:
                    make(name, **{option: value})
                assert "unexpected keyword" not in str(refusal.value)


class TestBoundedMemory:
    def test_the_state_stops_growing(self, name):
        short, long = fitted(name, 3_000), fitted(name, 30_000)
        read(short), read(long)
        assert size(long) < 1.2 * size(short) + 5_000

    def test_a_batch_is_not_copied(self, transformer):
        model = fitted(transformer)
        rows, labels = stream(400_000)
        rows = rows.astype("float32")
        tracemalloc.start()
        learn_many(model, rows, labels)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < rows.nbytes * 0.75

    def test_too_large_a_state_is_refused_with_the_way_out(self, name, monkeypatch):
        monkeypatch.setenv("STREAMPCA_MAX_GIB", "1e-5")
        model = make(name)
        with pytest.raises(sp.TooLargeError, match=r"limit.*STREAMPCA_MAX_GIB"):
            learn_many(model, *stream(3, width=500))
        monkeypatch.delenv("STREAMPCA_MAX_GIB")
        learn_many(model, X, Y)
        assert_array_equal(read(model), read(fitted(name)))


class TestSaving:
    @pytest.mark.parametrize("way", ["file", "pickle", "deepcopy"])
    @pytest.mark.parametrize("stop", [0, 1, 133])
    def test_resuming_is_exact(self, name, way, stop, tmp_path):
        def run(model, part):
            answers = []
            for t in part:
                learn_one(model, X[t], Y[t])
                if t % 9 == 0:
                    answers.append(read_one(model, PROBES[0]))
            return answers

        straight, stopped = make(name), make(name)
        run(straight, range(stop)), run(stopped, range(stop))
        stopped.metadata["columns"] = ["a", "b"]
        if way == "file":
            stopped.save(tmp_path / "model.npz")
            resumed = sp.load(tmp_path / "model.npz")
        else:
            resumed = (
                copy.deepcopy(stopped) if way == "deepcopy" else pickle.loads(pickle.dumps(stopped))
            )
        assert (repr(resumed), resumed.metadata) == (repr(stopped), stopped.metadata)
        expected = run(straight, range(stop, 160))
        assert_array_equal(run(resumed, range(stop, 160)), expected)
        assert_array_equal(run(stopped, range(stop, 160)), expected)


class TestSameInputSameOutput:
    def test_global_random_state_is_left_alone(self, name):
        before = pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002
        assert_array_equal(read(fitted(name)), read(fitted(name)))
        assert pickle.dumps((np.random.get_state(), random.getstate())) == before  # noqa: NPY002

    def test_models_run_in_threads(self, name):
        with ThreadPoolExecutor(3) as pool:
            answers = list(pool.map(lambda _: read(fitted(name)), range(3)))
        for answer in answers:
            assert_array_equal(answer, read(fitted(name)))

    def test_kernels_release_the_gil(self):
        for name in sp.MODELS:
            make(name)
        assert {"_admit", "_project", "jacobi"} <= {kernel.__name__ for kernel in DISPATCHERS}
        assert all(kernel.targetoptions["nogil"] for kernel in DISPATCHERS)
        sources = Path(sp.__file__).parent.rglob("*.py")
        assert [path.name for path in sources if "njit" in path.read_text("utf-8")] == ["jit.py"]


def test_float32_gives_float32_outputs(transformer):
    single = read(fitted(transformer, dtype="float32"))
    assert single.dtype == np.float32
    assert_same_up_to_sign(single, read(fitted(transformer)), 1e-3)


def test_every_model_is_exported_and_documented(name):
    assert name in sp.__all__
    assert all(option in getattr(sp, name).__doc__ for option in make(name).get_options())


def test_every_model_has_an_example_that_runs_and_cites_its_paper(name):
    text = getattr(sp, name).__doc__
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed and any(step.want for step in example.examples)
    assert re.search(r"References:.*\b(19|20)\d\d\b", text, re.DOTALL)
