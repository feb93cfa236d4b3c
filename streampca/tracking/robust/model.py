"""Robust PCA, one row at a time."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, padded
from streampca.core.checks import read_only
from streampca.core.decomposition import DecomposingModel
from streampca.core.moments import decay_factor
from streampca.core.record import Extent, Fields, Record
from streampca.core.subspace import Subspace
from streampca.tracking.robust.scores import MEAN
from streampca.tracking.robust.state import SAMPLE_SIZE, TrackerState


class TrackedSubspace(Subspace):
    """A solution that makes no array of the rows' width until one is asked for.

    Attributes:
        sampled: The solution over the sampled features, which is all that the next one needs.
        state: The model's own if no later row can be learned while this is served; else a copy.
        mixing: The components are `mixing @ state.basis`.
        unmixing: Takes scores on the basis to scores on the components.
    """

    def __init__(
        self, sampled: Subspace, state: TrackerState, mixing: Floats, unmixing: Floats
    ) -> None:
        self.sampled, self.state, self.mixing, self.unmixing = sampled, state, mixing, unmixing
        self.variances, self.total = sampled.variances, sampled.total
        self.gains, self.rotation = sampled.gains, sampled.rotation
        self.scale = np.broadcast_to(1.0, state.votes.shape)

    @cached_property
    def components(self) -> Floats:  # type: ignore[override]
        return np.einsum("jk,ki->ji", self.mixing, self.state.basis)  # converts without a copy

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
        if len(self._inbox) != 1:
            return super().learn_one(x)
        # A row this wide is learned at once anyway, so it need not be copied to the inbox.
        self._learn(read_only(self._checked_row(x)[None]))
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
        mixing, unmixing, variances, rest = state.principal_axes()
        axes = mixing @ state.basis.take(state.sample, axis=1)
        sampled = self._publish(
            _tracked(previous).sampled if previous else None,
            width=self.n_components,
            axes=axes,
            variances=variances,
            total=variances.sum() + rest,
            mean=np.zeros(len(state.sample)),
            scale=np.ones(len(state.sample)),
            feature_variances=variances @ axes**2,
        )
        signs = np.sign((sampled.components[: len(axes)] * axes).sum(axis=1))[:, None]
        shape = (self.n_components, len(state.basis))
        return TrackedSubspace(
            sampled, state, padded(signs * mixing, shape), padded(signs * unmixing, shape)
        )

    def _scores(self, solution: Subspace, rows: Floats) -> Floats:
        tracked = _tracked(solution)
        return tracked.state.scores(rows) @ tracked.unmixing.T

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
            "mixing": tracked.mixing,
            "unmixing": tracked.unmixing,
            "tracker": tracked.state.record() if self.max_stale else None,
        }

    def _restored_solution(self, saved: Fields, width: Extent) -> Subspace:
        state, shape = self._state, (self.n_components, len(self._state.basis))
        sampled = super()._restored_solution(saved.part("sampled"), range(1, len(state.sample) + 1))
        if isinstance(width, range):
            return TrackedSubspace(sampled, state, np.zeros(shape), np.zeros(shape))
        if saved.has("tracker"):
            state = TrackerState(self.n_components, self._n_features, self.dtype)
            state.restore(saved.part("tracker"))
        mixing, unmixing = saved.floats("mixing", shape), saved.floats("unmixing", shape)
        return TrackedSubspace(sampled, state, mixing, unmixing)


def _tracked(solution: Subspace) -> TrackedSubspace:
    assert isinstance(solution, TrackedSubspace)
    return solution
