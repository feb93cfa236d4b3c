"""What labels buy: DCA beside PCA and a random projection, on labelled images.

    python examples/discriminants.py               scikit-learn's digits
    python examples/discriminants.py faces.npz     any file with the arrays `images` and `labels`

Prints nearest-neighbour accuracy against dimension, and draws it and the two-dimensional views.
"""

import argparse
from pathlib import Path
from zipfile import BadZipFile

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import streampca as sp

METHODS = ("DCA", "PCA", "Random projection")
MOST_DIMENSIONS = 30


def read(path):
    """The images as rows, and their labels."""
    if path is None:
        return load_digits(return_X_y=True)
    with np.load(path) as file:
        images, labels = file["images"], file["labels"].ravel()
    if len(images) != len(labels) or len(labels) < 5 or len(set(labels)) < 2:
        raise ValueError("there must be five images or more, a label each, and two classes")
    return images.reshape(len(images), -1), labels


def learned(model, X, y):
    model.learn_many(X, y)
    return model


def accuracies(X, y, most):
    """For each method and dimension: 1-nearest-neighbour accuracy in percent, over five folds."""
    random_axes = np.random.default_rng(0).normal(size=(X.shape[1], most))
    n_right = np.zeros((len(METHODS), most))
    for fold in range(5):
        test = np.arange(len(X)) % 5 == fold
        dca, pca = (learned(kind(most), X[~test], y[~test]) for kind in (sp.DCA, sp.PCA))
        for row, outputs in enumerate(
            [dca.transform_many(X), pca.transform_many(X), X @ random_axes]
        ):
            for k in range(1, most + 1):
                nearest = KNeighborsClassifier(1).fit(outputs[~test, :k], y[~test])
                n_right[row, k - 1] += (nearest.predict(outputs[test, :k]) == y[test]).sum()
    return 100 * n_right / len(X)


def draw_accuracies(table, path):
    figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
    for method, values, marker in zip(METHODS, table, "os^", strict=True):
        ax.plot(np.arange(1, len(values) + 1), values, marker=marker, label=method)
    ax.set(xlabel="dimensions", ylabel="nearest-neighbour accuracy, %", ylim=(0, 100))
    ax.locator_params("x", integer=True)
    ax.grid(alpha=0.3)
    ax.legend()
    figure.savefig(path, dpi=100)


def draw_views(X, y, path):
    """Rows that were not learned: on wide data, DCA gathers those that were into points."""
    test = np.arange(len(X)) % 3 == 0
    figure, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
    for ax, model in zip(axes, (sp.PCA(2), sp.DCA(2)), strict=True):
        sp.plot.scores(learned(model, X[~test], y[~test]), X[test], y[test], ax)
        ax.set_title(f"{type(model).__name__}, held-out images")
        ax.locator_params(nbins=6)
    if legend := axes[0].get_legend():
        legend.remove()  # one serves both
    figure.savefig(path, dpi=100)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("file", nargs="?", type=Path, help="an .npz with `images` and `labels`")
source = parser.parse_args().file
try:
    X, y = read(source)
except (OSError, KeyError, TypeError, ValueError, EOFError, BadZipFile) as error:
    parser.error(f"{source} is not an .npz with `images` and `labels`: {error}")

# DCA has classes - 1 components; with few classes, show the others going on a little.
table = accuracies(X, y, min(max(len(set(y)) - 1, 5), MOST_DIMENSIONS, X.shape[1]))
print("| Dimensions |", " | ".join(METHODS), "|")
for k, values in enumerate(table.T, start=1):
    print(f"| {k} |", *(f"{value:.1f} |" for value in values))

folder, name = Path("output"), source.stem if source else "digits"
folder.mkdir(exist_ok=True)
draw_accuracies(table, folder / f"{name}-accuracy.png")
draw_views(X, y, folder / f"{name}-views.png")
print(f"Pictures: {folder.resolve()}/{name}-accuracy.png and {name}-views.png")
