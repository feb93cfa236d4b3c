"""Robust PCA, one row at a time."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, padded
from streampca.core.checks import read_only
from streampca.core.interrupts import uninterrupted
from streampca.core.jit import borrowed, bound, kernel
from streampca.core.linalg import (
    EXACT,
    back_substitute,
    dot,
    jacobi,
    multiply,
    multiply_transposed,
    orthonormalise,
)
from streampca.core.moments import decay_factor
from streampca.core.record import Extent, Fields, Record
from streampca.core.subspace import NEGLIGIBLE, DecomposingModel, Subspace, republish
from streampca.tracking.basis import overwritten
from streampca.tracking.robust.learning import learn_rows
from streampca.tracking.robust.poll import review
from streampca.tracking.robust.scores import LEAST_WEIGHT, Cells, flag, noise_tail, project, split
from streampca.tracking.robust.state import GREATEST_SCALE, SAMPLE_SIZE, State

_LEAST_RESOLVED = 1e-12  # of an axis's length


class TrackedSubspace(Subspace):
    """A solution that makes no array of the rows' width until one is asked for.

    Attributes:
        sampled: The solution over the sampled features, which is all that the next one needs.
        state: The model's own if no later row can be learned while this is served; else a copy.
        maps: (2, k, k). The components are `maps[0] @ state.basis`, and `maps[1]` takes scores
            on the basis to scores on the components.
        republish: Catches up with the state, in place. One that was only restored has none.
    """

    def __init__(self, sampled: Subspace, state: State) -> None:
        self.sampled, self.state = sampled, state
        self.variances, self.total = sampled.variances, sampled.total
        self.gains, self.rotation = sampled.gains, sampled.rotation
        self.maps = np.zeros((2, len(self.gains), len(state.basis)))
        self.republish: Callable[[], float] | None = None

    @cached_property
    def row_scorer(self) -> tuple[Callable[[Floats], None], Floats]:
        """What takes a block of one row, and the array in which it leaves the scores."""
        state, scores = self.state, np.empty((1, len(self.state.basis)))
        rows = read_only(np.empty((1, len(state.mean))))
        return bound(project, (state, Cells.blank(state), scores, np.empty(1)), (rows,)), scores[0]

    @property
    def scale(self) -> Floats:  # type: ignore[override]
        return np.broadcast_to(1.0, self.state.mean.shape)

    @cached_property
    def components(self) -> Floats:  # type: ignore[override]
        return np.einsum("jk,ki->ji", self.maps[0], self.state.basis)  # converts without a copy

    @property
    def mean(self) -> Floats:
        return np.nan_to_num(self.state.mean.astype(float), copy=False)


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

    _limits_blas = False  # a solve makes no call to BLAS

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
        self._decay = decay_factor(self.half_life)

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
        score, scores = solution.row_scorer
        score(row[None])
        outputs = solution.maps[1].dot(scores) * solution.gains
        outputs = outputs if solution.rotation is None else outputs.dot(solution.rotation)
        return outputs.astype(self.dtype, copy=False)

    def decompose_one(self, x: Any) -> tuple[Floats, Floats]:
        """A row's low-rank part and all the rest, as in `RobustPCA`."""
        low_rank, rest = self._parts(*self.fit_row(x))[0]
        return low_rank, rest

    def outlier_mask_one(self, x: Any) -> np.ndarray:
        """True for each cell whose outlier part passes four times its feature's `noise_scale_`.

        In a frame whose light has suddenly changed, that limit is widened by the frame's misfit.
        """
        return _mask(*self.fit_row(x))[0]

    def fit_row(self, x: Any) -> tuple[Floats, State, Floats, Floats]:
        """For `vision`'s masks: a block of this row, the state, and what `project` finds."""
        self._require_fitted()
        rows = read_only(self._frame_or_row(x)[None])
        self._flush()
        # Splitting a row needs no principal axes, so a model that is always current skips them.
        return self._fit(rows, _tracked(self._current()).state if self.max_stale else self._state)

    def _frame_or_row(self, x: Any) -> np.ndarray:
        """A good row. With float32, a frame of 8-bit pixels is left as it is."""
        is_bytes = type(x) is np.ndarray and x.dtype == np.uint8 and self.dtype == "float32"
        if is_bytes and x.shape == (self._n_features or x.size,) and x.size > SAMPLE_SIZE:
            return np.ascontiguousarray(x)
        return self._checked_row(x)

    def _allocate(self, n_features: int) -> None:
        self._state = State.blank(self.n_components, n_features, self.dtype)

    def _set_width(self, n_features: int) -> None:
        super()._set_width(n_features)
        self._cells = Cells.blank(self._state)
        self._learn_inbox: Callable[[int, int], bool] | None = None
        if n_features > SAMPLE_SIZE:  # frames skip the inbox, so save the gauge's memory
            self._gauge = self._gauge[:, :1].copy()

    def _widen(self, n_features: int, past: float) -> None:
        wider = self._state.widened(self.n_components, n_features, self.dtype, past)
        if self._solution and n_features > SAMPLE_SIZE:  # the sample changes
            solution, shared = _tracked(self._current()), wider.sample < self._n_features
            solution.sampled.components = solution.components[:, wider.sample[shared]]
            solution.sampled = self._resampled(solution.sampled, len(wider.sample))
        self._state = wider

    def _flush(self) -> None:
        # `learn_rows` can be repeated, so signals need be held back only for a poll's review.
        if n_rows := self._n_waiting:
            if not self._learn_inbox:
                arguments = self._state, self._cells, self._decay, read_only(self._inbox)
                self._learn_inbox = bound(learn_rows, arguments, (0, 0))
            while self._learn_inbox(n_rows, self._n_rows):
                review(self._state)
            self._n_rows, self._n_waiting = self._n_rows + n_rows, 0

    def _learn(self, rows: Floats) -> None:
        # 8-bit pixels need no more digits, and their update is three times as fast in float32.
        state, real = self._state, "float32" if rows.dtype == np.uint8 else "float64"
        if state.mean.dtype != real:
            # As one array they are large enough for huge pages, which are quicker to sample.
            mean, scales = np.array([state.mean, state.scales], real)
            state = self._state = state._replace(mean=mean, scales=scales)
        while learn_rows(state, self._cells, self._decay, rows, len(rows), self._n_rows):
            review(state)

    def _effective_count(self) -> float:
        return self._n_rows if self._decay == 1 else min(self._n_rows, 1 / (1 - self._decay))

    def _solve(self, previous: Subspace | None) -> Subspace:
        solution = _tracked(previous)
        if not (solution and solution.republish and solution.state is self._state):
            state = copy.deepcopy(self._state) if self.max_stale else self._state
            now = solution.sampled if solution else None
            if now is None or len(now.scale) < len(state.sample):
                now = self._resampled(now, len(state.sample))
            published, solution = overwritten(self, now), TrackedSubspace(now, state)
            solution.republish = bound(_solve_in_place, (state, solution.maps, published))
        solution.__dict__.pop("components", None)
        solution.total = solution.sampled.total = solution.republish()
        return solution

    def _resampled(self, earlier: Subspace | None, n: int) -> Subspace:
        """The `earlier` solution over `n` features, for the next one to be aligned with."""
        k = self.n_components
        axes = padded(earlier.components, (k, n)) if earlier else np.zeros((k, n))
        variances = earlier.variances if earlier else np.zeros(k)
        sampled = self._subspace(axes, variances, 0.0, np.zeros(n), np.ones(n))
        sampled.rotate(earlier.rotation if earlier else None)
        return sampled

    def _fit(self, rows: Floats, state: State) -> tuple[Floats, State, Floats, Floats]:
        scores, widenings = np.empty((len(rows), len(state.basis))), np.empty(len(rows))
        project(state, self._cells, scores, widenings, rows)
        return rows, state, scores, widenings

    def _parts(self, rows: Floats, state: State, scores: Floats, _: Floats) -> Floats:
        split(rows, state, scores, parts := np.empty((len(rows), 2, rows.shape[1]), self.dtype))
        return parts

    def _scores(self, solution: Subspace, rows: Floats) -> Floats:
        return self._fit(rows, _tracked(solution).state)[2].dot(_tracked(solution).maps[1].T)

    def _decompose(self, solution: Subspace, rows: Floats) -> Floats:
        return self._parts(*self._fit(rows, _tracked(solution).state))

    def _outlier_mask(self, solution: Subspace, rows: Floats) -> np.ndarray:
        return _mask(*self._fit(rows, _tracked(solution).state))

    def _noise_scale(self, solution: Subspace) -> Floats:
        state = _tracked(solution).state
        scales, (factor, ceiling) = state.scales.astype(float), noise_tail(state)
        return np.maximum(scales, factor * np.minimum(scales, ceiling))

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
        state = tracked.state.record() if self.max_stale else None
        return record | {"mixing": tracked.maps[0], "unmixing": tracked.maps[1], "tracker": state}

    def _restored_solution(self, saved: Fields, width: Extent) -> Subspace:
        widths = range(1, len(self._state.sample) + 1)
        sampled = super()._restored_solution(saved.part("sampled"), widths)
        solution = TrackedSubspace(sampled, self._state)
        if not isinstance(width, range):
            for name, each in zip(("mixing", "unmixing"), solution.maps, strict=True):
                each[:] = saved.floats(name, each.shape)
            if saved.has("tracker"):
                solution.state = State.blank(self.n_components, self._n_features, self.dtype)
                solution.state.restore(saved.part("tracker"))
        return solution


