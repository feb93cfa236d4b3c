"""Labels in any container are plain values, in every adapter."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streampca
from streampca.adapters import dask, river, sklearn

Y = np.arange(300) % 3
X = np.random.default_rng(0).normal(size=(300, 2)) + 9 * Y[:, None]


class Tensor:
    """Like torch's: it converts to an array, and its items hash by identity."""

    def __init__(self, cells):
        self._cells = np.asarray(cells)
        self.ndim, self.shape = self._cells.ndim, self._cells.shape

    def __array__(self, dtype=None, copy=None):
        return self._cells

    def __len__(self):
        return len(self._cells)

    def __getitem__(self, index):
        return Tensor(self._cells[index])


def by_river(y):
    model = river.LDA()
    model.learn_many(pd.DataFrame(X), y)
    return model.model


LEARNERS = {
    "river": by_river,
    "sklearn": lambda y: sklearn.LDA().fit(X, y).model_,
    "dask": lambda y: dask.learn(streampca.LDA(), da.from_array(X, (100, 2)), y),
}


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize("learn", LEARNERS.values(), ids=LEARNERS)
@pytest.mark.parametrize(
    "kind", [Tensor, lambda y: list(Tensor(y)), pa.array, pl.Series, pd.DataFrame, pl.DataFrame]
)
def test_three_classes_are_three(learn, kind):
    model = learn(kind(Y))
    assert model.classes_.tolist() == [0, 1, 2] and (model.predict_many(X) == Y).all()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("learn", LEARNERS.values(), ids=LEARNERS)
@pytest.mark.parametrize(
    "kind", [pa.array, pl.Series, lambda y: pa.array(y).dictionary_encode(), pd.Series]
)
@pytest.mark.parametrize("values", [Y.tolist(), list("abc" * 100)], ids=["numbers", "text"])
def test_a_null_is_no_class(learn, kind, values):
    with pytest.raises((TypeError, ValueError)):
        learn(kind([*values[:-1], None]))


def test_single_tensors_in_river():
    model = river.LDAClassifier()
    for t, label in enumerate(Tensor(Y[:30])):
        model.learn_one({t % 5: 2.5, "x": X[t, 0]}, label)
    assert model.model.classes_.tolist() == [0, 1, 2]
