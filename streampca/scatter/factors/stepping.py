"""Step a factor solution from where it was a few rows ago."""

import numpy as np

from streampca.core.alignment import rotate_onto
from streampca.core.arrays import Floats
from streampca.core.jit import LazyRowKernel, kernel
from streampca.core.linalg import dot
from streampca.scatter.covariance.running import (
    DIAGONAL,
    FACTOR,
    MEAN,
    SCALE,
    VARIANCE,
    RunningMoments,
)
from streampca.scatter.covariance.stepping import ROWS_LEFT_OUT, Axes
from streampca.scatter.factors.extraction import LEAST_UNIQUENESS
from streampca.scatter.factors.rotation import NO_COMMUNALITY, sweep_pairs

_MOST_ROUNDS = 3  # the next step goes on from there
_LONGEST_STEP = 1.0  # in a log uniqueness
_LEAST_EXCESS = 1e-6


def step_extraction(
    running: RunningMoments, features: Floats, is_likelihood: bool, axes: Axes, uniquenesses: Floats
) -> Floats | None:
    """Move `uniquenesses`. Return the k unrotated factors' loadings and weights, side by side."""
    scaled, steps = np.zeros(features.shape), np.zeros(len(uniquenesses))
    factors = np.empty((len(axes.leading[1]), 2 * len(steps)))
    tolerance = 2 * ROWS_LEFT_OUT * running.concentration  # the variance of a log uniqueness
    for _ in range(_MOST_ROUNDS):
        _rescale.call(features, is_likelihood, steps, uniquenesses, scaled)
        if not axes.step(running, scaled):
            return None
        change = _extract.call(scaled, is_likelihood, *axes.leading, uniquenesses, steps, factors)
        if change <= tolerance:
            break
    return factors if change < np.inf else None


@LazyRowKernel
def _rescale(
    features: Floats, is_likelihood: bool, steps: Floats, uniquenesses: Floats, scaled: Floats
) -> None:
    """Take the steps, and describe the correlations times uniquenesses^-1/2 on both sides."""
    for i in range(len(steps)):
        varies, growth = features[DIAGONAL, i] > 1e-12, (2 + steps[i]) / (2 - steps[i])
        uniquenesses[i] = min(max(uniquenesses[i] * growth, LEAST_UNIQUENESS), 1.0)
        variance = 1 / uniquenesses[i] if is_likelihood else 1.0
        scaled[DIAGONAL, i] = variance if varies else 0.0
        gain = np.sqrt(variance / features[DIAGONAL, i])
        scaled[FACTOR, i] = gain * features[FACTOR, i] if varies else 0.0


@LazyRowKernel
def _extract(
    scaled: Floats,
    is_likelihood: bool,
    axes: Floats,
    values: Floats,
    uniquenesses: Floats,
    steps: Floats,
    factors: Floats,
) -> float:
    """Fill in `factors` and the next `steps`. Return their mean square, or infinity on failure.

    The textbook's step takes each log uniqueness to log(1 - communality). Dividing that step by
    1 - the sum of the axes' squares, the row sum of Newton's matrix, keeps it quick near a Heywood
    case. 2 (r - 1) / (r + 1) stands for log r. Principal components need no step.
    """
    k, d = axes.shape
    if is_likelihood and values[k - 1] < 1 + _LEAST_EXCESS:
        return np.inf
    roots, outside, unexplained = scaled[SCALE], scaled[MEAN], scaled[VARIANCE]  # free for scratch
    for i in range(d):
        roots[i], outside[i], unexplained[i] = np.sqrt(scaled[DIAGONAL, i]), 1.0, 1.0
    for j in range(k):
        length = np.sqrt(values[j] - is_likelihood)
        for i in range(d):
            loading = length * axes[j, i] * roots[i] * (uniquenesses[i] if is_likelihood else 1.0)
            factors[j, i], factors[j, d + i] = loading, length / values[j] * axes[j, i] * roots[i]
            unexplained[i] -= loading * loading
            outside[i] -= axes[j, i] * axes[j, i]
    for i in range(d):
        ratio, varies = max(unexplained[i] * scaled[DIAGONAL, i], 0.0), scaled[DIAGONAL, i] > 0
        step = 2 * (ratio - 1) / ((ratio + 1) * max(outside[i], LEAST_UNIQUENESS))
        is_free = is_likelihood & varies & ((step > 0) | (uniquenesses[i] > LEAST_UNIQUENESS))
        steps[i] = min(max(step, -_LONGEST_STEP), _LONGEST_STEP) if is_free else 0.0
        uniquenesses[i] = uniquenesses[i] if is_likelihood & varies else ratio
    return dot(steps, steps) / d


@kernel
def step_rotation(factors: Floats, previous: Floats, gamma: float | None, tolerance: float) -> None:
    """Turn `step_extraction`'s factors by orthomax, or not at all, keeping order and signs.

    Orthomax starts from the turn that comes nearest to the `previous` pattern, which is (d, k).
    """
    k, d = len(factors), len(previous)
    loadings, before = factors[:, :d].copy(), previous.T.copy()
    if gamma is None:
        unplaced = factors.copy()
        for j in range(k):
            best, likeness = 0, 0.0
            for other in range(k):
                overlap = dot(before[j], unplaced[other])
                if abs(overlap) >= abs(likeness):  # never true of a placed one, which is NaN
                    best, likeness = other, overlap
            for i in range(2 * d):
                factors[j, i], unplaced[best, i] = (
                    np.copysign(1.0, likeness) * unplaced[best, i],
                    np.nan,
                )
    else:
        rotate_onto(loadings, before, factors, np.empty((k, k)))
        for i in range(d):
            communality = dot(factors[:, i], factors[:, i])
            for j in range(k):
                loadings[j, i] = (
                    factors[j, i] / np.sqrt(communality) if communality > NO_COMMUNALITY else 0.0
                )
        sweep_pairs(loadings, factors, gamma, tolerance)


@kernel
def publish_factors(
    factors: Floats,
    features: Floats,
    correction: float,
    standardize: bool,
    pattern: Floats,
    deviations: Floats,
    scale: Floats,
    components: Floats,
    table: Floats,
    rotation: Floats | None,
) -> None:
    """Overwrite a solution's arrays, from `pattern` on, with rotated factors."""
    (d, k), previous, patterns = pattern.shape, table[1:].copy(), np.empty(components.shape)
    for i in range(d):
        varies = features[DIAGONAL, i] > 1e-12
        deviations[i] = features[SCALE, i] * np.sqrt(correction) if varies else 0.0
        divisor = deviations[i] if varies else 1.0
        table[0, i], scale[i] = features[MEAN, i], divisor if standardize else 1.0
        for j in range(k):
            pattern[i, j], patterns[j, i] = factors[j, i], factors[j, i] * deviations[i]
            components[j, i], table[1 + j, i] = (
                patterns[j, i] / scale[i],
                factors[j, d + i] / divisor,
            )
    if rotation is not None:
        rotate_onto(patterns, previous, table[1:], rotation)
