"""A row learned and then read, by each streaming model on each kind of stream.

`python -m benchmarks.scorecard [WIDTH ...]` prints a table for each width. A cell says how many
times faster that is than a one-row `partial_fit` of scikit-learn's `IncrementalPCA`, in
processor time.
"""

import sys
import time
import timeit
import warnings
from itertools import islice

import numpy as np
from scipy.stats import gmean
from sklearn.decomposition import IncrementalPCA
from threadpoolctl import threadpool_limits

import streampca as sp
from streampca.adapters import river

K, N_CLASSES, N_LEARNED, N_TIMED, REPEATS = 4, 5, 2000, 800, 4
MOST_SECONDS = 0.25  # for one repeat, so that a slow cell times fewer rows
# A model and its read, then the river adapter and the read that do the same on dicts.
LOOPS = [
    ("PCA", "transform_one", "PCA", "transform_one"),
    ("PCA", "spe_one", "ReconstructionDetector", "score_one"),
    ("LDA", "predict_one", "LDAClassifier", "predict_one"),
    *(
        (name, "transform_one") * 2
        for name in (
            "CRLS",
            "PSA",
            "Brockett",
            "DCA",
            "RidgeDCA",
            "FactorAnalysis",
            "RobustTracker",
        )
    ),
]
LABELLED = "LDA", "DCA", "RidgeDCA"
# Each kind of stream has the form of its rows, and the model's options.
STREAMS = {
    "Plain": ("complete", {}),
    "Half-life 200": ("complete", {"half_life": 200}),
    "Half-life 20": ("complete", {"half_life": 20}),
    "Window 500": ("complete", {"window": 500}),
    "10% missing": ("holed", {}),
    "Missing, half-life 200": ("holed", {"half_life": 200}),
    "Dicts, half-life 200": ("dicts", {"half_life": 200}),
}


def simulated(width):
    """Labels, and the same rows in each form: five factors that differ by class, and noise."""
    rng, n_rows = np.random.default_rng(1), N_LEARNED + (1 + REPEATS) * N_TIMED
    labels = rng.integers(N_CLASSES, size=n_rows)
    factors = rng.normal(2.0 * (labels[:, None] == np.arange(5)), np.linspace(3, 1, 5))
    X = rng.normal(10 + factors @ rng.normal(size=(5, width)), 0.2)
    names = [f"x{i}" for i in range(width)]
    return labels.tolist(), {
        "complete": list(X),
        "holed": list(np.where(rng.random(X.shape) < 0.1, np.nan, X)),
        "dicts": [dict(zip(names, x, strict=True)) for x in X.tolist()],
    }


def seconds_a_row(model, read, samples):
    """The best of several stretches of fresh samples, after one that compiles."""
    samples, learn, read = iter(samples), model.learn_one, getattr(model, read)
    for sample in islice(samples, N_LEARNED):
        learn(*sample)
    times, n_rows = [], 50
    for _ in range(1 + REPEATS):
        stretch, start = list(islice(samples, n_rows)), time.process_time()
        for sample in stretch:
            learn(*sample)
            read(sample[0])
        times.append((time.process_time() - start) / n_rows)
        n_rows = int(np.clip(MOST_SECONDS / times[-1], 100, N_TIMED))
    return min(times[1:])


def ratios(loop, labels, forms):
    """One line of the table. A model without a window has NaN there."""
    name, read, adapter, adapter_read = loop
    peer, rows = IncrementalPCA(K).fit(forms["complete"]), forms["complete"][:100]
    timer = timeit.Timer(lambda: [peer.partial_fit(x[None]) for x in rows], timer=time.process_time)
    theirs = min(timer.repeat(REPEATS, 1)) / len(rows)
    for form, options in STREAMS.values():
        if not options.keys() <= getattr(sp, name)(K).get_options().keys():
            yield np.nan
            continue
        kind = getattr(river, adapter) if form == "dicts" else getattr(sp, name)
        model = kind(**options) if kind is river.LDAClassifier else kind(K, **options)
        samples = zip(forms[form], *[labels] * (name in LABELLED), strict=True)
        yield theirs / seconds_a_row(model, adapter_read if form == "dicts" else read, samples)


def print_scorecard(widths=(16, 64)):
    for width in widths:
        print(f"\n| {width} features | {' | '.join(STREAMS)} |\n|---|{'--:|' * len(STREAMS)}")
        data, table = simulated(width), []
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            for loop in LOOPS:
                table.append(list(ratios(loop, *data)))
                cells = ("" if np.isnan(ratio) else f"{ratio:.3g}" for ratio in table[-1])
                print(f"| `{loop[0]}.{loop[1]}` | {' | '.join(cells)} |", flush=True)
        mean, worst = gmean(table, axis=None, nan_policy="omit"), np.nanmin(table)
        print(f"\nThe geometric mean is {mean:.3g}, and the worst cell {worst:.3g}.")


if __name__ == "__main__":
    print_scorecard([int(width) for width in sys.argv[1:]] or (16, 64))
