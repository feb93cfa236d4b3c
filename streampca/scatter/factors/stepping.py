"""Step a factor solution from where it was a few rows ago."""

import numpy as np

from streampca.core.alignment import rotate_onto
from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import dot
from streampca.scatter.covariance.running import DIAGONAL, FACTOR, MEAN, SCALE
from streampca.scatter.covariance.stepping import ROWS_LEFT_OUT, step_axes
from streampca.scatter.factors.extraction import LEAST_UNIQUENESS
from streampca.scatter.factors.rotation import NO_COMMUNALITY, sweep_pairs

_MOST_ROUNDS = 4  # the next step goes on from there
_LONGEST_STEP = 1.0  # in a log uniqueness
_LEAST_EXCESS = 1e-6


@kernel
def step_extraction(
    matrix: Floats,
    features: Floats,
    is_likelihood: bool,
    concentration: float,
    loadings: Floats,
    uniquenesses: Floats,
    factors: Floats,
) -> bool:
    """Move `uniquenesses`, and put the k unrotated factors' loadings and weights side by side.

    With t, v the eigenpairs of the correlations scaled by uniquenesses^-1/2 on both sides, the
    textbook's step takes each log uniqueness to log(1 - communality). Dividing that step by
    1 - sum v^2, the row sum of Newton's matrix, keeps it quick near a Heywood case. It stops once
    the step is less than leaving out a few rows would cause. Principal components need no step.
    """
    (k, d), scaled = (len(factors), len(uniquenesses)), np.zeros(features.shape)
    axes, values, steps = np.empty(loadings.shape), np.empty(len(loadings)), np.zeros(d)
    for _ in range(_MOST_ROUNDS):
        for i in range(d):
            varies = features[DIAGONAL, i] > 1e-12
            if is_likelihood and varies:
                growth = np.exp(steps[i])
                uniquenesses[i] = min(max(uniquenesses[i] * growth, LEAST_UNIQUENESS), 1.0)
            scaled[DIAGONAL, i] = (
                0.0 if not varies else 1 / uniquenesses[i] if is_likelihood else 1.0
            )
            gain = np.sqrt(scaled[DIAGONAL, i] / features[DIAGONAL, i]) if varies else 0.0
            scaled[FACTOR, i] = gain * features[FACTOR, i]
        if not step_axes(matrix, scaled, None, k, concentration, loadings, axes, values):
            return False
        if not is_likelihood:
            break
        if values[k - 1] < 1 + _LEAST_EXCESS:
            return False
        for i in range(d):
            left, outside, old = scaled[DIAGONAL, i], 1.0, uniquenesses[i]
            for j in range(k):
                left, outside = left - (values[j] - 1) * axes[j, i] ** 2, outside - axes[j, i] ** 2
            step = np.log(max(left, LEAST_UNIQUENESS)) / max(outside, LEAST_UNIQUENESS)
            is_held = (old <= LEAST_UNIQUENESS and step < 0) or scaled[DIAGONAL, i] == 0
            steps[i] = 0.0 if is_held else min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
        if dot(steps, steps) <= 2 * d * ROWS_LEFT_OUT * concentration:
            break
    for i in range(d):
        root, communality = np.sqrt(scaled[DIAGONAL, i]), 0.0
        for j in range(k):
            loading = axes[j, i] * np.sqrt(values[j] - is_likelihood)
            factors[j, i] = loading / root if root else 0.0
            factors[j, d + i] = loading * root / values[j]
            communality += loading * loading
        if not (is_likelihood and root):
            uniquenesses[i] = max(1 - communality, 0.0) if root else 0.0
    return True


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
