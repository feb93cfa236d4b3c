"""Step the unrotated factors from where they were a few rows ago."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import LazyRowKernel
from streampca.scatter.covariance.running import DIAGONAL, FACTOR, RunningMoments
from streampca.scatter.covariance.stepping import Axes
from streampca.scatter.factors.extraction import LEAST_UNIQUENESS, Extraction

CONSTANT = 1e-12  # a standardised variable with less variance does not vary
_LEAST_EXCESS = 1e-6
_MOST_ROUNDS = 12


def climb(
    running: RunningMoments, features: Floats, axes: Axes, start: Floats | None, tolerance: float
) -> tuple[float, Extraction]:
    """Move `axes`, and the uniquenesses from `start` on, towards a peak of the likelihood.

    It stops once a round changes them by no more than `tolerance` times the variance of a mean of
    the rows. Returns `extraction`'s criterion, which is infinite on failure, and the factors.
    Without a `start` they are the principal components.
    """
    (k, d), is_likelihood = axes.leading[0].shape, start is not None
    fit = Extraction(np.empty((k, d)), np.empty((k, d)), np.ones(d) if start is None else +start)
    scaled, tolerance = np.zeros(features.shape), tolerance * running.concentration
    for _ in range(_MOST_ROUNDS):
        _rescale.call(features, fit.uniquenesses, scaled)
        if not axes.step(running, scaled):
            return np.inf, fit
        value, change = _move.call(scaled, is_likelihood, (*axes.leading, axes.products), fit)
        if change <= tolerance:
            break
    return value, fit


@LazyRowKernel
def _rescale(features: Floats, uniquenesses: Floats, scaled: Floats) -> None:
    """Describe the correlations times uniquenesses^-1/2 on both sides."""
    for i in range(len(uniquenesses)):
        uniquenesses[i] = uniquenesses[i] or 1.0  # it may have just begun to vary
        varies, variance = features[DIAGONAL, i] > CONSTANT, 1 / uniquenesses[i]
        scaled[DIAGONAL, i] = variance if varies else 0.0
        gain = np.sqrt(variance / features[DIAGONAL, i])
        scaled[FACTOR, i] = gain * features[FACTOR, i] if varies else 0.0


@LazyRowKernel
def _move(
    scaled: Floats, is_likelihood: bool, eigenpairs: tuple[Floats, Floats, Floats], fit: Extraction
) -> tuple[float, float]:
    """Fill in the factors and step the uniquenesses. Returns the criterion and the mean step^2.

    The textbook's step takes each uniqueness to 1 - communality. Dividing that step by 1 - the sum
    of the axes' squares, the row sum of Newton's matrix, keeps it quick near a Heywood case.
    """
    (axes, values, products), (loadings, weights, uniquenesses) = eigenpairs, fit
    diagonal, (k, d), value, change = scaled[DIAGONAL], axes.shape, 0.0, 0.0
    if is_likelihood and values[k - 1] < 1 + _LEAST_EXCESS:
        return np.inf, 0.0
    for j in range(k):
        value -= values[j] - np.log(values[j])
    for i in range(d):
        root, ratio, outside = np.sqrt(diagonal[i]), diagonal[i], 1.0
        for j in range(k):
            loading = np.sqrt(values[j] - is_likelihood) * axes[j, i] * root
            loadings[j, i], weights[j, i] = loading * uniquenesses[i], loading / values[j]
            # Unlike value times axis, the product is right even if the axes are a little mixed.
            ratio -= (products[j, i] - is_likelihood * axes[j, i]) * axes[j, i]
            outside -= axes[j, i] * axes[j, i]
        if is_likelihood and root:
            value += diagonal[i] + np.log(uniquenesses[i])
            growth = min(max(1 + (ratio - 1) / max(outside, LEAST_UNIQUENESS), 0.05), 20.0)
            ratio = min(max(uniquenesses[i] * growth, LEAST_UNIQUENESS), 1.0)
            change += (ratio * diagonal[i] - 1) ** 2 / d
        uniquenesses[i] = max(ratio, 0.0)
    return value, change
