"""The models, adapters and pipelines whose pickles are kept from each release.

To add a release, run this file with that release installed, and give it the new archive's path.
Never rewrite an archive that is there.
"""

import pickle
import sys
import zipfile
from functools import partial

import numpy as np
import pandas as pd
from river import anomaly, compose, linear_model, naive_bayes, preprocessing
from river.base import Estimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import streampca
from streampca.adapters import river, sklearn

NAMES = list("abcdef")
N_LEARNED = 70


def stream(n_rows, seed):
    rng, shape = np.random.default_rng(seed), np.random.default_rng(99)
    y = np.arange(n_rows) % 3
    factors = rng.normal(size=(n_rows, 2)) * [4, 2] @ shape.normal(size=(2, 6))
    return 10 + 1.5 * shape.normal(size=(3, 6))[y] + factors + rng.normal(size=(n_rows, 6)) / 2, y


def samples(kind, X):
    """Dicts with every key, with a key left out, or of word counts."""
    if "words" in kind:
        return [{f"w{int(v * 3) % 40}": 1 + t % 2 for v in x} for t, x in enumerate(X.tolist())]
    whole = [dict(zip(NAMES, x, strict=True)) for x in X.tolist()]
    if "gap" in kind:
        del whole[-5]["c"]
    return whole


def teach(kind, model, X, y):
    if isinstance(model, Estimator):
        for x, label in zip(samples(kind, X), y.tolist(), strict=True):
            model.learn_one(x, label) if model._supervised else model.learn_one(x)
    elif kind.startswith("sklearn"):
        getattr(model, "partial_fit", model.fit)(pd.DataFrame(X, columns=NAMES), y)
    else:
        model.learn_many(X, y) if hasattr(model, "needs_labels") else model.learn_many(X)
    return model


def answers(kind, model):
    """A table of what the model says of a few rows."""
    if "filtered" in kind:  # a filter reads as it learns, so the next read would only take a step
        model.anomaly_detector.model.refresh()
    X = stream(6, seed=1)[0]
    X[0, 0] += 500 * ("clipped" in kind)
    if kind.startswith("sklearn"):
        read = getattr(model, "transform", None) or model.predict_proba
        return pd.DataFrame(read(pd.DataFrame(X, columns=NAMES)))
    verb = "transform_one"
    if "Monitor" in kind or "Detector" in kind:
        verb = "score_one"
    elif "predicting" in kind:
        verb = "predict_one"
    rows = samples(kind, X) if isinstance(model, Estimator) else X
    return pd.DataFrame([getattr(model, verb)(x) for x in rows])


def core(name):
    if name == "Monitor":
        return streampca.Monitor(warmup=50)
    if name == "GPCA":
        return streampca.GPCA(n_subspaces=2, dimensions=3, affine=True, window=40)
    model = getattr(streampca, name)(2)
    return type(model)(2, window=40) if getattr(model, "window", None) else model


def two_pipelines():
    # The first release numbered equal prefixes itself.
    prefix = "pca1" if hasattr(river, "RobustTracker") else None
    first, second = river.PCA(1), river.PCA(1, prefix=prefix)
    return (compose.Select("a", "b") | first) + (compose.Select("c", "d") | second)


CASES = {name: partial(core, name) for name in streampca.MODELS} | {
    "river PCA": lambda: river.PCA(2, half_life=100),
    "river PCA gap": lambda: river.PCA(2),
    "river PCA words": lambda: river.PCA(2, absent="zero"),
    "river CRLS words": lambda: river.CRLS(2),
    "river CRLS": lambda: river.CRLS(2, prefix="c"),
    "river LDA clipped": lambda: river.LDA(),
    "river LDA clipped gap": lambda: river.LDA(),
    "river MFA": lambda: river.MFA(2, window=40),
    "river LDAClassifier predicting": lambda: river.LDAClassifier(),
    "river ReconstructionDetector": lambda: river.ReconstructionDetector(),
    "river Monitor": lambda: river.Monitor(warmup=50, feature_names=["f"]),
    "river filtered Detector": lambda: anomaly.QuantileFilter(river.ReconstructionDetector(2), 0.9),
    "river pipeline predicting": lambda: (
        preprocessing.StandardScaler() | river.PCA(2) | linear_model.LinearRegression()
    ),
    "river supervised pipeline predicting": lambda: river.LDA() | naive_bayes.GaussianNB(),
    "river union": lambda: river.PCA(1) + river.CRLS(1),
    "river union of pipelines": two_pipelines,
    "sklearn PCA": lambda: sklearn.PCA(2).set_output(transform="pandas"),
    "sklearn LDA": lambda: sklearn.LDA(),
    "sklearn GPCA": lambda: sklearn.GPCA(n_clusters=2, dimensions=3, affine=True, window=40),
    "sklearn Isomap": lambda: sklearn.Isomap(2),
    "sklearn IncrementalPCA": lambda: sklearn.IncrementalPCA(2),
    "sklearn pipeline": lambda: make_pipeline(sklearn.PCA(2), LogisticRegression()),
}
if hasattr(sklearn, "TruncatedSVD"):
    CASES["sklearn TruncatedSVD"] = lambda: sklearn.TruncatedSVD(2)


def adapter(library, name):
    if name == "GPCA":
        return library.GPCA(2, dimensions=3, affine=True, window=40)
    n_components = [1 if name == "FactorAnalysis" else 2] if name in streampca.MODELS else []
    return getattr(library, name)(*n_components)


# An archive also has each adapter that the cases leave out, mostly with its default options.
COVERED = {type(make()) for make in CASES.values()}
ARCHIVED = CASES | {
    f"{prefix} {name}" + " predicting" * name.endswith(("Regressor", "Classifier")): partial(
        adapter, library, name
    )
    for prefix, library in (("river", river), ("sklearn", sklearn))
    for name in library.__all__
    if isinstance(getattr(library, name), type) and getattr(library, name) not in COVERED
}


def plain(table):
    return table.to_dict("list")


def write(archive):
    for kind, make in ARCHIVED.items():
        model = teach(kind, make(), *stream(N_LEARNED, seed=0))
        pickled = pickle.dumps(model)
        now = plain(answers(kind, model))
        later = plain(answers(kind, teach(kind, model, *stream(30, seed=2))))
        archive.writestr(f"{kind}.pkl", pickled)
        archive.writestr(f"{kind}.answers", pickle.dumps((now, later)))
    unfitted = [streampca.PCA(2), river.LDA(), river.Monitor(), sklearn.LDA(), river.PCA(2)]
    unfitted[-1].learn_one({})
    for model in unfitted:
        model.note = "the user's own"
    archive.writestr("unfitted", pickle.dumps(unfitted))


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_LZMA) as new_archive:
        write(new_archive)
