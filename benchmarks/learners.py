"""How well river's learners do after PCA: each sample is predicted, and then learned."""

from functools import partial
from statistics import mean

import numpy as np
from river import (
    base,
    datasets,
    evaluate,
    linear_model,
    metrics,
    naive_bayes,
    neighbors,
)
from scipy import ndimage
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

from streampca.adapters import river as sp

LEARNERS = {
    "`SoftmaxRegression`": linear_model.SoftmaxRegression,
    "`GaussianNB`": naive_bayes.GaussianNB,
    "k-NN": lambda: neighbors.KNNClassifier(engine=neighbors.LazySearch(window_size=200)),
}


def streams():
    """Each stream's name, samples and number of components."""
    X, y = load_digits(return_X_y=True)
    yield "Digits", samples(X / 16, y), 16
    yield "ImageSegments", standardised(*arrays(datasets.ImageSegments())), 10
    yield "Breast cancer", standardised(*load_breast_cancer(return_X_y=True)), 8
    yield "Phishing", standardised(*arrays(datasets.Phishing())), 7
    yield "Wine", standardised(*load_wine(return_X_y=True)), 5


def arrays(dataset):
    xs, ys = zip(*dataset, strict=True)
    return np.array([list(x.values()) for x in xs], float), np.array(ys)


def standardised(X, y):
    """Shuffled too, since some come sorted by class."""
    order = np.random.default_rng(0).permutation(len(X))
    return samples(((X - X.mean(axis=0)) / X.std(axis=0))[order], y[order])


def samples(X, y):
    return list(zip((dict(enumerate(row)) for row in X.tolist()), y.tolist(), strict=True))


def accuracy(samples, model):
    return 100 * evaluate.progressive_val_score(samples, model, metrics.Accuracy()).get()


def turning_digits():
    """The digits, on a page that turns by a right angle over the stream."""
    digits = load_digits()
    angles = np.linspace(0, 90, len(digits.images))
    turn = partial(ndimage.rotate, reshape=False, order=1, mode="grid-constant")
    X = np.array([turn(*pair).ravel() for pair in zip(digits.images, angles, strict=True)])
    return samples(X / 16, digits.target)


class Frozen(base.Transformer):
    """A transformer that stops learning after its first samples."""

    def __init__(self, transformer, n_samples):
        self.transformer, self.n_samples = transformer, n_samples
        self._n_seen = 0

    def learn_one(self, x):
        self._n_seen += 1
        if self._n_seen <= self.n_samples:
            self.transformer.learn_one(x)

    def transform_one(self, x):
        return self.transformer.transform_one(x)


def after_pca():
    yield "Stream", "Learner", "Alone", "After `PCA`", "With `steady=False`"
    scores = []
    for name, pairs, k in streams():
        for learner, make in LEARNERS.items():
            models = make(), sp.PCA(k) | make(), sp.PCA(k, steady=False) | make()
            scores.append([accuracy(pairs, model) for model in models])
            yield f"{name}, k = {k}", learner, *scores[-1]
    yield "Mean", "", *map(mean, zip(*scores, strict=True))


def after_each_pca():
    yield "`SoftmaxRegression` on digits, after", "Defaults", "`half_life=200`"
    _, pairs, k = next(streams())
    for pca in sp.PCA, sp.CRLS, sp.PSA, sp.Brockett:
        models = (pca(k, half_life=h) | linear_model.SoftmaxRegression() for h in (None, 200))
        yield f"`{pca.__name__}({k})`", *(accuracy(pairs, model) for model in models)


def under_drift():
    yield "Turning digits, k = 16", "Frozen after 200", "Never forgets", "`half_life=200`"
    pairs = turning_digits()
    for learner, make in LEARNERS.items():
        steps = Frozen(sp.PCA(16), 200), sp.PCA(16), sp.PCA(16, half_life=200)
        yield learner, *(accuracy(pairs, step | make()) for step in steps)


def print_table(rows):
    for number, row in enumerate(rows):
        print(
            "|", " | ".join(c if isinstance(c, str) else f"{c:.1f}" for c in row), "|", flush=True
        )
        if not number:
            print("|---" * len(row) + "|")
    print()


if __name__ == "__main__":
    for table in after_pca, after_each_pca, under_drift:
        print_table(table())
