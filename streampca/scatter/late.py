"""Revise the past of features that were seldom or never observed, once they are.

A sensor that appears late has a past that was filled in blindly, and would look too quiet and too
weakly correlated for ever. So that past is filled in again from a regression on the other
features, which is the maximum-likelihood estimate for such data (Anderson, 1957).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streampca.core.arrays import Floats
from streampca.scatter.covariance import Covariance, reciprocal
from streampca.scatter.summary import Summary

# A feature is late while it has been observed less than half as much as the best observed one.
# Those within a factor of 4 of each other are revised together, and all below 1/512.
_LEVELS = 0.5 * 0.25 ** np.arange(5)
_ROWS_PER_PREDICTOR = 3

Evidence = Callable[[np.ndarray], Summary]


def pooled_with_late_features(
    past: Summary, new: Summary, rank: int | None, evidence: Evidence | None = None
) -> Summary:
    return revised(past, new, rank, evidence).pooled(new)


def revised(
    past: Summary, new: Summary, rank: int | None, evidence: Evidence | None = None
) -> Summary:
    """`past`, with its late features filled in again from what `new` has seen of them.

    `evidence(features)` may narrow `new` down to the rows that have those features.
    """
    if not past.observed or past.weight == 0 or new.weight == 0:
        return past
    coverage, news = past.observed.coverage, new.marginals()
    coverage = coverage / (coverage.max() or 1.0)
    levels = (coverage[:, None] < _LEVELS).sum(axis=1)
    has_news = news.coverage > 0
    if not levels[has_news].any():
        return past
    share = new.weight / (past.weight + new.weight)
    inverse_scale = reciprocal(np.sqrt(past.observed.pooled(1 - share, news, share).variance))
    for level in np.unique(levels[has_news & (levels > 0)]):
        late = has_news & (levels == level)
        # The blind guess for a feature never seen must get no weight at all.
        known = coverage[late].mean() if coverage[late].all() else 0.0
        predictors = inverse_scale * ((levels < level) & has_news)
        past = _refilled(past, evidence(late) if evidence else new, late, predictors, known)
        if rank is not None:
            past = replace(past, within=past.within.truncated(2 * rank, inverse_scale))
    return past if rank is not None else replace(past, within=past.within.dense())


def _refilled(
    past: Summary, new: Summary, late: np.ndarray, predictors: Floats, known: float
) -> Summary:
    """Keep the share `known` of `past`, and in the rest replace the `late` features.

    They become their regression on the features that have a weight in `predictors`, plus noise
    like its residuals. It is fitted to the known share and `new`, and uses only the past's leading
    directions while there are few such rows.
    """
    rows = past.within.factor()
    past = replace(past, within=Covariance(rows, past.within.leftover))
    sample = past.faded(known).pooled(new)
    sample_rows = sample.within.factor()

    count = int(min(sample.weight, 1 / sample.concentration) / _ROWS_PER_PREDICTOR)
    variances, axes = Covariance.of(rows * predictors).principal_axes(max(count, 1))
    is_used = (variances > 1e-9) & (count > 0)
    to_scores = (axes[is_used] * predictors).T / np.sqrt(variances[is_used])
    scores = sample_rows @ to_scores
    slopes = np.linalg.lstsq(scores, sample_rows[:, late], rcond=1e-6)[0]

    residuals = np.zeros(sample_rows.shape)
    residuals[:, late] = sample_rows[:, late] - scores @ slopes
    refilled = rows.copy()
    refilled[:, late] = rows @ to_scores @ slopes
    leftover = np.where(late, sample.within.leftover, past.within.leftover)

    # A class that the sample lacks starts from the mean of all classes.
    overall = sample.centered_means()[0][:, None]
    anchors = np.where(sample.shares[:, None] > 0, sample.means, overall)
    means = past.means.copy()
    means[:, :, late] = anchors[:, :, late]
    means[1][:, late] += (past.means - anchors).sum(axis=0) @ to_scores @ slopes

    within = Covariance(np.concatenate([refilled, residuals]), leftover)
    unknown = replace(past, means=means, within=within).faded(1 - known)
    whole = past.faded(known).pooled(unknown)
    return replace(whole, concentration=past.concentration, observed=past.observed)
