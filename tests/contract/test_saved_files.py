"""Files of every released format version still open, and go on learning.

`python -m tests.contract.test_saved_files` writes the files that the current version lacks.
Never rewrite one that has been released: add a migration instead.
"""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import streampca as sp
from streampca.core.storage import FORMAT_VERSION
from tests.contract.subjects import fitted, learn_each, read, read_current, stream, unexplained

PROBES = stream(30, seed=1)[0]


def saved_file(version, name):
    return Path(__file__).parent / "saved" / f"format-{version}" / f"{name}.npz"


def go_on(model):
    learn_each(model, *stream(50, seed=5))
    return read_current(model, PROBES)


@pytest.mark.parametrize("version", [1])
def test_a_saved_file_opens_and_goes_on_learning(name, version):
    model = sp.load(saved_file(version, name))
    assert type(model) is getattr(sp, name) and model.n_samples_seen_ == 100
    assert_allclose(read(model, PROBES), model.metadata["outputs"], rtol=1e-6, atol=1e-8)
    assert unexplained(go_on(model), model.metadata["later outputs"]) < 1e-3


def write_missing_files():
    for name in sp.MODELS:
        if not (path := saved_file(FORMAT_VERSION, name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            model = fitted(name, 100, **({"window": 60} if hasattr(fitted(name), "window") else {}))
            model.metadata["outputs"] = read(model, PROBES)
            model.save(path)
            model.metadata["later outputs"] = go_on(sp.load(path))
            model.save(path)


if __name__ == "__main__":
    write_missing_files()
