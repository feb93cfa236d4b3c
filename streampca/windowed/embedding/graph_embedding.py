"""The model that takes any graph in any form."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from streampca.core.labels import Supervised
from streampca.windowed.embedding import graphs
from streampca.windowed.embedding.base import LABELLED_GRAPHS, Function
from streampca.windowed.embedding.families import KernelForm, TensorForm
from streampca.windowed.embedding.points import Points


@dataclass(eq=False, repr=False)
class GraphEmbedding(KernelForm, TensorForm, Supervised):
    """Any graph, in any of the four forms.

    Args:
        n_components: The number of outputs, or (rows, columns) in the tensor form.
        graph: "pca", "lda", "mfa", "laplacian", "lle", "isomap", or a function `graph(X, y)` of
            the window's rows and labels (None without labels). It returns an (n, n) matrix of
            weights, dense or sparse, for pairs to keep close, or a pair `(intrinsic, penalty)`,
            whose second is for pairs to keep apart. With `(None, penalty)` the projections are
            orthonormal.
        form: "direct", "linear", "kernel" or "tensor".
        n_neighbors: For the graphs that link neighbours, and to place rows in the direct form.
            None means 5 for the "mfa" graph, and otherwise 10.
        n_pairs: For the "mfa" graph: how many shortest pairs each class pushes apart.
            None means 10 for each of its rows, up to 400.
        ridge: The share of each feature's variance that is added to the intrinsic scatter.
            "auto" is 0.1 x features / rows, and at most 0.1. In the direct and kernel forms it is
            0.1, but 1 for "mfa" with a kernel.
        kernel: "rbf", "poly", "linear", or a function of two blocks of rows or of two rows.
        gamma: In exp(-gamma |a - b|^2), where None means 1 / the median squared distance, and in
            (gamma a.b + coef0)^degree, where None means 1 / the number of features.
        degree: Of the polynomial kernel.
        coef0: Of the polynomial kernel.
        shape: (rows, columns), for samples that come flat. Without it they are one column.
        window: How many rows are kept and fitted: the latest, but every class keeps a share.
        standardize: Divide each feature by its standard deviation in the window.
        steady: Rotate each refit's outputs onto the last ones. False keeps only their signs.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        One output follows the way along a spiral.

        >>> import numpy as np
        >>> import streampca as sp
        >>> way = np.linspace(3, 9, 200)
        >>> model = sp.GraphEmbedding(1, graph="isomap", form="direct")
        >>> model.learn_many(np.column_stack([way * np.cos(way), way * np.sin(way)]))
        >>> bool(abs(np.corrcoef(model.embedding_[:, 0], way)[0, 1]) > 0.95)
        True

    References:
        Yan, Xu, Zhang, Zhang, Yang and Lin (2007). Graph embedding and extensions: a general
        framework for dimensionality reduction. IEEE TPAMI 29(1).
    """

    n_components: int | tuple[int, int] = 2
    _: KW_ONLY
    graph: str | Function = "laplacian"
    form: str = "linear"
    n_neighbors: int | None = None
    n_pairs: int | None = None
    ridge: float | str | None = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.needs_labels = self.graph in LABELLED_GRAPHS

    def learn_one(self, x: Any, y: Any = None) -> None:
        """Learn one sample. A named graph that needs no labels ignores `y`."""
        super().learn_one(x, self._if_used(y))

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn samples in order. If one of them is bad, none is learned."""
        super().learn_many(X, self._if_used(y))

    def _if_used(self, y: Any) -> Any:
        return y if self.needs_labels or callable(self.graph) else None

    def _draw(self, points: Points) -> graphs.Graph:
        if not callable(self.graph):
            return super()._draw(points)
        labels = None
        if (labelled := points.codes >= 0).any():
            labels = self._labels.classes()[np.argsort(self._labels.order())][points.codes]
            labels = labels if labelled.all() else np.where(labelled, labels, np.array(None))
        return graphs.custom_graph(self.graph(points.rows.copy(), labels), len(points.rows))
