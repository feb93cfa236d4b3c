"""The public models. Each named method is one graph in one form."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import Batch, as_row
from streampca.core.labels import Supervised
from streampca.windowed.embedding import base
from streampca.windowed.embedding.base import DirectForm, KernelForm, LinearForm
from streampca.windowed.embedding.graphs import Graph, custom_graph
from streampca.windowed.embedding.matrices import TensorForm
from streampca.windowed.embedding.points import Points


@dataclass(eq=False, repr=False)
class GraphEmbedding(KernelForm, TensorForm, Supervised):
    """Any graph, in any of the four forms. The named methods take their options from this list.

    Args:
        n_components: The number of outputs. In the tensor form it is (rows, columns) of the output,
            which comes flat, and a number k means (k, 1).
        graph: "pca", "lda", "mfa", "laplacian", "lle", "isomap", or a function `graph(X, y)` of
            the window's rows and labels (None without labels). It returns an (n, n) matrix of
            weights, dense or sparse, for pairs to keep close, or a pair `(intrinsic, penalty)`,
            whose second is for pairs to keep apart. With `(None, penalty)` the projections are
            orthonormal.
        form: "direct", "linear", "kernel" or "tensor".
        n_neighbors: How many nearest rows, or classmates for "mfa", each row is linked to. The
            direct form places new rows by as many. None means 5 for "mfa", and otherwise 10.
        n_pairs: For the "mfa" graph: how many shortest pairs each class pushes apart.
            None means 10 for each of its rows, up to 400.
        ridge: The share of each feature's variance that is added to the intrinsic scatter.
            "auto" is 0.1 x features / rows, and at most 0.1; "mfa" counts the fewest rows that a
            class has at a margin. In the direct and kernel forms it is 0.1, but 1 in `KernelMFA`.
        kernel: "rbf", "poly", "linear", or a function of two blocks of rows or of two rows.
        gamma: In exp(-gamma |a - b|^2), where None means 1 / the median squared distance, and in
            (gamma a.b + coef0)^degree, where None means 1 / the number of features.
        degree: The power in the polynomial kernel.
        coef0: The constant in the polynomial kernel.
        shape: (rows, columns), for samples that come flat. Without it they are one column.
        window: How many rows are kept and fitted: the latest, but every class keeps a share.
        standardize: Divide each feature by its standard deviation in the window.
        steady: Rotate each refit's outputs onto the last ones. False keeps only their signs.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        >>> import streampca as sp
        >>> model = sp.GraphEmbedding(1, graph="isomap", form="direct", n_neighbors=2)
        >>> model.learn_many([[0, 0], [0, 1], [0, 2], [1, 2], [3, 2]])
        >>> model.embedding_[:, 0].argsort()  # along the bend
        array([0, 1, 2, 3, 4])

    References:
        Yan, Xu, Zhang, Zhang, Yang and Lin (2007). Graph embedding and extensions: a general
        framework for dimensionality reduction. IEEE TPAMI 29(1).
    """

    n_components: int | tuple[int, int] = 2
    _: KW_ONLY
    graph: str | base.Function = "laplacian"
    form: str = "linear"
    n_neighbors: int | None = None
    n_pairs: int | None = None
    ridge: float | str | None = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.needs_labels = self.graph in base.LABELLED_GRAPHS

    def learn_one(self, x: Any, y: Any = None) -> None:
        """Learn one sample. A named graph that needs no labels ignores `y`."""
        super().learn_one(x, self._if_used(y))

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn samples in order. If one of them is bad, none is learned."""
        super().learn_many(X, self._if_used(y))

    def _if_used(self, y: Any) -> Any:
        return y if self.needs_labels or callable(self.graph) else None

    def _draw(self, points: Points) -> Graph:
        if not callable(self.graph):
            return super()._draw(points)
        labels = None
        if (labelled := points.codes >= 0).any():
            labels = self._labels.classes()[np.argsort(self._labels.order())][points.codes]
            labels = labels if labelled.all() else np.where(labelled, labels, np.array(None))
        return custom_graph(self.graph(points.rows.copy(), labels), len(points.rows))


class Isomap(DirectForm):
    """Keeps the distances along the data's surface: the shortest paths through neighbours.

    Its options are explained in `GraphEmbedding`: n_components, n_neighbors, window, standardize,
    max_stale and dtype.

    Examples:
        >>> import streampca as sp
        >>> model = sp.Isomap(1, n_neighbors=2)
        >>> model.learn_many([[0, 0], [0, 1], [0, 2], [1, 2], [3, 2]])
        >>> model.embedding_[:, 0].argsort()  # along the bend
        array([0, 1, 2, 3, 4])

    References:
        Tenenbaum, de Silva and Langford (2000). A global geometric framework for nonlinear
        dimensionality reduction. Science 290(5500).
    """

    graph = "isomap"


