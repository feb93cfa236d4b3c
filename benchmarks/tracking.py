"""CRLS, PSA and Brockett beside scikit-learn's IncrementalPCA, and the cost of missing cells."""

from functools import partial

import numpy as np

import streampca as sp
from benchmarks.harness import Row, best_times, print_table
from benchmarks.measures import sine, spiked
from benchmarks.peers import batch_row, single_row

RULES = ("CRLS", "PSA", "Brockett")


def learned(X):
    model = sp.CRLS(8)
    model.learn_many(X)
    return model.components_


def missing_cells_row():
    X, axes = spiked(20_000, 64, np.geomspace(10, 3, 8), noise=0.1)
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    seconds, complete = best_times(partial(learned, gappy), partial(learned, X))
    return Row(
        "`CRLS.learn_many`, a fifth of the cells missing, d = 64, k = 8, a row",
        seconds / len(X),
        "the same with none missing",
        complete / len(X),
        f"sine {sine(learned(gappy), axes):.4f}",
    )


def rows():
    for name in RULES:
        yield single_row(name)
    yield single_row("CRLS", transform=True)
    for width in (64, 1024):
        for name in RULES:
            yield batch_row(name, width)
    yield missing_cells_row()


if __name__ == "__main__":
    print_table(rows())
