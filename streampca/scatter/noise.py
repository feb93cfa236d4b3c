"""How many eigenvalues of a covariance stand above its noise."""

import numpy as np

from streampca.core.arrays import Floats

# The noise is read off the eigenvalue that has this share of the others below it. Pictures have
# some signal in most directions, which would raise the median.
_NOISE_QUANTILE = 0.25
_N_ANGLES = 512  # steps in integrating the Marchenko-Pastur density


def count_above_noise(variances: Floats, total: float, n_features: int, n_rows: float) -> int:
    """The number of components that bring a reconstruction nearer to the rows without noise.

    This is Gavish and Donoho's hard threshold for white noise. With many rows it keeps the
    components that hold more signal than noise.

    Args:
        variances: The eigenvalues, largest first: all that are not zero, or the leading ones.
        total: The sum of all of them.
        n_features: How many features vary.
        n_rows: The effective number of rows.
    """
    sides = sorted((float(n_features), max(n_rows - 1, 1.0)))
    n_values, count = round(sides[0]), 0
    is_whole = variances.sum() >= (1 - 1e-6) * total
    variances = np.pad(variances, (0, max(n_values - len(variances), 0)))[:n_values]
    while count < n_values - 1:
        ratio = (sides[0] - count) / (sides[1] - count)
        if is_whole:
            noise = np.quantile(variances[count:], _NOISE_QUANTILE) / _noise_quantile(ratio)
        else:
            noise = (total - variances[:count].sum()) / (n_values - count)
        threshold = 2 * (ratio + 1) + 8 * ratio / (ratio + 1 + np.sqrt(ratio**2 + 14 * ratio + 1))
        n_above = int(np.count_nonzero(variances > threshold * noise))
        if n_above <= count:
            break
        count = n_above
    return count


def _noise_quantile(ratio: float) -> float:
    """That quantile of the eigenvalues of unit noise, for a matrix whose sides have this ratio."""
    angles = (np.arange(_N_ANGLES) + 0.5) * np.pi / _N_ANGLES
    values = 1 + ratio - 2 * np.sqrt(ratio) * np.cos(angles)
    shares = np.cumsum(np.sin(angles) ** 2 / values)
    return float(np.interp(_NOISE_QUANTILE * shares[-1], shares, values))
