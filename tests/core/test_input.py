import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import streampca as sp
from streampca.core.checks import Batch, as_row
from streampca.core.labels import MAX_CLASSES, Labels
from streampca.core.sparse import SparseRow

ROWS = np.arange(60_000.0).reshape(-1, 3)


@pytest.mark.parametrize(
    "spell",
    [
        list,
        np.ndarray.tolist,
        lambda rows: pd.DataFrame(rows, index=np.arange(len(rows))[::-1] / 2),
        lambda rows: pd.DataFrame(rows).astype({0: "Int64"}),
        lambda rows: pd.DataFrame(rows).astype({0: object, 1: "category"}),
        lambda rows: pl.DataFrame(rows),
        lambda rows: pa.table(dict(zip("abc", rows.T, strict=True))),
        scipy.sparse.coo_array,
    ],
)
def test_containers_give_the_same_rows(spell):
    assert_array_equal(np.vstack([rows for _, rows in Batch(spell(ROWS)).blocks()]), ROWS)


def test_spellings_of_a_cell():
    row = as_row([None, pd.NA, np.ma.masked, True, Decimal("1.5"), np.uint8(200), 2**70])
    assert_array_equal(row, [np.nan, np.nan, np.nan, 1, 1.5, 200, 2.0**70])


@pytest.mark.filterwarnings("ignore:.*converting a masked element")
def test_a_masked_cell_in_a_list_is_missing():
    assert_array_equal(as_row(list(np.ma.array([1.0, 2.0], mask=[0, 1]))), [1, np.nan])


@pytest.mark.parametrize(
    ("verb", "value", "message"),
    [
        ("learn_one", {"a": 1}, "adapters.river"),
        ("learn_one", [[1, 2]], "_many"),
        ("learn_one", 3.0, "one-dimensional"),
        ("learn_one", [], "no columns"),
        ("learn_one", [1, [2, 3]], "column 1"),
        ("learn_one", np.array([1, 2j]), "column 1"),
        ("learn_one", np.array([1, 2], "datetime64[s]"), "column 0"),
        ("learn_many", [1, 2], "_one"),
        ("learn_many", iter([[1, 2]]), "array or a list"),
        ("learn_many", [[1, 2], [3]], "row 1"),
        ("learn_many", pd.DataFrame({"a": [1, 2], "b": [None, "x"]}), "row 1, column 1"),
    ],
)
def test_errors_name_the_cause(verb, value, message):
    model = sp.CRLS(1)
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(model, verb)(value)
    assert not hasattr(model, "n_samples_seen_")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "moment",
    [
        datetime.datetime(2024, 1, 1),
        datetime.date(2024, 1, 1),
        datetime.timedelta(1),
        datetime.time(1),
    ],
    ids=lambda moment: type(moment).__name__,
)
def test_a_column_of_times_is_refused_in_every_kind_of_frame(frame, moment):
    table = frame({"a": [1.0, 2.0], "when": [moment] * 2})
    with pytest.raises(TypeError, match=r"row 0, column 1: .* not a real number"):
        sp.CRLS(1).learn_many(table)
    with pytest.raises(TypeError, match="not a real number"):
        sp.CRLS(1).learn_one(table["when"])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_flags_and_nulls_in_a_frame_are_numbers_and_missing_cells(frame):
    table = frame({"a": [1.5, None], "b": [None, True], "c": [False, True], "d": [None, 2]})
    ((_, rows),) = Batch(table).blocks()
    assert_array_equal(rows, [[1.5, np.nan, 0, np.nan], [np.nan, 1, 1, 2]])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (SparseRow([3], [1.0], 3), "column 3: there are only 3"),
        (SparseRow([-1], [1.0], 3), "column -1"),
        (SparseRow([0, 1], [1.0], 3), "one value for each"),
        (SparseRow([0.5], [1.0], 3), "whole numbers"),
        (SparseRow([1], ["x"], 3), "real numbers"),
        (SparseRow([1], [np.inf], 3), "column 1: inf is too large"),
        (SparseRow([1], [1.0], 4), "4 columns"),
        (scipy.sparse.csr_array(np.ones((2, 3))), "_many"),
    ],
)
@pytest.mark.parametrize("verb", ["learn_one", "transform_one"])
@pytest.mark.parametrize("kind", [sp.CRLS, sp.PCA])
def test_a_bad_sparse_row_is_named(kind, verb, row, message):
    model = kind(1)
    model.learn_one(SparseRow([], [], 3))
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(model, verb)(row)
    assert model.n_samples_seen_ == 1


def test_float32_refuses_what_it_cannot_square():
    with pytest.raises(ValueError, match="column 1"):
        sp.CRLS(1, dtype=np.float32).learn_one([0, 1e20])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.array(["b", "a", "b"]), ["a", "b"]),
        ([2, "a", (1, 2)], [2, "a", (1, 2)]),
        ([(2, 1), (1, 2)], [(1, 2), (2, 1)]),
        ([datetime.date(2020, 1, 1)], [datetime.date(2020, 1, 1)]),
    ],
)
def test_classes_keep_their_kind(labels, classes):
    assert Labels().including(labels).classes().tolist() == classes


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, None], "row 1.*missing"),
        ([1, np.nan], "row 1.*missing"),
        ([1, pd.NA], "row 1.*missing"),
        ([[1]], "hashable"),
        (range(MAX_CLASSES + 1), "continuous"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Labels().including(labels)
