"""Dicts and frames become the right rows, and bad ones change nothing."""

import pickle
from collections import Counter, defaultdict
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streampca
from streampca.adapters import river as sp

X = np.random.default_rng(0).normal(size=(120, 4)) @ np.triu(np.arange(1.0, 17).reshape(4, 4))
Y = (X[:, 0] > 0) + (X[:, 1] > 0).astype(int)
NAMES = list("abcd")
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame}


def samples(rows, names=NAMES):
    return [dict(zip(names, row, strict=True)) for row in rows.tolist()]


def taught(model, xs, ys=Y):
    for x, y in zip(xs, ys, strict=False):
        model.learn_one(x, y) if model._supervised else model.learn_one(x)
    return model


def outputs(model, xs):
    return np.array([list(model.transform_one(x).values()) for x in xs])


@given(st.permutations(NAMES), st.permutations(NAMES))
def test_any_order_of_keys_gives_the_core_model(learning_order, reading_order):
    core = streampca.CRLS(2)
    core.learn_many(X)
    model = taught(sp.CRLS(2), ({k: x[k] for k in learning_order} for x in samples(X)))
    queries = [{k: x[k] for k in reading_order} for x in samples(X[:5])]
    assert_allclose(outputs(model, queries), core.transform_many(X[:5]))


def test_numbered_features_keep_their_places():
    model = taught(sp.CSA((1, 1), shape=(3, 4)), [{f"p{i}": 1.0 for i in reversed(range(12))}])
    assert model.feature_names_in_ == tuple(f"p{i}" for i in range(12))
    mixed = taught(sp.PCA(1), [{10: 1.0, "a": 2.0, 2: 0.0, (0, 1): 3.0, None: 1.0}])
    assert [name for name in mixed.feature_names_in_ if isinstance(name, int)] == [2, 10]


@pytest.mark.parametrize("absent", ["missing", "zero"])
def test_a_late_key_widens_the_model(absent):
    xs, filled = samples(X), X.copy()
    for x in xs[:40]:
        del x["d"]
    filled[:40, 3] = np.nan if absent == "missing" else 0
    core = streampca.PCA(2)
    core.learn_many(filled)
    assert_allclose(taught(sp.PCA(2, absent=absent), xs).model.components_, core.components_)


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, np.ma.masked])
def test_a_blank_value_is_as_missing_as_an_absent_key(blank):
    xs = samples(X)
    lacking = [{k: v for k, v in x.items() if k != "b" or i % 3 != 1} for i, x in enumerate(xs)]
    blanked = [{"b": blank} | x for x in lacking]
    expected = outputs(taught(sp.PCA(2), lacking), lacking)
    assert_allclose(outputs(taught(sp.PCA(2), blanked), blanked), expected)
    assert_allclose(outputs(taught(sp.PCA(2, absent="zero"), blanked), blanked), expected)


def test_empty_samples_before_the_first_feature_count():
    model = taught(sp.LDA(absent="zero"), [{}, {}, {"a": 3}], "xxy")
    assert model.model.mean_.tolist() == pytest.approx([1])
    assert model.model.priors_.tolist() == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize("kind", [Counter, lambda x: defaultdict(float, x), pd.Series])
def test_other_mappings_neither_change_nor_lose_a_key(kind):
    model, x = taught(sp.PCA(1), [{"a": 1, "b": 2}]), kind({"a": 3, "c": 4})
    model.learn_one(x)
    assert list(x.keys()) == ["a", "c"]
    assert model.model.mean_.tolist() == pytest.approx([2, 2, 4])


def test_every_kind_of_number_is_taken():
    x = {"a": 1.0, "b": True, "c": np.float32(2), "d": np.uint8(200), "e": Decimal("0.5")}
    assert taught(sp.PCA(1), [x, x]).model.mean_.tolist() == [1, 1, 2, 200, 0.5]


def test_a_dict_may_be_reused():
    model, x = sp.PCA(1), {"a": 0.0, "b": 0.0}
    for value in range(5):
        x["b"] = float(value)
        model.learn_one(x)
    assert model.model.mean_.tolist() == pytest.approx([0, 2])


def test_the_limit_on_features():
    model = taught(sp.CRLS(1, max_features=4), samples(X))
    with pytest.raises(ValueError, match=r"'e'.*max_features=4"):
        model.learn_one({"a": 1.0, "e": 1.0})
    assert model.model.n_features_in_ == 4


BAD_VALUES = ["red", "1.5", b"1", 1j, np.complex128(1j), [1.0], np.datetime64(1, "ns")]
BAD_VALUES += [np.inf, -1e200, 10**400, Decimal("Infinity")]


