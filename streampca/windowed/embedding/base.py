"""The refit that all graph embeddings share: prepare the window, draw a graph, solve, align."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, Ints, padded, reserve
from streampca.core.model import Model
from streampca.core.moments import standard_scale
from streampca.core.record import Extent, Fields, Record
from streampca.core.ridge import checked_ridge, ridge_share
from streampca.windowed.embedding import eigen, forms, graphs
from streampca.windowed.embedding.alignment import align
from streampca.windowed.embedding.class_window import ClassWindow
from streampca.windowed.embedding.fit_records import fit_record, restored_fit
from streampca.windowed.embedding.fits import EmbeddingFit
from streampca.windowed.embedding.pairwise import filled_from_nearest
from streampca.windowed.embedding.points import Points
from streampca.windowed.embedding.similarity import KERNELS, Similarity

Function = Callable[..., Any]

FORMS = ("direct", "linear", "kernel", "tensor")
GRAPHS = ("pca", "lda", "mfa", "laplacian", "lle", "isomap")
LABELLED_GRAPHS = ("lda", "mfa")
# A kernel can bend to fit single pairs of a margin, so it needs more than the usual ridge.
_KERNEL_MARGIN_RIDGE = 1.0


def _named_or_callable(name: str, value: Any, allowed: tuple[str, ...]) -> Any:
    return value if callable(value) else options.choice(name, value, allowed)


def _pair(name: str, value: Any) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name} must be a pair (rows, columns), not {value!r}")
    return options.integer(name, value[0]), options.integer(name, value[1])


def _optional(check: Function) -> Function:
    return lambda name, value: None if value is None else check(name, value)


_CHECKS: dict[str, Function] = {
    "graph": partial(_named_or_callable, allowed=GRAPHS),
    "form": partial(options.choice, allowed=FORMS),
    "n_neighbors": _optional(options.integer),
    "n_pairs": _optional(options.integer),
    "ridge": _optional(lambda _, value: checked_ridge(value)),
    "kernel": partial(_named_or_callable, allowed=KERNELS),
    "gamma": _optional(options.positive),
    "degree": options.integer,
    "coef0": options.number,
    "shape": _optional(_pair),
    "window": options.integer,
    "standardize": options.flag,
    "steady": options.flag,
}


class Embedding(Model[EmbeddingFit]):
    """A graph solved in a form. A subclass is a dataclass whose fields are its options.

    The values here stand for the options that a method does not have.
    """

    n_components: int | tuple[int, int]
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
    window: int
    standardize: bool = False
    steady: bool = True

    _points: Points | None = None  # of the last refit; not saved, since it only saves time

    def __post_init__(self) -> None:
        super().__init__(max_stale=self.max_stale, dtype=self.dtype)
        for name, value in self.get_options().items():
            if name in _CHECKS:
                setattr(self, name, _CHECKS[name](name, value))
        is_pair = self.form == "tensor" and isinstance(self.n_components, tuple | list)
        check: Function = _pair if is_pair else options.integer
        self.n_components = check("n_components", self.n_components)
        if self.shape and self.form != "tensor":
            raise ValueError(f"shape is for the tensor form, not the {self.form} form")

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
    def _ranks(self) -> tuple[int, int]:
        ranks = self.n_components
        return ranks if isinstance(ranks, tuple) else (ranks, 1)

    @property
    def _n_neighbors(self) -> int:
        return self.n_neighbors or (5 if self.graph == "mfa" else 10)

    @property
    def _solved_form(self) -> str:
        """A linear kernel's feature space is the rows' own, so it needs no table of pairs."""
        return "linear" if self.form == "kernel" and self.kernel == "linear" else self.form

    def _sample_shape(self) -> tuple[int, int]:
        return self._n_features, 1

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
            cells += (4 if eigen.is_dense(n, n_outputs) else 1) * n**2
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
        return len(self._window)

    def _measure(self, solution: EmbeddingFit, gauge: Floats) -> None:
        gauge[:2] = solution.gauge

    def _class_weights(self) -> Floats:
        return self._window.counts(len(getattr(self, "_labels", ())))

    def _record(self) -> Record:
        return super()._record() | {"window": self._window.record()}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        n_classes = len(getattr(self, "_labels", ()))
        self._window.restore(saved.part("window"), self._largest, n_classes)

    def _solution_record(self, solution: EmbeddingFit) -> Record:
        return fit_record(solution)

    def _restored_solution(self, saved: Fields, width: Extent) -> EmbeddingFit:
        shape = self._sample_shape() if self.form == "tensor" else None
        return restored_fit(
            saved, width, self._ranks, shape, self.window, self._n_neighbors, self._similarity()
        )

    def _similarity(self) -> Similarity:
        return Similarity(self.kernel, self.gamma, self.degree, self.coef0)

    def _learn(self, rows: Floats) -> None:
        self._learn_labelled(rows, np.full(len(rows), -1))

    def _learn_labelled(self, rows: Floats, codes: Ints) -> None:
        if (empty := np.isnan(rows).all(axis=1)).any():  # these would only push out good rows
            rows, codes = rows[~empty], codes[~empty]
        self._window.append(rows, codes)

    @np.errstate(over="ignore", under="ignore", invalid="ignore")
    def _solve(self, previous: EmbeddingFit | None) -> EmbeddingFit:
        rows, codes, numbers = self._window.ordered()
        rows, gain = self._prepared(rows)
        if (rows == rows[:1]).all():
            fit = forms.undetermined(rows * gain, self._solved_form, self._sample_shape())
        else:
            fit = self._fit(rows * gain, codes, numbers)
        fit.numbers, fit.gain, fit.gauge = numbers, gain, np.zeros((2, len(gain)))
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

    def _fit(self, rows: Floats, codes: Ints, numbers: Ints) -> EmbeddingFit:
        form, k = self._solved_form, self._ranks[0]
        kernel = self._similarity()
        points = self._points = Points(
            rows, codes, numbers, kernel if form == "kernel" else None, self._points
        )
        graph = self._draw(points)
        ridge = self._ridge(graph, points)
        if form == "direct":
            return forms.direct_form(points, graph, k, ridge, self._n_neighbors)
        if form == "linear":
            return forms.linear_form(points, graph, k, ridge)
        if form == "kernel":
            return forms.kernel_form(points, graph, k, ridge, kernel)
        return forms.tensor_form(points, graph, self._ranks, ridge, self._sample_shape())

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
        match self.graph:
            case "pca":
                return graphs.variance_graph(points)
            case "lda":
                return graphs.class_graph(points)
            case "mfa":
                return graphs.margin_graph(points, self._n_neighbors, self.n_pairs)
            case "laplacian":
                return graphs.neighbour_graph(points, self._n_neighbors)
            case "lle":
                return graphs.reconstruction_graph(points, self._n_neighbors)
            case _:
                return graphs.geodesic_graph(points, self._n_neighbors)

    @np.errstate(over="ignore", under="ignore", invalid="ignore")
    def _transform(self, solution: EmbeddingFit, rows: Floats) -> Floats:
        outputs = solution.place(rows * solution.gain)
        largest = np.finfo(self.dtype).max
        if not abs(outputs).max(initial=0) <= largest:  # a row absurdly far from the window
            return np.clip(np.nan_to_num(outputs), -largest, largest)
        return outputs
