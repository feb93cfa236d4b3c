"""GPCA's speed and accuracy. `python -m benchmarks.gpca [runs]` prints the tables of its page."""

import itertools
import sys

import numpy as np
from scipy.linalg import subspace_angles
from scipy.optimize import linear_sum_assignment

import streampca as sp
from benchmarks.harness import Row, best_time, print_table
from benchmarks.measures import reference_path

CASES = {
    "3 lines in R²": (2, [1, 1, 1]),
    "3 planes in R³": (3, [2, 2, 2]),
    "4 planes in R³": (3, [2, 2, 2, 2]),
    "a line and a plane in R³": (3, [1, 2]),
    "dimensions 1, 2, 3 in R⁵": (5, [1, 2, 3]),
}
NOISES = (0.0, 0.01, 0.03)
UNEQUAL_SIZES = {2: [570, 30], 3: [500, 100, 30], 4: [500, 200, 60, 40]}


def union(width, dimensions, noise=0.01, sizes=None, outliers=0.0, seed=0):
    """Shuffled rows from subspaces 20° or more apart, their labels (-1: outlier) and the bases."""
    rng = np.random.default_rng(seed)
    while True:
        bases = [np.linalg.qr(rng.normal(size=(width, k)))[0].T for k in dimensions]
        pairs = itertools.combinations(bases, 2)
        if all(subspace_angles(a.T, b.T).max() >= np.radians(20) for a, b in pairs):
            break
    sizes = [200] * len(bases) if sizes is None else rng.permutation(sizes)
    X = np.vstack([rng.uniform(-1, 1, (n, len(b))) @ b for n, b in zip(sizes, bases, strict=True)])
    X += noise * rng.normal(size=X.shape)
    n_outliers = round(outliers * len(X) / (1 - outliers))
    X = np.vstack([X, rng.uniform(-1, 1, (n_outliers, width))])
    y = np.repeat([*range(len(bases)), -1], [*sizes, n_outliers])
    order = rng.permutation(len(X))
    return X[order], y[order], bases


def fitted(X, *args, **options):
    model = sp.GPCA(*args, **options)
    model.learn_many(X)
    model.refresh()
    return model


def error(y, predicted):
    """The percentage of inliers mislabelled, under the best matching of labels."""
    y, predicted = y[y >= 0], predicted[y >= 0]
    table = (y == np.unique(y)[:, None]) @ (
        predicted[:, None] == range(predicted.max() + 1)
    ).astype(int)
    return 100 * (1 - table[linear_sum_assignment(-table)].sum() / len(y))


def informed_error(X, y, dimensions):
    """The error of the nearest subspace, when each is fitted by SVD from the true labels."""
    normals = [np.linalg.eigh(X[y == j].T @ X[y == j])[1][:, :-k] for j, k in enumerate(dimensions)]
    return error(y, np.argmin([np.linalg.norm(X @ n, axis=1) for n in normals], axis=0))


def trial(case, noise, runs, outliers=0.0, unequal=False):
    """The share of runs with count and dimensions right, the mean error, and the informed one."""
    width, dimensions = CASES[case]
    sizes = UNEQUAL_SIZES[len(dimensions)] if unequal else None
    results = []
    for seed in range(runs):
        X, y, _ = union(width, dimensions, noise, sizes, outliers, seed)
        model = fitted(X)
        is_right = sorted(model.dimensions_) == dimensions
        results.append(
            (is_right, error(y, model.predict_many(X)), informed_error(X, y, dimensions))
        )
    return np.mean(results, axis=0)


def motion_sequences(path):
    with np.load(path) as file:
        names = [key.removesuffix("__X") for key in file if key.endswith("__X")]
        return [(file[f"{name}__X"], file[f"{name}__y"].astype(int)) for name in names]


def motion_error(X, y):
    return error(y, fitted(X, len(set(y)), dimensions=3, affine=True).predict_many(X))


def rows():
    for case, (width, dimensions) in CASES.items():
        X, y, _ = union(width, dimensions)
        ours, informed = error(y, fitted(X).predict_many(X)), informed_error(X, y, dimensions)
        yield Row(
            f"GPCA refit, {case}, count unknown",
            best_time(lambda X=X: fitted(X)),
            accuracy=f"error {ours:.1f}% ({informed:.1f}% from the true labels)",
        )
    for width in (10, 60):
        X = np.random.default_rng(0).normal(size=(1000, width))
        yield Row(
            f"GPCA refit, 1,000 x {width} without structure",
            best_time(lambda X=X: fitted(X), repeats=3),
            accuracy=f"{fitted(X).n_subspaces_} subspaces found",
        )
    X, _, _ = union(3, [2, 2, 2])
    model = fitted(X)
    seconds = best_time(lambda: [model.predict_one(x) for x in X])
    yield Row("GPCA.predict_one, 3 planes in R³", seconds / len(X))
    if (path := reference_path("hopkins155.npz")).exists():
        sequences, errors = motion_sequences(path)[::5], []
        seconds = best_time(lambda: errors.extend(motion_error(*s) for s in sequences), repeats=1)
        yield Row(
            "GPCA refit, a Hopkins 155 sequence (every fifth)",
            seconds / len(sequences),
            accuracy=f"mean error {np.mean(errors):.2f}%",
        )


def print_accuracy(runs):
    print("| Case | Right | With 10% outliers | With unequal sizes | Error | From true labels |")
    print("|---|--:|--:|--:|---|---|")
    for case in CASES:
        plain, spoilt, unequal = (
            np.array([trial(case, noise, runs, **options) for noise in NOISES])
            for options in ({}, {"outliers": 0.1}, {"unequal": True})
        )
        shares = [f"{results[:, 0].min():.0%}" for results in (plain, spoilt, unequal)]
        errors = [", ".join(f"{e:.1f}" for e in plain[:, column]) for column in (1, 2)]
        print(f"| {' | '.join([case, *shares, *errors])} |", flush=True)
    if (path := reference_path("hopkins155.npz")).exists():
        sequences = motion_sequences(path)
        errors = np.array([motion_error(X, y) for X, y in sequences])
        counts = np.array([len(set(y)) for _, y in sequences])
        print("\n| Hopkins 155 | Sequences | Mean error | Median |\n|---|--:|--:|--:|")
        for name, chosen in (
            ("2 motions", counts == 2),
            ("3 motions", counts == 3),
            ("All", counts > 0),
        ):
            some = errors[chosen]
            print(f"| {name} | {len(some)} | {some.mean():.2f}% | {np.median(some):.2f}% |")


if __name__ == "__main__":
    print_table(rows())
    print()
    print_accuracy(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