class LLE(DirectForm):
    """Locally linear embedding: keeps the weights that rebuild each row from its neighbours.

    Its options are explained in `GraphEmbedding`: n_components, n_neighbors, window, standardize,
    max_stale and dtype.

    Examples:
        >>> import streampca as sp
        >>> model = sp.LLE(1, n_neighbors=2)
        >>> model.learn_many([[0, 0], [0, 1], [0, 2], [1, 2], [3, 2]])
        >>> model.embedding_[:, 0].argsort()  # along the bend
        array([4, 3, 2, 1, 0])

    References:
        Roweis and Saul (2000). Nonlinear dimensionality reduction by locally linear embedding.
        Science 290(5500).
    """

    graph = "lle"


class LaplacianEigenmap(DirectForm):
    """Keeps neighbours close together.

    Its options are explained in `GraphEmbedding`: n_components, n_neighbors, window, standardize,
    max_stale and dtype.

    Examples:
        >>> import streampca as sp
        >>> model = sp.LaplacianEigenmap(1, n_neighbors=1)
        >>> model.learn_many([[0, 0], [0, 1], [9, 0], [9, 1], [9, 3]])
        >>> model.transform_many([[1, 2], [8, 2]])[:, 0] > 0  # two clusters
        array([ True, False])

    References:
        Belkin and Niyogi (2003). Laplacian eigenmaps for dimensionality reduction and data
        representation. Neural Computation 15(6).
    """

    graph = "laplacian"


@dataclass(eq=False, repr=False, kw_only=True)
class LPP(LinearForm):
    """Locality preserving projection: the linear map that keeps neighbours close together.

    Its options are explained in `GraphEmbedding`: n_components, n_neighbors, ridge, steady, window,
    standardize, max_stale and dtype.

    Examples:
        >>> import streampca as sp
        >>> model = sp.LPP(1, n_neighbors=1)
        >>> model.learn_many([[0, 0], [0, 1], [9, 0], [9, 1], [9, 3]])
        >>> model.transform_many([[1, 2], [8, 2]])[:, 0] > 0  # two clusters
        array([ True, False])

    References:
        He and Niyogi (2003). Locality preserving projections. NIPS 16.
    """

    graph = "laplacian"
    n_neighbors: int = 10
    ridge: float | str | None = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class _MarginGraph(base.Settings):
    graph = "mfa"
    n_neighbors: int = 5
    n_pairs: int | None = None
    ridge: float | str | None = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class MFA(_MarginGraph, LinearForm, Supervised):
    """Marginal Fisher analysis: the linear map that widens the margins between classes.

    Its options are explained in `GraphEmbedding`: n_components, n_neighbors, n_pairs, ridge,
    steady, window, standardize, max_stale and dtype.

    Examples:
        >>> import streampca as sp
        >>> model = sp.MFA(1)
        >>> model.learn_many([[0, 0], [0, 9], [1, 0], [1, 9], [1, 4]], ["a", "a", "b", "b", "b"])
        >>> model.transform_many([[0, 5], [1, 5]])[:, 0] > 0
        array([ True, False])

    References:
        Yan, Xu, Zhang, Zhang, Yang and Lin (2007). Graph embedding and extensions: a general
        framework for dimensionality reduction. IEEE TPAMI 29(1).
    """


class KernelPCA(KernelForm):
    """The principal components in a kernel's feature space.

    Its options are explained in `GraphEmbedding`: n_components, kernel, gamma, degree, coef0,
    window, standardize, max_stale and dtype.

    Examples:
        >>> import streampca as sp
        >>> model = sp.KernelPCA(1)
        >>> model.learn_many([[0, 0], [0, 1], [9, 0], [9, 1], [9, 3]])
        >>> model.transform_many([[1, 2], [8, 2]])[:, 0] > 0  # two clusters
        array([ True, False])

    References:
        Schölkopf, Smola and Müller (1998). Nonlinear component analysis as a kernel eigenvalue
        problem. Neural Computation 10(5).
    """

    graph = "pca"


