"""The adapters among river's own steps."""

import pickle
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from river import (
    anomaly,
    base,
    compose,
    datasets,
    evaluate,
    linear_model,
    metrics,
    naive_bayes,
    preprocessing,
)
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import streampca
from streampca.adapters import river as sp

SEGMENTS = list(datasets.ImageSegments())
TRANSFORMERS = [name for name in streampca.MODELS if name != "Monitor"]


def dicts(X):
    return [{f"x{i}": value for i, value in enumerate(row)} for row in X.tolist()]


def accuracy(stream, model):
    return evaluate.progressive_val_score(stream, model, metrics.Accuracy()).get()


def taught(model, n=60):
    for x, y in SEGMENTS[:n]:
        y = len(y) if isinstance(model, sp.PLS) else y
        model.learn_one(x, y) if model._supervised else model.learn_one(x)
    return model


def plane_with_faults(n, faults, size=2.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2)) @ rng.normal(size=(2, 8)) + 0.1 * rng.normal(size=(n, 8))
    X[faults, 3] += size
    return dicts(X)


@pytest.mark.parametrize("seed", [None, 2, 3])
def test_lda_before_naive_bayes_on_image_segments(seed):
    stream = SEGMENTS if seed is None else random.Random(seed).sample(SEGMENTS, len(SEGMENTS))
    assert accuracy(stream, sp.LDA() | naive_bayes.GaussianNB()) >= 0.86


def test_lda_before_naive_bayes_on_digits():
    X, y = load_digits(return_X_y=True)
    assert accuracy(zip(dicts(X), y, strict=True), sp.LDA() | naive_bayes.GaussianNB()) >= 0.86


@pytest.mark.parametrize("half_life", [None, 200])
@pytest.mark.parametrize("pca", [sp.PCA, sp.CRLS, sp.PSA, sp.Brockett])
def test_softmax_on_digits_gains_from_each_pca(pca, half_life):
    X, y = load_digits(return_X_y=True)
    model = pca(16, half_life=half_life) | linear_model.SoftmaxRegression()
    assert accuracy(zip(dicts(X / 16), y, strict=True), model) >= 0.85  # 0.82 without


def test_clipping_spares_every_learned_sample():
    clipped, plain = taught(sp.LDA()), taught(sp.LDA(clip=False))
    for x, _ in SEGMENTS[:60]:
        assert clipped.transform_one(x) == plain.transform_one(x)
    wild = SEGMENTS[0][0] | {"hue-mean": 1e12}
    assert max(map(abs, clipped.transform_one(wild).values())) < 100
    assert max(map(abs, plain.transform_one(wild).values())) > 1e9
    clipped.learn_one(wild, SEGMENTS[0][1], w=0)
    assert max(map(abs, clipped.transform_one(wild).values())) < 100


class Recorder(base.Classifier):
    def learn_one(self, x, y):
        self.learned = x

    def predict_one(self, x):
        self.asked = x


@pytest.mark.parametrize(
    "make", [sp.LDA, lambda: sp.LDA() + sp.MFA(), lambda: sp.GraphEmbedding(graph="lda")]
)
def test_the_next_step_trains_and_predicts_in_one_space(make):
    recorder = Recorder()
    pipeline = make() | recorder
    for x, y in SEGMENTS[:40]:
        pipeline.predict_one(x)
        pipeline.learn_one(x, y)
        assert recorder.learned == recorder.asked
    assert all(recorder.learned.values()) and not recorder.learned.keys() & x.keys()


@pytest.mark.parametrize(
    "make",
    [lambda name=name: getattr(sp, name)(2) for name in TRANSFORMERS]
    + [
        lambda: sp.PCA("auto"),
        sp.PCA,
        sp.LDA,
        sp.GPCA,
        sp.CSA,
        lambda: sp.PCA(0.9),
        lambda: sp.CRLS(2, whiten="zca"),
    ],
)
def test_zeros_before_learning_have_the_keys_that_follow(make):
    model, x = make(), SEGMENTS[0][0]
    before = model.transform_one(x)
    assert set(before.values()) == {0.0}
    assert list(before) == list(taught(model, 1).transform_one(x))
    assert list(before) == [f"{type(model).__name__.lower()}_{i}" for i in range(len(before))]


def test_a_pickled_pipeline_goes_on_as_the_original():
    original = taught(sp.CRLS(5, standardize=True) | sp.LDA() | naive_bayes.GaussianNB())
    copy, x = pickle.loads(pickle.dumps(original)), SEGMENTS[-1][0]
    assert taught(copy).predict_proba_one(x) == taught(original).predict_proba_one(x)


def test_debug_one():
    pipeline, x = taught(sp.LDA() | sp.LDAClassifier()), SEGMENTS[0][0]
    assert "lda_5" in pipeline.debug_one(x)
    lines = pipeline[0].debug_one({"hue-mean": 2, "other": 1}).splitlines()
    cells = dict(line.split(maxsplit=1) for line in lines if line)
    assert (cells["hue-mean"], cells["value-mean"]) == ("2", "missing")
    assert cells["other"] == "not learned yet" and "lda_0" in cells


@pytest.mark.parametrize("library", [pd, pl])
def test_a_pipeline_learns_in_batches(library):
    pipeline = preprocessing.StandardScaler() | sp.LDA(6) | sp.LDAClassifier()
    X, y = [x for x, _ in SEGMENTS], [y for _, y in SEGMENTS]
    for start in range(0, 2000, 50):
        rows = slice(start, start + 50)
        pipeline.learn_many(library.DataFrame(X[rows]), library.Series(y[rows]))
    predicted = pipeline.predict_many(library.DataFrame(X[2000:]))
    assert np.mean(predicted.to_numpy() == np.array(y[2000:])) > 0.85


