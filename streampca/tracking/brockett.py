"""Brockett's ordered PCA: the subspace rule, and a rule that turns the axes inside the subspace."""

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.record import Fields, Record
from streampca.tracking.psa import PSA


class Brockett(PSA):
    """Ordered principal components learned in parallel, with matrix RLS rates, at O(dk + k³) a row.

    Brockett's rule has a part that moves the subspace, which is `PSA`'s step, and a part that
    turns each pair of axes inside it until the earlier has the larger variance. An eigensolver
    is used only with missing cells, late features, or variances that are very far apart.

    It takes the options of `CRLS`: `n_components`, `half_life`, `center`, `standardize`, `whiten`,
    `steady`, `max_stale` and `dtype`.

    Examples:
        >>> import numpy as np
        >>> from streampca import Brockett
        >>> X = np.random.default_rng(0).normal(size=(5000, 4)) * [1, 5, 0.1, 3]
        >>> model = Brockett(2)
        >>> model.learn_many(X)
        >>> np.abs(model.components_).argmax(axis=1)
        array([1, 3])
        >>> np.sqrt(model.explained_variance_).round()
        array([5., 3.])

    References:
        R. W. Brockett (1991). Dynamical systems that sort lists, diagonalize matrices, and solve
        linear programming problems. Linear Algebra and its Applications 146, 79-91.

        W. Kasprzak and A. Cichocki (1996). Recurrent least square learning for quasi-parallel
        principal component analysis. European Symposium on Artificial Neural Networks, 223-228.
    """

    _turns: Floats = np.zeros((0, 0))

    def _record(self) -> Record:
        return super()._record() | {"rotation": self._turns}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._turns = saved.floats("rotation", self._turns.shape, -2, 2)

    def _resize(self, k: int) -> None:
        super()._resize(k)
        self._turns = padded(self._turns, (k, k)) + np.diag(np.arange(k) >= len(self._turns))

    def _end_segment(self) -> None:
        super()._end_segment()
        # Left in front, a fading axis would have to be turned past each of the others in turn.
        order = (-self._state.energies).argsort(kind="stable")
        self._state.energies[:], turns = self._state.energies[order], self._turns[order]
        # One Newton step towards orthogonality undoes the rounding of any number of turns.
        self._turns[:] = 1.5 * turns - turns.dot(turns.T).dot(turns) / 2
