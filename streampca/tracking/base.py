"""What the tracking rules share: centring, missing cells, the basis, and what they publish."""

from abc import abstractmethod
from contextlib import nullcontext

import numpy as np

from streampca.core import options
from streampca.core.arrays import TINY, Floats, reserve
from streampca.core.missing import fill_missing
from streampca.core.moments import Moments, standard_scale
from streampca.core.record import Fields, Record
from streampca.core.subspace import Subspace, SubspaceModel
from streampca.core.vectors import as_vector_rows, vector_rows
from streampca.tracking.basis import Basis, add_outer_products

# A residual with less than this share of its row's energy is rounding error.
ROUNDING = {"float64": 1e-20, "float32": 1e-10}
# A unit with less than this share of one residual's energy is initialised again from that residual.
NEGLIGIBLE_UNIT = 1e-4

# The basis moves when the stream has grown by a quarter, within these numbers of rows.
_SHORTEST_SEGMENT, _LONGEST_SEGMENT = 32, 8192
FADED = 1e-290  # an energy below this would linger as slow subnormal numbers


class Tracker(SubspaceModel):
    """Weight vectors that a rule updates with each row.

    The stream is cut into segments at fixed row counts. After each, the weights are made
    orthonormal and become the basis from which the next segment's missing cells are filled.
    Standardised rows keep one scale for a whole segment, which ends early if that scale goes stale.
    """

    _weights: Floats
    _basis: Basis
    _segment_scale: Floats | None
    _solving = nullcontext()  # a solve is too small for BLAS to start threads
    _learns_float32 = True
    _declared = True

    def __init__(
        self,
        n_components: int,
        *,
        half_life: float | None = None,
        center: bool = True,
        standardize: bool = False,
        whiten: bool | str = False,
        steady: bool = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        super().__init__(whiten=whiten, steady=steady, max_stale=max_stale, dtype=dtype)
        self.n_components = options.integer("n_components", n_components)
        self.half_life = options.half_life(half_life)
        self.center = options.flag("center", center)
        self.standardize = options.flag("standardize", standardize)

    @abstractmethod
    def _resize_rates(self, n_units: int) -> None:
        """Make the rule's own state, or add uninitialised units to it."""

    @abstractmethod
    def _scale_energies(self, factors: Floats) -> None:
        """Multiply each unit's accumulated energy, the inverse of its rate, by its factor."""

    @abstractmethod
    def _apply_rule(self, rows: Floats, outputs: Floats) -> None:
        """Update the weights with complete, centred rows, and write each row's outputs."""

    def _n_spare_units(self) -> int:
        """How many units learn beyond those that are published."""
        return 0

    def restart_rates(self) -> None:
        """Keep the weights, but let all that was learned weigh no more than one row.

        Call it when a new image or regime begins. The rates are as high again as at the start,
        and the mean and variances soon describe the new rows.
        """
        self._flush()
        if self._n_features and self._moments.weight > 1:
            self._end_segment()
            factor = 1 / self._moments.weight
            self._moments.fade(factor)
            self._basis.scatter *= factor
            self._scale_energies(np.full(len(self._weights), factor))
            self._age = 0
            self._begin_segment()
            self._expire()

    def _record(self) -> Record:
        k, d = self._basis.axes.shape
        return super()._record() | {
            "moments": self._moments.record(),
            "weights": self._weights[:, :d],
            "axes": self._basis.axes,
            "scatter": self._basis.scatter,
            "rows_since_restart": self._age,
            "segment": {
                "length": self._segment_length,
                "n_rows": self._segment_rows,
                "scale": self._segment_scale,
                "scatter": self._recent[:, :k],
                "earlier_energy": self._energy_before_segment,
            },
        }

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        k, d = self._basis.axes.shape
        self._moments.restore(saved.part("moments"))
        self._weights[:, :d] = saved.floats("weights", (k, d), dtype=self.dtype)
        self._basis = Basis(saved.floats("axes", (k, d)), saved.floats("scatter", (k, k)))
        self._age = saved.integer("rows_since_restart")
        segment = saved.part("segment")
        self._segment_length = segment.integer("length", 1)
        self._segment_rows = segment.integer("n_rows", 0, self._segment_length - 1)
        segment.require(segment.has("scale") == self.standardize, "scale", "goes with standardize")
        if self.standardize:
            self._segment_scale = segment.floats("scale", (d,), TINY)
        self._recent[:, :k] = segment.floats("scatter", (k, k))
        self._energy_before_segment = segment.number("earlier_energy", 0)

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        self._moments = Moments(n_features, self.half_life)
        self._weights = np.zeros((0, 0), self.dtype)
        self._basis = Basis(np.zeros((0, 0)), np.zeros((0, 0)))
        self._age = 0  # rows since the rates were started
        self._resize(n_features)

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features)
        self._end_segment()
        self._moments.widen(n_features, past)
        self._resize(n_features)

    def _reserve(self, n_features: int) -> None:
        # A solve holds about eight copies of the components at once.
        what = f"{self.n_components:,} components of {n_features:,} features"
        reserve(8 * self.n_components * n_features, what, "choose fewer components")

    def _resize(self, n_features: int) -> None:
        n_units = min(self.n_components + self._n_spare_units(), n_features)
        self._weights = as_vector_rows(self._weights, n_units, n_features)
        self._basis = self._basis.padded(n_units, n_features)
        self._recent = vector_rows(n_units, n_units)  # the scatter of this segment's outputs
        self._resize_rates(n_units)
        self._begin_segment()

    def _effective_count(self) -> float:
        return self._moments.weight

    def _learn(self, rows: Floats) -> None:
        while len(rows):
            room = self._segment_length - self._segment_rows
            prepared, has_gaps, stop = self._moments.update(
                rows[:room], self.center, self._segment_scale
            )
            rows = rows[stop or room :]
            if stop:  # the last row needs a new scale
                self._learn_prepared(prepared[:-1], has_gaps)
                self._end_segment()
                self._begin_segment()
                prepared = prepared[-1:]
            self._learn_prepared(prepared, has_gaps)
            if self._segment_rows == self._segment_length:
                self._end_segment()
                self._begin_segment()

    def _learn_prepared(self, rows: Floats, has_gaps: bool) -> None:
        if self._segment_scale is not None:
            rows /= self._segment_scale
        if has_gaps:
            self._fill_missing(rows)
        outputs = np.zeros((len(rows), self._recent.shape[1]))
        self._apply_rule(rows, outputs)
        add_outer_products(self._recent, outputs, self._moments.decay)
        self._age += len(rows)
        self._segment_rows += len(rows)

    def _begin_segment(self) -> None:
        weight, (_, scale, mean_energy) = self._moments.weight, self._normalisation()
        self._segment_scale = scale if self.standardize else None
        self._recent[:] = 0.0
        self._segment_rows = 0
        shortest = max(_SHORTEST_SEGMENT, 4 * len(self._weights))
        self._segment_length = max(shortest, min(int(weight / 4), _LONGEST_SEGMENT))
        self._energy_before_segment = weight * mean_energy

    def _fill_missing(self, rows: Floats) -> None:
        """From the basis alone, which stays the same however the segment's rows arrive."""
        k, d = self._basis.axes.shape
        inside = self._basis.scatter.diagonal().copy()
        outside = max(self._energy_before_segment - float(inside.sum()), 0.0)
        fill_missing(rows, self._basis.axes, inside, outside / max(d - k, 1))

    def _end_segment(self) -> None:
        self._basis, lengths = self._present_basis()
        if self._basis.scatter.trace() < FADED:
            self._basis.scatter[:] = 0.0
        self._weights[:, : self._basis.axes.shape[1]] = self._basis.axes
        self._scale_energies(lengths**2)

    def _present_basis(self) -> tuple[Basis, Floats]:
        """The basis of the weights, at the present scale, and the weights' lengths in it."""
        fade = self._moments.decay**self._segment_rows
        basis, lengths = self._basis.moved_to(self._weights, self._recent, fade)
        if self._segment_scale is None:
            return basis, lengths
        basis, stretches = self._rescaled(basis, self._segment_scale)
        return basis, lengths * stretches

    def _rescaled(self, basis: Basis, old_scale: Floats) -> tuple[Basis, Floats]:
        scale = self._normalisation()[1]
        factors = old_scale / scale
        if self.center:  # what a constant feature once did is forgotten
            factors *= scale == np.sqrt(self._moments.variance)
        return basis.stretched(factors)

    def _normalisation(self) -> tuple[Floats, Floats, float]:
        """What is subtracted from a row, what it is divided by, and its mean energy after that."""
        mean, variance = self._moments.mean, self._moments.variance
        scale = standard_scale(variance, mean) if self.standardize else np.ones(len(mean))
        if not self.center:
            mean, variance = np.zeros(len(mean)), variance + mean**2
        return mean, scale, float((variance / scale).dot(1 / scale))

    def _principal_axes(self, scatter: Floats) -> tuple[Floats, Floats]:
        """The scatter along each axis to publish, and those axes as rows, in the basis."""
        energies, vectors = np.linalg.eigh(scatter)
        return energies, vectors.T

    def _solve(self, previous: Subspace | None) -> Subspace:
        basis = self._present_basis()[0]
        energies, rotation = self._principal_axes(basis.scatter)
        if self.dtype == "float32":
            energies[energies < 10 * ROUNDING["float32"] * energies.max()] = 0.0
        mean, scale, mean_energy = self._normalisation()
        weight = self._moments.weight
        divisor = (self._moments.degrees_of_freedom if self.center else weight) or np.inf
        return self._publish(
            previous,
            width=self.n_components,
            axes=rotation @ basis.axes,
            variances=energies / divisor,
            total=mean_energy * (weight / divisor),
            mean=mean,
            scale=scale,
        )
