"""Learn from rows with missing cells, by expectation-maximisation on each block."""

from dataclasses import replace

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.scatter.covariance import Covariance, column_squares, reciprocal
from streampca.scatter.filling import fill_exactly, fill_from_directions
from streampca.scatter.late import pooled_with_late_features
from streampca.scatter.summary import Observed, Summary

# A block is filled this many more times if it is all that is known, and fewer as it matters less.
_ROUNDS = 10
# Ridges, as shares of a feature's variance.
_LEAST_RIDGE, _MOST_RIDGE = 1e-6, 0.1
# A feature is dropped once its observed cells weigh less than this: after 30 half-lives or more.
_FORGOTTEN = 1e-9


def pooled_with_incomplete(
    past: Summary, rows: Floats, codes: Ints, weights: Floats, rank: int | None
) -> Summary:
    """`past` and a block of rows with NaN in it. `rank` is None where a d x d matrix is allowed.

    Missing cells are filled from the past, then again from the past and the filled block. Their
    uncertainty is added to the covariance, or filled cells would look too well correlated.
    """
    missing = np.isnan(rows)
    observed = Observed.of(rows, weights)
    past = _without_forgotten(past)
    weight = float(weights.sum())
    share = weight / (past.weight + weight)
    marginals = past.marginals().pooled(1 - share, observed, share)
    novelty = share * observed.coverage * reciprocal(marginals.coverage)
    scale = np.sqrt(marginals.variance) * (marginals.coverage > 0)
    inverse_scale = reciprocal(scale)
    count = 1 / ((1 - share) ** 2 * past.concentration + weights @ weights * (share / weight) ** 2)

    # What the past cannot account for, such as a spike or a new feature, is noise at first.
    centers = _first_centers(past, rows, codes, marginals.mean.sum(axis=0))
    model = past.within.scaled(inverse_scale * (1 - share) ** 0.5)
    fresh = np.where(missing, 0.0, (rows - centers) * inverse_scale)
    energy = weights @ np.square(fresh) * reciprocal(weight * observed.coverage)
    surprise = np.maximum(novelty * energy - model.diagonal(), 0.0)
    model = past.within.scaled(inverse_scale)
    model.leftover += surprise

    # With few rows for each unknown, a regression without a ridge would fit noise.
    unknowns = rows.shape[1] if rank is None else rank
    ridge = min(_LEAST_RIDGE + _MOST_RIDGE * (unknowns / count) ** 2, _MOST_RIDGE)
    is_new_class = (past.weight * past.shares[codes] == 0).any()
    for rounds_left in range(int(_ROUNDS * max(novelty.max(), 0.2 * is_new_class)), -1, -1):
        standard = (rows - centers) * inverse_scale
        if rank is None:
            standard, doubt = fill_exactly(standard, weights / weight, model, ridge)
        else:
            directions = _leading(model, min(rank, int(count / 4) + 1))
            standard, doubt = fill_from_directions(standard, weights / weight, directions, ridge)
        filled = np.where(missing, centers + standard * scale, rows)
        block = Summary.of(filled, codes, weights, len(past.shares))
        within = block.within.mixed(1.0, doubt.scaled(scale), 1.0, rows[:0])
        block = replace(block, within=within, observed=observed)

        def evidence(features: np.ndarray, filled: Floats = filled) -> Summary:
            seen = weights * (1 - missing[:, features].mean(axis=1))
            return Summary.of(filled, codes, seen, len(past.shares))

        whole = pooled_with_late_features(past, block, rank, evidence)
        if rounds_left:
            centers = whole.means.sum(axis=0)[codes]
            model = whole.within.scaled(inverse_scale)
    return whole


def _leading(model: Covariance, rank: int) -> Covariance:
    return model.truncated(rank)


def _first_centers(past: Summary, rows: Floats, codes: Ints, overall: Floats) -> Floats:
    """Each row's class mean: from the past, or else the block, or else the mean of all classes."""
    centers = past.means.sum(axis=0)[codes]
    is_known = np.outer(past.weight * past.shares[codes] > 0, past.marginals().coverage > 0)
    for code in np.unique(codes[~is_known.all(axis=1)]):
        members = codes == code
        seen = Observed.of(rows[members], np.ones(members.sum()))
        guess = np.where(seen.coverage > 0, seen.mean.sum(axis=0), overall)
        centers[members] = np.where(is_known[members], centers[members], guess)
    return centers


def _without_forgotten(past: Summary) -> Summary:
    """Filling would keep a dead sensor's last variance alive for ever, even that of a spike."""
    if not past.observed:
        return past
    coverage = past.observed.coverage
    is_kept = (coverage == 0) | (past.weight * coverage >= _FORGOTTEN)
    if is_kept.all():
        return past
    return replace(
        past,
        means=np.where(is_kept, past.means, past.observed.mean[:, None]),
        within=past.within.scaled(is_kept * 1.0),
        observed=replace(past.observed, coverage=coverage * is_kept),
    )
