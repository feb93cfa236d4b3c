"""Robust PCA, one row at a time."""

import copy
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, padded
from streampca.core.checks import read_only
from streampca.core.decomposition import DecomposingModel
from streampca.core.interrupts import uninterrupted
from streampca.core.linear import STEPPED_OUTPUTS
from streampca.core.moments import decay_factor
from streampca.core.record import Extent, Fields, Record
from streampca.core.subspace import Subspace
from streampca.tracking.robust.axes import match_signs, sampled_axes
from streampca.tracking.robust.scores import MEAN
from streampca.tracking.robust.state import SAMPLE_SIZE, TrackerState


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

    @property
    def scale(self) -> Floats:  # type: ignore[override]
        return np.broadcast_to(1.0, self.state.votes.shape)

    @cached_property
    def components(self) -> Floats:  # type: ignore[override]
        return np.einsum("jk,ki->ji", self.maps[0], self.state.basis)  # converts without a copy

    @property
    def mean(self) -> Floats:
        return np.nan_to_num(self.state.features[MEAN])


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
        row = self._checked_row(x)
        self._start(len(row))
        self._flush()
        self._learn(read_only(row[None]))
        self._n_rows += 1
        self._keep_names(x)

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

    def _state_and_row(self, x: Any) -> tuple[TrackerState, Floats]:
        """Splitting a row needs no principal axes, so a model that is always current skips them."""
        self._require_fitted()
        rows = read_only(self._checked_row(x)[None])
        if self.max_stale:
            return _tracked(self._current()).state, rows
        self._flush()
        return self._state, rows

    def _allocate(self, n_features: int) -> None:
        self._state = TrackerState(self.n_components, n_features, self.dtype)

    def _set_width(self, n_features: int) -> None:
        super()._set_width(n_features)
        if n_features > SAMPLE_SIZE:  # frames pass the inbox by, and this would hold three
            self._gauge = self._gauge[:, :1].copy()

    def _widen(self, n_features: int, past: float) -> None:
        wider = self._state.widened(self.n_components, n_features, past)
        if self._solution and n_features > SAMPLE_SIZE:  # the sample changes
            solution, shared = _tracked(self._current()), wider.sample < self._n_features
            axes = solution.components[:, wider.sample[shared]]
            zeros = np.zeros(axes.shape[1])
            solution.sampled = self._subspace(
                np.ascontiguousarray(axes), solution.variances, 0.0, zeros, zeros + 1
            )
            solution.sampled.rotate(solution.rotation)
        self._state = wider

    def _learn(self, rows: Floats) -> None:
        self._state.learn(rows, decay_factor(self.half_life))

    def _effective_count(self) -> float:
        lost = 1 - decay_factor(self.half_life)
        return min(self._n_rows, 1 / lost) if lost else self._n_rows

    def _solve(self, previous: Subspace | None) -> Subspace:
        state = copy.deepcopy(self._state) if self.max_stale else self._state
        variances, maps = state.principal_axes()
        k, n = len(variances), len(state.sample)
        axes, features = np.empty((k, n)), np.empty((3, n))
        sampled_axes(maps[0], state.basis, state.sample, variances, axes, features)
        sampled = _tracked(previous).sampled if previous else None
        if sampled and len(sampled.scale) == n and self.n_components <= STEPPED_OUTPUTS:
            self._republish(sampled, axes, variances, features)
        else:
            sampled = self._publish(
                sampled,
                width=self.n_components,
                axes=axes,
                variances=variances,
                total=0.0,
                mean=features[0],
                scale=features[1],
                feature_variances=features[2],
            )
        sampled.total = sum(variances.tolist()) + state.residual_variance()
        match_signs(sampled.components, axes, maps)
        if k < self.n_components:
            maps = padded(maps, (2, self.n_components, k))
        return TrackedSubspace(sampled, state, maps)

    def _scores(self, solution: Subspace, rows: Floats) -> Floats:
        tracked = _tracked(solution)
        return tracked.state.scores(rows) @ tracked.maps[1].T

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
