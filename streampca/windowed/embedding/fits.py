"""What a refit publishes: the window's embedding, and the way to place a new row.

It is turned so that the rows that it shares with the last refit stay where they were.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.linalg import nearest_orthogonal, steady_signs
from streampca.core.record import Record
from streampca.windowed.embedding import points
from streampca.windowed.embedding.class_window import places_in
from streampca.windowed.embedding.graphs import path_products, paths_from

Shape = tuple[int, int]
_TIED = 0.2  # eigenvalues this close, relatively, are within a window's sampling error
_MOST_DRIFT = 0.1  # of an output's size, at each refit
_ANCHORS = 200  # rows enough to fix a rotation
_NOTHING: Floats = np.zeros((0, 0))


@dataclass(eq=False)
class Fit(ABC):
    """An embedding whose outputs are some features of a row, times `weights`."""

    eigenvalues: Floats  # one for each output that is determined
    embedding: Floats  # the outputs of the window's rows
    weights: Floats
    numbers: Ints = field(init=False)  # the positions of those rows in the stream
    gain: Floats = field(init=False)  # multiplies each column first; 0 if the window never had it
    gauge: Floats = field(init=False)  # each column's mean and 1 / its deviation, or zeros

    @abstractmethod
    def place(self, rows: Floats) -> Floats:
        """The outputs for rows that have been multiplied by `gain`, and may hold NaN."""

    def record(self) -> Record:
        return {
            "eigenvalues": self.eigenvalues,
            "embedding": self.embedding,
            "weights": self.weights,
            "positions": self.numbers,
            "inverse_scale": self.gain,
            "gauge": self.gauge,
        }


@dataclass(eq=False)
class LinearFit(Fit):
    """y = W'(x - mean). A missing cell counts as the mean."""

    mean: Floats

    def place(self, rows: Floats) -> Floats:
        return self.deviations(rows) @ self.weights

    def deviations(self, rows: Floats) -> Floats:
        deviations = rows - self.mean
        deviations[np.isnan(deviations)] = 0.0
        return deviations

    def components(self) -> Floats:
        return self.weights.T

    def record(self) -> Record:
        return super().record() | {"placement": "linear", "mean": self.mean}


@dataclass(eq=False)
class TensorFit(LinearFit):
    """Y = U1'(X - mean) U2, with X and Y flat, row after row. `weights` is U1."""

    column_eigenvalues: Floats
    column_weights: Floats

    def matrices(self, rows: Floats) -> Floats:
        return self.deviations(rows).reshape(-1, len(self.weights), len(self.column_weights))

    def place(self, rows: Floats) -> Floats:
        outputs = self.weights.T @ self.matrices(rows) @ self.column_weights
        return outputs.reshape(len(rows), self.embedding.shape[1])

    def components(self) -> Floats:
        return np.kron(self.weights, self.column_weights).T

    def mode_outputs(self, rows: Floats) -> tuple[Floats, Floats]:
        """The outputs of each mode alone: U1' on every column, and U2' on every row."""
        matrices = self.matrices(rows)
        n, height, width = matrices.shape
        by_row = matrices.mT.reshape(n * width, height) @ self.weights
        return by_row, matrices.reshape(n * height, width) @ self.column_weights

    def record(self) -> Record:
        columns = {"eigenvalues": self.column_eigenvalues, "weights": self.column_weights}
        return super().record() | {"placement": "tensor", "columns": columns}


@dataclass(eq=False)
class LocalFit(Fit):
    """Places a row by comparing it with the window's `rows`. A row with no cell gets zeros.

    By `kernel`, y = W'(k(x) - centre), where k(x) holds its values against those rows. By `paths`,
    k(x) = -g^2 / 2, with g the shortest paths through x's neighbours. With any other `placement`,
    which is a graph's `extension`, y is a weighted sum of the neighbours' rows of W.
    """

    placement: str
    rows: Floats
    n_neighbors: int = 0
    centre: Floats | float = 0.0
    kernel: points.Similarity | None = None
    paths: Floats | None = None

    def place(self, rows: Floats) -> Floats:
        if np.count_nonzero(missing := np.isnan(rows)):
            filled = points.filled_from_nearest(rows, self.rows, np.zeros(len(self.gain)))
            outputs = self.place(filled)
            outputs[missing[:, self.gain > 0].all(axis=1)] = 0.0
            return outputs
        if len(rows) == 1:
            return self._place_whole(rows)
        outputs = np.empty((len(rows), self.weights.shape[1]))
        for block in points.blocks(len(rows), len(self.rows)):
            outputs[block] = self._place_whole(rows[block])
        return outputs

    def _place_whole(self, rows: Floats) -> Floats:
        if kernel := self.kernel:
            return (kernel.finish(kernel.raw(rows, self.rows)) - self.centre) @ self.weights
        index, distance = points.nearest(rows, self.rows, self.n_neighbors)
        if self.paths is not None:
            lengths = paths_from(index, distance, self.paths)
            return (path_products(lengths) - self.centre) @ self.weights
        if self.placement == "mean":
            outputs = self.weights.take(index, axis=0).sum(axis=1) / index.shape[1]
        else:
            shares = points.barycentres(rows, self.rows, index)
            outputs = (shares[:, None] @ self.weights[index])[:, 0]
        # scikit-learn's LLE treats its own rows as any other.
        if self.placement == "barycentre" or np.count_nonzero(distance) == distance.size:
            return outputs
        return np.where(distance[:, :1] == 0, self.embedding[index[:, 0]], outputs)

    def record(self) -> Record:
        record = super().record() | {"placement": self.placement, "rows": self.rows}
        return record | ({"centre": self.centre, "gamma": self.kernel.gamma} if self.kernel else {})


