"""Robust PCA, one row at a time."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, padded
from streampca.core.checks import read_only
from streampca.core.decomposition import DecomposingModel
from streampca.core.interrupts import uninterrupted
from streampca.core.jit import bound
from streampca.core.moments import decay_factor
from streampca.core.record import Extent, Fields, Record
from streampca.core.subspace import Subspace
from streampca.tracking.robust.axes import factor_basis, factor_frame_basis, republish_basis
from streampca.tracking.robust.learning import learn_rows
from streampca.tracking.robust.scores import MEAN, project
from streampca.tracking.robust.state import SAMPLE_SIZE, RowFit, TrackerState


class TrackedSubspace(Subspace):
    """A solution that makes no array of the rows' width until one is asked for.

    Attributes:
        sampled: The solution over the sampled features, which is all that the next one needs.
        state: The model's own if no later row can be learned while this is served; else a copy.
        maps: (2, k, k). The components are `maps[0] @ state.basis`, and `maps[1]` takes scores
            on the basis to scores on the components.
    """

    def __init__(self, sampled: Subspace, state: TrackerState, maps: Floats) -> None:
        self.sampled, self.state, self.maps = sampled, state, maps
        self.variances, self.total = sampled.variances, sampled.total
        self.gains, self.rotation = sampled.gains, sampled.rotation
        self.is_solved = False  # one that was only restored may be narrower than the state

    def solve(self, whiten: bool) -> None:
        """Catch up with the state, in place."""
        if not self.is_solved:
            state, sampled, factor = self.state, self.sampled, np.empty(self.state.scatter.shape)
            is_frame = len(state.votes) > SAMPLE_SIZE
            self._factorise = bound(
                factor_frame_basis if is_frame else factor_basis, (state.basis, factor)
            )
            arguments = (
                factor, state.basis, state.sample, state.scatter, state.summary, self.maps, whiten,
                sampled.components, sampled.variances, sampled.gains, sampled.scale, sampled.table,
                sampled.rotation,
            )  # fmt: skip
            self._republish, self.is_solved = bound(republish_basis, arguments), True
        self.__dict__.pop("components", None)
        self._factorise()
        self.total = self.sampled.total = self._republish()

    @cached_property
    def project_row(self) -> Callable[..., None]:
        rows = read_only(np.empty((1, len(self.state.votes))))
        return bound(project, self.state.fit, (rows, np.empty((1, 1)), np.empty(1)))

    @property
    def scale(self) -> Floats:  # type: ignore[override]
        return np.broadcast_to(1.0, self.state.votes.shape)

    @cached_property
    def components(self) -> Floats:  # type: ignore[override]
        return np.einsum("jk,ki->ji", self.maps[0], self.state.basis)  # converts without a copy

    @property
    def mean(self) -> Floats:
        return np.nan_to_num(self.state.features[MEAN].astype(float), copy=False)


class RobustTracker(DecomposingModel):
    """Follows a subspace through bad cells and bad rows, at the same small cost on every row.

    It is the online form of `RobustPCA`: it keeps no window, so a row can be a camera's frame.

    Args:
        n_components: The rank of the low-rank part: for a camera, the ways the light can vary.
        half_life: The rows after which a row's weight has halved. A lasting change in a few
            features, such as a parked car, is an outlier for up to this long. With None the memory
            keeps growing with the stream.
        whiten: True gives the outputs of good rows unit variance. "zca" also rotates them back
            into the input's axes, so there is one for each feature.
        steady: Rotate the outputs of each new solution onto those of the last.
        max_stale: A read solves again once the rows since the last solve pass this share of those
            remembered. Above 0, narrow rows are read faster, and each solve copies the state.
        dtype: "float64" or "float32", for outputs, components and the basis. Beyond 4,096 features
            the basis is always float32.

    Examples:
        >>> import numpy as np
        >>> from streampca import RobustTracker
        >>> rng = np.random.default_rng(0)
        >>> rows = rng.normal(size=(1000, 2)) @ rng.normal(size=(2, 20))
        >>> rows += 0.01 * rng.normal(size=rows.shape)
        >>> rows[-1, 7] += 1
        >>> model = RobustTracker(2)
        >>> model.learn_many(rows)
        >>> np.flatnonzero(model.outlier_mask_one(rows[-1]))
        array([7])

    References:
        F. De la Torre and M. J. Black, "A framework for robust subspace learning", International
        Journal of Computer Vision 54, 2003: the loss, and a scale for each feature.

        B. Yang, "Projection approximation subspace tracking", IEEE Transactions on Signal
        Processing 43(1), 1995: recursive least squares with a shared gain.
    """

    _solving = nullcontext()  # a solve makes no call to BLAS

    def __init__(
        self,
        n_components: int = 3,
        *,
        half_life: float | None = 250,
        whiten: bool | str = False,
        steady: bool = False,
        max_stale: float = 0.0,
        dtype: str = "float64",
    ) -> None:
        super().__init__(whiten=whiten, steady=steady, max_stale=max_stale, dtype=dtype)
        self.n_components = options.integer("n_components", n_components)
        self.half_life = options.half_life(half_life)

    def learn_one(self, x: Any, y: Any = None) -> None:
        """Learn one row. `y` is ignored."""
        if 0 < self._n_features <= SAMPLE_SIZE:
            return super().learn_one(x)
        self._learn_at_once(x)

    @uninterrupted
    def _learn_at_once(self, x: Any) -> None:
        """A frame is too wide to be worth copying to the inbox."""
        row = self._frame_or_row(x)
        self._start(len(row))
        self._flush()
        self._learn(read_only(row[None]))
        self._n_rows += 1
        self._keep_names(x)

    def transform_one(self, x: Any) -> Floats:
        """The outputs for one row."""
        if self.whiten == "zca" or self._n_features > SAMPLE_SIZE:
            return super().transform_one(x)
        row, solution = self._checked_row(x), _tracked(self._current())
        scores = np.empty((1, solution.maps.shape[2]))
        solution.project_row(row[None], scores, np.empty(1))
        outputs = solution.maps[1].dot(scores[0]) * solution.gains
        if solution.rotation is not None:
            outputs = outputs.dot(solution.rotation)
        return outputs.astype(self.dtype, copy=False)

    def decompose_one(self, x: Any) -> tuple[Floats, Floats]:
        """A row's low-rank part and its outlier part, which add up to it.

        The outlier part is all the rest, noise included. A missing cell is filled in the low-rank
        part, and is zero in the outlier part.
        """
        state, rows = self._state_and_row(x)
        low_rank, rest = state.decompose(rows)[0]
        return low_rank, rest

    def outlier_mask_one(self, x: Any) -> np.ndarray:
        """True for each cell whose outlier part passes four times its feature's `noise_scale_`.

        In a frame whose light has suddenly changed, that limit is widened by the frame's misfit.
        """
        state, rows = self._state_and_row(x)
        return state.outlier_mask(rows)[0]

    def fit_row(self, x: Any) -> RowFit:
        """The parts of a row's fit, from which `vision.BackgroundSubtractor` makes its mask."""
        state, rows = self._state_and_row(x)
        return state.fit_row(rows)

    def _frame_or_row(self, x: Any) -> np.ndarray:
        """A good row. With float32, a frame of 8-bit pixels is left as it is."""
        is_bytes = type(x) is np.ndarray and x.dtype == np.uint8 and self.dtype == "float32"
        if is_bytes and x.shape == (self._n_features or x.size,) and x.size > SAMPLE_SIZE:
            return np.ascontiguousarray(x)
        return self._checked_row(x)

    def _state_and_row(self, x: Any) -> tuple[TrackerState, Floats]:
        """Splitting a row needs no principal axes, so a model that is always current skips them."""
        self._require_fitted()
        rows = read_only(self._frame_or_row(x)[None])
        if self.max_stale:
            return _tracked(self._current()).state, rows
        self._flush()
        return self._state, rows

    def _allocate(self, n_features: int) -> None:
        self._state = TrackerState(self.n_components, n_features, self.dtype)

    def _set_width(self, n_features: int) -> None:
        super()._set_width(n_features)
        self._learn_inbox: Callable[[int, int], None] | None = None
        if n_features > SAMPLE_SIZE:  # frames skip the inbox, so save the gauge's memory
            self._gauge = self._gauge[:, :1].copy()

    def _widen(self, n_features: int, past: float) -> None:
        wider = self._state.widened(self.n_components, n_features, past)
        if self._solution and n_features > SAMPLE_SIZE:  # the sample changes
            solution, shared = _tracked(self._current()), wider.sample < self._n_features
            axes = solution.components.take(wider.sample[shared], axis=1)
            solution.sampled = self._sampled(axes, solution.sampled)
        self._state = wider

    def _flush(self) -> None:
        # `learn_rows` can be repeated, so no signal need be held back.
        if n_rows := self._n_waiting:
            if not self._learn_inbox:
                arguments = (
                    *self._state.arrays,
                    decay_factor(self.half_life),
                    read_only(self._inbox),
                )
                self._learn_inbox = bound(learn_rows, arguments, (0, 0))
            self._learn_inbox(n_rows, self._n_rows)
            self._n_rows, self._n_waiting = self._n_rows + n_rows, 0

    def _learn(self, rows: Floats) -> None:
        # 8-bit pixels need no more digits, and their update is three times as fast in float32.
        precision = np.float32 if rows.dtype == np.uint8 else np.float64
        self._state.features = self._state.features.astype(precision, copy=False)
        block = decay_factor(self.half_life), rows, len(rows), self._n_rows
        learn_rows(*self._state.arrays + block)

    def _effective_count(self) -> float:
        lost = 1 - decay_factor(self.half_life)
        return min(self._n_rows, 1 / lost) if lost else self._n_rows

    def _solve(self, previous: Subspace | None) -> Subspace:
        solution = _tracked(previous) if previous else None
        if not (solution and solution.is_solved and solution.state is self._state):
            state = copy.deepcopy(self._state) if self.max_stale else self._state
            sampled, k = solution.sampled if solution else None, self.n_components
            axes = sampled.components if sampled else np.zeros((0, 0))
            if not sampled or axes.shape[1] < len(state.sample):
                sampled = self._sampled(padded(axes, (k, len(state.sample))), sampled)
            if self.steady and self.whiten != "zca" and sampled.rotation is None:
                sampled.rotation = np.eye(k)
            solution = TrackedSubspace(sampled, state, np.zeros((2, k, len(state.basis))))
        solution.solve(bool(self.whiten))
        return solution

    def _sampled(self, axes: Floats, earlier: Subspace | None) -> Subspace:
        """The `earlier` solution over other features, for the next one to be aligned with."""
        variances = earlier.variances if earlier else np.zeros(len(axes))
        sampled = self._subspace(
            axes, variances, 0.0, np.zeros(axes.shape[1]), np.ones(axes.shape[1])
        )
        sampled.rotate(earlier.rotation if earlier else None)
        return sampled

    def _scores(self, solution: Subspace, rows: Floats) -> Floats:
        tracked = _tracked(solution)
        return tracked.state.scores(rows)[0].dot(tracked.maps[1].T)

    def _decompose(self, solution: Subspace, rows: Floats) -> Floats:
        return _tracked(solution).state.decompose(rows)

    def _outlier_mask(self, solution: Subspace, rows: Floats) -> np.ndarray:
        return _tracked(solution).state.outlier_mask(rows)

    def _noise_scale(self, solution: Subspace) -> Floats:
        return _tracked(solution).state.noise_scale()

    def _record(self) -> Record:
        return super()._record() | {"tracker": self._state.record()}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._state.restore(saved.part("tracker"))

    def _solution_record(self, solution: Subspace) -> Record:
        tracked = _tracked(solution)
        record = {"sampled": super()._solution_record(tracked.sampled)}
        if self._fresh_until < 0:
            return record
        return record | {
            "mixing": tracked.maps[0],
            "unmixing": tracked.maps[1],
            "tracker": tracked.state.record() if self.max_stale else None,
        }

    def _restored_solution(self, saved: Fields, width: Extent) -> Subspace:
        state, shape = self._state, (self.n_components, len(self._state.basis))
        sampled = super()._restored_solution(saved.part("sampled"), range(1, len(state.sample) + 1))
        if isinstance(width, range):
            return TrackedSubspace(sampled, state, np.zeros((2, *shape)))
        if saved.has("tracker"):
            state = TrackerState(self.n_components, self._n_features, self.dtype)
            state.restore(saved.part("tracker"))
        maps = np.array([saved.floats("mixing", shape), saved.floats("unmixing", shape)])
        return TrackedSubspace(sampled, state, maps)


def _tracked(solution: Subspace) -> TrackedSubspace:
    assert isinstance(solution, TrackedSubspace)
    return solution