@pytest.mark.parametrize("value", BAD_VALUES, ids=lambda value: repr(value)[:20])
@pytest.mark.parametrize("extra", [{}, {"new": 1.0}])
def test_a_bad_value_is_named_and_changes_nothing(value, extra):
    for model in sp.CRLS(2), taught(sp.CRLS(2), samples(X)):
        before = pickle.dumps(model)
        for verb in model.learn_one, model.transform_one:
            with pytest.raises((TypeError, ValueError), match=r"feature 'c'.*(OneHot|finite)"):
                verb(samples(X)[0] | extra | {"c": value})
        assert pickle.dumps(model) == before


@pytest.mark.parametrize("label", [None, np.nan, [1]])
def test_a_bad_label_leaves_no_widening_behind(label):
    for model in sp.LDA(), taught(sp.LDA(), samples(X)), taught(sp.MFA(), samples(X)):
        before = pickle.dumps(model)
        with pytest.raises((TypeError, ValueError), match="label"):
            model.learn_one({"new": 1.0}, label)
        with pytest.raises((TypeError, ValueError), match="row 1: the label"):
            model.learn_many(pd.DataFrame({"new": [1.0, 2.0]}), [0, label])
        with pytest.raises(ValueError, match="2 rows but 1 labels"):
            model.learn_many(pd.DataFrame({"new": [1.0, 2.0]}), [0])
        assert pickle.dumps(model) == before


def test_a_widening_beyond_memory_changes_nothing(monkeypatch):
    model = taught(sp.PCA(2, method="exact"), samples(X))
    before = pickle.dumps(model)
    monkeypatch.setenv("STREAMPCA_MAX_GIB", "0.001")
    with pytest.raises(streampca.TooLargeError):
        model.learn_one(dict.fromkeys(range(500), 1.0))
    assert pickle.dumps(model) == before


def test_an_array_is_pointed_to_the_core():
    with pytest.raises(TypeError, match="must be a dict"):
        sp.PCA(2).learn_one(X[0])


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize("make", [lambda: sp.CRLS(2), sp.LDA, lambda: sp.RobustPCA(2), sp.MFA])
def test_frames_agree_with_dicts(library, make):
    xs = samples(X)
    xs = [{"c": x["c"], "a": x["a"]} for x in xs[:50]] + [x | {"b": None} for x in xs[50:52]] + xs
    one, many = taught(make(), xs, [*Y[:52], *Y]), make()
    for part, y in (xs[:50], Y[:50]), (xs[50:], [*Y[50:52], *Y]):
        frame = FRAMES[library](part)
        many.learn_many(frame, y) if many._supervised else many.learn_many(frame)
    queries = [{"unknown": 1.0, "d": 40 * x["d"], "a": x["a"]} for x in samples(X)]
    result = many.transform_many(FRAMES[library](queries))
    assert isinstance(result, FRAMES[library])
    assert list(result.columns) == list(one.transform_one(xs[0]))
    assert_allclose(result.to_numpy(), outputs(one, queries), atol=1e-8)


def test_a_frame_keeps_its_index_before_and_after_learning():
    frame, model = pd.DataFrame(X[:3], index=["z", "z", "a"]), sp.PCA(2)
    zeros = model.transform_many(frame)
    assert zeros.index.equals(frame.index) and zeros.to_numpy().tolist() == [[0, 0]] * 3
    model.learn_many(frame)
    assert model.transform_many(frame).index.equals(frame.index)
    assert model.transform_many(frame[:0]).shape == (0, 2)


def test_columns_of_every_numeric_kind():
    frame = pd.DataFrame(
        {
            "a": pd.array([1, None, 3], "Int64"),
            "b": [True, False, True],
            "c": pd.array([None, 2.0, 4], object),
            "d": pd.arrays.SparseArray([0, 0, 3]),
            "e": pd.array([True, None, True], "boolean"),
        }
    )
    polars = pl.DataFrame(
        {"a": [1, None, 3], "b": [True, False, True], "c": [None, Decimal(2), Decimal(4)]}
        | {"d": [0, 0, 3], "e": [True, None, True]}
    )
    for table in frame, polars:
        model = sp.PCA(1)
        model.learn_many(table)
        assert model.model.mean_.tolist() == pytest.approx([2, 2 / 3, 3, 1, 1])


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize(
    "column", [[None, "1.5"], [1.0, np.inf], [None, pd.Timestamp(2020, 1, 1).to_pydatetime()]]
)
def test_a_bad_cell_in_a_frame_is_named_and_changes_nothing(library, column):
    model = taught(sp.PCA(2), samples(X))
    before = pickle.dumps(model)
    with pytest.raises((TypeError, ValueError), match=r"row \d, feature 'new'"):
        model.learn_many(FRAMES[library]({"a": [1.0, 2.0], "new": column}))
    assert pickle.dumps(model) == before


def test_the_core_model_matches_frames_by_the_same_names():
    model = taught(sp.PCA(2), [{"d": 1.0, "b": 2.0}, *samples(X)])
    assert tuple(model.model.feature_names_in_) == model.feature_names_in_ == tuple("bdac")
    frame = pd.DataFrame(samples(X))
    assert_allclose(model.model.transform_many(frame), model.transform_many(frame))
