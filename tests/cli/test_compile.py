"""`streampca compile` leaves nothing for an ordinary loop to compile."""

import os
import subprocess
import sys

import pytest

import streampca as sp
from streampca.cli import main
from streampca.cli.compile import use_model
from streampca.core.jit import IS_COMPILED

LOOP = """
import numpy as np, streampca as sp
from streampca.core.jit import DISPATCHERS
model = sp.CRLS(3, half_life=100)
for x in np.random.default_rng(1).normal(size=(500, 20)):
    x[3] = x[3] if x[0] < 1 else np.nan
    model.learn_one(x), model.transform_one(x), model.spe_one(x)
print(*(each.__name__ for each in DISPATCHERS if each.stats.cache_misses))
"""


@pytest.mark.skipif(not IS_COMPILED, reason="nothing is compiled")
def test_a_later_process_compiles_nothing(capsys):
    assert main(["compile", "crls"]) == 0
    assert os.path.isdir(capsys.readouterr().out.strip().partition(" under ")[2])
    assert subprocess.check_output([sys.executable, "-c", LOOP], text=True).strip() == ""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sp.MODELS)
def test_every_model_can_be_used(name):
    assert use_model(name, [{"half_life": 20, "window": 100}]).n_samples_seen_ >= 160


def test_an_unknown_name_is_refused(capsys):
    assert main(["compile", "pca", "pcb"]) == 2
    assert "nothing is called 'pcb'" in capsys.readouterr().err
