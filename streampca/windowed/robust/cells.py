"""A window's cells in units of their own spread, so that no fit depends on the data's scale."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.windowed.robust.lines import MAD_TO_DEVIATION

# In these units: the least noise that a fit assumes, and a size whose square is still safe to sum.
RESOLUTION = 1e-9
_FARTHEST = 1e100
NO_WEIGHTS = np.empty((0, 0))


def in_units(deviations: Floats, units: Floats) -> Floats:
    """Divide in place, holding a wild cell back from overflow."""
    with np.errstate(over="ignore"):
        deviations /= units
    return np.clip(deviations, -_FARTHEST, _FARTHEST, out=deviations)


def median(values: Floats) -> float:
    """The median, or 0 of nothing. On short arrays it is ten times quicker than numpy's."""
    ordered, n = np.sort(values), len(values)
    return float(ordered[(n - 1) // 2] + ordered[n // 2]) / 2 if n else 0.0


class Cells:
    """(x - origin) / (unit * scale) for the rows of a window. It takes over `rows`.

    Attributes:
        rows, features: The cells, (n, d), and their transpose. Missing ones are NaN.
        origin, scale: (d,). The scale is 1 unless standardised.
        unit: The spread of a typical feature.
        spreads: (d,), each feature's spread in these units; 0 if it mostly holds one value.
        row_trust: (n,), the mean of the user's weights in each row, the largest being 1.
        row_weights, feature_weights: What is left of those weights, with mean 1 on each line.
    """

    def __init__(
        self, rows: Floats, weights: Floats | None, *, center: bool, standardize: bool, robust: bool
    ) -> None:
        features = rows.T.copy()
        self.center = center
        self.origin = _medians(features.copy()) if center else np.zeros(len(features))
        features -= self.origin[:, None]
        spreads = _median_spreads(features) if robust else _plain_spreads(features, center)
        self.scale = np.where(spreads > 0, spreads, 1.0) if standardize else np.ones(len(spreads))
        spreads /= self.scale
        if spreads.any():
            self.unit = median(spreads[spreads > 0])
        else:  # whatever differs from the common value must stand out
            sizes = np.abs(features)
            self.unit = float(sizes.min(initial=1.0, where=sizes > 0))
        self.spreads = in_units(spreads, np.array(self.unit))
        self.features = in_units(features, (self.unit * self.scale)[:, None])
        rows[:] = features.T
        self.rows = rows

        self.row_trust = np.ones(len(rows))
        self.row_weights = self.feature_weights = NO_WEIGHTS
        if weights is not None:
            weights[np.isnan(rows)] = np.nan
            means = _divide_by_means(weights)
            self.row_trust = means / means.max()
            self.row_weights, self.feature_weights = weights, weights.T.copy()
            _divide_by_means(self.feature_weights)
            for array in (self.row_weights, self.feature_weights):
                array[np.isnan(array)] = 1.0


def _medians(lines: Floats) -> Floats:
    """The median of each line's observed cells, or 0 of none. It sorts `lines` in place."""
    lines.sort()
    counts, each = (lines == lines).sum(axis=1), np.arange(len(lines))
    return np.where(counts, (lines[each, (counts - 1) // 2] + lines[each, counts // 2]) / 2, 0.0)


def _median_spreads(features: Floats) -> Floats:
    return MAD_TO_DEVIATION * _medians(np.abs(features))


def _plain_spreads(features: Floats, center: bool) -> Floats:
    """Standard deviations, or root mean squares, safe from overflow and underflow."""
    cells = np.nan_to_num(features)
    peaks = np.abs(cells).max(axis=1)
    cells /= np.where(peaks > 0, peaks, 1.0)[:, None]
    counts = np.maximum((features == features).sum(axis=1), 1)
    means = cells.sum(axis=1) / counts if center else 0.0
    return peaks * np.sqrt(np.einsum("pi,pi->p", cells, cells) / counts - means**2)


def _divide_by_means(lines: Floats) -> Floats:
    """Give each line's observed cells mean 1, in place. Returns the old means."""
    counts = (lines == lines).sum(axis=1)
    means = np.nansum(lines, axis=1) / np.maximum(counts, 1)
    lines /= np.where(means > 0, means, 1.0)[:, None]
    return means
