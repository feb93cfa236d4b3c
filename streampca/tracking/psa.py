"""Principal subspace analysis: all units learn in parallel, at a matrix RLS rate."""

from streampca.tracking.base import Tracker


class PSA(Tracker):
    """The principal subspace, with a matrix learning rate adapted by RLS, at O(dk + k²) a row.

    The rule finds the subspace only. A read orders the axes in it,
    by diagonalising the outputs' k x k scatter.

    It takes the options of `CRLS`: `n_components`, `half_life`, `center`, `standardize`, `whiten`,
    `steady`, `max_stale` and `dtype`.

    Examples:
        >>> import numpy as np
        >>> from streampca import PSA
        >>> X = np.random.default_rng(0).normal(size=(5000, 4)) * [1, 5, 0.1, 3]
        >>> model = PSA(2)
        >>> model.learn_many(X)
        >>> np.abs(model.components_).argmax(axis=1)
        array([1, 3])
        >>> np.sqrt(model.explained_variance_).round()
        array([5., 3.])

    References:
        W. Kasprzak and A. Cichocki (1996). Recurrent least square learning for quasi-parallel
        principal component analysis. European Symposium on Artificial Neural Networks, 223-228.
    """
