"""CRLS, PSA and Brockett beside scikit-learn's IncrementalPCA."""

import numpy as np

import streampca as sp
from benchmarks import peers
from benchmarks.harness import Row, best_time, print_table
from benchmarks.measures import gaps

RULES = ("CRLS", "PSA", "Brockett")
ONE_ROW = "`IncrementalPCA.partial_fit`, one row"


def timed(name, k, X, feed):
    """Seconds a row for a new model to be fed and read, and its worst gap."""

    def work():
        model = getattr(sp, name)(k)
        feed(model)
        return model.components_

    return best_time(work, repeats=9) / len(X), f"gap {gaps(work(), X).max():.3f} dB"


def batch_row(name, width, goal=None):
    X = peers.camera_windows(width)
    seconds, accuracy = timed(name, 16, X, lambda model: model.learn_many(X))
    peer, peer_seconds, peer_gap = peers.best_batch(width, 16)
    work = f"`{name}.learn_many`, d = {width}, k = 16, a row"
    return Row(work, seconds, peer, peer_seconds, f"{accuracy}; peer {peer_gap:.3f}", goal)


def one_row(name, transform, goal=None):
    X = np.resize(peers.camera_windows(64), (20_000, 64))
    samples = list(X)

    def learn(model):
        for x in samples:
            model.learn_one(x)

    def learn_and_transform(model):
        for x in samples:
            model.learn_one(x)
            model.transform_one(x)

    seconds, accuracy = timed(name, 8, X, learn_and_transform if transform else learn)
    work = f"`{name}.learn_one`{' then `transform_one`' * transform}, d = 64, k = 8"
    return Row(work, seconds, ONE_ROW, peers.one_row(64, 8), accuracy, goal)


def rows():
    for name, goal in zip(RULES, (500, 200, 100), strict=True):
        yield one_row(name, transform=False, goal=goal)
    yield one_row("CRLS", transform=True, goal=100)
    for width in (64, 1024):
        for name in RULES:
            yield batch_row(name, width, goal=10 if name == "CRLS" else None)


if __name__ == "__main__":
    print_table(rows())
