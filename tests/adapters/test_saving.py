"""Adapters are saved without pickle, and what is assigned to one works or raises."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition

import streampca
from streampca.adapters import river, sklearn
from tests.adapters.pickled import CASES, NAMES, answers, samples, stream, teach

ADAPTERS = [kind for kind in CASES if " " in kind and hasattr(CASES[kind](), "save")]
X, Y = stream(70, seed=0)
FRAME, MORE = pd.DataFrame(X, columns=NAMES), stream(30, seed=2)


@pytest.mark.parametrize("n_rows", [0, 70])
@pytest.mark.parametrize("kind", ADAPTERS)
def test_a_saved_adapter_goes_on_exactly(kind, n_rows, tmp_path):
    model = teach(kind, CASES[kind](), X, Y) if n_rows else CASES[kind]()
    model.save(tmp_path / "a.npz")
    twin = (river if kind.startswith("river") else sklearn).load(tmp_path / "a.npz")
    assert type(twin) is type(model) and repr(twin) == repr(model)
    assert answers(kind, teach(kind, twin, *MORE)).equals(answers(kind, teach(kind, model, *MORE)))


def test_a_file_of_another_kind_is_named(tmp_path):
    streampca.PCA(2).save(tmp_path / "core.npz")
    sklearn.PCA(2).save(tmp_path / "sklearn.npz")
    for name in "core.npz", "sklearn.npz":
        with pytest.raises(streampca.ModelFileError, match="not an adapter for river"):
            river.load(tmp_path / name)
    assert type(streampca.load(tmp_path / "sklearn.npz")) is sklearn.PCA


def test_keys_that_do_not_fit_the_model_are_refused():
    record = teach("river", river.CRLS(2), X, Y).to_record()
    record["state"]["keys"].pop()
    with pytest.raises(ValueError, match="keys"):
        river.CRLS.from_record(record)


def test_keys_of_any_kind_and_declared_classes_are_saved(tmp_path):
    model = river.PCA(1)
    model.learn_one({1: 1.0, ("a", 2): 2.0, None: 3.0})
    model.save(tmp_path / "a.npz")
    assert river.load(tmp_path / "a.npz").feature_names_in_ == model.feature_names_in_
    sklearn.LDA().partial_fit(X, Y, classes=range(5)).save(tmp_path / "b.npz")
    assert sklearn.load(tmp_path / "b.npz").predict_proba(X).shape == (70, 5)


def test_an_assigned_model_brings_its_names_and_options():
    core = streampca.LDA(half_life=50)
    core.learn_many(FRAME[NAMES[::-1]], Y)
    expected = core.predict_many(FRAME).tolist()
    model, step = river.LDAClassifier(), river.LDA()
    model.model = step.model = core
    assert [model.predict_one(x) for x in samples("", X)] == expected
    assert_allclose(step.transform_many(FRAME), core.transform_many(FRAME))
    assert model.half_life == model.clone().half_life == 50
    model.learn_one({"a": 1.0, "new": 2.0}, 7)
    assert (core.n_samples_seen_, core.n_features_in_) == (71, 7)


def test_an_assigned_model_stays_sparse_and_a_monitor_keeps_its_sensors():
    taught, model = teach("words", river.PCA(2, absent="zero"), X, Y), river.PCA(2)
    model.model = streampca.PCA.from_record(taught.model.to_record())
    assert_allclose(*(answers("words", teach("words", each, *MORE)) for each in (model, taught)))
    core, monitor = streampca.Monitor(warmup=50, feature_names=NAMES), river.Monitor()
    core.learn_many(X)
    monitor.model = core
    assert monitor.score_one(samples("", X)[0]) == core.score_one(X[0]) > 0


def test_a_model_that_cannot_be_matched_to_keys_is_refused():
    model, unnamed = teach("river", river.PCA(2), X, Y), streampca.PCA(2)
    unnamed.learn_many(X[:, :3])
    with pytest.raises(ValueError, match="no names"):
        model.model = unnamed
    with pytest.raises(TypeError, match=r"streampca\.PCA"):
        model.model = streampca.CRLS(2)
    assert model.model.n_samples_seen_ == 70


def test_a_scikit_learn_adapter_takes_a_model_but_no_attribute_of_one():
    core, estimator = streampca.LDA(1), sklearn.LDA()
    core.learn_many(FRAME, Y)
    with pytest.raises(AttributeError, match="model_"):
        estimator.components_ = core.components_
    estimator.model_ = core
    assert estimator.n_components == 1 and estimator.feature_names_in_.tolist() == NAMES
    assert_allclose(estimator.transform(FRAME), core.transform_many(X))
    assert estimator.partial_fit(FRAME, Y).n_samples_seen_ == 140


def rebuilt(cls, fitted):
    estimator = cls(2)
    for name, value in vars(fitted).items():
        if name.endswith("_") and name != "model_":
            setattr(estimator, name, value)
    return estimator


@pytest.mark.parametrize("library", [sklearn, decomposition])
def test_a_drop_in_rebuilt_from_its_attributes_goes_on_or_raises(library):
    fitted = library.IncrementalPCA(2).fit(X)
    ours, theirs = (rebuilt(each.IncrementalPCA, fitted) for each in (sklearn, decomposition))
    assert_allclose(ours.transform(X), fitted.transform(X), atol=1e-9)
    assert ours.partial_fit(MORE[0]).n_samples_seen_ == 100
    assert_allclose(ours.transform(X), theirs.partial_fit(MORE[0]).transform(X))
    with pytest.raises(AttributeError, match="save"):
        ours.model_ = streampca.PCA(2)

    fitted = library.TruncatedSVD(2).fit(X)
    ours = rebuilt(sklearn.TruncatedSVD, fitted)
    assert_allclose(ours.transform(X), fitted.transform(X))
    with pytest.raises(ValueError, match="call fit"):
        ours.partial_fit(X)
    assert np.isfinite(ours.fit(X).partial_fit(X).explained_variance_).all()
