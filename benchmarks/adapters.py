"""The adapters beside river's, scikit-learn's and Dask's own tools."""

from contextlib import contextmanager
from functools import partial

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from river import (
    datasets,
    evaluate,
    feature_extraction,
    metrics,
    naive_bayes,
    preprocessing,
    stream,
)
from scipy import sparse
from sklearn import decomposition
from sklearn.datasets import load_digits

import streampca
from benchmarks.harness import Row, best_time, best_times, print_table
from benchmarks.measures import gaps, sine
from benchmarks.peers import camera_windows, race
from streampca.adapters import river as sp
from streampca.adapters.dask import learn
from streampca.adapters.sklearn import IncrementalPCA, TruncatedSVD


def rows():
    yield from dict_rows()
    yield from pipeline_rows()
    yield text_row()
    yield from drop_in_rows()
    yield from cluster_rows()


def dict_rows():
    rng = np.random.default_rng(0)
    axes = rng.normal(size=(8, 52))
    X = rng.normal(size=(20_000, 8)) @ axes + 0.1 * rng.normal(size=(20_000, 52))
    names = [f"sensor{i}" for i in range(52)]
    samples = [dict(zip(names, row, strict=True)) for row in X.tolist()]

    def run(make):
        model = make()
        learn_one = getattr(model, "learn_one", id)  # a random projector learns nothing
        for x in samples:
            learn_one(x)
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


def simulated_words(n_documents, n_words, length):
    """Each document's word numbers: by Zipf's law, with two in five shifted to one of 20 topics."""
    rng, chances = np.random.default_rng(0), 1 / np.arange(1, n_words + 1)
    words = rng.choice(n_words, (n_documents, length), p=chances / chances.sum())
    shifts = 997 * rng.integers(20, size=(n_documents, 1)) * (rng.random(words.shape) < 0.4)
    return (words + shifts) % n_words


def text_row():
    texts = [" ".join(f"word{n}" for n in words) for words in simulated_words(5000, 30_000, 30)]

    def run(model):
        model = model.clone()
        for text in texts:
            model.learn_one(text)
            model.transform_one(text)

    tfidf = feature_extraction.TFIDF()
    ours, alone = best_times(partial(run, tfidf | sp.PCA(20)), partial(run, tfidf), repeats=3)
    work = "river `TFIDF` then `PCA(20)`, learn and transform one of 5,000 simulated texts"
    return Row(work, ours / len(texts), "`TFIDF` alone", alone / len(texts))


def drop_in_rows():
    X, model = camera_windows(64), IncrementalPCA(16)
    yield race("Drop-in `IncrementalPCA.fit`", lambda: model.fit(X).components_, 64)

    def in_batches(library):
        model = library(16)
        for start in range(0, len(wide), 256):
            model.partial_fit(wide[start : start + 256])
        return model.components_

    wide = np.random.default_rng(0).normal(size=(8192, 768)) * np.arange(1, 769) ** -0.4
    runs = [partial(in_batches, c) for c in (IncrementalPCA, decomposition.IncrementalPCA)]
    ours, theirs = (time / len(wide) for time in best_times(*runs, repeats=2))
    work = "Drop-in `IncrementalPCA.partial_fit`, batches of 256, d = 768, k = 16, a row"
    accuracy = "gap {:.3f} dB; peer {:.3f}".format(*(abs(gaps(r(), wide)).max() for r in runs))
    yield Row(work, ours, "`IncrementalPCA`", theirs, accuracy)

    words = simulated_words(3000, 30_000, 200)
    counts = sparse.csr_array((np.ones(words.size), words.ravel(), 200 * np.arange(3001)))
    counts.sum_duplicates()
    models = TruncatedSVD(50), decomposition.TruncatedSVD(50, random_state=0)
    ours, theirs = best_times(*(partial(model.fit, counts) for model in models), repeats=3)
    kept = models[0].explained_variance_.sum() / models[1].explained_variance_.sum()
    work = "Drop-in `TruncatedSVD.fit`, simulated word counts, 3,000 x 30,000, k = 50"
    yield Row(work, ours, "`TruncatedSVD`", theirs, f"{kept:.1%} of the peer's variance")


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
