"""After Ctrl-C or an error, a model is as it was before the call, or after some leading rows."""

import signal
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import streampca as sp
from tests.contract.subjects import (
    accepts,
    assert_same_up_to_sign,
    fitted,
    learn_each,
    learn_many,
    make,
    read,
    read_current,
    size,
    stream,
)

X, Y = stream(330, seed=7)
X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
Y[300::2] = 3  # a class that comes late


def calls_made(action, interrupt_at=None):
    """Run `action` and count its calls. At the chosen one, a real Ctrl-C arrives."""
    count = 0

    def note(frame, event, _):
        nonlocal count
        if "streampca" in frame.f_code.co_filename and event in ("call", "c_return"):
            count += 1
            if count == interrupt_at:
                signal.raise_signal(signal.SIGINT)

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return count


def interrupted(prepare, action, n_places=5):
    """Models that Ctrl-C has met at places spread over `action`, each saved and opened again."""
    action(prepare())  # so that compiling is not counted
    model = prepare()
    n_calls = calls_made(lambda: action(model))
    for place in np.linspace(1, n_calls, n_places + 2)[1:-1].astype(int):
        model = prepare()
        with pytest.raises(KeyboardInterrupt):
            calls_made(lambda model=model: action(model), place)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        yield type(model).from_record(model.to_record())


def assert_has_leading_rows(model, name):
    n_rows = model.to_record()["n_rows"]
    twin = make(name)
    learn_many(twin, X[:n_rows], Y[:n_rows])
    if n_rows and hasattr(twin, "classes_"):
        assert_array_equal(model.classes_, twin.classes_)
    if n_rows:
        assert_same_up_to_sign(read_current(model), read(twin))
    return n_rows


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr("streampca.core.checks.BLOCK_CELLS", 600)


@pytest.mark.parametrize("learn", [learn_many, learn_each])
def test_an_interrupt_leaves_the_leading_rows(name, learn, short_blocks):
    for model in interrupted(lambda: make(name), lambda model: learn(model, X, Y), 3):
        assert_has_leading_rows(model, name)


def test_an_interrupt_does_not_wait_for_the_whole_batch():
    rows = stream(100_000)[0]
    models = interrupted(lambda: make("PCA"), lambda model: model.learn_many(rows))
    assert any(0 < model.to_record()["n_rows"] < len(rows) for model in models)


def test_an_interrupted_read_changes_nothing(transformer):
    def prepare():
        model = make(transformer)
        learn_each(model, X[:90], Y[:90])
        return model

    for model in interrupted(prepare, read, 2):
        assert_same_up_to_sign(read_current(model), read(prepare()))


@pytest.mark.parametrize("verb", ["merge", "widen", "set_options"])
def test_other_verbs_are_done_wholly_or_not_at_all(transformer, verb):
    if not hasattr(getattr(sp, transformer), verb) or not accepts(transformer, "half_life"):
        pytest.skip("the model has no such verb")
    other = fitted(transformer, 50)
    action = {
        "merge": lambda model: model.merge(other),
        "widen": lambda model: model.widen(7),
        "set_options": lambda model: model.set_options(half_life=30),
    }[verb]
    before, after = fitted(transformer, 70), fitted(transformer, 70)
    action(after)
    states = {(repr(m), m.n_samples_seen_, m.n_features_in_, size(m)) for m in (before, after)}
    for model in interrupted(lambda: fitted(transformer, 70), action, 3):
        assert (repr(model), model.n_samples_seen_, model.n_features_in_, size(model)) in states


class FailingSource:
    """Rows that can be read once, for the check, and then only up to row 200."""

    shape, n_reads = X.shape, 0

    def __getitem__(self, part):
        self.n_reads += part.start == 200
        if self.n_reads == 2:
            raise OSError("the disk has gone")
        return X[part]


def test_an_error_in_the_source_leaves_the_leading_rows(name, short_blocks):
    model = make(name)
    try:
        learn_many(model, FailingSource(), Y)
    except OSError:
        assert assert_has_leading_rows(type(model).from_record(model.to_record()), name) == 200
    else:  # it takes longer blocks, or reads the source only once
        assert assert_has_leading_rows(model, name) == len(X)