@dataclass(eq=False, repr=False, kw_only=True)
class KDA(KernelForm, Supervised):
    """Kernel discriminant analysis: Fisher's discriminants in a kernel's feature space.

    Its options are explained in `GraphEmbedding`: n_components, ridge, kernel, gamma, degree,
    coef0, window, standardize, max_stale and dtype. With c classes, at most c - 1 outputs are not
    zero.

    Examples:
        >>> import streampca as sp
        >>> model = sp.KDA(1)
        >>> model.learn_many([[-3], [-2], [0], [2], [3]], ["out", "out", "in", "out", "out"])
        >>> model.transform_many([[-2.5], [0.1], [2.5]])[:, 0] > 0
        array([False,  True, False])

    References:
        Baudat and Anouar (2000). Generalized discriminant analysis using a kernel approach. Neural
        Computation 12(10).
    """

    graph = "lda"
    ridge: float | str | None = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class KernelMFA(_MarginGraph, KernelForm, Supervised):
    """Marginal Fisher analysis in a kernel's feature space.

    Its options are explained in `GraphEmbedding`: n_components, n_neighbors, n_pairs, ridge,
    kernel, gamma, degree, coef0, window, standardize, max_stale and dtype.

    Examples:
        >>> import streampca as sp
        >>> model = sp.KernelMFA(1)
        >>> model.learn_many([[-3], [-2], [0], [2], [3]], ["out", "out", "in", "out", "out"])
        >>> model.transform_many([[-2.5], [0.1], [2.5]])[:, 0] > 0
        array([False,  True, False])

    References:
        Yan, Xu, Zhang, Zhang, Yang and Lin (2007). Graph embedding and extensions: a general
        framework for dimensionality reduction. IEEE TPAMI 29(1).
    """


class CSA(TensorForm):
    """Concurrent subspace analysis: principal components of a matrix's rows and columns at once.

    Its options are explained in `GraphEmbedding`: n_components, shape, steady, window, standardize,
    max_stale and dtype.

    Examples:
        >>> import numpy as np
        >>> import streampca as sp
        >>> model = sp.CSA((3, 2))
        >>> model.learn_many(np.random.default_rng(0).normal(size=(30, 8, 6)))
        >>> [mode.shape for mode in model.mode_components_]
        [(3, 8), (2, 6)]

    References:
        Xu, Yan, Zhang, Zhang, Liu and Shum (2005). Concurrent subspaces analysis. CVPR.
    """

    graph = "pca"

    def inverse_transform_one(self, y: Any) -> Floats:
        """The sample that these outputs stand for: a matrix if the shape was learned from one."""
        return self.inverse_transform_many(as_row(y)[None])[0]

    def inverse_transform_many(self, Y: Any) -> Floats:
        """The sample that each row of outputs stands for."""
        height, width = self._ranks
        rows = self._map_blocks(self._rebuild, Batch(Y), height * width, self.dtype)
        return rows.reshape(len(rows), *self._shape) if self._shape and not self.shape else rows

    def _rebuild(self, fit: Any, outputs: Floats) -> Floats:
        matrices = fit.weights @ np.nan_to_num(outputs).reshape(-1, *self._ranks)
        rows = (matrices @ fit.column_weights.T).reshape(-1, self._n_features)
        return (rows + fit.mean) * self.scale_


@dataclass(eq=False, repr=False, kw_only=True)
class DATER(TensorForm, Supervised):
    """Discriminant analysis with tensor representation: Fisher's discriminants for matrices.

    Its options are explained in `GraphEmbedding`: n_components, ridge, shape, steady, window,
    standardize, max_stale and dtype.

    Examples:
        >>> import numpy as np
        >>> import streampca as sp
        >>> model = sp.DATER((3, 2))
        >>> model.learn_many(np.random.default_rng(0).normal(size=(30, 8, 6)), np.arange(30) % 5)
        >>> [mode.shape for mode in model.mode_components_]
        [(3, 8), (2, 6)]

    References:
        Yan, Xu, Yang, Zhang, Tang and Zhang (2005). Discriminant analysis with tensor
        representation. CVPR.
    """

    graph = "lda"
    ridge: float | str | None = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class TensorMFA(_MarginGraph, TensorForm, Supervised):
    """Marginal Fisher analysis for matrices.

    Its options are explained in `GraphEmbedding`: n_components, n_neighbors, n_pairs, ridge, shape,
    steady, window, standardize, max_stale and dtype.

    Examples:
        >>> import numpy as np
        >>> import streampca as sp
        >>> model = sp.TensorMFA((3, 2))
        >>> model.learn_many(np.random.default_rng(0).normal(size=(30, 8, 6)), np.arange(30) % 5)
        >>> [mode.shape for mode in model.mode_components_]
        [(3, 8), (2, 6)]

    References:
        Yan, Xu, Zhang, Zhang, Yang and Lin (2007). Graph embedding and extensions: a general
        framework for dimensionality reduction. IEEE TPAMI 29(1).
    """
