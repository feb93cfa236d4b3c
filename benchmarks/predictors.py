"""The river predictors beside river's own, with defaults: python -m benchmarks.predictors

Each sample is predicted and then learned. A cell is the accuracy in percent, or the mean absolute
error from sample 100 on, and in brackets the microseconds of processor time for a sample. Streams
whose files are not in the data folder are left out.
"""

import time
import warnings

import numpy as np
from river import datasets, dummy, forest, linear_model, neighbors, preprocessing, stats, tree
from sklearn.datasets import load_diabetes, load_digits

from benchmarks.learners import arrays
from benchmarks.measures import reference_path
from streampca.adapters import river as sp

scaler = preprocessing.StandardScaler
CLASSIFIERS = {
    "`LDAClassifier`": sp.LDAClassifier,
    "`RDAClassifier`": sp.RDAClassifier,
    "Softmax": lambda: scaler() | linear_model.SoftmaxRegression(),
    "Tree": tree.HoeffdingTreeClassifier,
    "Forest": lambda: forest.ARFClassifier(n_models=5, seed=0),
    "k-NN": lambda: scaler() | neighbors.KNNClassifier(engine=neighbors.LazySearch(200)),
    "Last": dummy.NoChangeClassifier,
}
REGRESSORS = {
    "`PLSRegressor`": sp.PLSRegressor,
    "Linear": lambda: scaler() | linear_model.LinearRegression(intercept_lr=0.1),
    "Forest": lambda: forest.ARFRegressor(n_models=5, seed=0),
    "Last": lambda: dummy.StatisticRegressor(stats.EWMean(1)),
}


def stored(*names):
    for name in names:
        if (path := reference_path(f"streams/{name}.npz")).exists():
            file = np.load(path)
            yield name, file["X"].astype(float), file["y"]


def classification():
    yield from stored("elec", "weather", "outdoor", "gas")
    yield "segments", *arrays(datasets.ImageSegments())
    yield "digits", *load_digits(return_X_y=True)


def regression():
    yield from stored("gas_concentration", "turbine_nox")
    for name, X, _ in stored("weather"):
        yield name, np.delete(X[:4000], 1, axis=1), X[:4000, 1]
    yield "approval", *arrays(datasets.TrumpApproval())
    yield "diabetes", *load_diabetes(return_X_y=True)


def guesses(model, X, y):
    samples = [{f"x{i}": value for i, value in enumerate(row)} for row in X.tolist()]
    answers, start = [], time.process_time()
    with warnings.catch_warnings(action="ignore"):
        for x, truth in zip(samples, y.tolist(), strict=True):
            answers.append(model.predict_one(x))
            model.learn_one(x, truth)
    return answers, 1e6 * (time.process_time() - start) / len(y)


def accuracy(answers, y):
    return f"{100 * np.mean([a == b for a, b in zip(answers, y.tolist(), strict=True)]):.1f}"


def error(answers, y):
    return f"{abs(np.array(answers[100:]) - y[100:]).mean():.3g}"


def print_table(streams, models, measure):
    print("| Stream (features) |", " | ".join(models), "|")
    print("|---|" + "--:|" * len(models))
    for name, X, y in streams:
        cells = []
        for make in models.values():
            guesses(make(), X[:500], y[:500])  # compiles
            answers, microseconds = guesses(make(), X, y)
            cells.append(f"{measure(answers, y)} ({microseconds:.0f})")
        print(f"| {name} ({X.shape[1]}) |", " | ".join(cells), "|", flush=True)
    print()


if __name__ == "__main__":
    print_table(classification(), CLASSIFIERS, accuracy)
    print_table(regression(), REGRESSORS, error)
