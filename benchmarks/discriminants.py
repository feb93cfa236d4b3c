"""LDA, DCA and RidgeDCA: speed beside river and scikit-learn, and the manual's accuracy tables."""

import tracemalloc

import numpy as np
from river import datasets, linear_model, preprocessing
from sklearn.datasets import load_digits, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streampca as sp
from benchmarks.harness import Row, best_time, best_times, print_table
from benchmarks.measures import five_folds, reference_path


def labelled(name):
    """The rows and labels of "wine", "digits", "ImageSegments" or "Yale"."""
    if name == "Yale":
        with np.load(reference_path("yale64.npz")) as file:
            return file["images"].reshape(165, -1), file["labels"]
    if name == "ImageSegments":
        samples, labels = zip(*datasets.ImageSegments(), strict=True)
        return np.array([list(sample.values()) for sample in samples]), np.array(labels)
    X, y = {"wine": load_wine, "digits": load_digits}[name](return_X_y=True)
    return np.ascontiguousarray(X), y


def fitted(model, X, y):
    model.learn_many(X, y)
    model.refresh()
    return model


def predict_then_learn(model, samples, y):
    """The share of rows predicted before they were learned. The first counts as wrong."""
    n_right = 0
    for number, (x, label) in enumerate(zip(samples, y.tolist(), strict=True)):
        n_right += number > 0 and model.predict_one(x) == label
        model.learn_one(x, label)
    return n_right / len(y)


def softmax():
    return preprocessing.StandardScaler() | linear_model.SoftmaxRegression()


def as_dicts(X):
    return [dict(enumerate(x)) for x in X.tolist()]


def logistic_five_folds(make_model, X, y, target):
    """How well a logistic classifier tells `target` from the outputs of a model that learned y."""
    n_right = 0
    for fold in range(5):
        test = np.arange(len(X)) % 5 == fold
        outputs = fitted(make_model(), X[~test], y[~test]).transform_many(X)
        classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        classifier.fit(outputs[~test], target[~test])
        n_right += (classifier.predict(outputs[test]) == target[test]).sum()
    return n_right / len(X)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def rows():
    X, y = labelled("digits")
    dicts = as_dicts(X)
    seconds, peer_seconds = best_times(
        lambda: predict_then_learn(sp.LDA(), X, y), lambda: predict_then_learn(softmax(), dicts, y)
    )
    yield Row(
        "`LDA.predict_one` then `learn_one`, digits",
        seconds / len(X),
        "river's `StandardScaler`, `SoftmaxRegression`",
        peer_seconds / len(X),
        f"{predict_then_learn(sp.LDA(), X, y):.1%}; "
        f"peer {predict_then_learn(softmax(), dicts, y):.1%}",
    )
    batch_seconds = best_time(lambda: LinearDiscriminantAnalysis().fit(X, y))
    yield Row(
        "`DCA.learn_many` and solve, all of digits",
        best_time(lambda: fitted(sp.DCA(), X, y)),
        "`LinearDiscriminantAnalysis`",
        batch_seconds,
        f"five folds {five_folds(sp.DCA, X, y):.1%}",
    )
    outputs = fitted(sp.RidgeDCA(20), X, y).transform_many(X)
    leak = max(abs(outputs[y == label].mean(axis=0)).max() for label in range(10))
    yield Row(
        "`RidgeDCA.learn_many` and solve, all of digits, k = 20",
        best_time(lambda: fitted(sp.RidgeDCA(20), X, y)),
        accuracy=f"class means within {leak:.0e} of zero",
    )
    if reference_path("yale64.npz").exists():
        X, y = labelled("Yale")
        yield Row(
            "`DCA.learn_many` and solve, all of Yale (165 x 4096)",
            best_time(lambda: fitted(sp.DCA(), X, y)),
            "`LinearDiscriminantAnalysis`",
            best_time(lambda: LinearDiscriminantAnalysis().fit(X, y), 2),
            f"five folds {five_folds(sp.DCA, X, y):.1%}; "
            f"{peak_bytes(lambda: fitted(sp.DCA(), X, y)) / 1e6:.0f} MB",
        )


def print_accuracy():
    print(
        "\n| Data | LDA, five folds | DCA, five folds | LDA, predict then learn | river, the same |"
    )
    for name in ("wine", "digits", "ImageSegments"):
        X, y = labelled(name)
        shares = (
            five_folds(sp.LDA, X, y),
            five_folds(sp.DCA, X, y),
            predict_then_learn(sp.LDA(), X, y),
            predict_then_learn(softmax(), as_dicts(X), y),
        )
        print(f"| {name} |", *(f"{100 * share:.1f} |" for share in shares))
    if reference_path("yale64.npz").exists():
        X, y = labelled("Yale")
        print("\n| Yale | Person, logistic | Condition, logistic | Person, nearest neighbour |")
        for name, make in ("PCA", lambda: sp.PCA(20)), ("RidgeDCA", lambda: sp.RidgeDCA(20)):
            shares = [logistic_five_folds(make, X, y, to) for to in (y, np.arange(165) % 11)]
            shares.append(five_folds(make, X, y))
            print(f"| `{name}(20)` |", *(f"{100 * share:.1f} |" for share in shares))


if __name__ == "__main__":
    print_table(rows())
    print_accuracy()
