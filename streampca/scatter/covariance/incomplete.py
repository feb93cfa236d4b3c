"""Learn from rows with missing cells, by expectation-maximisation on each block."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpotrf

from streampca.core.arrays import Floats, Ints
from streampca.core.checks import LARGEST
from streampca.scatter.covariance.filling import fill_exactly, fill_from_directions, filling_ridge
from streampca.scatter.covariance.late_features import Evidence, has_late_features, revised
from streampca.scatter.covariance.matrix import Covariance, reciprocal
from streampca.scatter.covariance.running import RunningMoments
from streampca.scatter.covariance.summary import Block, Observed, Summary, faded_weights

# A block is filled up to this many more times if it is all that is known, and fewer as it matters
# less; but no more once a round moves the standardised cells by less than _SETTLED, in mean square.
_ROUNDS = 30
_SETTLED = 1e-5
_ROWS_PER_DIRECTION = 4
_FEWEST_PREDICTORS = 0.2  # as a share of those in the fullest row
# Only a row that has no weight left can be so many standard deviations out. It must not overflow.
_FARTHEST = 1e100
# A feature is dropped once its observed cells weigh this share of a row: 30 half-lives or more.
_FORGOTTEN = 1e-9
_MOST_GROWTH = 1.25  # of the remembered weight, over a block that is filled only once
_MOST_SIGMAS = 3.0


def pooled_in_one_pass(past: Summary, block: Block, decay: float) -> Summary | None:
    """`past` and a block, each row filled once from those before it; None if that would not do.

    It does once the stream has settled: its weight hardly grows, no feature is late, and the
    block changes the covariance's determinant by no more than chance would. Further rounds would
    then change next to nothing.
    """
    weights, _, fade = faded_weights(block.weights, decay)
    weight = past.weight * fade + weights.sum()
    if not past.observed or weight > _MOST_GROWTH * past.weight:
        return None
    latest = Observed.of_presence(~np.isnan(block.rows), weights)
    if has_late_features(past.observed, latest):
        return None
    past = _without_forgotten(past, min(weights.max(), 1.0))
    running, rows = RunningMoments(past, decay, 0, 0.0), np.array(block.rows, float)
    ridge = filling_ridge(width := rows.shape[1], 1 / past.concentration) * np.eye(width)
    before = _log_determinant(running.matrix + ridge)
    if not running.catch_up(rows, block.codes, block.weights, len(rows)):
        return None
    share, change = weights.sum() / weight, _log_determinant(running.matrix + ridge) - before
    if not change**2 < _MOST_SIGMAS**2 * 4 * running.n_varying * share * past.concentration:
        return None
    return running.summary(past.marginals().pooled_pairs(1 - share, latest, share))


def _log_determinant(matrix: Floats) -> float:
    factor, failed = dpotrf(matrix.T, clean=0, overwrite_a=1)
    return np.nan if failed else 2 * float(np.log(factor.diagonal()).sum())


def pooled_with_incomplete(
    past: Summary, block: Block, concentration: float, rank: int | None, filling_rank: int | None
) -> Summary:
    """`past` and a block of rows with NaN in it, whose weights have this concentration.

    `rank` is None where a d x d matrix is kept, and `filling_rank` where all of it fills cells.
    """
    past = _without_forgotten(past, min(block.weights.max(), 1.0))
    if rank or not filling_rank:
        return _expectation_maximisation(past, block, concentration, rank)[0]
    # Filling from a wide matrix would cost a large inverse for each row.
    guide = past.holding(past.within.truncated(filling_rank, past.standardization()[2]))
    _, new, evidence = _expectation_maximisation(guide, block, concentration, filling_rank)
    return revised(past, new, None, evidence).pooled(new)


def _expectation_maximisation(
    past: Summary, block: Block, concentration: float, rank: int | None
) -> tuple[Summary, Summary, Evidence]:
    """The summary of all rows, that of the filled block, and the block's evidence for `revised`.

    Missing cells are filled from the past, then again from the past and the filled block. Their
    uncertainty is added to the covariance, or filled cells would look too well correlated.
    """
    rows, codes, weights = block
    missing, observed = np.isnan(rows), Observed.of(rows, weights)
    share = weights.sum() / (past.weight + weights.sum())
    shares = weights / weights.sum()
    count = 1 / ((1 - share) ** 2 * past.concentration + share**2 * concentration)
    marginals = past.marginals().pooled(1 - share, observed, share)
    novelty = share * observed.coverage * reciprocal(marginals.coverage)

    # What the past cannot account for, such as a spike or a new feature, is noise at first.
    centers = _first_centers(past, rows, codes, marginals.mean.sum(axis=0))
    filled = np.where(missing, centers, rows)
    energy = shares @ np.square(filled - centers) * reciprocal(observed.coverage)
    surprise = np.maximum(novelty * energy - past.within.diagonal(), 0.0)
    model = replace(past.within, leftover=past.within.leftover + surprise)

    has_new_class = (past.weight * past.shares[codes] == 0).any()
    importance = max(share, novelty[missing.any(axis=0)].max(), 0.1 * has_new_class)
    last_step = np.inf
    for round_number in range(1 + int(_ROUNDS * importance)):
        deviations, uncertainty = _expected(rows - centers, shares, model, marginals, count, rank)
        previous, filled = filled, np.where(missing, centers + deviations, rows)
        new = Summary.of(Block(filled, codes, weights), len(past.shares), concentration)
        within = new.within.mixed(1.0, uncertainty, 1.0, rows[:0])
        new = replace(new, within=within, observed=observed)
        evidence = partial(_rows_having, Block(filled, codes, weights), missing, new)
        whole = revised(past, new, rank, evidence).pooled(new)
        change = share * (shares @ np.square(filled - previous))
        if round_number:
            step = np.mean(change / (marginals.variance + change + 1e-300))
            # Filling from a sketch is not exact EM, and can run away once its steps stop shrinking.
            if step < _SETTLED or (rank and step > last_step):
                break
            last_step = step
        centers, model = whole.means.sum(axis=0)[codes], whole.within
    return whole, new, evidence


def _expected(
    deviations: Floats,
    shares: Floats,
    model: Covariance,
    marginals: Observed,
    count: float,
    rank: int | None,
) -> tuple[Floats, Covariance]:
    """Fill `deviations` from a model that rests on `count` rows; also their mean uncertainty."""
    # In these units no variance passes 1, so the ridge bounds the condition number.
    scale = np.sqrt(np.maximum(marginals.variance * (marginals.coverage > 0), model.diagonal()))
    inverse_scale = reciprocal(scale * (scale > 1e-145))
    standard: Floats = np.clip(deviations * inverse_scale, -_FARTHEST, _FARTHEST)
    model = model.scaled(inverse_scale)
    ridge = filling_ridge(rank or len(scale), count)
    if rank is None:
        standard, uncertainty = fill_exactly(standard, shares, model, ridge)
    else:
        # Filled cells must not choose the directions that fill them, or they grow with each round.
        n_directions = min(rank, 1 + int(count / _ROWS_PER_DIRECTION))
        model = model.truncated(n_directions, marginals.coverage)
        standard, uncertainty = fill_from_directions(standard, shares, model, ridge)
    return np.clip(standard * scale, -LARGEST["float64"], LARGEST["float64"]), uncertainty.scaled(
        scale
    )


def _rows_having(
    filled: Block, missing: np.ndarray, whole: Summary, features: np.ndarray
) -> Summary:
    """The filled block, each row weighted by how many of `features` it really had."""
    weights = filled.weights * (~missing[:, features]).mean(axis=1)
    # A row that lacks most of the other features could only repeat the guess that filled them.
    n_others = (~missing[:, ~features]).sum(axis=1) * (weights > 0)
    weights *= n_others >= _FEWEST_PREDICTORS * n_others.max()
    concentration = min(1.0, whole.concentration * whole.weight / weights.sum())
    return Summary.of(filled._replace(weights=weights), len(whole.shares), concentration)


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


def _without_forgotten(past: Summary, row_weight: float) -> Summary:
    """Filling would keep a dead sensor's last variance alive for ever, even that of a spike."""
    if not past.observed:
        return past
    coverage = past.observed.coverage
    is_kept = (coverage == 0) | (past.weight * coverage >= _FORGOTTEN * row_weight)
    if is_kept.all():
        return past
    return replace(
        past,
        means=np.where(is_kept, past.means, past.observed.mean[:, None]),
        within=past.within.scaled(is_kept * 1.0),
        observed=replace(past.observed, coverage=coverage * is_kept),
    )
