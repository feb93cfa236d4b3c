"""What the tracking rules share: centring, missing cells, the frame, and what they publish."""

from abc import abstractmethod
from contextlib import nullcontext
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, reserve
from streampca.core.missing import fill_missing
from streampca.core.moments import Moments, standard_scale
from streampca.core.subspace import Subspace, SubspaceModel
from streampca.core.vectors import as_vector_rows, vector_rows
from streampca.tracking.frame import Frame, add_outer_products

# A residual with less than this share of its row's energy is rounding error.
ROUNDING = {"float64": 1e-20, "float32": 1e-10}
# A unit whose whole energy is less than this share of one residual's is born again from it.
STARVED = 1e-4

# The frame moves when the stream has grown by a quarter, within these numbers of rows.
_SHORTEST_LEG, _LONGEST_LEG = 32, 8192
FADED = 1e-290  # an energy below this would linger as slow subnormal numbers


class Tracker(SubspaceModel):
    """Weight vectors that a rule updates with each row.

    The stream is cut into legs at fixed row counts. After each, the weights are made orthonormal
    and become the frame from which the next leg's missing cells are filled. Standardised rows keep
    one scale for a whole leg, which ends early if that scale stops fitting.
    """

    _weights: Floats
    _frame: Frame
    _solving = nullcontext()  # a solve is too small for BLAS to start threads
    _learns_float32 = True

    def __init__(
        self,
        n_components: int,
        *,
        half_life: float | None = None,
        center: bool = True,
        standardize: bool = False,
        whiten: bool | str = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        super().__init__(whiten=whiten, max_stale=max_stale, dtype=dtype)
        self.n_components = options.integer("n_components", n_components)
        self.half_life = options.half_life(half_life)
        self.center = options.flag("center", center)
        self.standardize = options.flag("standardize", standardize)

    @abstractmethod
    def _resize_rates(self, n_units: int) -> None:
        """Make the rule's own state, or add unborn units to it."""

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
            self._end_leg()
            factor = 1 / self._moments.weight
            self._moments.fade(factor)
            self._frame.scatter *= factor
            self._scale_energies(np.full(len(self._weights), factor))
            self._age = 0
            self._begin_leg()
            self._expire()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._n_features:  # a copy is not aligned
            self._weights = as_vector_rows(self._weights, *self._frame.axes.shape)

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        self._moments = Moments(n_features, self.half_life)
        self._weights = np.zeros((0, 0), self.dtype)
        self._frame = Frame(np.zeros((0, 0)), np.zeros((0, 0)))
        self._age = 0  # rows since the rates were started
        self._resize(n_features)

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features)
        self._end_leg()
        self._moments.widen(n_features, past)
        self._resize(n_features)

    def _reserve(self, n_features: int) -> None:
        # A solve holds about eight copies of the components at once.
        what = f"{self.n_components:,} components of {n_features:,} features"
        reserve(8 * self.n_components * n_features, what, "choose fewer components")

    def _resize(self, n_features: int) -> None:
        n_units = min(self.n_components + self._n_spare_units(), n_features)
        self._weights = as_vector_rows(self._weights, n_units, n_features)
        self._frame = self._frame.padded(n_units, n_features)
        self._recent = vector_rows(n_units, n_units)  # the scatter of this leg's outputs
        self._resize_rates(n_units)
        self._begin_leg()

    def _effective_count(self) -> float:
        return self._moments.weight

    def _learn(self, rows: Floats) -> None:
        while len(rows):
            room = self._leg_length - self._leg_rows
            prepared, has_gaps, stop = self._moments.update(
                rows[:room], self.center, self._leg_scale
            )
            rows = rows[stop or room :]
            if stop:  # the last row needs a new scale
                self._learn_prepared(prepared[:-1], has_gaps)
                self._end_leg()
                self._begin_leg()
                prepared = prepared[-1:]
            self._learn_prepared(prepared, has_gaps)
            if self._leg_rows == self._leg_length:
                self._end_leg()
                self._begin_leg()

    def _learn_prepared(self, rows: Floats, has_gaps: bool) -> None:
        if self._leg_scale is not None:
            rows /= self._leg_scale
        if has_gaps:
            self._fill_missing(rows)
        outputs = np.zeros((len(rows), self._recent.shape[1]))
        self._apply_rule(rows, outputs)
        add_outer_products(self._recent, outputs, self._moments.decay)
        self._age += len(rows)
        self._leg_rows += len(rows)

    def _begin_leg(self) -> None:
        weight, (_, scale, mean_energy) = self._moments.weight, self._normalisation()
        self._leg_scale = scale if self.standardize else None
        self._recent[:] = 0.0
        self._leg_rows = 0
        shortest = max(_SHORTEST_LEG, 4 * len(self._weights))
        self._leg_length = max(shortest, min(int(weight / 4), _LONGEST_LEG))
        self._energy_before_leg = weight * mean_energy

    def _fill_missing(self, rows: Floats) -> None:
        """From the frame alone, which stays the same however the leg's rows arrive."""
        k, d = self._frame.axes.shape
        inside = self._frame.scatter.diagonal().copy()
        outside = max(self._energy_before_leg - float(inside.sum()), 0.0)
        fill_missing(rows, self._frame.axes, inside, outside / max(d - k, 1))

    def _end_leg(self) -> None:
        self._frame, lengths = self._present_frame()
        if self._frame.scatter.trace() < FADED:
            self._frame.scatter[:] = 0.0
        self._weights[:, : self._frame.axes.shape[1]] = self._frame.axes
        self._scale_energies(lengths**2)

    def _present_frame(self) -> tuple[Frame, Floats]:
        """The frame of the weights, at the present scale, and the weights' lengths in it."""
        fade = self._moments.decay**self._leg_rows
        frame, lengths = self._frame.moved_to(self._weights, self._recent, fade)
        if self._leg_scale is None:
            return frame, lengths
        frame, stretches = self._rescaled(frame, self._leg_scale)
        return frame, lengths * stretches

    def _rescaled(self, frame: Frame, old_scale: Floats) -> tuple[Frame, Floats]:
        scale = self._normalisation()[1]
        factors = old_scale / scale
        if self.center:  # what a constant feature once did is forgotten
            factors *= scale == np.sqrt(self._moments.variance)
        return frame.stretched(factors)

    def _normalisation(self) -> tuple[Floats, Floats, float]:
        """What is subtracted from a row, what it is divided by, and its mean energy after that."""
        mean, variance = self._moments.mean, self._moments.variance
        scale = standard_scale(variance, mean) if self.standardize else np.ones(len(mean))
        if not self.center:
            mean, variance = np.zeros(len(mean)), variance + mean**2
        return mean, scale, float((variance / scale).dot(1 / scale))

    def _principal_axes(self, scatter: Floats) -> tuple[Floats, Floats]:
        """The scatter along each axis to publish, and those axes as rows, in the frame."""
        energies, vectors = np.linalg.eigh(scatter)
        return energies, vectors.T

    def _solve(self, previous: Subspace | None) -> Subspace:
        frame = self._present_frame()[0]
        energies, rotation = self._principal_axes(frame.scatter)
        if self.dtype == "float32":
            energies[energies < 10 * ROUNDING["float32"] * energies.max()] = 0.0
        mean, scale, mean_energy = self._normalisation()
        weight = self._moments.weight
        divisor = (self._moments.degrees_of_freedom if self.center else weight) or np.inf
        return self._publish(
            previous,
            width=self.n_components,
            axes=rotation @ frame.axes,
            variances=energies / divisor,
            total=mean_energy * (weight / divisor),
            mean=mean,
            scale=scale,
        )