def _mask(rows: Floats, state: State, scores: Floats, widenings: Floats) -> np.ndarray:
    flag(rows, state, scores, widenings, mask := np.empty(rows.shape, bool))
    return mask


def _tracked(solution: Subspace | None) -> TrackedSubspace:
    return solution  # type: ignore[return-value]


@kernel
def _factorise(basis: Floats) -> Floats:
    """L, where basis = L Q and Q is orthonormal. A dependent axis has a zero column.

    A frame's basis is too large to copy, so each block is taken with the L of those before it.
    """
    (k, d), factor = basis.shape, np.zeros((len(basis), len(basis)))
    for start in range(0, d, SAMPLE_SIZE):
        rows = np.empty((k, min(SAMPLE_SIZE, d - start) + k))
        for a in range(k):
            for i in range(k):
                rows[a, i] = factor[a, i]
            for i in range(rows.shape[1] - k):
                rows[a, np.uint64(k + i)] = basis[a, np.uint64(start + i)]
        orthonormalise(rows, factor, _LEAST_RESOLVED)
    return factor


@kernel
def _principal_axes(state: State, maps: Floats) -> Floats:
    """With M = scatter^(1/2) L = U S V, the components are V L^-1 basis, and their scores V L' c.

    maps[0] = V L^-1 and maps[1] = V L'; it returns the variances. Rounding error is judged in noise
    scales, on the scatter. In the data's units a true variance can be any share of the largest.
    """
    summary, factor, k = state.summary[0], _factorise(state.basis), len(state.basis)
    gram, rows, rotation, trace = state.scatter.copy(), maps[0][:k], maps[1][:k], 0.0
    jacobi(gram, rotation, EXACT)
    for a in range(k):
        trace += abs(gram[a, a])
    for a in range(k):
        variance = gram[a, a] / max(summary["weight"], LEAST_WEIGHT)
        for b in range(k):
            rotation[a, b] *= np.sqrt(variance) if gram[a, a] > NEGLIGIBLE * trace else 0.0
    multiply(rotation, factor, rows)
    for _ in range(2):  # squaring halves the digits, and a second round gets them back
        multiply_transposed(rows, rows, gram)
        jacobi(gram, rotation, EXACT)
        multiply(rotation, rows.copy(), rows)
    orthonormalise(rows, gram, _LEAST_RESOLVED)
    multiply_transposed(rows, factor, maps[1])
    variances = np.empty(k)
    for a in range(k):
        variances[a] = min(summary["typical_scale"] * gram[a, a], GREATEST_SCALE) ** 2
        factor[a, a] = factor[a, a] if factor[a, a] else 1.0
    for a in range(k):
        back_substitute(factor, rows[a], k)
    return variances


@kernel
def _solve_in_place(state: State, maps: Floats, published: tuple) -> float:
    """Fill `maps`, overwrite the solution over the sampled features, and return the variance."""
    state, maps, published = borrowed((state, maps, published))
    summary, k, n = state.summary[0], len(state.basis), len(state.sample)
    variances, features = _principal_axes(state, maps), np.zeros((3, n))
    sampled, axes, components = np.empty((k, n)), np.empty((k, n)), published[1]
    for a in range(k):
        for m in range(n):
            sampled[a, m] = state.basis[a, np.uint64(state.sample[m])]
    multiply(maps[0], sampled, axes)
    for a in range(k):
        for m in range(n):
            features[1, m], features[2, m] = 1.0, features[2, m] + variances[a] * axes[a, m] ** 2
    republish(axes, variances, features, NEGLIGIBLE, *published)
    for a in range(k):
        sign = np.sign(dot(components[a], axes[a]))
        for b in range(k):
            maps[0, a, b] *= sign
            maps[1, a, b] *= sign
    residual = min(summary["typical_scale"] * np.sqrt(summary["residual_energy"]), GREATEST_SCALE)
    return variances.sum() + residual**2
