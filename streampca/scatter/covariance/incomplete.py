"""Learn from rows with missing cells, by expectation-maximisation on each block.

A sensor that appears late has a past that was filled in blindly, and would look too quiet and too
weakly correlated for ever. So that past is revised: filled in again, from a regression on the other
features in the rows that have the sensor.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpotrf

from streampca.core.arrays import Floats, Ints
from streampca.core.checks import LARGEST
from streampca.scatter.covariance.filling import fill_exactly, fill_from_directions, filling_ridge
from streampca.scatter.covariance.matrix import Covariance, reciprocal
from streampca.scatter.covariance.running import RunningMoments
from streampca.scatter.covariance.summary import Block, Observed, Summary, faded_weights

# A block is filled up to this many more times if it is all that is known, and fewer as it matters
# less; but no more once a round moves the standardised cells by less than _SETTLED, in mean square.
_ROUNDS = 30
_SETTLED = 1e-5
_ROWS_PER_DIRECTION = 4
_MOST_POOLED_ROWS = 256  # pooling copies every row, so more are first summed to a matrix
_FEWEST_PREDICTORS = 0.2  # as a share of those in the fullest row
# Only a row that has no weight left can be so many standard deviations out. It must not overflow.
_FARTHEST = 1e100
# A feature is dropped once its observed cells weigh this share of a row: 30 half-lives or more.
_FORGOTTEN = 1e-9
_MOST_GROWTH = 1.25  # of the remembered weight, over a block that is filled only once
_MOST_SIGMAS = 3.0
# A feature is late while it has been observed at most half as much as the best observed one.
# Those between two of these levels are revised together.
_LEVELS = np.array([1 / 2, 1 / 8, 1 / 64, 1 / 4096, 0.0])
# Features were observed apart if they met less than this share as often as chance would have it.
_APART = 0.5
_ROWS_PER_PREDICTOR = 3
_ABOVE_NOISE = 3

# Narrows a summary down to the rows that have these features.
Evidence = Callable[[np.ndarray], Summary]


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
    if ((_relative_coverage(past.observed, latest) <= _LEVELS[0]) & (latest.coverage > 0)).any():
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
    past: Summary, block: Block, decay: float, rank: int | None, filling_rank: int | None
) -> Summary:
    """`past` and the next block, where either has missing cells.

    `rank` is None where a d x d matrix is kept, and `filling_rank` where all of it fills cells.
    """
    weights, concentration, fade = faded_weights(block.weights, decay)
    past, block = past.faded(fade), block.in_float64()._replace(weights=weights)
    if not np.isnan(block.rows).any():
        new = Summary.of(block, len(past.shares), concentration)
        if rank is None and len(weights) > _MOST_POOLED_ROWS:
            new = new.compacted()
        return _revised(past, new, rank).pooled(new)
    past = _without_forgotten(past, min(weights.max(), 1.0))
    if rank or not filling_rank:
        return _expectation_maximisation(past, block, concentration, rank)[0]
    # Filling from a wide matrix would cost a large inverse for each row.
    guide = past.holding(past.within.truncated(filling_rank, past.standardization()[2]))
    _, new, evidence = _expectation_maximisation(guide, block, concentration, filling_rank)
    return _revised(past, new, None, evidence).pooled(new)


def _expectation_maximisation(
    past: Summary, block: Block, concentration: float, rank: int | None
) -> tuple[Summary, Summary, Evidence]:
    """The summary of all rows, that of the filled block, and the block's evidence for `_revised`.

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
        whole = _revised(past, new, rank, evidence).pooled(new)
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
    filled = np.clip(standard * scale, -LARGEST["float64"], LARGEST["float64"])
    return filled, uncertainty.scaled(scale)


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


def pooled_parts(first: Summary, second: Summary, rank: int | None) -> Summary:
    """The summary of two streams that were learned apart, each revised by the other."""
    # A part can serve as evidence only once the features that it has never seen are filled in.
    filled_first = _revised(first, second, rank, only_unseen=True)
    filled_second = _revised(second, first, rank, only_unseen=True)
    return _revised(first, filled_second, rank).pooled(_revised(second, filled_first, rank))


def _revised(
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
    variances = [(side.marginals().variance, side.within.diagonal()) for side in (past, new)]
    inverse_scale = np.sqrt(reciprocal(np.max(variances, axis=(0, 1))))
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
