"""Principal subspace analysis: all units learn in parallel, at a matrix RLS rate."""

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.jit import kernel, lanes_of, load, spread, store, total
from streampca.core.record import Fields, Record
from streampca.tracking.base import NEGLIGIBLE_UNIT, Tracker

# A projection's rounding error, times the row, must stay well below the residual's square.
_CLEAN_RESIDUAL, _MOST_PROJECTIONS = 1e-12, 4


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

    def _apply_rule(self, rows: Floats, outputs: Floats) -> None:
        decay, rounding = self._moments.decay, self._rounding()
        follow_subspace(rows, self._weights, self._factor, decay, self._age, rounding, outputs)


@kernel
def follow_subspace(
    rows: Floats,
    weights: Floats,
    factor: Floats,
    decay: float,
    age: int,
    rounding: float,
    outputs: Floats,
) -> None:
    """For row number n, with b = decay n / (n + 1):

        y = W x;   e = x - W'y;   R = b R + y y';   g = R^-1 y
        c = 1 / sqrt(1 + |g|^2 |e|^2);   W += g (c e + (c - 1) W'g / |g|^2)'

    The last step is W += g e' made orthonormal again. It turns the subspace by less than a right
    angle however large the rate, so nothing can diverge. A unit with negligible R_jj is
    initialised instead: w_j = e / |e|. Vectors are divided by |x|, to stay in float32's range.
    The output is y + c g |e|^2 / 2, halfway through the step; y alone understates variances.
    """
    (k, width), d = weights.shape, rows.shape[1]
    lanes = lanes_of(weights)
    residual = np.zeros((1, width), weights.dtype)
    y, g = np.zeros(k), np.zeros(k)
    zero = spread(0.0, weights)
    for t in range(len(rows)):
        energy = 0.0
        for i in range(d):
            energy += rows[t, i] ** 2
        length = np.sqrt(energy)
        shrink = 1 / length if length > 0 else 0.0
        for i in range(d):
            residual[0, i] = rows[t, i] * shrink
        y[:] = 0.0
        for _ in range(_MOST_PROJECTIONS):
            removed = 0.0
            for j in range(k):
                product = zero
                for i in range(0, width, lanes):
                    product += load(weights, j, i) * load(residual, 0, i)
                g[j] = total(product)
                y[j] += g[j]
                removed += g[j] ** 2
            square = zero
            for i in range(0, width, lanes):
                e = load(residual, 0, i)
                for j in range(k):
                    e = e - spread(g[j], weights) * load(weights, j, i)
                store(residual, 0, i, e)
                square += e * e
            remaining = np.float64(total(square))
            if remaining <= rounding or remaining >= _CLEAN_RESIDUAL * np.sqrt(removed):
                break

        has_residual = bool(remaining > rounding)
        for j in range(k):
            y[j] *= length
            if has_residual and _clear_if_negligible(
                factor, j, y[j], NEGLIGIBLE_UNIT * remaining * energy
            ):
                for i in range(d):
                    weights[j, i] = residual[0, i] / np.sqrt(remaining)
                y[j], has_residual = length * np.sqrt(remaining), False
            outputs[t, j] = y[j]
        n = age + t + 1
        _update_gain(factor, np.sqrt(decay * n / (n + 1)), y, np.sqrt(rounding) * length, g)

        gain = 0.0
        for j in range(k):
            g[j] *= length
            gain += g[j] ** 2
        if not (has_residual and 0 < gain < 1e120):
            continue
        c = 1 / np.sqrt(1 + gain * remaining)
        norm = np.sqrt(gain)
        for j in range(k):
            outputs[t, j] += c * g[j] * remaining * length / 2
            g[j] /= norm
        for i in range(0, width, lanes):
            inside = zero
            for j in range(k):
                inside += spread(g[j], weights) * load(weights, j, i)
            step = (
                spread(c * norm, weights) * load(residual, 0, i) + spread(c - 1, weights) * inside
            )
            for j in range(k):
                store(weights, j, i, load(weights, j, i) + spread(g[j], weights) * step)


@kernel
def _clear_if_negligible(factor: Floats, j: int, output: float, least: float) -> bool:
    """Clear unit j from R = U'U if R_jj + output^2 is below `least`."""
    energy = output**2 + factor[j, j] ** 2
    if energy >= least:
        return False
    for i in range(j):
        energy += factor[i, j] ** 2
    if energy >= least:
        return False
    for i in range(j + 1):
        factor[i, j] = 0.0
    return True


@kernel
def _update_gain(factor: Floats, fade: float, y: Floats, least: float, g: Floats) -> None:
    """R = fade^2 R + y y' and g = R^-1 y, with R = U'U and U = `factor`, by Givens rotations.

    The factor stays accurate where R's inverse would lose its sign. Its diagonal is held above
    `least`, against wind-up in directions where the stream has stopped moving. `y` is used up.
    """
    k = len(y)
    cosines = 1.0
    for j in range(k):
        old = max(fade * factor[j, j], least, 1e-150)
        factor[j, j] = np.sqrt(old**2 + y[j] ** 2)
        cosine, sine = old / factor[j, j], y[j] / factor[j, j]
        g[j] = sine * cosines  # U'^-1 y falls out of the rotations
        cosines *= cosine
        for i in range(np.uint64(j + 1), np.uint64(k)):
            old = fade * factor[j, i]
            factor[j, i] = cosine * old + sine * y[i]
            y[i] = cosine * y[i] - sine * old
    for j in range(k - 1, -1, -1):
        known = 0.0
        for i in range(np.uint64(j + 1), np.uint64(k)):
            known += factor[j, i] * g[i]
        g[j] = (g[j] - known) / factor[j, j]
