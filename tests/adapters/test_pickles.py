"""The pickles of every release open whole, and new ones hold nothing but records."""

import io
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import river
from numpy.testing import assert_allclose

import streampca
from streampca.migration import load_pickle
from tests.adapters.pickled import ARCHIVED, CASES, N_LEARNED, answers, stream, teach

ARCHIVES = {path.stem: zipfile.ZipFile(path) for path in Path(__file__).parent.glob("pickles/*")}
KEPT = [
    (release, name.removesuffix(".pkl"))
    for release, archive in sorted(ARCHIVES.items())
    for name in archive.namelist()
    if name.endswith(".pkl")
]


def opened(release, name, folder):
    pickled = ARCHIVES[release].read(name)
    if b"_river_version" in pickled and river.__version__.encode() not in pickled:
        pytest.skip("river's own steps open only in the version of river that pickled them")
    if release != "format-1":
        return pickle.loads(pickled)
    (folder / "old.pkl").write_bytes(pickled)
    return load_pickle(folder / "old.pkl")


def assert_same(table, expected):
    assert list(table) == list(expected)
    theirs = np.array(list(expected.values()), float).T
    assert_allclose(table.to_numpy(float), theirs, rtol=0, atol=1e-6 * abs(theirs).max())


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize(("release", "kind"), KEPT)
def test_an_old_pickle_opens_and_goes_on_learning(release, kind, tmp_path):
    model = opened(release, f"{kind}.pkl", tmp_path)
    now, later = pickle.loads(ARCHIVES[release].read(f"{kind}.answers"))
    assert type(model) is type(ARCHIVED[kind]())
    # The core models' answers are held to the old ones by their saved files, with due allowances.
    is_compared = " " in kind and "Monitor" not in kind
    table = answers(kind, model)
    if is_compared:
        assert_same(table, now)
    else:
        assert getattr(model, "model", model).n_samples_seen_ == N_LEARNED
        assert table.shape == (6, len(now)) and np.isfinite(table).all(axis=None)
    table = answers(kind, teach(kind, model, *stream(30, seed=2)))
    # The tracking rules have learned to make up for missing cells since the first release.
    if is_compared and (release, kind) != ("format-1", "river CRLS words"):
        assert_same(table, later)


@pytest.mark.parametrize("name", ["PCA", "CRLS", "LDA", "Isomap", "CSA", "GPCA"])
@pytest.mark.parametrize("release", ARCHIVES)
def test_a_core_model_answers_as_it_did(release, name, tmp_path):
    now, _ = pickle.loads(ARCHIVES[release].read(f"{name}.answers"))
    assert_same(answers(name, opened(release, f"{name}.pkl", tmp_path)), now)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize("release", ARCHIVES)
def test_unfitted_ones_keep_the_users_attributes_and_empty_samples(release, tmp_path):
    models = opened(release, "unfitted", tmp_path)
    assert [model.note for model in models] == ["the user's own"] * 5
    models[-1].learn_one({"a": 1.0})
    assert models[-1].model.n_samples_seen_ == 2


def test_saved_predictors_keep_their_horizon(tmp_path):
    # Each was saved with its own release's default, which is "auto" from format 3 on.
    for release, saved in zip(sorted(ARCHIVES), [None, None, "auto"], strict=True):
        model = opened(release, "river LDAClassifier predicting.pkl", tmp_path)
        assert model.half_life == model.clone().half_life == saved


def test_plain_pickle_needs_no_import_first_and_other_modules_stay_unknown():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).model.n_samples_seen_)"
    pickled = ARCHIVES["format-2"].read("river LDA clipped gap.pkl")
    assert int(subprocess.check_output([sys.executable, "-c", code], input=pickled)) == N_LEARNED
    with pytest.raises(ModuleNotFoundError):
        __import__("streampca.adapters.river.feature")


def test_load_pickle_opens_todays_pickles_too(tmp_path):
    model = teach("CRLS", streampca.CRLS(2), *stream(20, seed=0))
    (tmp_path / "new.pkl").write_bytes(pickle.dumps(model))
    assert_allclose(load_pickle(tmp_path / "new.pkl").components_, model.components_)


@pytest.mark.parametrize("kind", [kind for kind in CASES if " " in kind])
def test_a_new_pickle_names_no_helper_class(kind):
    named = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    model = teach(kind, CASES[kind](), *stream(N_LEARNED, seed=0))
    twin = Listing(io.BytesIO(pickle.dumps(model))).load()
    for module, name in named:
        if module.startswith("streampca"):
            assert name in sys.modules[".".join(module.split(".")[:3])].__all__
    more = stream(30, seed=2)
    assert answers(kind, teach(kind, twin, *more)).equals(answers(kind, teach(kind, model, *more)))
