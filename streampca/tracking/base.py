"""What the tracking rules share: centring, missing cells, the basis, and what they publish."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, reserve
from streampca.core.checks import read_only
from streampca.core.interrupts import uninterrupted
from streampca.core.jit import bound
from streampca.core.moments import (
    MEAN,
    MEAN_SQUARE,
    N_FEATURE_ROWS,
    SCALE,
    VARIANCE,
    WEIGHT,
    Moments,
)
from streampca.core.record import Fields, Record
from streampca.core.subspace import Subspace, SubspaceModel
from streampca.core.vectors import as_vector_rows
from streampca.tracking.basis import LARGEST_FOR_JACOBI, Basis, diagonalise
from streampca.tracking.imputer import NEARLY_COMPLETE, Imputer
from streampca.tracking.learning import ENDED_BEFORE_GAP, learn_rows
from streampca.tracking.segment import AGE, Segment
from streampca.tracking.solution import along_turns, present_basis, republish_basis

FADED = 1e-290  # an energy below this would linger as slow subnormal numbers

_ROUNDING = {"float64": 1e-20, "float32": 1e-10}
_LEAST_RESIDUAL = 1e-56  # a careful segment projects residuals repeatedly, so they can be smaller
_GRADED = 1e-6  # a variance this far below the largest has too few digits left in float32
_NEGLIGIBLE_IN_FLOAT32 = 1e-9
# After a feature starts to vary, segments are careful until the stream is this many times as long.
_SETTLING = 32
_LONGEST = 1e6  # for a saved weight: the rules keep their lengths near 1


class Rule(NamedTuple):
    """The last arguments of `learn_rows`. Each rule whose state is given is applied."""

    energies: Floats | None = None  # the cascade's
    block_energies: Floats | None = None  # the cascade's, where it takes blocks of rows
    factor: Floats | None = None  # PSA's
    turns: Floats | None = None  # Brockett's
    turn_energies: Floats | None = None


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
    # The kernels with the state bound in, once they are needed: for one segment, and one solution.
    _learn_inbox: Callable[..., int] | None = None
    _step: tuple[Callable[[], float], Callable[[float], float]] | None = None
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
    def _rule(self) -> Rule:
        """The rule's own state. It may be replaced only between two segments."""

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
            self._segment.counts[AGE] = self._unsettled_until = 0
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
        self._segment.restore(saved.part("segment"), k, d)
        weights = saved.floats("weights", (k, d), -_LONGEST, _LONGEST, dtype=self._weights_dtype())
        self._weights = as_vector_rows(weights, k, d)
        self._segment.counts[AGE] = saved.integer("rows_since_restart")
        self._n_late = saved.integer("n_late_features", 0, self.n_components + 1)
        self._unsettled_until = saved.integer("unsettled_until")
        if saved.has("imputer"):
            self._imputer = Imputer(d)
            self._imputer.restore(saved.part("imputer"), k)

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        self._moments = Moments(n_features, self.half_life)
        self._weights = np.zeros((0, 0))
        self._basis = Basis(np.zeros((0, n_features)), np.zeros((0, 0)))
        self._segment = Segment(self.standardize)
        self._imputer = None
        self._n_late = 0  # features that were constant for a while, and then varied
        self._unsettled_until = 0  # the age until which they make segments careful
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

    @property
    def _age(self) -> int:
        """The rows learned since the rates were started."""
        return self._segment.counts.item(AGE)

    def _make_inbox(self) -> None:
        super()._make_inbox()
        self._waiting_rows = read_only(self._inbox)
        self._learn_inbox = None

    def _flush(self) -> None:
        # `learn_rows` can be repeated, so signals need be held back only between two segments.
        if n_rows := self._n_waiting:
            if not self._learn_inbox:
                self._learn_inbox = bound(
                    learn_rows, (*self._learning(), self._waiting_rows), (0, 0)
                )
            if self._learn_inbox(n_rows, self._n_rows):
                super()._flush()
            else:
                self._n_rows, self._n_waiting = self._n_rows + n_rows, 0

    def _learn(self, rows: Floats) -> None:
        block = rows, len(rows), self._n_rows
        while ending := learn_rows(*self._learning() + block):
            self._end_segment()
            self._begin_segment(is_before_gap=ending == ENDED_BEFORE_GAP)

    def _state(self) -> tuple[Any, ...]:
        """The arguments that the kernels in `learning` and `solution` all begin with."""
        segment, moments = self._segment, self._moments
        return (
            segment.counts, segment.scale, segment.scatter, moments.table, moments.totals,
            moments.decay, self.center, self._imputer and self._imputer.arrays, self._weights,
        )  # fmt: skip

    def _learning(self) -> tuple[Any, ...]:
        segment = self._segment
        return *self._state(), segment.held, segment.limits, self._rounding(), *self._rule()

    def _begin_segment(self, is_before_gap: bool = False) -> None:
        self._learn_inbox = self._step = None
        moments, (k, d) = self._moments, self._basis.axes.shape
        n_units = min(self.n_components + self._n_spare_units() + self._n_late, d)
        if n_units > k:
            k, self._basis = n_units, self._basis.padded(n_units, d)
            self._weights = as_vector_rows(self._weights, k, d)
            self._resize_rates(k)
        features = moments.features(self.center, self.standardize)
        self._prepare_imputer(is_before_gap, features)
        strongest = sorted(self._basis.scatter.diagonal().tolist())[::-1][: self.n_components]
        has_room = k < d and self._n_late <= self.n_components and strongest[0] > 0
        self._segment.restart(features, moments.weight, k, self._imputer is not None, has_room)
        self._segment.is_careful = self._needs_care(strongest)
        if self._weights.dtype != self._weights_dtype():
            self._weights = as_vector_rows(self._basis.axes.astype(self._weights_dtype()), k, d)

    def _needs_care(self, energies: list[float]) -> bool:
        """Whether the quick arithmetic would lose the least of these energies, which is last."""
        return energies[-1] <= _GRADED * energies[0] or self._age < self._unsettled_until

    def _rounding(self) -> float:
        """A residual with less than this share of its row's energy is rounding error."""
        return _LEAST_RESIDUAL if self._segment.is_careful else _ROUNDING[self.dtype]

    def _weights_dtype(self) -> str:
        return "float64" if self._segment.is_careful else self.dtype

    def _prepare_imputer(self, is_before_gap: bool, features: Floats) -> None:
        """Have an imputer from the first missing cell until the filled ones no longer matter."""
        moments, imputer = self._moments, self._imputer
        has_gaps = is_before_gap or (imputer and imputer.has_filled)
        if imputer and not has_gaps and imputer.coverage.min() > NEARLY_COMPLETE:
            imputer = None
        elif imputer or has_gaps or features[WEIGHT].min() < NEARLY_COMPLETE * moments.weight:
            scale, variances = features[SCALE], features[MEAN_SQUARE]
            if not imputer:
                k, d = self._basis.axes.shape
                outside = variances.sum() - self._basis.scatter.trace() / (moments.weight or 1.0)
                noise = max(outside, 0.0) / max(d - k, 1) * scale**2
                imputer = Imputer.taking_over(features, moments.weight, noise)
            imputer.begin_segment(self._basis, scale, variances)
        self._imputer = imputer

    def _end_segment(self) -> None:
        self._basis, lengths, features, _ = self._present_basis()
        if sum(self._basis.scatter.diagonal().tolist()) < FADED:
            self._basis.scatter[:] = 0.0
        self._weights[:, : self._basis.axes.shape[1]] = self._basis.axes
        self._scale_energies(lengths * lengths)
        # The subspaces from before and after a feature starts to vary, and the step between their
        # means, span up to 2k + 1 dimensions. With a unit for each, the scatter loses none of them.
        if n_woken := self._segment.n_woken(features):
            self._n_late = min(self._n_late + n_woken, self.n_components + 1)
            self._unsettled_until = _SETTLING * self._age

    def _moving(self) -> tuple[Any, ...]:
        """The arguments of `present_basis`, with new arrays for its four results."""
        old, (k, d) = self._basis, self._basis.axes.shape
        results = np.empty((k, d)), np.empty((k, k)), np.empty(k), np.empty((N_FEATURE_ROWS, d))
        return *self._state(), old.axes, old.scatter, *results

    def _present_basis(self) -> tuple[Basis, Floats, Floats, float]:
        """The basis, the weights' lengths in it, the features' table and the variances' divisor."""
        *_, axes, scatter, lengths, features = arguments = self._moving()
        return Basis(axes, scatter), lengths, features, present_basis(*arguments)

    def _turns(self) -> Floats | None:
        """The principal axes in the basis, as rows, if the rule learns them itself."""
        return None

    def _update(self, previous: Subspace) -> Subspace | None:
        """The same solution as `_solve`'s, but written in place by kernels alone."""
        if not self._step:
            if len(self._weights) > LARGEST_FOR_JACOBI:
                return None
            if self.steady and self.whiten != "zca" and previous.rotation is None:
                previous.rotation = np.eye(len(previous.components))
            arguments = self._moving()
            axes, scatter, _, features = arguments[-4:]
            published = (
                axes, scatter, features, self._turns(), self._negligible,
                bool(self.whiten), previous.components, previous.variances, previous.gains,
                previous.scale, previous.table, previous.rotation,
            )  # fmt: skip
            self._step = bound(present_basis, arguments), bound(republish_basis, published, (1.0,))
        previous.__dict__.pop("by_column", None)
        move, republish = self._step
        previous.total = republish(move())
        return previous

    def _solve(self, previous: Subspace | None) -> Subspace:
        self._step = None
        basis, _, features, divisor = self._present_basis()
        if (turns := self._turns()) is None:
            energies, rotation = diagonalise(basis.scatter)
        else:
            along_turns(basis.scatter, turns, rotation := np.empty(turns.shape))
            energies = basis.scatter.diagonal()
        return self._publish(
            previous,
            width=self.n_components,
            axes=rotation.dot(basis.axes),
            variances=energies / divisor,
            total=features[VARIANCE].sum(),
            mean=features[MEAN],
            scale=features[SCALE].copy(),
            feature_variances=features[VARIANCE],
        )
