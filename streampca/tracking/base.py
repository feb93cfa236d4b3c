"""What the tracking rules share: centring, missing cells, segments, and what they publish."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streampca.core import moments, options
from streampca.core.arrays import Floats, padded, reserve
from streampca.core.checks import read_only
from streampca.core.interrupts import uninterrupted
from streampca.core.jit import bound
from streampca.core.linalg import as_vector_rows, vector_rows
from streampca.core.record import Fields, Record
from streampca.core.subspace import Subspace, SubspaceModel
from streampca.tracking import learning
from streampca.tracking.basis import LARGEST_FOR_JACOBI, along_turns, diagonalise, overwritten
from streampca.tracking.imputer import NEARLY_COMPLETE, Imputer, fit_model, imputer_layout
from streampca.tracking.learning import AGE, ENDING, IS_LIMITED, LENGTH, N_ROWS, Basis, State

# A segment adds this share to the rows remembered, within these numbers of rows.
_GROWTH, _SHORTEST, _LONGEST = 1 / 4, 32, 8192
_GROWTH_WITH_GAPS = 1 / 16  # with missing cells a segment is also one step of EM, which needs many
# After a feature starts to vary, segments are careful until the stream is this many times as long.
_SETTLING = 32
_GRADED = 1e-6  # a variance this far below the largest has too few digits left in float32
_NEGLIGIBLE_IN_FLOAT32 = 1e-9
_ROUNDING = {"float64": 1e-20, "float32": 1e-10}
_LEAST_RESIDUAL = 1e-56  # a careful segment projects residuals repeatedly, so they can be smaller
_LONGEST_WEIGHT = 1e6  # in a file: the rules keep their lengths near 1
_LEAST_SCALE = 1e-150  # `Moments` takes a feature with a smaller spread for a constant


class Tracker(SubspaceModel):
    """Weight vectors that a rule updates with each row.

    The stream is cut into segments, whose ends depend on the rows alone and never on their batches.
    After each, the weights are made orthonormal and become the basis from which the next segment's
    missing cells are filled. Standardised rows keep one scale for a whole segment, which ends early
    if that scale goes stale.
    """

    _imputer: Imputer | None
    _turns: Any = None  # Brockett's axes are turns @ weights: k numbers turn faster than d
    # The kernels with the state bound in, once they are needed.
    _learn_inbox: Callable[..., int] | None = None
    _republish_step: Callable[[], float] | None = None
    _limits_blas = False  # a solve is too small for BLAS to start threads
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

    def _n_spare_units(self) -> int:
        """The last axis settles slowly if the next has nearly its variance and is left out."""
        return max(1, self.n_components // 4)

    def _cascade(self) -> Floats | None:
        """The energies with which `learn_rows` runs the cascade, if that is the rule."""
        return None

    def _own_axes(self) -> Floats | None:
        """With missing cells the turns would lag, and in a careful segment they are too coarse."""
        return None if self._imputer or self._state.is_careful else self._turns

    @uninterrupted
    def restart_rates(self) -> None:
        """Keep the weights, but let all that was learned weigh no more than one row.

        Call it when a new image or regime begins. The rates are as high again as at the start,
        and the mean and variances soon describe the new rows.
        """
        self._flush()
        if self._n_features and self._moments.weight > 1:
            self._end_segment()
            self._fade(1 / self._moments.weight)
            self._state.counts[AGE] = self._unsettled_until = 0
            self._begin_segment()
            self._expire()

    def _fade(self, factor: float) -> None:
        """Multiply the weight of every row so far by `factor`, between two segments."""
        self._moments.fade(factor)
        self._state.scatter[:] *= factor
        self._state.energies[:] *= factor
        self._state.factor[:] *= np.sqrt(factor)
        if self._imputer:
            self._imputer.totals[0] *= factor
            self._imputer.feature_weights[:] *= factor

    def _record(self) -> Record:
        state, (k, d) = self._state, self._state.axes.shape
        return super()._record() | {
            "moments": self._moments.record(),
            "weights": state.weights[:, :d],
            "unit_energies": state.energies,
            "output_cholesky": state.factor,
            "axes": state.axes,
            "scatter": state.scatter,
            "rows_since_restart": state.counts.item(AGE),
            "n_late_features": self._n_late,
            "unsettled_until": self._unsettled_until,
            "segment": {
                "length": state.counts.item(LENGTH),
                "n_rows": state.counts.item(N_ROWS),
                "scale": state.scale if self.standardize else None,
                "scatter": state.recent[:, :k],
                "careful": state.is_careful,
                "limits": state.limits if state.counts[IS_LIMITED] else None,
            },
            "imputer": self._imputer and self._imputer._asdict(),
        }

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._moments.restore(saved.part("moments"))
        d, segment = self._n_features, saved.part("segment")
        axes = saved.floats("axes", (range(min(self.n_components, d), d + 1), d))
        self._resize(k := len(axes))
        self._set_careful(segment.flag("careful"))
        state, limits = self._state, (-_LONGEST_WEIGHT, _LONGEST_WEIGHT)
        self._set_basis(axes, saved.floats("scatter", (k, k)))
        state.weights[:, :d] = saved.floats("weights", (k, d), *limits, dtype=state.weights.dtype)
        state.energies[:] = saved.floats("unit_energies", (k,), 0)
        state.factor[:] = saved.floats("output_cholesky", (k, k))
        state.recent[:, :k] = segment.floats("scatter", (k, k))
        state.counts[AGE] = saved.integer("rows_since_restart")
        state.counts[LENGTH] = length = segment.integer("length", 1)
        state.counts[N_ROWS] = segment.integer("n_rows", 0, length - 1)
        self._n_late = saved.integer("n_late_features", 0, self.n_components + 1)
        self._unsettled_until = saved.integer("unsettled_until")
        if segment.has("scale") or self.standardize:
            state.scale[:] = segment.floats("scale", (d,), _LEAST_SCALE)
        state.counts[IS_LIMITED] = is_limited = segment.has("limits")
        if is_limited:
            state.limits[:] = segment.floats("limits", (3, d), 0, infinite=True)
        if saved.has("imputer"):
            part, layout = saved.part("imputer"), imputer_layout(k, d)
            self._imputer = Imputer(*(part.floats(name, *rest) for name, rest in layout.items()))

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        self._moments = running = moments.Moments(n_features, self.half_life)
        counts, settings = np.zeros(learning.N_COUNTS, np.int64), (self.center, self.standardize)
        self._state = State(counts, running.table, running.totals, running.decay, *settings)
        self._imputer = None
        self._n_late = 0  # features that were constant for a while, and then varied
        self._unsettled_until = 0  # the age until which they make segments careful
        self._begin_segment()

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features)
        self._end_segment()
        self._moments.widen(n_features, past)
        self._resize(len(self._state.axes))
        if self._imputer and past == 0:
            self._imputer.feature_weights[self._n_features :] = self._imputer.totals[0]
        self._begin_segment()

    def _reserve(self, n_features: int) -> None:
        # A solve holds about eight copies of the components at once.
        what = f"{self.n_components:,} components of {n_features:,} features"
        reserve(8 * self.n_components * n_features, what, "choose fewer components")

    def _resize(self, k: int) -> None:
        """Pad the state to `k` units and the moments' features, between two segments."""
        state, d = self._state, self._moments.table.shape[1]
        shapes = {"energies": (k,), "factor": (k, k), "scatter": (k, k), "axes": (k, d)}
        self._change_state(
            **{name: padded(getattr(state, name), shape) for name, shape in shapes.items()},
            moments=self._moments.table,
            weights=as_vector_rows(state.weights[:k], k, d),
            recent=vector_rows(k, k),
            scale=np.ones(d),
            limits=np.zeros((3, d)),
            held=padded(state.held, (d,)),
        )
        features = np.empty((moments.N_FEATURE_ROWS, d))
        self._now = Basis(np.empty((k, d)), np.empty((k, k)), np.empty(k), features)
        if self._imputer:
            sizes = (shape for shape, *_ in imputer_layout(k, d).values())
            self._imputer = Imputer(*map(padded, self._imputer, sizes))

    def _change_state(self, **fields: Any) -> None:
        """Change the state other than in place, which the bound kernels would not see."""
        self._state = self._state._replace(**fields)
        self._learn_inbox = self._republish_step = None

    def _set_careful(self, is_careful: bool) -> None:
        dtype, axes = "float64" if is_careful else self.dtype, self._state.axes
        self._change_state(
            is_careful=is_careful,
            rounding=_LEAST_RESIDUAL if is_careful else _ROUNDING[dtype],
            weights=as_vector_rows(axes.astype(dtype), *axes.shape),
        )

    def _set_basis(self, axes: Floats, scatter: Floats) -> None:
        state = self._state
        state.axes[:], state.weights[:, : axes.shape[1]], state.scatter[:] = axes, axes, scatter

    def _before_new_options(self) -> None:
        super()._before_new_options()
        if self._n_features:  # a segment has one decay
            self._next_segment()

    def _effective_count(self) -> float:
        return self._moments.weight

    def _flush(self) -> None:
        # `learn_rows` can be repeated, so signals need be held back only between two segments.
        while n_rows := self._n_waiting:
            if not self._learn_inbox:
                arguments = *self._learning(), read_only(self._inbox)
                self._learn_inbox = bound(learning.learn_rows, arguments, (0, 0))
            if ending := self._learn_inbox(n_rows, self._n_rows):
                self._next_segment(ending == learning.ENDED_BEFORE_GAP)
            else:
                self._n_rows, self._n_waiting = self._n_rows + n_rows, 0

    def _learning(self) -> tuple[State, Imputer | None, Floats | None, Any]:
        return self._state, self._imputer, self._cascade(), self._turns

    def _learn(self, rows: Floats) -> None:
        block = rows, len(rows), self._n_rows
        while ending := learning.learn_rows(*self._learning(), *block):
            self._next_segment(ending == learning.ENDED_BEFORE_GAP)

    @uninterrupted
    def _next_segment(self, is_before_gap: bool = False) -> None:
        self._end_segment()
        self._begin_segment(is_before_gap)

    def _end_segment(self) -> None:
        learning.present_basis(self._state, self._imputer, self._now)
        # The subspaces from before and after a feature starts to vary, and the step between their
        # means, span up to 2k + 1 dimensions. With a unit for each, the scatter loses none of them.
        if n_woken := learning.adopt_basis(self._state, self._now, self._turns):
            self._n_late = min(self._n_late + n_woken, self.n_components + 1)
            self._unsettled_until = _SETTLING * self._state.counts.item(AGE)

    def _begin_segment(self, is_before_gap: bool = False) -> None:
        features = self._moments.features(self.center, self.standardize)
        d = features.shape[1]
        k = min(self.n_components + self._n_spare_units() + self._n_late, d)
        if k > len(self._state.axes):
            self._resize(k)
        self._prepare_imputer(is_before_gap, features)
        state, k, has_gaps = self._state, len(self._state.axes), self._imputer is not None
        strongest = sorted(state.scatter.diagonal().tolist())[::-1][: self.n_components]
        has_room = k < d and self._n_late <= self.n_components and strongest[0] > 0
        shortest, growth = max(_SHORTEST, 4 * k), _GROWTH_WITH_GAPS if has_gaps else _GROWTH
        state.counts[LENGTH] = max(shortest, min(int(growth * self._moments.weight), _LONGEST))
        state.counts[N_ROWS] = state.counts[ENDING] = 0
        state.counts[IS_LIMITED] = learning.set_limits(
            features, self.standardize, has_room, shortest * has_gaps, state.limits
        )
        state.recent[:], state.scale[:] = 0.0, features[moments.SCALE]
        if (is_careful := self._needs_care(strongest)) != state.is_careful:
            self._set_careful(is_careful)

    def _needs_care(self, energies: list[float]) -> bool:
        """Whether the quick arithmetic would lose the least of these energies, which is last."""
        is_unsettled = self._state.counts.item(AGE) < self._unsettled_until
        return is_unsettled or energies[-1] <= _GRADED * energies[0]

    def _prepare_imputer(self, is_before_gap: bool, features: Floats) -> None:
        """Have an imputer from the first missing cell until the filled ones no longer matter."""
        state, imputer, weight = self._state, self._imputer, self._moments.weight
        seen = imputer.feature_weights if imputer else features[moments.WEIGHT]
        has_gaps = is_before_gap or (imputer and imputer.totals[2])
        if not has_gaps and seen.min() >= NEARLY_COMPLETE * weight:
            imputer = None
        elif not imputer:
            k, d = state.axes.shape
            imputer = Imputer(*(np.zeros(shape) for shape, *_ in imputer_layout(k, d).values()))
            outside = features[moments.MEAN_SQUARE].sum() - state.scatter.trace() / (weight or 1.0)
            noise = max(outside, 0.0) / max(d - k, 1) * features[moments.SCALE] ** 2
            imputer.totals[0], imputer.feature_weights[:] = weight, seen
            imputer.mean[0], imputer.residual_sums[:] = features[moments.MEAN], (noise, np.ones(d))
        if imputer is not self._imputer:
            self._imputer, self._learn_inbox, self._republish_step = imputer, None, None
        if imputer:
            energies, rotation = diagonalise(state.scatter)
            fit_model(imputer, energies.copy(), rotation, state.axes, features)

    def _update(self, previous: Subspace) -> Subspace | None:
        """The same solution as `_solve`'s, but written in place by one kernel."""
        if not self._republish_step:
            if len(self._state.axes) > LARGEST_FOR_JACOBI:
                return None
            basis = self._state, self._imputer, self._now, self._own_axes()
            arguments = *basis, self._negligible, overwritten(self, previous)
            self._republish_step = bound(learning.solve_in_place, arguments)
        previous.total = self._republish_step()
        return previous

    def _solve(self, previous: Subspace | None) -> Subspace:
        self._republish_step, (axes, scatter, _, features) = None, self._now
        divisor = learning.present_basis(self._state, self._imputer, self._now)
        if (turns := self._own_axes()) is None:
            energies, rotation = diagonalise(scatter)
        else:
            along_turns(scatter, turns, rotation := np.empty(turns.shape))
            energies = scatter.diagonal()
        return self._publish(
            previous,
            width=self.n_components,
            axes=rotation.dot(axes),
            variances=energies / divisor,
            total=features[moments.VARIANCE].sum(),
            mean=features[moments.MEAN],
            scale=features[moments.SCALE].copy(),
            feature_variances=features[moments.VARIANCE],
        )
