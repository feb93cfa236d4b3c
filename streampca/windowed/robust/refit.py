"""From a window to a fit: warm from the last one, and cold whenever that might mislead."""

from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.record import Fields, Record
from streampca.core.subspace import Subspace
from streampca.windowed.robust import search
from streampca.windowed.robust.cells import RESOLUTION, Cells
from streampca.windowed.robust.fit import ACCEPTED, SLOWEST, Fit
from streampca.windowed.robust.regression import CellNoise

# A warm fit clings to an obsolete subspace, so it is checked against a cold one when any part of
# its summary has moved by this factor, which a steady stream does not reach by chance.
_CHANGED = 1.5
# Added to the share of rejected rows, so that a few more of them do not look like a change.
_REJECTED_ANYWAY = 0.1


@dataclass(eq=False)
class RobustSubspace(Subspace):
    """Adds what a robust transform needs, and what the next refit starts from."""

    unit: float  # (x - mean) / scale is divided by it, to be in the units of the other fields
    cell_noise: CellNoise
    residual_scales: Floats
    drift: float  # how many times noisier than the window's rows new ones are expected to be
    numbers: Ints  # the positions in the stream of the rows fitted
    scores: Floats
    trust: Floats
    rate: float  # how quickly the sweeps converged
    summary: Floats  # of the last fit that was checked against a cold one

    def fit_record(self) -> Record:
        """What is saved beside the subspace itself."""
        return {
            "unit": self.unit,
            "typical_noise": self.cell_noise.typical,
            "noise_scales": self.cell_noise.tolerances,
            "feature_spreads": self.cell_noise.spreads,
            "ridge": self.cell_noise.ridge,
            "is_sparse": self.cell_noise.is_sparse,
            "residual_scales": self.residual_scales,
            "drift_factor": self.drift,
            "row_numbers": self.numbers,
            "scores": self.scores,
            "row_weights": self.trust,
            "convergence_rate": self.rate,
            "checked_summary": self.summary,
        }

    @classmethod
    def restored(
        cls, subspace: Subspace, saved: Fields, rows: range, discounts_cells: bool
    ) -> "RobustSubspace":
        """Undo `fit_record`, for a fit of some of the stream's `rows`."""
        most, d = subspace.components.shape
        numbers = saved.integers("row_numbers", (None,), rows.start, rows.stop - 1)
        n, k = len(numbers), min(most, len(numbers), d)
        saved.require(n and (np.diff(numbers) > 0).all(), "row_numbers", "must ascend")
        products = subspace.components @ subspace.components.T
        is_basis = np.allclose(products, np.diag(subspace.variances > 0), rtol=0, atol=1e-3)
        saved.require(is_basis, "components", "must be orthonormal, or zero if undetermined")
        trust = saved.floats("row_weights", (n,), 0, 1)
        saved.require(trust.max() >= ACCEPTED, "row_weights", "must accept some row")
        noise = CellNoise(
            saved.number("typical_noise", TINY),
            saved.floats("noise_scales", (d,), TINY),
            saved.floats("feature_spreads", (d,), 0),
            saved.floats("ridge", (k,), 0, 1),
            discounts_cells,
            saved.flag("is_sparse"),
        )
        return cls(
            **vars(subspace),
            unit=saved.number("unit", TINY),
            cell_noise=noise,
            residual_scales=saved.floats("residual_scales", (d,), 0),
            drift=saved.number("drift_factor", 1),
            numbers=numbers,
            scores=saved.floats("scores", (n, k)),
            trust=trust,
            rate=saved.number("convergence_rate", 0, SLOWEST),
            summary=saved.floats("checked_summary", (k + 3,)),
        )


def _summary(fit: Fit) -> Floats:
    """Logs of what holds steady while the stream does: noise, spreads, rows, share rejected."""
    n_rows = len(fit.trust)
    sizes = np.append(fit.noise.typical, np.sqrt(fit.variances) + RESOLUTION)
    counts = np.log([n_rows, _REJECTED_ANYWAY + np.count_nonzero(~fit.accepted) / n_rows])
    return np.append(np.log(sizes) + np.log(fit.cells.unit), counts)


def refit(
    cells: Cells, numbers: Ints, last: RobustSubspace | None, k: int, seed: int
) -> tuple[Fit, Floats]:
    """The fit of the rows with these `numbers`, and the `summary` to keep."""
    warm = _warm_fit(cells, numbers, last, k) if last else None
    if last and warm and np.abs(_summary(warm) - last.summary).max() <= np.log(_CHANGED):
        return warm, last.summary
    fit = search.cold_fit(cells, k, seed)
    if warm and cells.is_robust and search.fits_better(warm, fit):
        fit = warm
    return fit, _summary(fit)


def _warm_fit(cells: Cells, numbers: Ints, last: RobustSubspace, k: int) -> Fit | None:
    """None unless `last` has the same shape, a use for each component, most rows and like units."""
    if len(last.mean) != len(cells.origin):
        return None
    units = cells.unit * cells.scale
    stretches = np.log(last.unit * last.scale) - np.log(units)
    places = np.minimum(last.numbers.searchsorted(numbers), len(last.numbers) - 1)
    is_new = last.numbers[places] != numbers
    is_alike = np.count_nonzero(last.variances) == last.scores.shape[1] == k
    if not (is_alike and 2 * is_new.sum() < len(numbers) and abs(stretches).max() < 1):
        return None
    stretch = np.exp(stretches)
    mean, axes = (last.mean - cells.origin) / units, last.components[:k]
    scores, trust = last.scores.take(places, axis=0), last.trust[places]
    newcomers = (cells.rows[is_new] - mean) / stretch
    scores[is_new] = last.cell_noise.project(newcomers, axes, polish=False)
    # New rows are not trusted until the first sweep has seen how they fit.
    trust[is_new] = not cells.discounts_rows
    factors: tuple[Floats, ...]
    if (stretch == stretch[0]).all():
        factors = mean, axes, scores * stretch[0], last.variances[:k] / cells.unit**2
    else:
        columns, triangle = np.linalg.qr((axes * stretch).T)
        factors = mean, columns.T, scores @ triangle.T
    fit = Fit(cells, factors, trust, last.residual_scales * stretch)
    fit.rate = last.rate
    return search.settle(fit)
