"""Brockett's ordered PCA: the subspace rule, and a rule that turns the axes inside the subspace."""

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.jit import kernel
from streampca.core.linalg import dot, orthonormalise
from streampca.core.record import Fields, Record
from streampca.tracking.base import FADED
from streampca.tracking.basis import DEPENDENT
from streampca.tracking.psa import PSA

_LEAST_SEPARATION = 0.1  # of two energies' sum: keeps the rate finite where they are tied
_LARGEST_TURN = 0.3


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

    def _apply_rule(self, rows: Floats, outputs: Floats) -> None:
        super()._apply_rule(rows, outputs)
        _turn_pairs(outputs, self._rotation, self._energies, self._moments.decay, self._age)

    def _principal_axes(self, scatter: Floats) -> tuple[Floats, Floats]:
        if self._imputer or self._segment.is_careful:  # the turns would lag, or be too coarse
            return super()._principal_axes(scatter)
        energies, rotation = np.empty(len(scatter)), self._rotation.copy()
        _scatter_along(scatter, rotation, energies)
        order = (-energies).argsort()
        return energies[order], rotation[order]


@kernel
def _scatter_along(scatter: Floats, rotation: Floats, energies: Floats) -> None:
    """energies = the diagonal of G S G'. G loses any unit that a spike left without a direction."""
    for j in range(len(scatter)):
        if scatter[j, j] == 0:
            rotation[:, j] = 0.0
            orthonormalise(rotation, np.empty((0, 0)), DEPENDENT)
    for a in range(len(scatter)):
        energies[a] = 0.0
        for b in range(len(scatter)):
            energies[a] += rotation[a, b] * dot(scatter[b], rotation[a])


@kernel
def _turn_pairs(
    outputs: Floats, rotation: Floats, energies: Floats, decay: float, age: int
) -> None:
    """With y = G (PSA's outputs) and s = b s + y^2, turn each pair of G's rows i < j by

    a = y_i y_j / max(s_i - s_j, 0.1 (s_i + s_j)),  within +-0.3.
    """
    k = len(rotation)
    y = np.empty(k)
    for t in range(len(outputs)):
        n = age + t + 1
        for i in range(k):
            output = 0.0
            for j in range(k):
                output += rotation[i, j] * outputs[t, j]
            y[i] = output
            energies[i] = decay * n / (n + 1) * energies[i] + output**2
        for i in range(k):
            for j in range(i + 1, k):
                both = energies[i] + energies[j]
                separation = max(energies[i] - energies[j], _LEAST_SEPARATION * both, 1e-300)
                a = min(max(y[i] * y[j] / separation, -_LARGEST_TURN), _LARGEST_TURN)
                shrink = 1 / (1 + a * a / 4)  # an exact rotation without a square root
                cosine, sine = (1 - a * a / 4) * shrink, a * shrink
                for m in range(k):
                    upper, lower = rotation[i, m], rotation[j, m]
                    rotation[i, m] = cosine * upper + sine * lower
                    rotation[j, m] = cosine * lower - sine * upper
