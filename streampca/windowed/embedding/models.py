"""The named methods. Each is a graph from `graphs` and a form from `forms`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import Batch, as_row
from streampca.core.labels import Supervised
from streampca.windowed.embedding import fits
from streampca.windowed.embedding.families import DirectForm, KernelForm, LinearForm, TensorForm


@dataclass(eq=False, repr=False)
class Isomap(DirectForm):
    """Keeps the distances along the data's surface: the shortest paths through neighbours.

    Args:
        n_components: The number of outputs.
        n_neighbors: How many nearest rows each row is linked to.
        window: How many of the latest rows are kept and fitted.
        standardize: Divide each feature by its standard deviation in the window.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        One output follows the way along a spiral.

        >>> import numpy as np
        >>> import streampca as sp
        >>> way = np.linspace(3, 9, 200)
        >>> model = sp.Isomap(1)
        >>> model.learn_many(np.column_stack([way * np.cos(way), way * np.sin(way)]))
        >>> bool(abs(np.corrcoef(model.embedding_[:, 0], way)[0, 1]) > 0.95)
        True

    References:
        Tenenbaum, de Silva and Langford (2000). A global geometric framework for nonlinear
        dimensionality reduction. Science 290(5500).
    """

    graph = "isomap"
    n_components: int = 2
    _: KW_ONLY
    n_neighbors: int = 10


@dataclass(eq=False, repr=False)
class LLE(DirectForm):
    """Locally linear embedding: keeps the weights that rebuild each row from its neighbours.

    Args:
        n_components: The number of outputs.
        n_neighbors: How many nearest rows each row is linked to.
        window: How many of the latest rows are kept and fitted.
        standardize: Divide each feature by its standard deviation in the window.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        One output follows the way along a spiral.

        >>> import numpy as np
        >>> import streampca as sp
        >>> way = np.linspace(3, 9, 200)
        >>> model = sp.LLE(1)
        >>> model.learn_many(np.column_stack([way * np.cos(way), way * np.sin(way)]))
        >>> bool(abs(np.corrcoef(model.embedding_[:, 0], way)[0, 1]) > 0.95)
        True

    References:
        Roweis and Saul (2000). Nonlinear dimensionality reduction by locally linear embedding.
        Science 290(5500).
    """

    graph = "lle"
    n_components: int = 2
    _: KW_ONLY
    n_neighbors: int = 10


@dataclass(eq=False, repr=False)
class LaplacianEigenmap(DirectForm):
    """Keeps neighbours close together.

    Args:
        n_components: The number of outputs.
        n_neighbors: How many nearest rows each row is linked to.
        window: How many of the latest rows are kept and fitted.
        standardize: Divide each feature by its standard deviation in the window.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        One output follows the way along a spiral.

        >>> import numpy as np
        >>> import streampca as sp
        >>> way = np.linspace(3, 9, 200)
        >>> model = sp.LaplacianEigenmap(1)
        >>> model.learn_many(np.column_stack([way * np.cos(way), way * np.sin(way)]))
        >>> bool(abs(np.corrcoef(model.embedding_[:, 0], way)[0, 1]) > 0.95)
        True

    References:
        Belkin and Niyogi (2003). Laplacian eigenmaps for dimensionality reduction and data
        representation. Neural Computation 15(6).
    """

    graph = "laplacian"
    n_components: int = 2
    _: KW_ONLY
    n_neighbors: int = 10


@dataclass(eq=False, repr=False)
class LPP(LinearForm):
    """Locality preserving projection: the linear map that keeps neighbours close together.

    Args:
        n_components: The number of outputs.
        n_neighbors: How many nearest rows each row is linked to.
        ridge: The share of each feature's variance that is added to the intrinsic scatter.
            "auto" is 0.1 x features / rows, and at most 0.1.
        window: How many of the latest rows are kept and fitted.
        standardize: Divide each feature by its standard deviation in the window.
        steady: Rotate each refit's outputs onto the last ones. False keeps only their signs.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        The output tells two clusters apart.

        >>> import numpy as np
        >>> import streampca as sp
        >>> side = np.arange(200) % 2
        >>> X = np.random.default_rng(0).normal(size=(200, 3)) + np.outer(side, [12, 0, 0])
        >>> model = sp.LPP(1)
        >>> model.learn_many(X)
        >>> bool(abs(np.corrcoef(model.transform_many(X)[:, 0], side)[0, 1]) > 0.95)
        True

    References:
        He and Niyogi (2003). Locality preserving projections. NIPS 16.
    """

    graph = "laplacian"
    n_components: int = 2
    _: KW_ONLY
    n_neighbors: int = 10
    ridge: float | str | None = "auto"


@dataclass(eq=False, repr=False)
class MFA(LinearForm, Supervised):
    """Marginal Fisher analysis: the linear map that widens the margins between classes.

    Args:
        n_components: The number of outputs.
        n_neighbors: How many nearest classmates each row is pulled towards.
        n_pairs: How many of its shortest pairs with other classes each class pushes apart.
            None means 10 for each of its rows, up to 400.
        ridge: The share of each feature's variance that is added to the intrinsic scatter.
            "auto" is 0.1 x features / the fewest rows that a class has at a margin; at most 0.1.
        window: How many rows are kept and fitted: the latest, but every class keeps a share.
        standardize: Divide each feature by its standard deviation in the window.
        steady: Rotate each refit's outputs onto the last ones. False keeps only their signs.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        The output runs across the border between two classes.

        >>> import numpy as np
        >>> import streampca as sp
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> y = X[:, 0] > X[:, 1]
        >>> model = sp.MFA(1)
        >>> model.learn_many(X, y)
        >>> bool(abs(np.corrcoef(model.transform_many(X)[:, 0], y)[0, 1]) > 0.7)
        True

    References:
        Yan, Xu, Zhang, Zhang, Yang and Lin (2007). Graph embedding and extensions: a general
        framework for dimensionality reduction. IEEE TPAMI 29(1).
    """

    graph = "mfa"
    n_components: int = 2
    _: KW_ONLY
    n_neighbors: int = 5
    n_pairs: int | None = None
    ridge: float | str | None = "auto"


@dataclass(eq=False, repr=False)
class KernelPCA(KernelForm):
    """The principal components in a kernel's feature space.

    Args:
        n_components: The number of outputs.
        kernel: "rbf", "poly", "linear", or a function of two blocks of rows or of two rows.
        gamma: In exp(-gamma |a - b|^2), where None means 1 / the median squared distance, and in
            (gamma a.b + coef0)^degree, where None means 1 / the number of features.
        degree: Of the polynomial kernel.
        coef0: Of the polynomial kernel.
        window: How many of the latest rows are kept and fitted.
        standardize: Divide each feature by its standard deviation in the window.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        The output tells two clusters apart.

        >>> import numpy as np
        >>> import streampca as sp
        >>> side = np.arange(200) % 2
        >>> X = np.random.default_rng(0).normal(size=(200, 3)) + np.outer(side, [12, 0, 0])
        >>> model = sp.KernelPCA(1)
        >>> model.learn_many(X)
        >>> bool(abs(np.corrcoef(model.transform_many(X)[:, 0], side)[0, 1]) > 0.95)
        True

    References:
        Schölkopf, Smola and Müller (1998). Nonlinear component analysis as a kernel eigenvalue
        problem. Neural Computation 10(5).
    """

    graph = "pca"
    n_components: int = 2


@dataclass(eq=False, repr=False)
class KDA(KernelForm, Supervised):
    """Kernel discriminant analysis: Fisher's discriminants in a kernel's feature space.

    Args:
        n_components: The number of outputs. At most one fewer than the classes are not zero.
        ridge: The share of each feature's variance that is added to the intrinsic scatter.
            "auto" is 0.1, or `LDA`'s with the linear kernel.
        kernel: "rbf", "poly", "linear", or a function of two blocks of rows or of two rows.
        gamma: In exp(-gamma |a - b|^2), where None means 1 / the median squared distance, and in
            (gamma a.b + coef0)^degree, where None means 1 / the number of features.
        degree: Of the polynomial kernel.
        coef0: Of the polynomial kernel.
        window: How many rows are kept and fitted: the latest, but every class keeps a share.
        standardize: Divide each feature by its standard deviation in the window.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        The output tells a disc from the ring around it.

        >>> import numpy as np
        >>> import streampca as sp
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> y = np.hypot(*X.T) > 1.2
        >>> model = sp.KDA(1)
        >>> model.learn_many(X, y)
        >>> bool(abs(np.corrcoef(model.transform_many(X)[:, 0], y)[0, 1]) > 0.7)
        True

    References:
        Baudat and Anouar (2000). Generalized discriminant analysis using a kernel approach. Neural
        Computation 12(10).
    """

    graph = "lda"
    n_components: int = 2
    _: KW_ONLY
    ridge: float | str | None = "auto"


@dataclass(eq=False, repr=False)
class KernelMFA(KernelForm, Supervised):
    """Marginal Fisher analysis in a kernel's feature space.

    Args:
        n_components: The number of outputs.
        n_neighbors: How many nearest classmates each row is pulled towards.
        n_pairs: How many of its shortest pairs with other classes each class pushes apart.
            None means 10 for each of its rows, up to 400.
        ridge: The share of each feature's variance that is added to the intrinsic scatter.
            "auto" is 1, or `MFA`'s with the linear kernel.
        kernel: "rbf", "poly", "linear", or a function of two blocks of rows or of two rows.
        gamma: In exp(-gamma |a - b|^2), where None means 1 / the median squared distance, and in
            (gamma a.b + coef0)^degree, where None means 1 / the number of features.
        degree: Of the polynomial kernel.
        coef0: Of the polynomial kernel.
        window: How many rows are kept and fitted: the latest, but every class keeps a share.
        standardize: Divide each feature by its standard deviation in the window.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        The output tells a disc from the ring around it.

        >>> import numpy as np
        >>> import streampca as sp
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> y = np.hypot(*X.T) > 1.2
        >>> model = sp.KernelMFA(1)
        >>> model.learn_many(X, y)
        >>> bool(abs(np.corrcoef(model.transform_many(X)[:, 0], y)[0, 1]) > 0.7)
        True

    References:
        Yan, Xu, Zhang, Zhang, Yang and Lin (2007). Graph embedding and extensions: a general
        framework for dimensionality reduction. IEEE TPAMI 29(1).
    """

    graph = "mfa"
    n_components: int = 2
    _: KW_ONLY
    n_neighbors: int = 5
    n_pairs: int | None = None
    ridge: float | str | None = "auto"


@dataclass(eq=False, repr=False)
class CSA(TensorForm):
    """Concurrent subspace analysis: principal components of a matrix's rows and columns at once.

    Args:
        n_components: (rows, columns) of the output, which comes flat. A number k means (k, 1).
        shape: (rows, columns), for samples that come flat. Without it they are one column.
        window: How many of the latest rows are kept and fitted.
        standardize: Divide each feature by its standard deviation in the window.
        steady: Rotate each refit's outputs onto the last ones. False keeps only their signs.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        >>> import numpy as np
        >>> import streampca as sp
        >>> images = np.random.default_rng(0).normal(size=(30, 8, 6))
        >>> model = sp.CSA((3, 2))
        >>> model.learn_many(images)
        >>> [mode.shape for mode in model.mode_components_]
        [(3, 8), (2, 6)]

    References:
        Xu, Yan, Zhang, Zhang, Liu and Shum (2005). Concurrent subspaces analysis. CVPR.
    """

    graph = "pca"
    n_components: int | tuple[int, int] = (2, 2)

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
        return (fits.flat(matrices @ fit.column_weights.T) + fit.mean) * self.scale_


@dataclass(eq=False, repr=False)
class DATER(TensorForm, Supervised):
    """Discriminant analysis with tensor representation: Fisher's discriminants for matrices.

    Args:
        n_components: (rows, columns) of the output, which comes flat. A number k means (k, 1).
        ridge: The share of each feature's variance that is added to the intrinsic scatter.
            "auto" is 0.1 x features / rows, and at most 0.1.
        shape: (rows, columns), for samples that come flat. Without it they are one column.
        window: How many rows are kept and fitted: the latest, but every class keeps a share.
        standardize: Divide each feature by its standard deviation in the window.
        steady: Rotate each refit's outputs onto the last ones. False keeps only their signs.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        >>> import numpy as np
        >>> import streampca as sp
        >>> images = np.random.default_rng(0).normal(size=(30, 8, 6))
        >>> model = sp.DATER((3, 2))
        >>> model.learn_many(images, np.arange(30) % 5)
        >>> [mode.shape for mode in model.mode_components_]
        [(3, 8), (2, 6)]

    References:
        Yan, Xu, Yang, Zhang, Tang and Zhang (2005). Discriminant analysis with tensor
        representation. CVPR.
    """

    graph = "lda"
    n_components: int | tuple[int, int] = (2, 2)
    _: KW_ONLY
    ridge: float | str | None = "auto"


@dataclass(eq=False, repr=False)
class TensorMFA(TensorForm, Supervised):
    """Marginal Fisher analysis for matrices.

    Args:
        n_components: (rows, columns) of the output, which comes flat. A number k means (k, 1).
        n_neighbors: How many nearest classmates each row is pulled towards.
        n_pairs: How many of its shortest pairs with other classes each class pushes apart.
            None means 10 for each of its rows, up to 400.
        ridge: The share of each feature's variance that is added to the intrinsic scatter.
            "auto" is 0.1 x features / the fewest rows that a class has at a margin; at most 0.1.
        shape: (rows, columns), for samples that come flat. Without it they are one column.
        window: How many rows are kept and fitted: the latest, but every class keeps a share.
        standardize: Divide each feature by its standard deviation in the window.
        steady: Rotate each refit's outputs onto the last ones. False keeps only their signs.
        max_stale: A read refits once more than this share of the window is new.
        dtype: "float64" or "float32", for the outputs. Fitting is always in float64.

    Examples:
        >>> import numpy as np
        >>> import streampca as sp
        >>> images = np.random.default_rng(0).normal(size=(30, 8, 6))
        >>> model = sp.TensorMFA((3, 2))
        >>> model.learn_many(images, np.arange(30) % 5)
        >>> [mode.shape for mode in model.mode_components_]
        [(3, 8), (2, 6)]

    References:
        Yan, Xu, Zhang, Zhang, Yang and Lin (2007). Graph embedding and extensions: a general
        framework for dimensionality reduction. IEEE TPAMI 29(1).
    """

    graph = "mfa"
    n_components: int | tuple[int, int] = (2, 2)
    _: KW_ONLY
    n_neighbors: int = 5
    n_pairs: int | None = None
    ridge: float | str | None = "auto"
