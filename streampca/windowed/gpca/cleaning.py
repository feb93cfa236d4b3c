"""Keep frozen stretches, empty rows and spikes from passing for structure."""

import numpy as np

_FEW_POINTS = 20


def clean(window: np.ndarray, affine: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are evidence, complete ones first, less an origin; and that origin."""
    rows = window[~np.isnan(window).all(axis=1)]
    origin = np.zeros(window.shape[1])
    if not len(rows):
        return rows, origin
    # A frozen stream repeats one row. Only noiseless points have a right to do so.
    known = np.nan_to_num(rows)
    is_new = np.append(True, (known[1:] != known[:-1]).any(axis=1))
    if not affine or len({row.tobytes() for row in known[is_new][:200]}) > _FEW_POINTS:
        rows = rows[is_new]
    if affine:
        middles = (np.sum(~np.isnan(rows), axis=0) - 1) // 2
        origin = np.nan_to_num(np.sort(rows, axis=0)[middles, np.arange(len(origin))])
        rows = rows - origin
    sizes = np.nanmax(np.abs(rows), axis=1)
    if not affine:  # the origin lies on every subspace
        rows, sizes = rows[sizes > 0], sizes[sizes > 0]
    if sizes.any():
        usual, large = np.quantile(sizes[sizes > 0], [0.75, 0.98], method="lower")
        if affine:
            rows = rows[sizes <= min(10 * large, 1e4 * usual)]
        else:  # a shortened row stays on its subspace, and a spike becomes a mere outlier
            rows = rows * (np.minimum(sizes, 3 * usual) / sizes)[:, None]
    return rows[np.argsort(np.isnan(rows).any(axis=1), kind="stable")], origin
