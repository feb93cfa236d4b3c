"""What a refit publishes and saves: the window's embedding, and the way to place a new row."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.record import Extent, Fields, Record
from streampca.windowed.embedding import geodesics, pairwise
from streampca.windowed.embedding.class_window import restored_positions
from streampca.windowed.embedding.points import Points

Shape = tuple[int, int]


def flattened_matrices(matrices: Floats) -> Floats:
    """Each matrix as a row. Any of the three sizes may be zero."""
    n, height, width = matrices.shape
    return matrices.reshape(n, height * width)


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
        return flattened_matrices(self.weights.T @ self.matrices(rows) @ self.column_weights)

    def components(self) -> Floats:
        return np.kron(self.weights, self.column_weights).T

    def turn_modes(self, left: Floats, right: Floats) -> None:
        outputs = self.embedding.reshape(len(self.embedding), len(left), len(right))
        self.embedding = flattened_matrices(left.T @ outputs @ right)
        self.weights, self.column_weights = self.weights @ left, self.column_weights @ right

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
    kernel: pairwise.Similarity | None = None
    paths: Floats | None = None

    def place(self, rows: Floats) -> Floats:
        if np.count_nonzero(missing := np.isnan(rows)):
            filled = pairwise.filled_from_nearest(rows, self.rows, np.zeros(len(self.gain)))
            outputs = self.place(filled)
            outputs[missing[:, self.gain > 0].all(axis=1)] = 0.0
            return outputs
        if len(rows) == 1:
            return self._place_whole(rows)
        outputs = np.empty((len(rows), self.weights.shape[1]))
        for block in pairwise.blocks(len(rows), len(self.rows)):
            outputs[block] = self._place_whole(rows[block])
        return outputs

    def _place_whole(self, rows: Floats) -> Floats:
        if kernel := self.kernel:
            return (kernel.finish(kernel.raw(rows, self.rows)) - self.centre) @ self.weights
        index, distance = pairwise.nearest(rows, self.rows, self.n_neighbors)
        if self.paths is not None:
            lengths = geodesics.paths_from(index, distance, self.paths)
            return (geodesics.path_products(lengths) - self.centre) @ self.weights
        if self.placement == "mean":
            outputs = self.weights.take(index, axis=0).sum(axis=1) / index.shape[1]
        else:
            shares = pairwise.barycentres(rows, self.rows, index)
            outputs = (shares[:, None] @ self.weights[index])[:, 0]
        # scikit-learn's LLE treats its own rows as any other.
        if self.placement == "barycentre" or np.count_nonzero(distance) == distance.size:
            return outputs
        return np.where(distance[:, :1] == 0, self.embedding[index[:, 0]], outputs)

    def record(self) -> Record:
        record = super().record() | {"placement": self.placement, "rows": self.rows}
        return record | ({"centre": self.centre, "gamma": self.kernel.gamma} if self.kernel else {})


def restored_fit(
    saved: Fields,
    width: Extent,
    ranks: Shape,
    shape: Shape | None,
    capacity: int,
    n_neighbors: int,
    kernel: pairwise.Similarity,
) -> Fit:
    """Undo `Fit.record`. `shape` is a sample's, in the tensor form only."""
    gain = saved.floats("inverse_scale", (width,), 0)
    embedding = _results(saved, "embedding", range(capacity + 1), ranks[0] * ranks[1])
    values = _results(saved, "eigenvalues", range(ranks[0] + 1))
    n, d, k = len(embedding), len(gain), ranks[0]
    others = ("linear", "kernel", "paths", "mean", "barycentre", "interpolates")
    placement = saved.choice("placement", ("tensor",) if shape else others)
    fit: Fit
    if shape:
        saved.require(d % shape[1] == 0, "inverse_scale", "must fill whole rows of a sample")
        columns, left = saved.part("columns"), _results(saved, "weights", d // shape[1], k)
        column_values = _results(columns, "eigenvalues", range(ranks[1] + 1))
        right = _results(columns, "weights", shape[1], ranks[1])
        fit = TensorFit(values, embedding, left, saved.floats("mean", (d,)), column_values, right)
    elif placement == "linear":
        weights = _results(saved, "weights", d, k)
        fit = LinearFit(values, embedding, weights, saved.floats("mean", (d,)))
    else:
        saved.require(n > 1, "embedding", "must have two rows or more")
        weights, rows = _results(saved, "weights", n, k), saved.floats("rows", (n, d))
        fit = LocalFit(values, embedding, weights, placement, rows, n_neighbors)
        if placement == "kernel":
            gamma = saved.number("gamma", TINY) if saved.has("gamma") else None
            fit.centre, fit.kernel = _results(saved, "centre", n), replace(kernel, gamma=gamma)
        elif placement == "paths":  # n x n numbers, which the rows determine
            with np.errstate(over="ignore"):
                points = Points(rows, np.full(n, -1), np.arange(n))
                fit.paths = geodesics.shortest_paths(points, n_neighbors)
                fit.centre = geodesics.path_products(fit.paths).mean(axis=0)
    fit.numbers, fit.gain = restored_positions(saved, n, 2**62), gain
    fit.gauge = saved.floats("gauge", (2, d)) if "gauge" in saved else np.zeros((2, d))
    return fit


def _results(saved: Fields, name: str, *shape: Extent) -> Floats:
    """A solver's numbers, which overflow on rows of absurd size. Transforms allow for that."""
    return saved.floats(name, shape, missing=True, infinite=True)
