"""The four principal component models side by side: the tables of docs/which-method.md."""

import sys

import numpy as np
from threadpoolctl import threadpool_limits

import streampca as sp
from benchmarks.measures import PCA_FAMILY, gaps, photograph_windows, sine, spiked
from tests.contract.subjects import size

SHOWN = (1, 2, 4, 8, 16, 32, 48)
PHOTOGRAPHS = ("camera", "astronaut", "brick", "grass", "gravel", "coffee", "chelsea", "rocket")


def table(header, lines):
    print(f"| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for cells in lines:
        print(f"| {' | '.join(cells)} |", flush=True)
    print()


def learned(name, k, X, **options):
    model = getattr(sp, name.split()[0])(k, **options)
    (model.learn_staged if "staged" in name else model.learn_many)(X)
    return model


def without_deflation(k, X):
    """CRLS's births and its rate for each unit, but every unit sees the whole row."""
    weights, energies = np.zeros((k, X.shape[1])), np.zeros(k)
    for n, x in enumerate(X - X.mean(axis=0), start=1):
        y = weights @ x
        e = x - y @ weights
        energies = n / (n + 1) * energies + y**2
        if n <= k:
            weights[n - 1], energies[n - 1] = e / np.linalg.norm(e), e @ e
        else:
            weights += np.outer(y / np.maximum(energies, e @ e), e)
        if n >= k and n % 32 == 0:
            weights = np.linalg.qr(weights.T)[0].T
    return weights


def decibels(value):
    return f"{max(value, 0.0) + 0.0:.2f}"


def photograph_gaps(names):
    for photograph in PHOTOGRAPHS:
        X = photograph_windows(photograph)
        each = [gaps(learned(name, 16, X).components_, X) for name in names]
        yield [photograph, *(f"{decibels(g.mean())} / {decibels(g.max())}" for g in each)]


def whole_range(names, picture):
    """The gap of a model with exactly m components, and of the first m of a model with 48."""
    import matplotlib.pyplot as plt

    X, sizes = photograph_windows("camera"), np.arange(1, 49)
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
    for name in names:
        alone = [gaps(learned(name, int(m), X).components_, X)[-1] for m in sizes]
        leading = gaps(learned(name, 48, X).components_, X)
        for panel, curve in zip(panels, (alone, leading), strict=True):
            panel.plot(sizes, curve, label=name)
        yield [name, *(decibels(alone[m - 1]) for m in SHOWN)]
    plain = [gaps(without_deflation(m, X), X)[-1] for m in SHOWN]
    yield ["CRLS without deflation", *map(decibels, plain)]
    panels[0].set(title="A model with m components", xlabel="m", ylabel="Gap to batch PCA (dB)")
    panels[1].set(title="The first m of 48 components", xlabel="m")
    panels[1].legend(frameon=False)
    if picture:
        figure.savefig(picture, dpi=90)


def half_lives_to_follow(name, seed):
    """Half-lives after a jump to an orthogonal subspace until the sine stays below 0.1."""
    rng, spreads = np.random.default_rng(seed), [4, 3, 2, 1.5]
    old, new = np.linalg.qr(rng.normal(size=(32, 8)))[0].T.reshape(2, 4, 32)
    before, after = (
        rng.normal(size=(3000, 4)) * spreads @ axes + 0.05 * rng.normal(size=(3000, 32))
        for axes in (old, new)
    )
    model, n_rows = learned(name, 4, before, half_life=200), 0
    for start in range(0, 3000, 20):
        model.learn_many(after[start : start + 20])
        n_rows = start + 20 if sine(model.components_, new) > 0.1 else n_rows
    return n_rows / 200


def memory_and_drift():
    for name in PCA_FAMILY:
        sizes = [size(learned(name, 16, spiked(500, d, [3, 2], 1)[0])) for d in (64, 512, 4096)]
        lags = [half_lives_to_follow(name, seed) for seed in range(9)]
        yield [name, *(f"{n / 1e3:,.0f} kB" for n in sizes), f"{np.median(lags)} / {max(lags)}"]


def main(picture=None):
    names = (*PCA_FAMILY, "CRLS staged")
    table(["Photograph", *names], photograph_gaps(names))
    table(["Model", *(f"m = {m}" for m in SHOWN)], whole_range(names, picture))
    header = ["Model", "d = 64", "d = 512", "d = 4096", "Half-lives to follow a jump"]
    table(header, memory_and_drift())


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
