"""What the tracking rules share: centring, missing cells, the basis, and what they publish."""

from abc import abstractmethod
from contextlib import nullcontext

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, padded, reserve
from streampca.core.interrupts import uninterrupted
from streampca.core.linear import STEPPED_OUTPUTS
from streampca.core.moments import Moments
from streampca.core.record import Fields, Record
from streampca.core.subspace import Subspace, SubspaceModel
from streampca.core.vectors import as_vector_rows
from streampca.tracking.basis import Basis, add_outer_products, diagonalise
from streampca.tracking.imputer import NEARLY_COMPLETE, Imputer
from streampca.tracking.segment import Segment

# A unit with less than this share of one residual's energy is initialised again from that residual.
NEGLIGIBLE_UNIT = 1e-4
FADED = 1e-290  # an energy below this would linger as slow subnormal numbers

_ROUNDING = {"float64": 1e-20, "float32": 1e-10}
_LEAST_RESIDUAL = 1e-56  # where the residual is projected again until it is clean
_GRADED = 1e-6  # a variance this far below the largest has too few digits left in float32
_NEGLIGIBLE_IN_FLOAT32 = 1e-9
# A feature's constant past stops mattering once the stream is this many times as long.
_SETTLING = 32
_LONGEST = 1e6  # for a saved weight: the rules keep their lengths near 1


