"""Files of every format version open and go on learning, whatever the code calls things today.

`python -m tests.contract.test_saved_files` writes the files that the current version lacks.
Never rewrite one that has been released: add a migration instead.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca as sp
from streampca.core import storage
from streampca.core.storage import FORMAT_VERSION
from tests.contract.subjects import (
    WIDTH,
    accepts,
    fitted,
    is_windowed,
    learn_each,
    make,
    read,
    read_current,
    read_one,
    stream,
)
from tests.test_package import imported_names

SAVED = Path(__file__).parent / "saved"
FILES = sorted(SAVED.glob("format-*/*.npz"))
PROBES = stream(30, seed=1)[0]
# Models that learn by other rules than when their file was written: the error allowed after 50
# more rows. It measures how far the new rule is from the old one, and not what the file has lost.
RELEARNED = {
    # The tracking rules make up for missing cells, and for the past of a column that came late.
    ("format-1", "CRLS-gappy"): 0.005,
    ("format-1", "PSA-gappy"): 0.005,
    ("format-1", "Brockett-gappy"): 0.15,
    **{("format-1", f"{name}-widened"): 0.22 for name in ("CRLS", "PSA", "Brockett")},
    # The monitor keeps what it learned, but its score within the limit is now another statistic,
    # up to 31% off. tests/monitor/test_migration.py compares its alarms and events.
    **{(f"format-{n}", f"Monitor{x}"): 0.35 for n in "12" for x in ("", "-gappy", "-widened")},
}


def go_on(model):
    learn_each(model, *stream(50, seed=5))
    return read_current(model, PROBES)


def error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_file_opens_and_goes_on_learning(path):
    name, model = path.stem.split("-")[0], sp.load(path)
    assert type(model) is getattr(sp, name) and model.n_samples_seen_ == 100
    for option, value in model.metadata.get("options", {}).items():
        assert value is None or model.get_options()[option] == value  # None may be spelled out
    allowed = RELEARNED.get((path.parent.name, path.stem), 1e-6)
    # A widened model solves again at once, and the monitor's scores come from its whole method.
    at_first = allowed if name == "Monitor" else 1e-6 if "widened" in path.stem else 1e-9
    assert error(read(model, PROBES), model.metadata["outputs"]) < at_first
    assert error(go_on(model), model.metadata["later outputs"]) < allowed


def renamed_copy(folder):
    """The package, with another name for each private attribute and each helper class."""
    package = folder / "streampca"
    left_out = shutil.ignore_patterns("__pycache__", "adapters", "cli")
    shutil.copytree(Path(sp.__file__).parent, package, ignore=left_out)
    paths = list(package.rglob("*.py"))
    models = [path for path in paths if not {"streams", "plant"} & set(path.parts[-4:])]
    source = "".join(path.read_text("utf-8") for path in models)
    names = set(re.findall(r"self\.(_[a-z]\w*)", source) + re.findall(r"(?m)^class (\w+)", source))
    names -= {*sp.__all__, "_asdict", "_replace"}
    assert {"_fresh_until", "Moments"} <= names
    for path in paths:
        # The old names stand in quotes in the migration, as data.
        word = r'"[\w ]*"|\w+' if "migration" in path.parts[-3:] else r"\w+"
        text = re.sub(word, lambda m: m[0] + "2" * (m[0] in names), path.read_text("utf-8"))
        path.write_text(text, "utf-8")


def test_renaming_private_names_breaks_no_file_and_no_model_needs_the_compiler(tmp_path):
    renamed_copy(tmp_path)
    paths = [path for path in FILES if "-" not in path.stem]
    code = """if True:
        import sys, numpy as np, streampca as sp
        assert hasattr(sp.PCA(), "_fresh_until2")
        rows, answers = np.load("rows.npy"), []
        for model in map(sp.load, sys.argv[1:]):
            read = getattr(model, "transform_one", None) or model.score_one
            answers.append(read(rows[0]))
            model.learn_one(rows[1], *[0][: hasattr(model, "classes_")])
            assert model.n_samples_seen_ == 101
        np.save("answers.npy", np.hstack(answers))
    """
    np.save(tmp_path / "rows.npy", PROBES)
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", code, *paths], cwd=tmp_path, env=environment, check=True)
    expected = np.hstack([read_one(sp.load(path), PROBES[0]) for path in paths])
    assert_allclose(np.load(tmp_path / "answers.npy"), expected, rtol=1e-6, atol=1e-9)


def changed(value, change):
    """Each way to apply `change` to one leaf of a record, with that leaf's path."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            for path, new in changed(item, change):
                copy = value.copy()
                copy[key] = new
                yield f"{key}.{path}", copy
    else:
        yield from (("", new) for new in change(value))


