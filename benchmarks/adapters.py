"""The adapters beside river's, scikit-learn's and Dask's own tools."""

from contextlib import contextmanager
from functools import partial

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from river import datasets, evaluate, metrics, naive_bayes, preprocessing, stream
from sklearn.datasets import load_digits

import streampca
from benchmarks.harness import Row, best_time, best_times, print_table
from benchmarks.measures import gaps, sine
from benchmarks.peers import camera_windows, race
from streampca.adapters import river as sp
from streampca.adapters.dask import learn
from streampca.adapters.sklearn import IncrementalPCA


def rows():
    yield from dict_rows()
    yield from pipeline_rows()
    yield drop_in_row()
    yield from cluster_rows()


def dict_rows():
    rng = np.random.default_rng(0)
    axes = rng.normal(size=(8, 52))
    X = rng.normal(size=(20_000, 8)) @ axes + 0.1 * rng.normal(size=(20_000, 52))
    names = [f"sensor{i}" for i in range(52)]
    samples = [dict(zip(names, row, strict=True)) for row in X.tolist()]

    def run(make):
        model = make()
        for x in samples:
            model.learn_one(x)
            model.transform_one(x)
        return model

    makers = {
        "CRLS": partial(sp.CRLS, 8),
        "StandardScaler": preprocessing.StandardScaler,
        "GaussianRandomProjector": partial(preprocessing.GaussianRandomProjector, 8),
    }
    accuracy = f"sine {sine(run(makers['CRLS']).model.components_, axes):.4f}"
    times = best_times(*(partial(run, make) for make in makers.values()), repeats=7)
    seconds = {name: time / len(X) for name, time in zip(makers, times, strict=True)}
    work = "river `CRLS`, learn and transform a dict, d = 52, k = 8"
    for name in "StandardScaler", "GaussianRandomProjector":
        yield Row(work, seconds["CRLS"], f"river's `{name}`", seconds[name], accuracy)


def pipeline_rows():
    streams = {
        "ImageSegments": list(datasets.ImageSegments()),
        "digits": list(stream.iter_sklearn_dataset(load_digits())),
    }
    for name, samples in streams.items():
        ours = progressive(samples, sp.LDA() | naive_bayes.GaussianNB())
        alone = progressive(samples, naive_bayes.GaussianNB())
        work = f"river `LDA` then `GaussianNB`, predict and learn a row of {name}"
        accuracy = f"{ours[1]:.1%} against {alone[1]:.1%}"
        yield Row(work, ours[0], "`GaussianNB` alone", alone[0], accuracy)


def progressive(samples, model):
    """Seconds a row, and accuracy, when each row is predicted and then learned."""

    def run():
        return evaluate.progressive_val_score(samples, model.clone(), metrics.Accuracy()).get()

    accuracy = run()
    return best_time(run, repeats=1, warm_up=False) / len(samples), accuracy


def drop_in_row():
    X, model = camera_windows(64), IncrementalPCA(16)
    return race("Drop-in `IncrementalPCA.fit`", lambda: model.fit(X).components_, 64)


def cluster_rows():
    X = da.random.default_rng(0).normal(size=(240_000, 192), chunks=(15_000, 192))
    X = X * np.arange(1, 193) ** -0.5
    with local_client(n_workers=1):
        held = spread(X)
        one_worker = best_time(lambda: exact_components(held), repeats=3)
    with local_client(n_workers=2):
        held = spread(X)
        two_workers = best_time(lambda: exact_components(held), repeats=3)
        compressed = best_time(lambda: compressed_components(held), repeats=2)
        components = exact_components(held), compressed_components(held)
    whole = X.compute()
    ours, theirs = (abs(gaps(found, whole)).max() for found in components)
    work = "Dask `learn(PCA(16))`, 240,000 x 192, two workers"
    yield Row(work, two_workers, "The same on one worker", one_worker, f"gap {ours:.3f} dB")
    accuracy = f"gap {ours:.3f} dB against {theirs:.3f}"
    yield Row(work, two_workers, "Dask's `svd_compressed`", compressed, accuracy)


def exact_components(X):
    return learn(streampca.PCA(16), X).components_


def compressed_components(X):
    return da.linalg.svd_compressed(X - X.mean(axis=0), 16, seed=0)[2].compute()


def spread(X):
    """`X` in the workers' memory, so that making it is not timed."""
    held = X.persist()
    wait(held)
    return held


@contextmanager
def local_client(n_workers):
    cluster = LocalCluster(
        n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        yield


if __name__ == "__main__":
    print_table(rows())
