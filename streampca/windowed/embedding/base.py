"""The refit that all graph embeddings share: prepare the window, draw a graph, solve, align."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import TINY, Floats, Ints, padded, reserve
from streampca.core.linalg import ridge_share
from streampca.core.model import Model
from streampca.core.moments import standard_scale
from streampca.core.record import Extent, Fields, Record
from streampca.windowed.embedding import forms, graphs
from streampca.windowed.embedding.class_window import ClassWindow, restored_positions
from streampca.windowed.embedding.fits import Fit, LinearFit, LocalFit, Shape, TensorFit, align
from streampca.windowed.embedding.points import Points, Similarity, filled_from_nearest

Function = Callable[..., Any]

FORMS = ("direct", "linear", "kernel", "tensor")
GRAPHS = ("pca", "lda", "mfa", "laplacian", "lle", "isomap")
LABELLED_GRAPHS = ("lda", "mfa")
_MAY_BE_NONE = ("n_neighbors", "n_pairs", "ridge", "gamma", "shape")
# A kernel can bend to fit single pairs of a margin, so it needs more than the usual ridge.
_KERNEL_MARGIN_RIDGE = 1.0


class Settings:
    """The values that stand for the options which a method does not have."""

    graph: str | Function
    form: str
    n_neighbors: int | None = None
    n_pairs: int | None = None
    ridge: float | str | None = None
    kernel: str | Function = "rbf"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0
    shape: tuple[int, int] | None = None
    steady: bool = True


def _pair(name: str, value: Any) -> Shape:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name} must be a pair (rows, columns), not {value!r}")
    return options.integer(name, value[0]), options.integer(name, value[1])


_CHECKS: dict[str, Function] = {
    "graph": partial(options.choice, allowed=GRAPHS),
    "form": partial(options.choice, allowed=FORMS),
    "kernel": partial(options.choice, allowed=("rbf", "poly", "polynomial", "linear")),
    "ridge": lambda _, value: options.ridge(value),
    "gamma": options.positive,
    "coef0": options.number,
    "shape": _pair,
    **dict.fromkeys(["n_neighbors", "n_pairs", "degree", "window"], options.integer),
    **dict.fromkeys(["standardize", "steady"], options.flag),
}


@dataclass(eq=False, repr=False)
class Embedding(Settings, Model[Fit]):
    """A graph solved in a form. A subclass adds a field for each further option that it takes."""

    n_components: int | tuple[int, int] = 2
    _: KW_ONLY
    window: int = 1000
    standardize: bool = False
    max_stale: float = 0.1
    dtype: str = "float64"

    def __post_init__(self) -> None:
        super().__init__(max_stale=self.max_stale, dtype=self.dtype)
        for name, value in self.get_options().items():
            is_function = name in ("graph", "kernel") and callable(value)
            if name in _CHECKS and not (is_function or (value is None and name in _MAY_BE_NONE)):
                setattr(self, name, _CHECKS[name](name, value))
        if self.form == "tensor" and isinstance(self.n_components, tuple | list):
            self.n_components = self._ranks = _pair("n_components", self.n_components)
        else:
            self.n_components = options.integer("n_components", self.n_components)
            self._ranks = self.n_components, 1
        if self.shape and self.form != "tensor":
            raise ValueError(f"shape is for the tensor form, not the {self.form} form")
        self._shape = self.shape  # or the first sample's, if that is a matrix
        self._n_neighbors = self.n_neighbors or (5 if self.graph == "mfa" else 10)
        # A linear kernel's feature space is the rows' own, so it needs no table of pairs.
        is_linear = self.form == "kernel" and self.kernel == "linear"
        self._solved_form = "linear" if is_linear else self.form
        self._similarity = Similarity(self.kernel, self.gamma, self.degree, self.coef0)
        self._points: Points | None = None  # of the last refit; not saved, since it only saves time

    @property
    def embedding_(self) -> Floats:
        """The outputs of the window's rows at the last refit, oldest first."""
        return self._published(self._current().embedding)

    @property
    def eigenvalues_(self) -> Floats:
        """The eigenvalues, best first; in the tensor form, the row mode's. Undetermined is 0."""
        return padded(self._current().eigenvalues, self._ranks[:1])

    @property
    def scale_(self) -> Floats:
        """What each feature is divided by: its standard deviation if standardised, else one."""
        gain = self._current().gain
        return 1 / np.where(gain > 0, gain, 1.0)

    @property
    def _sample_shape(self) -> Shape:
        return self._shape or (self._n_features, 1)

    def _fit_with(self, attribute: str, *forms: str) -> Any:
        """The current fit, for an attribute that `GraphEmbedding` has only in some forms."""
        if self.form not in forms:
            raise AttributeError(f"the {self.form} form has no {attribute}")
        return self._current()

    def _reserve(self, n_features: int) -> None:
        n, form = self.window, self._solved_form
        n_outputs = self._ranks[0] * self._ranks[1]
        cells = 8 * (n * n_features + (n + n_features) * n_outputs)  # a refit's working copies
        if self.graph in ("laplacian", "lle", "isomap", "mfa"):
            cells += 20 * n * min(n, self._n_neighbors)
        if form == "kernel":
            cells += (4 if self.graph == "pca" else 8) * n**2
        elif self.graph == "isomap":
            cells += 4 * n**2
        elif form == "direct" and self.graph in ("laplacian", "lle"):
            # The factor is a band, whose width depends on the data and can reach n.
            cells += (4 if forms.is_dense(n, n_outputs) else 1) * n**2
        elif form == "direct":
            cells += 8 * n**2
        what = f"{type(self).__name__} on a window of {n:,} rows of {n_features:,} features"
        reserve(cells, what, "choose a smaller window")

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        self._window = ClassWindow(self.window, n_features)

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features)
        self._window.widen(n_features, past)

    def _effective_count(self) -> float:
        return len(self._window.codes)

    def _measure(self, solution: Fit, gauge: Floats) -> None:
        gauge[:2] = solution.gauge

    def _class_weights(self) -> Floats:
        n_classes = len(getattr(self, "_labels", ()))
        return np.bincount(self._window.codes + 1, minlength=n_classes + 1)[1:].astype(float)

    def _record(self) -> Record:
        return super()._record() | {"window": self._window.record()}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._window.restore(saved.part("window"), self._largest, len(self._class_weights()))

    def _solution_record(self, solution: Fit) -> Record:
        return solution.record()

    def _restored_solution(self, saved: Fields, width: Extent) -> Fit:
        ranks, shape, is_tensor = self._ranks, self._sample_shape, self.form == "tensor"
        gain = saved.floats("inverse_scale", (width,), 0)
        embedding = _results(saved, "embedding", range(self.window + 1), ranks[0] * ranks[1])
        values = _results(saved, "eigenvalues", range(ranks[0] + 1))
        n, d, k = len(embedding), len(gain), ranks[0]
        others = ("linear", "kernel", "paths", "mean", "barycentre", "interpolates")
        placement = saved.choice("placement", ("tensor",) if is_tensor else others)
        fit: Fit
        if is_tensor:
            saved.require(d % shape[1] == 0, "inverse_scale", "must fill whole rows of a sample")
            columns, left = saved.part("columns"), _results(saved, "weights", d // shape[1], k)
            column_values = _results(columns, "eigenvalues", range(ranks[1] + 1))
            right = _results(columns, "weights", shape[1], ranks[1])
            mean = saved.floats("mean", (d,))
            fit = TensorFit(values, embedding, left, mean, column_values, right)
        elif placement == "linear":
            weights = _results(saved, "weights", d, k)
            fit = LinearFit(values, embedding, weights, saved.floats("mean", (d,)))
        else:
            saved.require(n > 1, "embedding", "must have two rows or more")
            weights, rows = _results(saved, "weights", n, k), saved.floats("rows", (n, d))
            fit = LocalFit(values, embedding, weights, placement, rows, self._n_neighbors)
            if placement == "kernel":
                gamma = saved.number("gamma", TINY) if saved.has("gamma") else None
                fit.centre = _results(saved, "centre", n)
                fit.kernel = replace(self._similarity, gamma=gamma)
            elif placement == "paths":  # n x n numbers, which the rows determine
                with np.errstate(over="ignore"):
                    points = Points(rows, np.full(n, -1), np.arange(n))
                    fit.paths = graphs.shortest_paths(points, self._n_neighbors)
                    fit.centre = graphs.path_products(fit.paths).mean(axis=0)
        fit.numbers, fit.gain = restored_positions(saved, n, 2**62), gain
        fit.gauge = saved.floats("gauge", (2, d)) if "gauge" in saved else np.zeros((2, d))
        return fit

    def _learn(self, rows: Floats) -> None:
        self._learn_labelled(rows, np.full(len(rows), -1))

    def _learn_labelled(self, rows: Floats, codes: Ints) -> None:
        if (empty := np.isnan(rows).all(axis=1)).any():  # these would only push out good rows
            rows, codes = rows[~empty], codes[~empty]
        self._window.append(rows, codes)

    @np.errstate(over="ignore", under="ignore", invalid="ignore")
    def _solve(self, previous: Fit | None) -> Fit:
        rows, gain = self._prepared(self._window.ordered())
        fit = self._fit(rows * gain)
        fit.numbers, fit.gain, fit.gauge = self._window.numbers, gain, np.zeros((2, len(gain)))
        if len(rows):
            fit.gauge[0] = mean = rows.mean(axis=0)
            fit.gauge[1] = 1 / standard_scale(rows.var(axis=0), mean)
        align(fit, previous, rows, self._ranks, self.steady)
        return fit

    def _prepared(self, rows: Floats) -> tuple[Floats, Floats]:
        """The window with its missing cells filled, and what to multiply each column by."""
        missing = np.isnan(rows)
        is_live = ~missing.all(axis=0)
        if not (self.standardize or missing.any()):
            return rows, is_live.astype(float)
        counts = np.maximum(len(rows) - missing.sum(axis=0), 1)
        fill = np.nansum(rows, axis=0) / counts
        variance = np.nansum((rows - fill) ** 2, axis=0) / counts
        scale = standard_scale(variance, fill) if self.standardize else np.ones(len(fill))
        if self._solved_form in ("direct", "kernel"):
            scaled = rows / scale
            fill = scale * filled_from_nearest(scaled, scaled, variance / scale**2)
        return np.where(missing, fill, rows), is_live / scale

    def _fit(self, rows: Floats) -> Fit:
        form, k, window = self._solved_form, self._ranks[0], self._window
        if (rows == rows[:1]).all():  # nothing is determined, which a linear map can say too
            form = form if form == "tensor" else "linear"
            graph, ridge = graphs.Graph(np.ones(len(rows))), 0.0
        else:
            kernel = self._similarity if form == "kernel" else None
            points = self._points = Points(rows, window.codes, window.numbers, kernel, self._points)
            graph = self._draw(points)
            ridge = self._ridge(graph, points)
            if kernel:
                return forms.kernel_form(points, graph, k, ridge, kernel)
        if form == "direct":
            return forms.direct_form(rows, graph, k, ridge, self._n_neighbors)
        if form == "linear":
            return forms.linear_form(rows, graph, k, ridge)
        return forms.tensor_form(rows, graph, self._ranks, ridge, self._sample_shape)

    def _ridge(self, graph: graphs.Graph, points: Points) -> float:
        n_rows, n_features = points.rows.shape
        ridge, form = "auto" if self.ridge is None else self.ridge, self._solved_form
        if ridge == "auto" and form == "kernel" and self.graph == "mfa":
            return _KERNEL_MARGIN_RIDGE
        if form in ("direct", "kernel"):  # each row brings a feature of its own
            n_features = n_rows
        if self.graph == "mfa":  # a margin rests on its own few rows, however many the window has
            sizes = np.bincount(points.codes[graph.penalty.diagonal() > 0])
            n_rows = min(sizes[sizes > 0], default=0)
        return ridge_share(ridge, n_features, n_rows)

    def _draw(self, points: Points) -> graphs.Graph:
        return graphs.named_graph(str(self.graph), points, self._n_neighbors, self.n_pairs)

    @np.errstate(over="ignore", under="ignore", invalid="ignore")
    def _transform(self, solution: Fit, rows: Floats) -> Floats:
        outputs = solution.place(rows * solution.gain)
        largest = np.finfo(self.dtype).max
        if not abs(outputs).max(initial=0) <= largest:  # a row absurdly far from the window
            return np.clip(np.nan_to_num(outputs), -largest, largest)
        return outputs


@dataclass(eq=False, repr=False, kw_only=True)
class DirectForm(Embedding):
    form = "direct"
    n_neighbors: int = 10


@dataclass(eq=False, repr=False, kw_only=True)
class LinearForm(Embedding):
    form = "linear"
    steady: bool = True

    @property
    def components_(self) -> Floats:
        """(n_outputs, n_features): the outputs are `(x - mean_) / scale_ @ components_.T`."""
        return self._published(self._fit_with("components_", "linear", "tensor").components())

    @property
    def mean_(self) -> Floats:
        """The window's mean row. The Laplacian graph weights each row by its number of links."""
        return self._fit_with("mean_", "linear", "tensor").mean * self.scale_


@dataclass(eq=False, repr=False, kw_only=True)
class KernelForm(Embedding):
    form = "kernel"
    kernel: str | Function = "rbf"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0

    @property
    def gamma_(self) -> float:
        """The `gamma` in use: yours, or the one chosen at the last refit."""
        fit = self._fit_with("gamma_", "kernel")
        chosen = fit.kernel.gamma if isinstance(fit, LocalFit) and fit.kernel else self.gamma
        return chosen or 1 / self._n_features


def _results(saved: Fields, name: str, *shape: Extent) -> Floats:
    """A solver's numbers, which overflow on rows of absurd size. Transforms allow for that."""
    return saved.floats(name, shape, missing=True, infinite=True)
