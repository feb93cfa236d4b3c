"""Factor analysis beside scikit-learn's and statsmodels', and its accuracy on a published table."""

import json
from functools import partial

import numpy as np
from sklearn import decomposition
from statsmodels.multivariate.factor import Factor

import streampca as sp
from benchmarks.harness import Row, best_time, print_table
from benchmarks.measures import reference_path, sine


def questionnaire(n, d, k):
    """Rows in which each variable measures one factor, and the true loadings."""
    rng = np.random.default_rng(0)
    strengths = rng.uniform(0.4, 0.9, d)
    loadings = np.eye(k)[np.arange(d) % k] * strengths[:, None]
    noise = rng.normal(size=(n, d)) * np.sqrt(1 - strengths**2)
    return rng.normal(size=(n, k)) @ loadings.T + noise, loadings


def fit_row(X, truth, peer_name, peer, **options):
    """`peer` returns its loadings."""

    def ours():
        model = sp.FactorAnalysis(truth.shape[1], **options)
        model.learn_many(X)
        return model.loadings_

    seconds = best_time(ours, repeats=3)
    accuracy = f"sine {sine(ours().T, truth.T):.4f} (peer {sine(peer().T, truth.T):.4f})"
    work = (
        f"`FactorAnalysis`, {options['method']} and {options['rotation']}, "
        f"{len(X):,} rows, d = {X.shape[1]}, k = {truth.shape[1]}"
    )
    return Row(work, seconds, peer_name, best_time(peer, repeats=2, warm_up=False), accuracy)


def rows():
    X, truth = questionnaire(20_000, 64, 8)

    def scikit_learn(rows=X):
        return decomposition.FactorAnalysis(8, rotation="varimax").fit(rows).components_.T

    def statsmodels():
        result = Factor(X, 8, method="pa").fit()
        result.rotate("oblimin")
        return result.loadings

    def stream():
        model = sp.FactorAnalysis(8)
        for x in X:
            model.learn_one(x)
            model.transform_one(x)
        return model

    yield fit_row(X, truth, "scikit-learn", scikit_learn, method="ml", rotation="varimax")
    yield fit_row(X, truth, "statsmodels", statsmodels, method="principal-axis", rotation="oblimin")
    for width in 500, 1000:
        wide, wide_truth = questionnaire(3000, width, 8)
        peer = partial(scikit_learn, wide)
        yield fit_row(wide, wide_truth, "scikit-learn", peer, method="ml", rotation="varimax")
    accuracy = f"sine {sine(stream().components_, truth.T):.4f}"
    yield Row(
        f"`FactorAnalysis`, `learn_one` then `transform_one`, a row of {len(X):,}, d = 64, k = 8",
        best_time(stream, repeats=1, warm_up=False) / len(X),
        accuracy=accuracy,
    )


def print_harman():
    if not (path := reference_path("harman8.json")).exists():
        return
    table = json.loads(path.read_text())
    model = sp.FactorAnalysis.from_covariance(table["corr"], table["n"], 2)
    print("\nHarman's eight physical variables: the largest difference from R's factanal")
    for name, ours, key in (
        ("uniquenesses", model.uniquenesses_, "ml2_uniqueness"),
        ("varimax loadings", model.loadings_, "ml2_varimax_kaiser"),
        ("chi-square", model.fit_test().chi_square, "ml2_chi2"),
    ):
        print(f"  {name}: {np.abs(np.subtract(ours, table[key])).max():.4f}")


if __name__ == "__main__":
    print_table(rows())
    print_harman()
