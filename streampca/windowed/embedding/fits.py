"""What a refit publishes: the window's embedding, and the way to place a row it has not seen."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.windowed.embedding.geodesics import paths_from
from streampca.windowed.embedding.graphs import path_products
from streampca.windowed.embedding.neighbours import nearest
from streampca.windowed.embedding.pairwise import barycentres, blocks, filled_from_nearest
from streampca.windowed.embedding.similarity import Similarity


def flat(matrices: Floats) -> Floats:
    """Each matrix as a row. Any of the three sizes may be zero."""
    n, height, width = matrices.shape
    return matrices.reshape(n, height * width)


@dataclass(eq=False)
class EmbeddingFit(ABC):
    """An embedding whose outputs are some features of a row, times `weights`.

    Attributes:
        eigenvalues: One for each output that is determined.
        embedding: (n, k), for the window's rows.
        weights: (features, k).
        numbers: The positions in the stream of the window's rows.
        gain: What each column is multiplied by first; 0 for one that the window never had.
        gauge: (2, d), each column's mean and 1 / its standard deviation; zeros if not known.
    """

    eigenvalues: Floats
    embedding: Floats
    weights: Floats
    numbers: Ints = field(init=False)
    gain: Floats = field(init=False)
    gauge: Floats = field(init=False)

    @abstractmethod
    def place(self, rows: Floats) -> Floats:
        """The outputs for rows that have been multiplied by `gain`, and may hold NaN."""

    def turn(self, rotation: Floats) -> None:
        """Multiply the outputs by `rotation`, which may also add outputs that are zero."""
        self.embedding, self.weights = self.embedding @ rotation, self.weights @ rotation


@dataclass(eq=False)
class LinearEmbeddingFit(EmbeddingFit):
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


@dataclass(eq=False)
class TensorEmbeddingFit(LinearEmbeddingFit):
    """Y = U1'(X - mean) U2, with X and Y flat, row after row. `weights` is U1."""

    column_eigenvalues: Floats
    column_weights: Floats

    def matrices(self, rows: Floats) -> Floats:
        return self.deviations(rows).reshape(-1, len(self.weights), len(self.column_weights))

    def place(self, rows: Floats) -> Floats:
        return flat(self.weights.T @ self.matrices(rows) @ self.column_weights)

    def components(self) -> Floats:
        return np.kron(self.weights, self.column_weights).T

    def turn_modes(self, row_rotation: Floats, column_rotation: Floats) -> None:
        outputs = self.embedding.reshape(
            len(self.embedding), len(row_rotation), len(column_rotation)
        )
        self.embedding = flat(row_rotation.T @ outputs @ column_rotation)
        self.weights = self.weights @ row_rotation
        self.column_weights = self.column_weights @ column_rotation

    def mode_outputs(self, rows: Floats) -> tuple[Floats, Floats]:
        """The outputs of each mode alone: U1' on every column, and U2' on every row."""
        matrices = self.matrices(rows)
        n, height, width = matrices.shape
        by_row = matrices.mT.reshape(n * width, height) @ self.weights
        return by_row, matrices.reshape(n * height, width) @ self.column_weights


@dataclass(eq=False)
class LocalFit(EmbeddingFit):
    """Places a row by comparing it with the window's rows. A row with no cell gets zeros."""

    rows: Floats

    def place(self, rows: Floats) -> Floats:
        if np.count_nonzero(missing := np.isnan(rows)):
            outputs = self.place(filled_from_nearest(rows, self.rows, np.zeros(len(self.gain))))
            outputs[missing[:, self.gain > 0].all(axis=1)] = 0.0
            return outputs
        if len(rows) == 1:
            return self._place_whole(rows)
        outputs = np.empty((len(rows), self.weights.shape[1]))
        for block in blocks(len(rows), len(self.rows)):
            outputs[block] = self._place_whole(rows[block])
        return outputs

    @abstractmethod
    def _place_whole(self, rows: Floats) -> Floats:
        """As `place`, for rows with no missing cell."""


@dataclass(eq=False)
class KernelFit(LocalFit):
    """y = W'(k(x) - centre), where k(x) holds the kernel's values against the window's rows."""

    centre: Floats
    similarity: Similarity

    def _place_whole(self, rows: Floats) -> Floats:
        products = self.similarity.finish(self.similarity.raw(rows, self.rows))
        return (products - self.centre) @ self.weights


@dataclass(eq=False)
class GeodesicFit(LocalFit):
    """As `KernelFit`, with k(x) = -g^2 / 2 and g the shortest paths through x's neighbours."""

    n_neighbors: int
    centre: Floats
    paths: Floats

    def _place_whole(self, rows: Floats) -> Floats:
        lengths = paths_from(*nearest(rows, self.rows, self.n_neighbors), self.paths)
        return (path_products(lengths) - self.centre) @ self.weights


@dataclass(eq=False)
class NeighbourFit(LocalFit):
    """y = a weighted sum of the neighbours' rows of W, by the graph's `extension`."""

    n_neighbors: int
    extension: str

    def _place_whole(self, rows: Floats) -> Floats:
        index, distance = nearest(rows, self.rows, self.n_neighbors)
        if self.extension == "mean":
            outputs = self.weights.take(index, axis=0).sum(axis=1) / index.shape[1]
        else:
            outputs = (barycentres(rows, self.rows, index)[:, None] @ self.weights[index])[:, 0]
        # scikit-learn's LLE treats its own rows as any other.
        if self.extension == "barycentre" or np.count_nonzero(distance) == distance.size:
            return outputs
        return np.where(distance[:, :1] == 0, self.embedding[index[:, 0]], outputs)
