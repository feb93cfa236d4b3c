"""All that the robust tracker keeps, and what can be read from it without solving."""

from typing import Any, NamedTuple

import numpy as np

from streampca.core import resolution
from streampca.core.arrays import Floats, Ints, padded, reserve
from streampca.core.record import Fields, Record
from streampca.tracking.robust.features import GREATEST_SCALE, LEAST_SCALE, flag, split
from streampca.tracking.robust.learning import COVERAGE, IDLE_ROW, LAST_ROW
from streampca.tracking.robust.noise import TAIL_BINS
from streampca.tracking.robust.poll import AXES, RIVAL_ROWS, poll_size
from streampca.tracking.robust.scores import (
    AGE,
    FIRST_SCALE,
    MEAN,
    N_POLLED,
    RESIDUAL_ENERGY,
    ROW_LEAD,
    SCALE,
    SMALLEST_FRAME,
    STEP,
    TAIL,
    TYPICAL,
    WEIGHT,
    project,
)

# Scores from this many features have a sixtieth of one feature's noise.
SAMPLE_SIZE = 4096
_GOLDEN = (5**0.5 - 1) / 2


def sample_of(width: int) -> Ints:
    """One feature from each of SAMPLE_SIZE equal runs, placed so as to form no grid in a frame."""
    if width <= SAMPLE_SIZE:
        return np.arange(width)
    edges = np.arange(SAMPLE_SIZE + 1) * width // SAMPLE_SIZE
    return edges[:-1] + (np.arange(SAMPLE_SIZE) * _GOLDEN % 1 * np.diff(edges)).astype(int)


class RowFit(NamedTuple):
    """A row is about `mean + scores @ basis`. The arrays are the state's own, so only read them.

    A feature's noise is `widening * max(scale, tail * min(scale, ceiling))`.
    """

    row: np.ndarray
    mean: Floats
    scales: Floats
    basis: Floats
    scores: Floats
    typical_scale: float
    tail: float
    ceiling: float
    widening: float


