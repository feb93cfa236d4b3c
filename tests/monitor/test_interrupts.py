"""After Ctrl-C or an error, a monitor is as it was after some leading rows."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import streampca as sp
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