def test_a_field_of_another_type_is_refused(name):
    def retyped(value):
        if isinstance(value, np.ndarray):
            return [value[None], value.astype(complex), value.tolist() or "text"]
        return ["text", [], np.zeros(2)] if isinstance(value, int | float) else []

    record = mid_stream(name).to_record()
    trials = [trial for trial in changed(record["state"], retyped) if "classes" not in trial[0]]
    assert len(trials) > 10
    for path, state in trials:
        with pytest.raises((ValueError, TypeError)):
            getattr(sp, name).from_record(record | {"state": state})
            pytest.fail(f"{path} was let through")


def test_a_field_of_another_size_is_refused_or_makes_a_sound_model(name):
    def resized(value):
        if isinstance(value, np.ndarray):
            shorter = [value.take(range(n - 1), axis) for axis, n in enumerate(value.shape) if n]
            beyond = [value + 10**6, value - 10**6] if value.dtype.kind == "i" else []
            return [*shorter, np.concatenate([value, value]), *beyond]
        return [-2, value + 1, 10**30] if type(value) is int else []

    model = mid_stream(name)
    record, shape, n_refused = model.to_record(), read(model, PROBES).shape, 0
    for path, state in changed(record["state"], resized):
        try:
            edited = getattr(sp, name).from_record(record | {"state": state})
        except (ValueError, TypeError):
            n_refused += 1
            continue
        assert read(edited, PROBES).shape == shape, path
        learn_each(edited, *stream(3))
        assert read_current(edited, PROBES).shape == shape, path
    assert n_refused > 10


@pytest.mark.filterwarnings("ignore")
def test_an_edited_file_is_refused_or_makes_a_model_that_works(name):
    def edits(value):
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            shuffled = np.random.default_rng(0).permuted(value)
            return [
                shuffled,
                *(value * factor for factor in (0, -1, 1e-300, 1e25, 1e140, 1e300, np.nan)),
            ]
        return [0.0, -value, 1e300] if isinstance(value, float) else []

    record = mid_stream(name).to_record()
    for path, state in changed(record["state"], edits):
        try:  # `load` does this, and turns any error into a ModelFileError
            edited = storage.restored(getattr(sp, name).from_record, record | {"state": state})
        except Exception:
            continue
        outputs = [read(edited, PROBES[:3])]
        learn_each(edited, *stream(3))
        assert np.isfinite([*outputs, read_current(edited, PROBES[:3])]).all(), path


def test_a_file_whose_numbers_overflow_is_damaged(tmp_path):
    record = mid_stream("CRLS").to_record()
    record["state"]["weights"] = record["state"]["weights"] * 1e300
    storage.write(tmp_path / "model.npz", "CRLS", record)
    with pytest.raises(sp.ModelFileError, match="damaged"):
        sp.load(tmp_path / "model.npz")


def test_a_model_that_would_not_load_replaces_no_good_file(name, tmp_path):
    model, path = mid_stream(name), tmp_path / "model.npz"
    model.save(path)
    model._n_rows = -1
    with pytest.raises(sp.ModelFileError, match="was not written"):
        model.save(path)
    assert sp.load(path).n_samples_seen_ == 100


def test_a_migration_imports_no_model():
    """Only the format's own helpers, and the reader of typed times that format 1 needs."""
    allowed = r"streampca\.(migration\.|core\.(record|storage|arrays)\.|streams\.tables\.\w+$)"
    for path in Path(sp.__file__).parent.glob("migration/version*/*.py"):
        ours = [name for name in imported_names(path) if name.startswith("streampca")]
        assert [name for name in ours if not re.match(allowed, name)] == [], path


def at_rest(name):
    return fitted(name, 100, **({"window": 60} if is_windowed(name) else {}))


def mid_stream(name, width=WIDTH):
    """With missing cells, options off their defaults, and rows learned since the last solve."""
    options = {"half_life": 80, "standardize": True, "max_stale": 0.3, "whiten": True}
    if is_windowed(name):
        options["window"] = 40
    model = make(name, **{key: value for key, value in options.items() if accepts(name, key)})
    X, y = stream(100)
    X = np.where(np.random.default_rng(3).random(X.shape) < 0.08, np.nan, X)[:, :width]
    learn_each(model, X[:95], y[:95])
    read(model, PROBES[:, :width])
    learn_each(model, X[95:], y[95:])
    return model


def just_widened(name):
    model = mid_stream(name, WIDTH - 1)
    model.widen(WIDTH)
    return model


def write_missing_files():
    for name in sp.MODELS:
        for suffix, build in {"": at_rest, "-gappy": mid_stream, "-widened": just_widened}.items():
            if (path := SAVED / f"format-{FORMAT_VERSION}" / f"{name}{suffix}.npz").exists():
                continue
            path.parent.mkdir(exist_ok=True)
            model = build(name)
            if build is at_rest:
                read(model, PROBES)
            model.save(path)
            twin = sp.load(path)
            model.metadata["options"] = model.get_options()
            model.metadata["outputs"] = read(twin, PROBES)
            model.metadata["later outputs"] = go_on(twin)
            model.save(path)


if __name__ == "__main__":
    write_missing_files()