class Tracker(SubspaceModel):
    """Weight vectors that a rule updates with each row.

    The stream is cut into segments at fixed row counts. After each, the weights are made
    orthonormal and become the basis from which the next segment's missing cells are filled.
    Standardised rows keep one scale for a whole segment, which ends early if that scale goes stale.
    """

    _weights: Floats
    _basis: Basis
    _segment: Segment
    _imputer: Imputer | None
    _solving = nullcontext()  # a solve is too small for BLAS to start threads
    _learns_float32 = True
    _counts_rows_by_size = True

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
        if self.dtype == "float32":
            self._negligible = _NEGLIGIBLE_IN_FLOAT32

    @abstractmethod
    def _resize_rates(self, n_units: int) -> None:
        """Make the rule's own state, or add uninitialised units to it."""

    @abstractmethod
    def _scale_energies(self, factors: Floats) -> None:
        """Multiply each unit's accumulated energy, the inverse of its rate, by its factor."""

    @abstractmethod
    def _apply_rule(self, rows: Floats, outputs: Floats) -> None:
        """Learn complete, centred rows, padded like the weights, and write each one's outputs."""

    def _n_spare_units(self) -> int:
        """How many units learn beyond those that are published."""
        return 0

    @uninterrupted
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
            if self._imputer:
                self._imputer.fade(factor)
            self._basis.scatter *= factor
            self._scale_energies(np.full(len(self._weights), factor))
            self._age = self._unsettled_until = 0
            self._begin_segment()
            self._expire()

    def _record(self) -> Record:
        return super()._record() | {
            "moments": self._moments.record(),
            "weights": self._weights[:, : self._n_features],
            "axes": self._basis.axes,
            "scatter": self._basis.scatter,
            "rows_since_restart": self._age,
            "n_late_features": self._n_late,
            "unsettled_until": self._unsettled_until,
            "segment": self._segment.record(),
            "imputer": self._imputer and self._imputer.record(),
        }

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        d = self._n_features
        self._moments.restore(saved.part("moments"))
        axes = saved.floats("axes", (range(min(self.n_components, d), d + 1), d))
        k = len(axes)
        self._basis = Basis(axes, saved.floats("scatter", (k, k)))
        self._segment = Segment.restored(saved.part("segment"), k, d, self.standardize)
        weights = saved.floats("weights", (k, d), -_LONGEST, _LONGEST, dtype=self._weights_dtype())
        self._weights = as_vector_rows(weights, k, d)
        self._age = saved.integer("rows_since_restart")
        self._n_late = saved.integer("n_late_features", 0, self.n_components + 1)
        self._unsettled_until = saved.integer("unsettled_until")
        if saved.has("imputer"):
            self._imputer = Imputer(d, self._moments.decay, self.center)
            self._imputer.restore(saved.part("imputer"), k)

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        self._moments = Moments(n_features, self.half_life)
        self._weights = np.zeros((0, 0))
        self._basis = Basis(np.zeros((0, n_features)), np.zeros((0, 0)))
        self._imputer = None
        self._age = 0  # rows since the rates were started
        self._n_late = 0  # features that were constant for a while, and then varied
        self._unsettled_until = 0  # the age until which they still move the answer
        self._begin_segment()

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features)
        self._end_segment()
        self._moments.widen(n_features, past)
        if self._imputer:
            self._imputer.widen(n_features, past)
        self._basis = self._basis.padded(len(self._weights), n_features)
        self._weights = as_vector_rows(self._weights, len(self._weights), n_features)
        self._begin_segment()

    def _reserve(self, n_features: int) -> None:
        # A solve holds about eight copies of the components at once.
        what = f"{self.n_components:,} components of {n_features:,} features"
        reserve(8 * self.n_components * n_features, what, "choose fewer components")

    def _before_new_options(self) -> None:
        super()._before_new_options()
        if self._n_features:  # a segment has one decay
            self._end_segment()
            self._begin_segment()

    def _effective_count(self) -> float:
        return self._moments.weight

    def _learn(self, rows: Floats) -> None:
        while len(rows):
            segment = self._segment
            room = segment.length - segment.n_rows
            offered = rows[:room]
            prepared, n_read, is_stopped = self._moments.update(
                offered,
                self.center,
                segment.limits,
                self._imputer is not None,
                self._weights.shape[1],
            )
            if n_read == len(rows) < room and not is_stopped:
                return self._learn_prepared(rows, prepared)
            read, rows = rows[:n_read], rows[n_read:]
            if is_stopped:  # the last row needs a new scale, or new units
                self._learn_prepared(read[:-1], prepared[:-1])
                read = read[-1:]
                self._end_segment()
                self._begin_segment(is_before_gap=bool(np.isnan(read).any()))
                # The weights may have changed type, and with it their padding.
                prepared = padded(prepared[-1:], (1, self._weights.shape[1]))
            self._learn_prepared(read, prepared)
            is_before_gap = n_read < len(offered) and not is_stopped
            if is_before_gap or self._segment.n_rows == self._segment.length:
                self._end_segment()
                self._begin_segment(is_before_gap)

    def _learn_prepared(self, read: Floats, prepared: Floats) -> None:
        segment, rows = self._segment, prepared
        if self._imputer:
            rows[:, : read.shape[1]] = self._imputer.fill(read)
        if segment.scale is not None:
            rows[:, : len(segment.scale)] /= segment.scale
        outputs = np.zeros((len(rows), segment.scatter.shape[1]))
        self._apply_rule(rows, outputs)
        add_outer_products(segment.scatter, outputs, self._moments.decay)
        self._age += len(rows)
        segment.n_rows += len(rows)

    def _begin_segment(self, is_before_gap: bool = False) -> None:
        moments, (k, d) = self._moments, self._basis.axes.shape
        n_units = min(self.n_components + self._n_spare_units() + self._n_late, d)
        if n_units > k:
            k, self._basis = n_units, self._basis.padded(n_units, d)
            self._weights = as_vector_rows(self._weights, k, d)
            self._resize_rates(k)
        self._prepare_imputer(is_before_gap)
        strongest = np.sort(self._basis.scatter.diagonal())[::-1][: self.n_components]
        self._segment = Segment.following(
            moments,
            n_units=k,
            scale=moments.features(self.center, True)[0][1] if self.standardize else None,
            is_careful=self._needs_care(strongest),
            has_gaps=self._imputer is not None,
            has_room=k < d and self._n_late <= self.n_components and strongest[0] > 0,
        )
        if self._weights.dtype != self._weights_dtype():
            self._weights = as_vector_rows(self._basis.axes.astype(self._weights_dtype()), k, d)

    def _needs_care(self, energies: Floats) -> bool:
        """Whether the quick arithmetic would lose the least of these energies, which is last."""
        return bool(energies[-1] <= _GRADED * energies[0]) or self._age < self._unsettled_until

    def _rounding(self) -> float:
        """A residual with less than this share of its row's energy is rounding error."""
        return _LEAST_RESIDUAL if self._segment.is_careful else _ROUNDING[self.dtype]

    def _weights_dtype(self) -> str:
        return "float64" if self._segment.is_careful else self.dtype

    def _prepare_imputer(self, is_before_gap: bool) -> None:
        """Have an imputer from the first missing cell until the filled ones no longer matter."""
        moments, imputer = self._moments, self._imputer
        has_gaps = is_before_gap or (imputer and imputer.has_filled)
        if imputer and not has_gaps and imputer.coverage.min() > NEARLY_COMPLETE:
            imputer = None
        elif imputer or has_gaps or moments.least_coverage <= NEARLY_COMPLETE:
            mean, scale, variances = moments.features(self.center, self.standardize)[0]
            if not imputer:
                k, d = self._basis.axes.shape
                outside = variances.sum() - self._basis.scatter.trace() / (moments.weight or 1.0)
                noise = max(outside, 0.0) / max(d - k, 1) * scale**2
                imputer = Imputer.taking_over(moments, mean, noise, self.center)
            imputer.begin_segment(self._basis, scale, variances)
        self._imputer = imputer

    def _end_segment(self) -> None:
        self._basis = self._present_basis()
        if self._basis.scatter.trace() < FADED:
            self._basis.scatter[:] = 0.0
        self._weights[:, : self._basis.axes.shape[1]] = self._basis.axes
        self._scale_energies(np.square(self._basis.lengths))
        # The subspaces from before and after a feature starts to vary, and the step between their
        # means, span up to 2k + 1 dimensions. With a unit for each, the scatter loses none of them.
        if n_woken := self._segment.n_woken(self._moments):
            self._n_late = min(self._n_late + n_woken, self.n_components + 1)
            self._unsettled_until = _SETTLING * self._age

    def _present_basis(self) -> Basis:
        """The basis of the weights, with filled cells corrected, at the present scale."""
        old, segment, imputer = self._basis, self._segment, self._imputer
        fade = self._moments.decay**segment.n_rows
        if imputer:
            past, gain = imputer.past(old, fade)
            basis = past.moved_to(self._weights, segment.scatter, 1.0, gain)
            now = self._moments.features(self.center, False)[0]
            scale = now[1] if segment.scale is None else segment.scale
            images = imputer.corrected(basis, old.axes, scale, now[2])
        else:
            basis = old.moved_to(self._weights, segment.scatter, fade)
            images = basis.axes
        if segment.scale is not None:
            images = images * self._rescaling(segment.scale)
        return basis if images is basis.axes else basis.mapped(images)

    def _rescaling(self, old_scale: Floats) -> Floats:
        """What takes each feature from `old_scale` to the present one."""
        factors = old_scale / self._moments.features(self.center, True)[0][1]
        if self.center:  # what a constant feature once did is forgotten
            factors[self._moments.is_constant] = 0.0
        return factors

    def _principal_axes(self, scatter: Floats) -> tuple[Floats, Floats]:
        """The scatter along each axis to publish, and those axes as rows, in the basis."""
        return diagonalise(scatter)

    def _eigenpairs(self) -> tuple[Floats, Floats, Floats]:
        """The axes, their variances, and each feature's mean, scale and variance."""
        basis = self._present_basis()
        energies, rotation = self._principal_axes(basis.scatter)
        features, divisor = self._moments.features(self.center, self.standardize)
        features[2] *= self._moments.weight / divisor
        if self._imputer:
            features[0] = self._imputer.mean
        return rotation.dot(basis.axes), energies / divisor, features

    def _update(self, previous: Subspace) -> Subspace | None:
        """The same solution as `_solve`'s, but written in place, which is quicker."""
        if self.steady and self.n_components > STEPPED_OUTPUTS:
            return None
        self._republish(previous, *self._eigenpairs())
        return previous

    def _solve(self, previous: Subspace | None) -> Subspace:
        axes, variances, (mean, scale, feature_variances) = self._eigenpairs()
        return self._publish(
            previous,
            width=self.n_components,
            axes=axes,
            variances=variances,
            total=feature_variances.sum(),
            mean=mean,
            scale=scale,
            feature_variances=feature_variances,
        )
