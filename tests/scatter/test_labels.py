import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import streampca as sp

Y = np.arange(300) % 3
X = np.random.default_rng(0).normal(size=(300, 4)) + 9 * np.eye(3, 4)[Y]


class Tensor:
    """As torch's: iterating gives tensors, which hash by identity."""

    def __init__(self, values):
        self.values = np.asarray(values)

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return map(Tensor, self.values)


KINDS = {
    "pandas frame": lambda y: pd.DataFrame({"y": y}),
    "pandas category": lambda y: pd.Series(y, index=y + 5, dtype="category"),
    "polars frame": lambda y: pl.DataFrame({"y": y}),
    "arrow": pa.array,
    "arrow table": lambda y: pa.table({"y": y}),
    "arrow scalars": lambda y: list(pa.array(y)),
    "column": lambda y: y[:, None],
    "nested list": lambda y: y[:, None].tolist(),
    "tensor": Tensor,
    "tensors": lambda y: list(Tensor(y)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_labels_of_any_kind_become_plain_values(kind):
    model = sp.LDA()
    model.learn_many(X, KINDS[kind](Y))
    for label in Tensor(1), pa.scalar(1), np.array([1]):
        model.learn_one(X[1], label)
    assert model.classes_.tolist() == [0, 1, 2] and type(model.predict_one(X[0])) is int
    assert_array_equal(model.predict_many(X), Y)


@pytest.mark.parametrize(
    "y",
    [
        pa.array([0, None, 1]),
        pa.array(["a", None, "b"]).dictionary_encode(),
        pa.chunked_array([["a"], [None, "b"]]).dictionary_encode(),
        list(pa.array([0, None, 1])),
        pl.Series(["a", None, "b"], dtype=pl.Categorical),
        pd.Series([0, None, 1], dtype="Int64"),
        np.ma.array([0, 5, 1], mask=[0, 1, 0]),
    ],
    ids=lambda y: type(y).__name__,
)
def test_a_null_is_no_class(y):
    with pytest.raises(ValueError, match="row 1: the label is missing"):
        sp.LDA().learn_many(X[:3], y)


@pytest.mark.parametrize(
    "y", [pd.DataFrame(np.eye(3)), np.eye(3), np.array(3), {0, 1, 2}, dict.fromkeys("abc"), [0, 1]]
)
def test_anything_but_one_label_a_row_is_refused(y):
    with pytest.raises((TypeError, ValueError), match="label"):
        sp.LDA().learn_many(X[:3], y)
