"""All that the robust tracker keeps, and how it is saved."""

from typing import NamedTuple

import numpy as np

from streampca.core import resolution
from streampca.core.arrays import Floats, Ints, reserve
from streampca.core.record import Fields, Record

SAMPLE_SIZE = 4096  # scores from this many features have a sixtieth of one feature's noise
SMALLEST_FRAME = 256  # a narrower row is taken for sensors, and a wider one for a camera's frame
LEAST_SCALE, GREATEST_SCALE = 1e-290, 1e152
HUGE = 1e25  # in scales: larger deviations are clipped, so that no product overflows
_TAIL_BINS = 6  # half-octaves of residual size, from the limit for outliers up
_GOLDEN = (5**0.5 - 1) / 2
# The numbers in a state's summary, each with the least value that it may have.
_NUMBERS = {
    "typical_scale": 0,  # the median scale, or 0 until the stream has changed
    "first_scale": 0,  # what it was at the start
    "smallest_step": 0,  # of any feature, from one row to the next
    "tail_factor": 1,  # how far the noise reaches, in multiples of the usual limit
    "weight": 0,
    "age": 0,
    "residual_energy": 0,  # of a row's good cells, in typical scales
    "row_lead": -np.inf,  # by how many rows the good ones outnumber the bad
}
_SUMMARY = np.dtype([(name, float) for name in _NUMBERS] + [("n_polled", int), ("n_read", int)])


class State(NamedTuple):
    """A mean, a scale for each feature, and a basis that is nearly orthonormal in those scales."""

    mean: Floats  # NaN until the feature is observed
    scales: Floats
    basis: Floats
    votes: Floats  # by how many rows each feature's good cells outnumber its outliers
    scatter: Floats  # of the scores, in typical scales
    sample: Ints  # the features from which the scores come
    last_row: Floats  # the sample's latest readings
    idle_row: Floats  # its readings in the latest row that came twice running
    coverage: Floats  # the share of the rows that had each of them
    steps: Floats  # the step in which each sensor reads; a large frame's pixels share one
    tail_counts: Floats  # of large residuals by size, and last of all cells
    poll: Floats  # random rows of sensors, each followed by its residual's size
    summary: np.ndarray

    @classmethod
    def blank(cls, n_components: int, width: int, dtype: str) -> "State":
        what = f"tracking {n_components} components of {width:,} features"
        reserve((n_components + 4) * (width + 2 * n_components), what, "use fewer of either")
        k, n, summary = min(n_components, width), min(width, SAMPLE_SIZE), np.zeros(1, _SUMMARY)
        summary["tail_factor"], summary["smallest_step"] = 1.0, GREATEST_SCALE
        # One feature from each of n equal runs, placed so as to form no grid in a frame.
        edges = np.arange(n + 1) * width // n
        return cls(
            mean=np.full(width, np.nan),
            scales=np.zeros(width),
            # Frames are limited by memory traffic, and float32 has more digits than a camera.
            basis=np.zeros((k, width), dtype if n == width else "float32"),
            votes=np.zeros(width, np.float32),
            scatter=np.zeros((k, k)),
            sample=edges[:-1] + (np.arange(n) * _GOLDEN % 1 * np.diff(edges)).astype(int),
            last_row=np.full(n, np.nan),
            idle_row=np.full(n, np.nan),
            coverage=np.zeros(n),
            steps=resolution.new_steps(width if n == width else 0),
            tail_counts=np.zeros(_TAIL_BINS + 1),
            # Enough rows that no hyperplane suits half of them by chance.
            poll=np.zeros((68 + 12 * k if k < width < SMALLEST_FRAME else 0, width + 1)),
            summary=summary,
        )

    def widened(self, n_components: int, width: int, dtype: str, past: float) -> "State":
        wider = State.blank(n_components, width, dtype)
        wider.mean[:], wider.scales[:] = past, self.summary["typical_scale"]
        kept = ["mean", "scales", "basis", "votes", "scatter", "tail_counts", "summary"]
        sampled = ["last_row", "idle_row", "coverage", "steps"] if width <= SAMPLE_SIZE else []
        for name in kept + sampled:
            old = getattr(self, name)
            getattr(wider, name)[*map(slice, old.shape)] = old
        wider.summary["n_polled"] = 0
        return wider

    def record(self) -> Record:
        arrays = {name: array for name, (array, *_) in self._saved_arrays().items()}
        arrays |= {name: arrays[name].astype(float, copy=False) for name in ("mean", "scales")}
        return arrays | {name: self.summary[name].item() for name in (*_NUMBERS, "n_polled")}

    def restore(self, saved: Fields) -> None:
        for name, (array, *limits) in self._saved_arrays().items():
            missing = not limits
            array[:] = saved.floats(name, array.shape, *limits, dtype=array.dtype, missing=missing)
        for name, least in _NUMBERS.items():
            self.summary[name] = saved.number(name, least)
        self.summary["n_polled"] = saved.integer("n_polled", 0, max(len(self.poll) - 1, 0))
        self.steps[resolution.LATEST] = self.last_row[: self.steps.shape[1]]
        is_scaled = self.summary["typical_scale"] == 0 or self.scales.min() >= LEAST_SCALE
        saved.require(is_scaled, "scales", "must be above zero once learning has begun")

    def _saved_arrays(self) -> dict[str, tuple]:
        """By their names in a file, with their limits. One that has none may hold NaN."""
        return {
            "mean": (self.mean,),
            "scales": (self.scales, 0, GREATEST_SCALE),
            "basis": (self.basis, -np.inf),
            "votes": (self.votes, 0),
            "score_scatter": (self.scatter, -np.inf),
            "last_row": (self.last_row,),
            "idle_row": (self.idle_row,),
            "coverage": (self.coverage, 0, 2),
            "step_sizes": (self.steps[resolution.STEP], 0, GREATEST_SCALE),
            "step_votes": (self.steps[resolution.VOTES], 0, resolution.MOST_VOTES),
            "step_starts": (self.steps[resolution.START], -np.inf),
            "tail_counts": (self.tail_counts, 0),
            "polled_rows": (self.poll,),
        }
