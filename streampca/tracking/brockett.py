"""Brockett's ordered PCA: the subspace rule, and a rule that turns the axes inside the subspace."""

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.record import Fields, Record
from streampca.tracking.base import FADED, Rule
from streampca.tracking.psa import PSA


class Brockett(PSA):
    """Ordered principal components learned in parallel, with matrix RLS rates, at O(dk + k³) a row.

    Brockett's rule has a part that moves the subspace, which is `PSA`'s step, and a part that
    turns each pair of axes inside it until the earlier has the larger variance. An eigensolver
    is used only with missing cells, late features, or variances that are very far apart.

    Args:
        n_components: How many components to learn.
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

    _rotation: Floats
    _energies: Floats

    def _record(self) -> Record:
        return super()._record() | {"rotation": self._rotation, "unit_energies": self._energies}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        k = len(self._weights)
        self._rotation = saved.floats("rotation", (k, k), -2, 2)
        self._energies = saved.floats("unit_energies", (k,), 0)

    def _resize_rates(self, n_units: int) -> None:
        super()._resize_rates(n_units)
        old = getattr(self, "_rotation", np.zeros((0, 0)))
        # The ordered axes are rotation @ weights: turning k numbers is cheaper than turning d.
        self._rotation = np.eye(n_units)
        self._rotation[: len(old), : len(old)] = old
        self._energies = padded(getattr(self, "_energies", np.zeros(0)), (n_units,))

    def _scale_energies(self, factors: Floats) -> None:
        super()._scale_energies(factors)
        self._energies *= np.where(self._energies > FADED, self._rotation**2 @ factors, 0.0)
        # One Newton step towards orthogonality undoes the rounding of any number of turns.
        self._rotation = (
            1.5 * self._rotation - self._rotation @ self._rotation.T @ self._rotation / 2
        )

    def _end_segment(self) -> None:
        super()._end_segment()
        # Left in front, a fading axis would have to be turned past each of the others in turn.
        order = (-self._energies).argsort(kind="stable")
        self._rotation, self._energies = self._rotation[order], self._energies[order]

    def _rule(self) -> Rule:
        return Rule(factor=self._factor, turns=self._rotation, turn_energies=self._energies)

    def _turns(self) -> Floats | None:
        # With missing cells the turns would lag, and in a careful segment they are too coarse.
        return None if self._imputer or self._segment.is_careful else self._rotation
