"""Running moments of wide rows, as a few directions and a diagonal in place of a d x d matrix."""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.linalg import ridge_share
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.filling import filling_ridge, loadings_of
from streampca.scatter.covariance.matrix import Covariance, column_squares
from streampca.scatter.covariance.running import (
    LATEST_WEIGHTS,
    LEFTOVER,
    MANY,
    N_LATEST,
    N_NEW,
    NOISE,
    UNIT,
    WITHIN,
    RunningMoments,
)
from streampca.scatter.covariance.summary import Summary

_NARROWEST = 192  # below this width, the whole matrix is as quick
_SPARE_DIRECTIONS = 12
# The last direction may have this share of the k-th one's variance. What is dropped then turns the
# first k by less than half as much as the rows between two steps do.
_MOST_DROPPED = 0.2


def may_suit(k: int, width: int) -> bool:
    """Whether k axes of rows so wide are stepped sooner from directions than from a matrix."""
    return k > 0 and width >= max(_NARROWEST, 8 * (k + _SPARE_DIRECTIONS))


class RunningDirections(RunningMoments):
    """The covariance is the sum of w r'r over the `latest` rows, plus diag(LEFTOVER).

    The first of those rows are its leading directions. New rows go after them until there are twice
    as many, and then all are merged into new directions. That suits the leading `k` axes only while
    they stand well above the rest, and a model with a ridge only while that does. `has_gap` tells.
    """

    def __init__(
        self, summary: Summary, decay: float, n_added: int, count: float, *options: Any
    ) -> None:
        """`options` are k, and the model's `standardize` and `ridge`."""
        self._k, self._standardize, self._ridge = options
        self._n_latest = 2 * (self._k + _SPARE_DIRECTIONS)
        super().__init__(summary, decay, n_added, count)

    def covariance(self) -> Covariance:
        if self._held()[1].min(initial=0.0) < 0:
            self._made_room()
        rows, weights = self._held()
        return Covariance(rows * np.sqrt(weights)[:, None], self.table[LEFTOVER])

    def _metric(self) -> Floats:
        """What turns a row to the model's units, in which the leading directions are chosen."""
        unit = self.table[UNIT]
        return np.ones(len(unit)) if self._standardize else unit / unit.max()

    def _hold(self, within: Covariance, inverse_unit: Floats) -> None:
        self._hold_matrix(np.empty((0, len(inverse_unit))))
        leading = within.truncated(self._n_latest // 2, inverse_unit * self._metric())
        self._keep(leading.rows * inverse_unit, np.ones(len(leading.rows)))

    def _made_room(self) -> bool:
        self._keep(*self._held())
        return self.has_gap

    def _held(self) -> tuple[Floats, Floats]:
        n_rows = int(self.totals[N_LATEST])
        return self.latest[:n_rows, : self.table.shape[1]], self.totals[LATEST_WEIGHTS:][:n_rows]

    def _keep(self, rows: Floats, weights: Floats) -> None:
        """Hold the leading directions of R' diag(weights) R. A row that has left weighs below 0."""
        scaled = rows * self._metric()
        squares, mixtures = np.linalg.eigh(scaled @ scaled.T)
        is_resolved = squares > 1e-14 * squares.max(initial=0.0)
        lengths, mixtures = np.sqrt(squares[is_resolved]), mixtures[:, is_resolved]
        variances, rotation = np.linalg.eigh(
            (mixtures * lengths).T * weights @ (mixtures * lengths)
        )
        variances, rotation = np.maximum(variances[::-1], 0.0), rotation[:, ::-1]
        rank = min(self._n_latest // 2, len(variances))
        directions = (mixtures / lengths @ rotation * np.sqrt(variances))[:, :rank].T @ rows
        self.has_gap = rank < self._n_latest // 2 or (
            variances[rank - 1] <= _MOST_DROPPED * self._least_that_counts(variances)
        )
        self.table[LEFTOVER] = np.maximum(self.table[WITHIN] - column_squares(directions), 0.0)
        self._put(directions, np.ones(rank))
        self.totals[N_NEW] = MANY

    def _least_that_counts(self, variances: Floats) -> float:
        if self._ridge is None:
            return variances[self._k - 1]
        return ridge_share(self._ridge, self.n_varying, 1 / self.concentration)

    def _put(self, rows: Floats, weights: Floats) -> None:
        self.totals[N_LATEST] = len(rows)
        for held, given in zip(self._held(), (rows, weights), strict=True):
            held[:] = given

    def _prepare_filling(self, variances: Floats) -> None:
        self._made_room()
        rows = self._held()[0]
        ridge = filling_ridge(len(rows), 1 / self.concentration) * variances
        self.table[NOISE] = self.table[LEFTOVER] + ridge
        self._loadings = loadings_of(rows, self.table[NOISE])

    def _covariance_record(self) -> Record:
        rows, weights = self._held()
        return {"directions": rows, "direction_weights": weights, "loadings": self._loadings}

    def _restore_covariance(self, saved: Fields, width: int) -> None:
        self._hold_matrix(np.empty((0, width)))
        rows = saved.floats("directions", (range(self._n_latest + 1), width))
        self._put(rows, saved.floats("direction_weights", (len(rows),)))
        if saved.has("loadings"):
            self._loadings = saved.floats("loadings", (None, None))
            n_directions, length = self._loadings.shape
            saved.require(length == width + n_directions, "loadings", "have the wrong shape")
