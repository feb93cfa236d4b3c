"""Keep frozen stretches, empty rows and spikes from passing for structure."""

import numpy as np

# Rows may be noiseless points if the first so many changes of value visit no more places than
# there can be subspaces.
_CHANGES_SEEN, _FEW_POINTS = 200, 20
# The quantiles of the rows' sizes that count as usual and as large. Outliers are rarer than the
# first, and spikes than the second.
_USUAL, _LARGE = 0.75, 0.98
# A far cluster may be a subspace. It is a spike beyond this many large sizes, or so many usual
# ones that the others' noise would fall under the floor.
_SPIKE_OVER_LARGE, _SPIKE_OVER_USUAL = 10.0, 1e4
# Normal rows hardly ever reach this many usual sizes, so longer ones are shortened to it.
_LONGEST = 3.0


def clean(window: np.ndarray, affine: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are evidence, complete ones first, less an origin; and that origin."""
    rows = window[~np.isnan(window).all(axis=1)]
    origin = np.zeros(window.shape[1])
    if not len(rows):
        return rows, origin
    # A frozen stream repeats one row. So do noiseless points, whose repeats are kept.
    known = np.nan_to_num(rows)
    is_new = np.append(True, (known[1:] != known[:-1]).any(axis=1))
    if not affine or len({row.tobytes() for row in known[is_new][:_CHANGES_SEEN]}) > _FEW_POINTS:
        rows = rows[is_new]
    if affine:
        middles = (np.sum(~np.isnan(rows), axis=0) - 1) // 2
        origin = np.nan_to_num(np.sort(rows, axis=0)[middles, np.arange(len(origin))])
        rows = rows - origin
    sizes = np.nanmax(np.abs(rows), axis=1)
    if not affine:  # the origin lies on every subspace
        rows, sizes = rows[sizes > 0], sizes[sizes > 0]
    if sizes.any():
        usual, large = np.quantile(sizes[sizes > 0], [_USUAL, _LARGE], method="lower")
        if affine:
            rows = rows[sizes <= min(_SPIKE_OVER_LARGE * large, _SPIKE_OVER_USUAL * usual)]
        else:  # a shortened row stays on its subspace, and a spike becomes a mere outlier
            rows = rows * (np.minimum(sizes, _LONGEST * usual) / sizes)[:, None]
    return rows[np.argsort(np.isnan(rows).any(axis=1), kind="stable")], origin