def align(fit: Fit, previous: Fit | None, rows: Floats, ranks: Shape, steady: bool) -> None:
    """Align `fit`, of the window `rows`, and give it its full number of outputs.

    Unless it is to be `steady`, only the outputs' signs are matched.
    """
    anchors = rows[:_ANCHORS]
    if isinstance(fit, TensorFit):  # each mode is turned by itself
        anchors, old_modes = anchors * fit.gain, (_NOTHING, _NOTHING)
        if isinstance(previous, TensorFit):
            weights = padded(previous.weights, (len(fit.weights), ranks[0]))  # rows may be wider
            old_modes = replace(previous, weights=weights, mean=fit.mean).mode_outputs(anchors)
        new_modes, values = fit.mode_outputs(anchors), (fit.eigenvalues, fit.column_eigenvalues)
        left, right = map(_rotation, new_modes, old_modes, values, ranks, (steady, steady))
        outputs = fit.embedding.reshape(len(rows), len(left), len(right))
        fit.embedding = (left.T @ outputs @ right).reshape(len(rows), ranks[0] * ranks[1])
        fit.weights, fit.column_weights = fit.weights @ left, fit.column_weights @ right
        return
    old = _NOTHING
    if previous:
        old = previous.embedding[places_in(fit.numbers, previous.numbers)]
        if len(old) < min(_ANCHORS, len(previous.embedding) / 2):  # too few are shared
            old = np.nan_to_num(previous.place(anchors[:, : len(previous.gain)] * previous.gain))
    turn = _rotation(fit.embedding, old, fit.eigenvalues, ranks[0], steady)
    fit.embedding, fit.weights = fit.embedding @ turn, fit.weights @ turn


def _rotation(new: Floats, old: Floats, eigenvalues: Floats, width: int, steady: bool) -> Floats:
    """The matrix, `width` wide, that takes the solver's outputs `new` to those to publish.

    `old` holds the last published outputs of the first rows. The orthogonal matrix that fits them
    best moves them least, but would keep for ever the accidents of the first few rows. So it is
    eased towards the solver's own axes, wherever distinct eigenvalues make those meaningful.
    """
    k = len(eigenvalues)
    turn = np.diag(steady_signs(np.ascontiguousarray(new.T), _NOTHING))
    new, old = new[: len(old)] @ turn, padded(old, (len(old), k))
    if not steady or not np.isfinite(old).all():  # a fit of absurd rows may have overflowed
        turn *= np.where(np.sum(new * old, axis=0) < 0, -1, 1)
    elif new.any() and old.any():
        new, old = new / abs(new).max(), old / abs(old).max()
        # The tiny diagonal settles outputs that were zero before.
        best = nearest_orthogonal(new.T @ old + 1e-12 * np.diag(np.sum(new**2, axis=0)))
        gaps = abs(np.diff(eigenvalues)) > _TIED * np.maximum(eigenvalues[1:], eigenvalues[:-1])
        groups = np.append(0, np.cumsum(gaps))
        own = np.zeros_like(best)
        for group in np.unique(groups):
            block = np.ix_(groups == group, groups == group)
            own[block] = nearest_orthogonal(best[block])
        sizes = np.linalg.norm(new @ best, axis=0)
        drift = np.max(np.linalg.norm(new @ (own - best), axis=0) / np.maximum(sizes, 1e-100))
        if drift > _MOST_DRIFT:
            own = nearest_orthogonal(best + _MOST_DRIFT / drift * (own - best))
        turn = turn @ own * np.where(np.sum(new @ own * old, axis=0) < 0, -1, 1)
    return padded(turn, (k, width))
