"""One way to make, feed and read every exported model."""

import inspect
import pickle

import numpy as np
from scipy.linalg import orthogonal_procrustes

import streampca as sp

WIDTH = 6
# Anything not named here is made with two components, so a new model needs no entry.
_OPTIONS = {"Monitor": {"warmup": 80}, "GPCA": {"n_subspaces": 2, "dimensions": 3, "affine": True}}


def accepts(name, option):
    return option in inspect.signature(getattr(sp, name)).parameters


def is_windowed(name):
    """Whether a model always works from a window. Others only do on request."""
    parameter = inspect.signature(getattr(sp, name)).parameters.get("window")
    return parameter is not None and parameter.default is not None


def make(name, **options):
    defaults = dict(_OPTIONS.get(name, {"n_components": 2}))
    if is_windowed(name):
        defaults["window"] = 120
    return getattr(sp, name)(**defaults | options)


def stream(n_rows=200, seed=0, width=WIDTH):
    """Rows of three classes, with two common factors and some noise."""
    rng = np.random.default_rng(seed)
    shape = np.random.default_rng(99)
    y = np.arange(n_rows) % 3
    factors = rng.normal(size=(n_rows, 2)) * [4, 2] @ shape.normal(size=(2, width))
    X = 1.5 * shape.normal(size=(3, width))[y] + factors + 0.5 * rng.normal(size=(n_rows, width))
    return X + 10, y


PROBES = stream(7, seed=1)[0]


def learn_many(model, X, y):
    return model.learn_many(X, y) if hasattr(model, "needs_labels") else model.learn_many(X)


def learn_one(model, x, label=0):
    return model.learn_one(x, label) if hasattr(model, "needs_labels") else model.learn_one(x)


def learn_each(model, X, y):
    for x, label in zip(X, y, strict=True):
        learn_one(model, x, label)


def fitted(name, n_rows=200, **options):
    model = make(name, **options)
    learn_many(model, *stream(n_rows))
    return model


def read_one(model, x):
    """What a model says of a row: its transform or, from the monitor, its score."""
    if hasattr(model, "transform_one"):
        return np.ravel(model.transform_one(x))
    return np.array([model.score_one(x)])


def read(model, X=PROBES):
    if hasattr(model, "transform_many"):
        return model.transform_many(X).reshape(len(X), -1)
    return np.array([read_one(model, x) for x in X])


def read_current(model, X=PROBES):
    if hasattr(model, "refresh"):
        model.refresh()
    return read(model, X)


def size(model):
    return len(pickle.dumps(model))


def error_up_to_rotation(ours, theirs):
    """The largest difference once `ours` is rotated onto `theirs`, as a share of their size."""
    return abs(ours @ orthogonal_procrustes(ours, theirs)[0] - theirs).max() / abs(theirs).max()


def assert_same_up_to_rotation(ours, theirs, tolerance=1e-7):
    assert error_up_to_rotation(ours, theirs) < tolerance


def assert_same_up_to_sign(ours, theirs, tolerance=1e-7):
    signs = np.where((ours * theirs).sum(axis=0) < 0, -1, 1)
    np.testing.assert_allclose(ours * signs, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())
