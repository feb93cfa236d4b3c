"""Principal subspace analysis: all units learn in parallel, at a matrix RLS rate."""

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.record import Fields, Record
from streampca.tracking.base import Rule, Tracker


class PSA(Tracker):
    """The principal subspace, with a matrix learning rate adapted by RLS, at O(dk + k²) a row.

    The rule finds the subspace only. A read orders the axes in it,
    by diagonalising the outputs' k x k scatter.

    Args:
        n_components: The dimension of the subspace.
        half_life: The number of rows after which a row's weight has halved. None never forgets.
        center: Subtract the running mean.
        standardize: Divide each feature by its running standard deviation.
        whiten: True scales the outputs to unit variance; "zca" also turns them back into the
            input's axes.
        steady: Rotate the outputs of each solution onto those of the last, for a learner that
            follows. `components_` stays ordered.
        max_stale: The share of the remembered rows that may arrive before a read solves again.
        dtype: Of the weights and outputs: "float64" or "float32".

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

    _factor: Floats

    def _n_spare_units(self) -> int:
        # The last axis settles slowly if the next has nearly its variance and is left out.
        return max(1, self.n_components // 4)

    def _record(self) -> Record:
        return super()._record() | {"output_cholesky": self._factor}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._factor = saved.floats("output_cholesky", (len(self._weights),) * 2)

    def _resize_rates(self, n_units: int) -> None:
        self._factor = padded(getattr(self, "_factor", np.zeros((0, 0))), (n_units,) * 2)

    def _scale_energies(self, factors: Floats) -> None:
        self._factor *= np.where(np.abs(self._factor) > 1e-145, np.sqrt(factors), 0.0)

    def _rule(self) -> Rule:
        return Rule(factor=self._factor)
