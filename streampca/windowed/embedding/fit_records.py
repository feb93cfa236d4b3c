"""What a model file holds of an embedding's fit."""

from dataclasses import replace

import numpy as np

from streampca.core.arrays import TINY, Floats
from streampca.core.record import Extent, Fields, Record
from streampca.windowed.embedding import fits, graphs
from streampca.windowed.embedding.class_window import restored_positions
from streampca.windowed.embedding.points import Points
from streampca.windowed.embedding.similarity import Similarity


def fit_record(fit: fits.EmbeddingFit) -> Record:
    record: Record = {
        "eigenvalues": fit.eigenvalues,
        "embedding": fit.embedding,
        "weights": fit.weights,
        "positions": fit.numbers,
        "inverse_scale": fit.gain,
        "gauge": fit.gauge,
    }
    match fit:
        case fits.TensorEmbeddingFit():
            columns = {"eigenvalues": fit.column_eigenvalues, "weights": fit.column_weights}
            return record | {"placement": "tensor", "mean": fit.mean, "columns": columns}
        case fits.LinearEmbeddingFit():
            return record | {"placement": "linear", "mean": fit.mean}
        case fits.KernelFit():
            kernel = {"centre": fit.centre, "gamma": fit.similarity.gamma}
            return record | {"placement": "kernel", "rows": fit.rows} | kernel
        case fits.GeodesicFit():
            return record | {"placement": "paths", "rows": fit.rows}
        case fits.NeighbourFit():
            return record | {"placement": fit.extension, "rows": fit.rows}
    raise NotImplementedError(type(fit))


def restored_fit(
    saved: Fields,
    width: Extent,
    ranks: tuple[int, int],
    shape: tuple[int, int] | None,
    capacity: int,
    n_neighbors: int,
    kernel: Similarity,
) -> fits.EmbeddingFit:
    """Undo `fit_record`. `shape` is a sample's, in the tensor form only."""
    gain = saved.floats("inverse_scale", (width,), 0)
    embedding = _results(saved, "embedding", range(capacity + 1), ranks[0] * ranks[1])
    values = _results(saved, "eigenvalues", range(ranks[0] + 1))
    n, d, k = len(embedding), len(gain), ranks[0]
    others = ("linear", "kernel", "paths", "mean", "barycentre", "interpolates")
    placement = saved.choice("placement", ("tensor",) if shape else others)
    fit: fits.EmbeddingFit
    if shape:
        columns = saved.part("columns")
        saved.require(d % shape[1] == 0, "inverse_scale", "must fill whole rows of a sample")
        fit = fits.TensorEmbeddingFit(
            values,
            embedding,
            _results(saved, "weights", d // shape[1], k),
            saved.floats("mean", (d,)),
            _results(columns, "eigenvalues", range(ranks[1] + 1)),
            _results(columns, "weights", shape[1], ranks[1]),
        )
    elif placement == "linear":
        weights = _results(saved, "weights", d, k)
        fit = fits.LinearEmbeddingFit(values, embedding, weights, saved.floats("mean", (d,)))
    else:
        saved.require(n > 1, "embedding", "must have two rows or more")
        local = values, embedding, _results(saved, "weights", n, k), saved.floats("rows", (n, d))
        if placement == "kernel":
            gamma = saved.number("gamma", TINY) if saved.has("gamma") else None
            fit = fits.KernelFit(*local, _results(saved, "centre", n), replace(kernel, gamma=gamma))
        elif placement == "paths":  # n x n numbers, which the rows determine
            points = Points(local[-1], np.full(n, -1), np.arange(n))
            with np.errstate(over="ignore"):
                graph = graphs.geodesic_graph(points, n_neighbors)
                assert graph.paths is not None
                fit = fits.GeodesicFit(*local, n_neighbors, graph.penalty.mean(axis=0), graph.paths)
        else:
            fit = fits.NeighbourFit(*local, n_neighbors, placement)
    fit.numbers, fit.gain = restored_positions(saved, n, 2**62), gain
    fit.gauge = saved.floats("gauge", (2, d)) if "gauge" in saved else np.zeros((2, d))
    return fit


def _results(saved: Fields, name: str, *shape: Extent) -> Floats:
    """A solver's numbers, which overflow on rows of absurd size. Transforms allow for that."""
    return saved.floats(name, shape, missing=True, infinite=True)
