"""Named columns are matched by name, and sparse rows mean what dense ones do, in every model."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, csr_matrix

import streampca as sp
from streampca.core.sparse import SparseRow
from tests.contract.subjects import (
    PROBES,
    assert_same_up_to_sign,
    fitted,
    learn_many,
    learn_one,
    make,
    read,
    read_current,
    read_one,
    stream,
)

X, Y = stream()
NAMES, SHUFFLED = list("abcdef"), list("dfabec")
FRAME = pd.DataFrame(X, columns=NAMES)


def named(name):
    model = make(name)
    learn_many(model, FRAME[:100], Y[:100])
    return model


def test_frames_and_series_in_another_order_give_the_same_model(name, tmp_path):
    named(name).save(tmp_path / "model.npz")
    model, other = sp.load(tmp_path / "model.npz"), FRAME[SHUFFLED]
    assert model.feature_names_in_.tolist() == NAMES
    learn_many(model, other[100:120], Y[100:120])
    learn_many(model, pl.from_pandas(other[120:140]), Y[120:140])
    learn_many(model, pa.Table.from_pandas(other[140:160], preserve_index=False), Y[140:160])
    learn_many(model, [other.iloc[t] for t in range(160, 170)], Y[160:170])
    learn_many(model, X[170:190], Y[170:190])  # arrays go by position
    for t in range(190, 200):
        learn_one(model, other.iloc[t], Y[t])
    assert_same_up_to_sign(read_current(model), read(fitted(name)))


def test_every_read_matches_columns_by_name(name):
    model, other = named(name), FRAME[SHUFFLED][100:105]
    verbs = [verb for verb in dir(model) if verb.endswith(("_one", "_many"))]
    verbs += [verb for verb in ("contributions", "expected") if hasattr(model, verb)]
    for verb in verbs:
        if not verb.startswith(("_", "learn", "inverse")):
            rows = (other, X[100:105]) if verb.endswith("_many") else (other.iloc[0], X[100])
            np.testing.assert_equal(*(parts(getattr(copy.deepcopy(model), verb)(x)) for x in rows))


def parts(answer):
    return vars(answer) if hasattr(answer, "__dict__") else answer


def test_a_missing_or_unknown_column_is_named_and_changes_nothing(name):
    model = named(name)
    for frame, message in [
        (FRAME.drop(columns="c"), "'c' is missing"),
        (FRAME.assign(z=1.0), "'z' is unknown"),
        (FRAME.rename(columns={"b": "B"}), "'b' is missing; 'B' is unknown"),
        (FRAME[[*NAMES[1:], "b"]], "'b' is repeated"),
    ]:
        with pytest.raises(ValueError, match=message):
            learn_many(model, frame, Y)
        for attempt in (learn_one, read_one):
            with pytest.raises(ValueError, match=message):
                attempt(model, frame.iloc[0])
    assert model.n_samples_seen_ == 100


def test_names_come_from_the_first_named_input_that_is_learned(name):
    model = make(name)
    with pytest.raises(ValueError):
        learn_one(model, pd.Series([1, np.inf], ["x", "y"]))
    learn_many(model, pd.DataFrame(X[:5]), Y[:5])
    assert not hasattr(model, "feature_names_in_")
    learn_one(model, FRAME.iloc[5])
    assert model.feature_names_in_.tolist() == NAMES


def test_a_column_added_by_widening_takes_the_new_name(name):
    model = make(name)
    learn_many(model, FRAME[NAMES[:-1]][:50], Y[:50])
    model.widen(6)
    assert model.feature_names_in_.tolist() == [*NAMES[:-1], None]
    learn_many(model, FRAME[SHUFFLED][50:], Y[50:])
    assert model.feature_names_in_.tolist() == NAMES


@pytest.mark.parametrize("name", [name for name in sp.MODELS if hasattr(make(name), "merge")])
def test_a_merge_never_mixes_up_columns(name):
    other = make(name)
    learn_many(other, FRAME[SHUFFLED], Y)
    with pytest.raises(ValueError, match="column 'a'"):
        named(name).merge(other)
    assert make(name).merge(other).feature_names_in_.tolist() == SHUFFLED


def test_sparse_rows_give_what_dense_ones_give(name):
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.3, 0, X - 10)
    sparse, dense = make(name), make(name)
    learn_many(dense, rows, Y)
    learn_many(sparse, csr_array(rows[:190]), Y[:190])
    for t in range(190, 200):
        listed = np.flatnonzero(rows[t])[::-1]
        spellings = csr_matrix(rows[t]), csr_array(rows)[t], SparseRow(listed, rows[t, listed], 6)
        learn_one(sparse, spellings[t % 3], Y[t])
    assert_same_up_to_sign(read_current(sparse), read(dense))
    gappy = np.where(np.eye(*PROBES.shape), np.nan, PROBES)
    for probes in (rows[:7], gappy):
        expected = read(sparse, probes)
        assert_allclose(read_one(sparse, csr_array(probes[:1])), expected[0], atol=1e-9)
        if name != "Monitor":
            assert_allclose(sparse.transform_many(csr_array(probes)), expected, atol=1e-9)
    assert_array_equal(sparse.n_samples_seen_, len(rows))