@pytest.mark.parametrize("library", [pd, pl])
def test_the_classifier_is_the_core_classifier(library):
    model, x = sp.LDAClassifier(half_life=None), SEGMENTS[0][0]
    frame = library.DataFrame([x])
    assert model.predict_one(x) is None and model.predict_proba_one(x) == {}
    assert model.predict_many(frame).to_list() == [None]
    assert model.predict_proba_many(frame).shape[1] == 0
    core = streampca.LDA()
    core.learn_many([list(x.values()) for x, _ in SEGMENTS[:60]], [y for _, y in SEGMENTS[:60]])
    gaussian, found = core.predict_proba_one(list(x.values())), taught(model).predict_proba_one(x)
    odds = (1 + np.log(gaussian.max() / gaussian) / 3) ** -3
    assert found == pytest.approx(dict(zip(core.classes_, odds / odds.sum(), strict=True)))
    assert_allclose(model.predict_proba_many(frame).to_numpy(), [list(found.values())])


def test_the_classifier_is_not_too_sure():
    model, ours, gaussian = sp.LDAClassifier(half_life=None), [], []
    for t, (x, y) in enumerate(SEGMENTS[:600]):
        if t > 30:
            ours.append(model.predict_proba_one(x)[y])
            row = [x[key] for key in model.feature_names_in_]
            gaussian.append(model.model.predict_proba_one(row)[model.model.classes_ == y].item())
        model.learn_one(x, y)
    assert -np.log(ours).mean() < min(0.5, -0.8 * np.log(np.maximum(gaussian, 1e-15)).mean())


def test_gpca_clusters_lines():
    rng, lines = np.random.default_rng(0), np.arange(200) % 2
    xs = dicts(rng.normal(size=(200, 1)) * np.array([[1, 2], [3, -1]])[lines])
    pipeline = compose.Select("x0", "x1") | sp.GPCA()
    assert isinstance(pipeline[1], base.Clusterer) and pipeline.predict_one(xs[0]) == -1
    for x in xs:
        pipeline.learn_one(x)
    pairs = {(line, pipeline.predict_one(x)) for line, x in zip(lines, xs, strict=True)}
    assert len(pairs) == len({label for _, label in pairs}) == 2


@pytest.mark.parametrize("robust", [sp.RobustPCA, sp.RobustTracker])
def test_a_robust_model_names_the_bad_feature(robust):
    model, xs = robust(2), plane_with_faults(200, [199], size=50)
    for x in xs:
        model.learn_one(x)
    low_rank, outliers = model.decompose_one(xs[199])
    assert outliers["x3"] == pytest.approx(50, abs=1)
    assert [name for name, is_bad in model.outlier_mask_one(xs[199]).items() if is_bad] == ["x3"]
    assert {name: low_rank[name] + outliers[name] for name in low_rank} == pytest.approx(xs[199])


@pytest.mark.parametrize("n_components", [None, 2])
def test_the_reconstruction_detector_inside_a_quantile_filter(n_components):
    faults = np.arange(300, 1500, 100)
    detector = sp.ReconstructionDetector(n_components)
    guard, flags = anomaly.QuantileFilter(detector, q=0.97), []
    for x in plane_with_faults(1500, faults):
        flags.append(guard.classify(guard.score_one(x)))
        guard.learn_one(x)
    assert np.array(flags)[faults].all() and np.mean(flags) < 0.06
    assert detector.model.n_samples_seen_ == 1500 - sum(flags)


def test_the_reconstruction_detector_survives_anomalies_that_it_learns():
    stream, scores = list(datasets.Shuttle().take(2000)), []
    guard = anomaly.QuantileFilter(sp.ReconstructionDetector(), q=0.95)
    for x, _ in stream:
        scores.append(guard.score_one(x))
        guard.learn_one(x)
    assert roc_auc_score([y for _, y in stream], scores) > 0.95


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("x", [{"a": 0.5}, {"a": 1e-140, "b": 2e-140}, {"a": 0.0}])
def test_the_reconstruction_detector_is_neither_blind_nor_infinite(x):
    detector = sp.ReconstructionDetector(warmup=10)
    for step in range(10):
        assert detector.score_one(x) == 0.0
        detector.learn_one({name: value * (step % 3) for name, value in x.items()})
    assert detector.score_one(x) < detector.score_one({"a": 1e149}) < np.inf


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_an_adapter_has_the_inverse_if_its_model_has(name):
    model, x = getattr(sp, name)(2), SEGMENTS[0][0]
    assert hasattr(model, "inverse_transform_one") == hasattr(model.model, "inverse_transform_one")
    if hasattr(model, "inverse_transform_one"):
        assert model.inverse_transform_one(model.transform_one(x)) == {}
        outputs = taught(model, 20).transform_one(x)
        rebuilt = model.inverse_transform_one(dict(reversed(outputs.items())))
        expected = model.model.inverse_transform_one(list(outputs.values()))
        assert rebuilt == dict(zip(model.feature_names_in_, expected, strict=True))


@pytest.mark.parametrize("whiten", [False, True, "zca"])
def test_the_inverse_gives_the_sample_back(whiten):
    model, xs = sp.PCA(8, whiten=whiten, standardize=True), plane_with_faults(60, [])
    for x in xs:
        model.learn_one(x)
        outputs = model.transform_one(x)
    assert model.inverse_transform_one(outputs) == pytest.approx(x)
    with pytest.raises(ValueError, match="'x0' is not an output"):
        model.inverse_transform_one(x)
