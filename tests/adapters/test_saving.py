"""Adapters are saved without pickle, and what cannot be assigned to one raises."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition

import streampca
from streampca.adapters import river, sklearn
from tests.adapters.pickled import CASES, answers, stream, teach

ADAPTERS = [kind for kind in CASES if " " in kind and hasattr(CASES[kind](), "save")]
X, Y = stream(70, seed=0)
MORE = stream(30, seed=2)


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


def test_a_model_cannot_be_assigned_and_nor_can_an_attribute_of_one():
    step, estimator = teach("river", river.LDAClassifier(), X, Y), sklearn.LDA().fit(X, Y)
    for adapter, name in (step, "model"), (estimator, "model_"), (estimator, "components_"):
        with pytest.raises(AttributeError, match=r"save and streampca\.adapters\.\w+\.load"):
            setattr(adapter, name, streampca.LDA())
    estimator.model_ = estimator.model_.merge(sklearn.LDA().fit(*MORE).model_)
    assert (step.model.n_samples_seen_, estimator.n_samples_seen_) == (70, 100)


def test_an_option_that_is_an_array_is_saved_and_can_change(tmp_path):
    sklearn.LDA(priors=np.array([1.0, 1, 0])).fit(X, Y).save(tmp_path / "a.npz")
    estimator = sklearn.load(tmp_path / "a.npz")
    assert set(estimator.predict(X)) == {0, 1}
    assert set(estimator.set_params(priors=np.array([0.0, 1, 1])).predict(X)) == {1, 2}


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