class TrackerState:
    """A mean, a scale for each feature, and a basis that is nearly orthonormal in those scales.

    Attributes:
        scatter: (k, k), the weighted sum of squares of the scores, in typical scales.
        votes: (d,), by how many rows each feature's good cells outnumber its outliers.
        history: Each sampled feature's latest reading, the share of rows that had one, and its
            reading in the row that last repeated.
        steps: The vote on the step in which each sensor reads. A large frame's pixels share one.
        reference, poll: The review's fixed axes, and the rows polled so far. Frames have none.
    """

    def __init__(self, n_components: int, width: int, dtype: str) -> None:
        what = f"tracking {n_components} components of {width:,} features"
        reserve((n_components + 4) * (width + 2 * n_components), what, "use fewer of either")
        self.dtype, self.sample = dtype, sample_of(width)
        self.features = np.zeros((2, width))
        self.features[MEAN] = np.nan
        # Frames are limited by memory traffic, and float32 has more digits than a camera.
        precision = dtype if width <= SAMPLE_SIZE else "float32"
        self.basis: Floats = np.zeros((min(n_components, width), width), precision)
        self.votes: Floats = np.zeros(width, np.float32)
        self.scatter: Floats = np.zeros((len(self.basis), len(self.basis)))
        self.history = np.zeros((3, len(self.sample)))
        self.history[[LAST_ROW, IDLE_ROW]] = np.nan
        n_sensors, k = width if width < SMALLEST_FRAME else 0, len(self.basis)
        self.steps: Floats = resolution.new_steps(width if width <= SAMPLE_SIZE else 0)
        self.reference: Floats = np.zeros((AXES + k + 1, n_sensors))
        self.reference[SCALE] = 1.0
        self.poll: Floats = np.zeros((poll_size(k) if n_sensors > k else 0, k + 2))
        self.tail_counts: Floats = np.zeros(TAIL_BINS + 1)
        self.summary, self.n_read = np.zeros(AGE + 1), np.zeros(1, np.int64)
        self.summary[[TAIL, STEP, N_POLLED]] = 1.0, GREATEST_SCALE, -RIVAL_ROWS

    @property
    def arrays(self) -> tuple[Any, ...]:
        """The leading arguments of `learn_rows`."""
        sensors = self.steps, self.reference, self.poll
        return *self.fit, self.votes, self.history, *sensors, self.tail_counts, self.n_read

    def widened(self, n_components: int, width: int, past: float) -> "TrackerState":
        wider = TrackerState(n_components, width, self.dtype)
        old = len(self.votes)
        wider.features[MEAN], wider.features[SCALE] = past, self.summary[TYPICAL]
        wider.features[:, :old], wider.votes[:old] = self.features, self.votes
        wider.basis[: len(self.basis), :old] = self.basis
        wider.scatter = padded(self.scatter, wider.scatter.shape)
        if width <= SAMPLE_SIZE:
            wider.history[:, :old], wider.steps[:, :old] = self.history, self.steps
        wider.tail_counts, wider.summary = self.tail_counts, self.summary.copy()
        wider.summary[N_POLLED] = -RIVAL_ROWS
        return wider

    def scores(self, rows: Floats) -> tuple[Floats, Floats]:
        """Each row's coordinates on the basis, and what its limits are widened by."""
        scores, widenings = np.empty((len(rows), len(self.basis))), np.empty(len(rows))
        project(*self.fit, rows, scores, widenings)
        return scores, widenings

    def decompose(self, rows: Floats) -> Floats:
        parts = np.empty((len(rows), 2, rows.shape[1]), self.dtype)
        split(rows, self.features, self.basis, self.scores(rows)[0], parts)
        return parts

    def outlier_mask(self, rows: Floats) -> np.ndarray:
        (scores, widenings), mask = self.scores(rows), np.empty(rows.shape, bool)
        tail = self.summary[TAIL]
        flag(rows, self.features, self.basis, tail, self._ceiling, scores, widenings, mask)
        return mask

    def fit_row(self, rows: np.ndarray) -> RowFit:
        scores, widenings = self.scores(rows)
        (mean, scales), (typical, tail) = self.features, self.summary[[TYPICAL, TAIL]]
        noise = typical, tail, self._ceiling, widenings[0]
        return RowFit(rows[0], mean, scales, self.basis, scores[0], *noise)

    def noise_scale(self) -> Floats:
        """The scales, allowing for heavy tails."""
        scales = self.features[SCALE]
        noise = np.minimum(scales, self._ceiling)
        noise *= self.summary[TAIL]
        return np.maximum(scales, noise, out=noise)

    def record(self) -> Record:
        return {
            "mean": self.features[MEAN].astype(float, copy=False),
            "scales": self.features[SCALE].astype(float, copy=False),
            "basis": self.basis,
            "votes": self.votes,
            "score_scatter": self.scatter,
            "last_row": self.history[LAST_ROW],
            "idle_row": self.history[IDLE_ROW],
            "coverage": self.history[COVERAGE],
            "step_sizes": self.steps[resolution.STEP],
            "step_votes": self.steps[resolution.VOTES],
            "step_starts": self.steps[resolution.START],
            "poll_mean": self.reference[MEAN],
            "poll_scales": self.reference[SCALE],
            "poll_axes": self.reference[AXES:],
            "poll": self.poll,
            "n_polled": int(self.summary[N_POLLED]),
            "tail_counts": self.tail_counts,
        } | {name: float(self.summary[place]) for name, place in _SUMMARY.items()}

    def restore(self, saved: Fields) -> None:
        shape = self.votes.shape
        self.features[MEAN] = saved.floats("mean", shape, missing=True)
        self.features[SCALE] = saved.floats("scales", shape, 0, GREATEST_SCALE)
        self.basis = saved.floats("basis", self.basis.shape, dtype=self.basis.dtype)
        self.votes = saved.floats("votes", shape, 0, dtype="float32")
        self.scatter = saved.floats("score_scatter", self.scatter.shape)
        self.history[LAST_ROW] = saved.floats("last_row", self.sample.shape, missing=True)
        self.history[IDLE_ROW] = saved.floats("idle_row", self.sample.shape, missing=True)
        self.history[COVERAGE] = saved.floats("coverage", self.sample.shape, 0, 2)
        steps, n, sensors = self.steps, self.steps.shape[1], self.reference.shape[1:]
        steps[resolution.STEP] = saved.floats("step_sizes", (n,), 0, GREATEST_SCALE)
        steps[resolution.VOTES] = saved.floats("step_votes", (n,), 0, resolution.MOST_VOTES)
        steps[resolution.START] = saved.floats("step_starts", (n,))
        steps[resolution.LATEST] = self.history[LAST_ROW, :n]
        self.reference[MEAN] = saved.floats("poll_mean", sensors, missing=True)
        self.reference[SCALE] = saved.floats("poll_scales", sensors, LEAST_SCALE, GREATEST_SCALE)
        self.reference[AXES:] = saved.floats("poll_axes", self.reference[AXES:].shape, -2, 2)
        self.poll = saved.floats("poll", self.poll.shape)
        self.summary[N_POLLED] = saved.integer("n_polled", -RIVAL_ROWS, len(self.poll) - 1)
        self.tail_counts = saved.floats("tail_counts", self.tail_counts.shape, 0)
        for name, place in _SUMMARY.items():
            self.summary[place] = saved.number(name, {TAIL: 1, ROW_LEAD: -np.inf}.get(place, 0))
        is_scaled = self.summary[TYPICAL] == 0 or self.features[SCALE].min() >= LEAST_SCALE
        saved.require(is_scaled, "scales", "must be above zero once learning has begun")

    @property
    def _ceiling(self) -> float:
        """The largest scale that a heavy tail widens in full.

        A noisy pixel, such as a branch, needs less. Sensors' scales cannot be compared.
        """
        return self.summary[TYPICAL] if len(self.votes) >= SMALLEST_FRAME else np.inf

    @property
    def fit(self) -> tuple[Floats, Floats, Ints, Floats, Floats]:
        return self.features, self.basis, self.sample, self.scatter, self.summary


_SUMMARY = {
    "typical_scale": TYPICAL,
    "tail_factor": TAIL,
    "weight": WEIGHT,
    "residual_energy": RESIDUAL_ENERGY,
    "smallest_step": STEP,
    "first_scale": FIRST_SCALE,
    "row_lead": ROW_LEAD,
    "age": AGE,
}
