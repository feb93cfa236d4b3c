"""After Ctrl-C, an adapter's own state is in step with its model."""

import copy
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from streampca.adapters import river, sklearn
from streampca.core import interrupts
from tests.adapters.pickled import NAMES, samples, stream

X, Y = stream(60, seed=0)
WHOLE = samples("", X)
# A first sample, a whole one, a gap, a new key, and a change in the meaning of a gap.
STORY = [*WHOLE[:3], {"a": 9.0, "b": 8.0}, WHOLE[4] | {"g": 1.0}, *samples("words", X[:3])]


def interrupted_at(line_number, call, *arguments):
    """Send Ctrl-C as the adapters' code reaches its nth line. Return whether it got that far."""
    lines = iter(range(line_number))

    def trace(frame, event, _):
        if "adapters" not in frame.f_globals["__name__"]:
            return None
        if event == "line" and next(lines, None) == line_number - 1:
            signal.raise_signal(signal.SIGINT)
        return trace

    former = sys.gettrace()
    sys.settrace(trace)
    try:
        call(*arguments)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(former)
    return False


def outcome(model, rest):
    for x, y in rest:
        model.learn_one(x, y)
    far = {name: 100 * value for name, value in WHOLE[0].items()}
    return [*model.model.mean_, *map(abs, model.transform_one(far).values())]


@pytest.mark.parametrize("step", [0, 2, 3, 4, 7])
def test_a_sample_is_learned_wholly_or_not_at_all(step):
    story, before = [(x, t % 2) for t, x in enumerate(STORY)], river.LDA(max_stale=0)
    for x, y in story[:step]:
        before.learn_one(x, y)
    expected, line, stride = outcome(copy.deepcopy(before), story[step:]), 1, 1 if step == 2 else 13
    while interrupted_at(line, (model := copy.deepcopy(before)).learn_one, *story[step]):
        n_learned = model.model.n_samples_seen_ if model.feature_names_in_ else 0
        assert_allclose(outcome(copy.deepcopy(model), story[n_learned:]), expected, atol=1e-9)
        line += stride
    assert line > 10


def stop_after(model, n_rows, monkeypatch):
    """Have the core model meet Ctrl-C between two blocks of a batch."""
    learn_many = model.learn_many

    def leading_rows(rows, y):
        learn_many(rows[:n_rows], None if y is None else y[:n_rows])
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        interrupts.allow_interrupt()

    monkeypatch.setattr(type(model), "learn_many", lambda _, *given: leading_rows(*given))


def test_a_frame_that_is_cut_short_counts_for_its_leading_rows(monkeypatch):
    model, twin = river.LDA(), river.LDA()
    frame = pd.DataFrame(X[:10, 1:], columns=NAMES[1:])
    for each in model, twin:
        each.learn_one(WHOLE[0], 0)
    twin.learn_many(frame[:4], Y[:4])
    stop_after(model.model, 4, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        model.learn_many(frame, Y[:10])
    rest = list(zip(samples("words", X), Y, strict=True))
    assert_allclose(outcome(model, rest), outcome(twin, rest))


@pytest.mark.parametrize("cls", [sklearn.IncrementalPCA, sklearn.TruncatedSVD])
def test_a_drop_ins_attributes_follow_a_batch_that_is_cut_short(cls, monkeypatch):
    model, twin = cls(2).fit(X[:20]), cls(2).fit(X[:20]).partial_fit(X[20:25])
    stop_after(model.model_, 5, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X[20:])
    for name in "components_", "singular_values_", "explained_variance_":
        assert np.allclose(getattr(model, name), getattr(twin, name))
