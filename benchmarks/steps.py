"""How near the solution that is read between full solves stays to the one that `refresh` gives.

`python -m benchmarks.steps [WIDTH]` prints, for each model and kind of stream, the median error of
the outputs' inner products. Beside it, in brackets, is the error of the exact solution from as many
rows earlier as `max_stale` allows, which is at least one.
"""

import copy
import sys
import warnings

import numpy as np

import streampca as sp
from benchmarks.scorecard import LABELLED, N_LEARNED, STREAMS, K, simulated

MODELS = "PCA", "LDA", "RidgeDCA", "FactorAnalysis", "CRLS", "PSA", "Brockett", "RobustTracker"
N_READS, N_CHECKS = 600, 7


def refreshed(model):
    model = copy.deepcopy(model)
    model.refresh()
    return model


def error(model, exact, rows):
    """Neither signs nor a rotation of the outputs change their inner products."""
    ours, theirs = (each.transform_many(rows) for each in (model, exact))
    return np.linalg.norm(ours @ ours.T - theirs @ theirs.T) / np.linalg.norm(theirs @ theirs.T)


def errors(model, samples):
    for sample in samples[:N_LEARNED]:
        model.learn_one(*sample)
    probes, stepped, stale = np.array([x for x, *_ in samples[:100]]), [], []
    earlier, last_mean = None, None
    for t, sample in enumerate(samples[N_LEARNED : N_LEARNED + N_READS]):
        model.learn_one(*sample)
        is_new, last_mean = not np.array_equal(model.mean_, last_mean), model.mean_
        if is_new and earlier:
            exact = refreshed(model)
            stepped.append(error(model, exact, probes))
            stale.append(error(earlier, exact, probes))
            earlier = None
        elif is_new and t > (len(stepped) + 0.5) * N_READS / N_CHECKS:
            earlier = refreshed(model)
    return np.median(stepped), np.median(stale)


def print_errors(width=64, names=MODELS):
    labels, forms = simulated(width)
    streams = {name: kind for name, kind in STREAMS.items() if kind[0] != "dicts"}
    noise = np.random.default_rng(2).normal(size=(len(labels), width))
    for spectrum in "Five factors", "Flat":
        print(f"\n| {spectrum} | {' | '.join(streams)} |\n|---|{'--:|' * len(streams)}")
        for name in names:
            cells = []
            for form, options in streams.values():
                rows = (
                    np.array(forms[form])
                    if spectrum != "Flat"
                    else noise + 0 * np.array(forms[form])
                )
                samples = list(zip(rows, *[labels] * (name in LABELLED), strict=True))
                has_options = options.keys() <= getattr(sp, name)(K).get_options().keys()
                with warnings.catch_warnings(action="ignore"):
                    pair = has_options and errors(getattr(sp, name)(K, **options), samples)
                cells.append("{:.4f} ({:.3f})".format(*pair) if pair else "")
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print_errors(*map(int, sys.argv[1:2]), *([sys.argv[2:]] if sys.argv[2:] else []))
