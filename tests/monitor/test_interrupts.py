"""After Ctrl-C or an error, a monitor is as it was after some leading rows."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import streampca as sp
from streampca.monitor import loop
from tests.monitor.plants import plant


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def run_out_of_memory():
    raise MemoryError


@pytest.mark.parametrize("verb", ["learn_many", "observe_many", "learn_normal"])
@pytest.mark.parametrize(
    ("mishap", "error"), [(press_ctrl_c, KeyboardInterrupt), (run_out_of_memory, MemoryError)]
)
def test_a_mishap_at_the_end_of_the_warm_up_loses_nothing(
    verb, mishap, error, monkeypatch, tmp_path
):
    X, eigh = plant(700), np.linalg.eigh
    X[600:, 2] += 8
    monitor, undisturbed = sp.Monitor(), sp.Monitor()
    getattr(undisturbed, verb)(X[:500])
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(np.linalg, "eigh", lambda matrix: mishap() or eigh(matrix))
        getattr(monitor, verb)(X[:500])
    monitor.save(tmp_path / "monitor.npz")
    resumed = sp.load(tmp_path / "monitor.npz")
    assert_array_equal(resumed.observe_many(X[500:]), undisturbed.observe_many(X[500:]))


@pytest.mark.parametrize("row", [550, 599, 600])  # a plain one, before a review, an alarm's first
def test_ctrl_c_just_after_a_single_row_loses_nothing(row, monkeypatch):
    X = plant(700)
    X[600:, 2] += 8
    monitor, undisturbed = sp.Monitor(), sp.Monitor()
    monitor.learn_many(X[:row])
    score = loop.observe.call
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.observe, "call", lambda *rest: (score(*rest), press_ctrl_c()))
        monitor.observe_one(X[row])
    monitor.learn_many(X[row + 1 :])
    undisturbed.learn_many(X)
    assert (monitor.n_samples_seen_, monitor.open_events_) == (700, undisturbed.open_events_)
