"""Revise the past of features that were seldom or never observed, once they are.

A sensor that appears late has a past that was filled in blindly, and would look too quiet and too
weakly correlated for ever. So that past is filled in again, from a regression on the other
features in the rows that have the sensor.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streampca.core.arrays import Floats
from streampca.scatter.covariance.matrix import reciprocal
from streampca.scatter.covariance.summary import Observed, Summary

# A feature is late while it has been observed at most half as much as the best observed one.
# Those between two of these levels are revised together.
_LEVELS = np.array([1 / 2, 1 / 8, 1 / 64, 1 / 4096, 0.0])
# Features were observed apart if they met less than this share as often as chance would have it.
_APART = 0.5
_ROWS_PER_PREDICTOR = 3
_ABOVE_NOISE = 3

# Narrows a summary down to the rows that have these features.
Evidence = Callable[[np.ndarray], Summary]


def pooled_parts(first: Summary, second: Summary, rank: int | None) -> Summary:
    """The summary of two streams that were learned apart, each revised by the other."""
    # A part can serve as evidence only once the features that it has never seen are filled in.
    filled_first = revised(first, second, rank, only_unseen=True)
    filled_second = revised(second, first, rank, only_unseen=True)
    return revised(first, filled_second, rank).pooled(revised(second, filled_first, rank))


def has_late_features(past: Observed, latest: Observed) -> bool:
    """Whether `revised` would fill in any feature's past again."""
    return bool(((_relative_coverage(past, latest) <= _LEVELS[0]) & (latest.coverage > 0)).any())


def revised(
    past: Summary,
    new: Summary,
    rank: int | None,
    evidence: Evidence | None = None,
    only_unseen: bool = False,
) -> Summary:
    """`past`, with its late features filled in again from what `new` has seen of them.

    They are predicted from all features that `past` knows better, even those that have died since,
    or their covariance with these would be lost. So `new` must have those filled in, unless only
    the features that `past` has never seen are revised.
    """
    if not past.observed or past.weight == 0 or new.weight == 0:
        return past
    latest = new.marginals()
    coverage = _relative_coverage(past.observed, latest)
    levels = (coverage[:, None] <= _LEVELS).sum(axis=1)
    is_seen_now = latest.coverage > 0
    is_revised = is_seen_now & (past.observed.coverage == 0 if only_unseen else levels > 0)
    if not is_revised.any():
        return past
    # In these units neither side has a variance above 1, however much the stream has changed.
    variances = [
        past.observed.variance,
        past.within.diagonal(),
        latest.variance,
        new.within.diagonal(),
    ]
    inverse_scale = np.sqrt(reciprocal(np.max(variances, axis=0)))
    for level in np.unique(levels[is_revised]):
        late = is_revised & (levels == level)
        predictors = inverse_scale * ((is_seen_now | (not only_unseen)) & (levels < level))
        source = evidence(late) if evidence else new
        past = _refilled(past, source, late, predictors, coverage[late].min())
        within = past.within.truncated(2 * rank, inverse_scale) if rank else past.within.dense()
        past = past.holding(within)
    return past


def _relative_coverage(past: Observed, latest: Observed) -> Floats:
    """How much of each feature's past is known, as a share of the best known one's.

    Two groups of features that were observed in turn know nothing of their covariance. Once they
    are observed together, one group's past counts only as far as it overlapped with the other's.
    """
    coverage = past.coverage / (past.coverage.max() or 1.0)
    best = int((coverage * (latest.coverage > 0)).argmax())
    if past.pairs is None or coverage[best] <= _LEVELS[0]:
        return coverage
    together = past.pairs[best] / past.coverage[best]
    is_apart = (together < _APART * past.coverage) & (latest.pair_coverage()[best] > 0)
    return np.where(is_apart, np.minimum(together, coverage), coverage)


def _refilled(
    past: Summary, new: Summary, late: np.ndarray, predictors: Floats, known: float
) -> Summary:
    """Keep the share `known` of `past`, and in the rest replace the `late` features.

    They become their regression on the features that have a weight in `predictors`, plus noise
    like its residuals. It is fitted to the known share and `new`, and uses only the past's leading
    directions while those are few rows.
    """
    rows = past.within.factor()
    past = past.holding(replace(past.within, rows=rows, matrix=None))
    concentration = past.concentration / max(known, past.concentration)
    sample = replace(past.faded(known), concentration=concentration).pooled(new)
    sample_rows = sample.within.factor()
    count = max(1 / sample.concentration, 1.0)

    weighted = rows * predictors
    variances, rotation = np.linalg.eigh(weighted @ weighted.T)
    # A sketch's weakest directions predict nothing. They are what noise like the part that it
    # dropped would show in n rows of d features: up to (1 + sqrt(d / n))^2 times its variance.
    width = max(int(np.count_nonzero(predictors)), 1)
    dropped = np.maximum(past.within.leftover, sample.within.leftover) @ predictors**2 / width
    noise = dropped * (1 + np.sqrt(width * past.concentration)) ** 2
    n_strong = np.count_nonzero(variances > 1e-8 + _ABOVE_NOISE * noise)
    n_used = min(int(count / _ROWS_PER_PREDICTOR), int(n_strong))
    variances, scores = variances[::-1][:n_used], rotation[:, ::-1][:, :n_used].copy()
    to_scores = (weighted * predictors).T @ scores / variances
    sample_scores = sample_rows @ to_scores
    # One more row's worth of the old slopes holds them where the sample does not vary.
    slopes = np.linalg.solve(
        sample_scores.T @ sample_scores + np.eye(n_used) / count,
        sample_scores.T @ sample_rows[:, late] + scores.T @ rows[:, late] / count,
    )

    residuals = np.zeros(sample_rows.shape)
    residuals[:, late] = sample_rows[:, late] - sample_scores @ slopes
    refilled = rows.copy()
    refilled[:, late] = scores @ slopes
    leftover = np.where(late, sample.within.leftover, past.within.leftover)

    # A class that the sample lacks starts from the mean of all classes.
    overall = sample.centered_means()[0][:, None]
    anchors = np.where(sample.shares[:, None] > 0, sample.means, overall)
    means = past.means.copy()
    means[:, :, late] = anchors[:, :, late]
    means[1][:, late] += (past.means - anchors).sum(axis=0) @ to_scores @ slopes

    within = replace(past.within, rows=np.concatenate([refilled, residuals]), leftover=leftover)
    unknown = replace(past, means=means, within=within).faded(1 - known)
    whole = past.faded(known).pooled(unknown)
    return replace(whole, concentration=past.concentration, observed=past.observed)
