"""Rotations of factor loadings towards simple structure.

Each finds a matrix T with unit rows. The loadings A (k, d) become T'^-1 A, the scores f become T f,
and the factors' correlation is T T'.
"""

import numpy as np

from streampca.core import options
from streampca.core.alignment import steady_sign
from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import dot

_ROTATIONS = ("varimax", "quartimax", "equamax", "orthomax", "oblimin", None)
_LARGEST_OBLIMIN_GAMMA = 0.8
_NO_COMMUNALITY = 1e-12
_TOLERANCE = 1e-11
_MOST_STEPS = 2000
_COLLAPSED = 1e-3  # a singular value of T this small makes two factors one


def checked_gamma(rotation: str | None, gamma: float | None) -> float | None:
    """Check the two options together."""
    options.choice("rotation", rotation, _ROTATIONS)
    if gamma is None:
        return None
    if rotation not in ("orthomax", "oblimin"):
        raise ValueError(f'gamma goes with rotation="orthomax" or "oblimin", not {rotation!r}')
    gamma = options.number("gamma", gamma)
    if rotation == "oblimin" and gamma > _LARGEST_OBLIMIN_GAMMA:
        raise ValueError(f"gamma must be at most {_LARGEST_OBLIMIN_GAMMA} for oblimin, not {gamma}")
    return gamma


def rotation_matrix(
    loadings: Floats, rotation: str | None, gamma: float | None, angle: float
) -> tuple[Floats, list[str]]:
    """T for a rotation by name, with Kaiser normalisation; and any warnings about it."""
    if rotation is None or len(loadings) < 2:
        return np.eye(len(loadings)), []
    loadings = kaiser_normalised(loadings)
    if rotation != "oblimin":
        usual = (
            0.0 if rotation == "quartimax" else len(loadings) / 2 if rotation == "equamax" else 1.0
        )
        return orthomax(loadings, usual if gamma is None else gamma, angle), []
    if (turn := oblimin(loadings, gamma or 0.0)) is not None:
        return turn, []
    problem = f"Collapsed rotation: gamma={gamma} merges two factors, so 0 is used while it does"
    return rotation_matrix(loadings, rotation, 0.0, angle)[0], [problem]


@kernel
def kaiser_normalised(loadings: Floats) -> Floats:
    """Columns of unit length, so that every variable has an equal say. Empty ones are left out."""
    result, n_kept = np.empty(loadings.shape), 0
    for i in range(loadings.shape[1]):
        shrink = 1 / np.sqrt(dot(loadings[:, i], loadings[:, i]))
        for j in range(len(loadings)):
            result[j, n_kept] = loadings[j, i] * shrink
        n_kept += shrink < _NO_COMMUNALITY**-0.5
    return result[:, :n_kept].copy()


def oblimin(loadings: Floats, gamma: float) -> Floats | None:
    """The T that minimises the oblimin criterion, or None if it makes factors collapse.

    This is gradient projection with Barzilai-Borwein steps. It starts from varimax, since the
    unrotated loadings can be a saddle.
    """
    turn, d = orthomax(loadings, 1.0, 0.0), loadings.shape[1]
    value, gradient = _oblimin_criterion(loadings, turn, gamma)
    recent, length = [value], 1.0 / d
    for _ in range(_MOST_STEPS):
        slope = np.vdot(gradient, gradient)
        if slope < (_TOLERANCE * d) ** 2:
            break
        # These steps work best when the criterion may rise for a while.
        ceiling = max(recent[-10:]) + 1e-14 * d
        length = min(length, 0.3 / np.sqrt(slope))
        while True:
            trial = turn - length * gradient
            trial /= np.linalg.norm(trial, axis=1, keepdims=True)
            value, new_gradient = _oblimin_criterion(loadings, trial, gamma)
            if value <= ceiling - 1e-4 * length * slope or length * length * slope < 1e-30:
                break
            length /= 4
        if gamma > 0 and np.linalg.norm(trial, -2) < _COLLAPSED:
            return None
        moved = trial - turn
        curvature = np.vdot(moved, new_gradient - gradient)
        length = float(np.vdot(moved, moved) / curvature) if curvature > 0 else 4 * length
        turn, gradient = trial, new_gradient
        recent.append(value)
    return turn


def _oblimin_criterion(loadings: Floats, turn: Floats, gamma: float) -> tuple[float, Floats]:
    """The criterion, and its gradient among matrices with unit rows. With * elementwise:

    B = T'^-1 A;  Z = (11' - I) (B*B) (I - gamma/d 11');  f = sum(B*B*Z) / 4
    """
    inverse = np.linalg.inv(turn)
    pattern = inverse.T @ loadings
    squares = pattern * pattern
    others = squares.sum(axis=0) - squares
    if gamma:
        others -= gamma * others.mean(axis=1, keepdims=True)
    gradient = -pattern @ (pattern * others).T @ inverse.T
    return np.vdot(squares, others) / 4, gradient - turn * np.vecdot(turn, gradient)[:, None]


@kernel
def orthomax(loadings: Floats, gamma: float, least_angle: float) -> Floats:
    """The orthogonal T for which B = T A maximises sum B^4 - gamma/d sum_j (sum_i B_ji^2)^2.

    Each pair of rows p, q is turned by its best angle, until none moves by `least_angle`. With
    u = p^2 - q^2, v = 2pq and g = gamma / d:

        4 angle = atan2(2 (u.v - g sum(u) sum(v)),  u.u - v.v - g (sum(u)^2 - sum(v)^2))

    The usual iteration by SVD does not converge for equamax, and stalls on symmetric loadings.
    """
    (k, d), factors, turn = loadings.shape, loadings.copy(), np.eye(len(loadings))
    for _ in range(_MOST_STEPS):
        largest = 0.0
        for p in range(k):
            for q in range(p):
                sum_u = sum_v = uu = vv = uv = 0.0
                for i in range(d):
                    u = factors[p, i] ** 2 - factors[q, i] ** 2
                    v = 2 * factors[p, i] * factors[q, i]
                    sum_u, sum_v = sum_u + u, sum_v + v
                    uu, vv, uv = uu + u * u, vv + v * v, uv + u * v
                rise = 2 * (uv - gamma * sum_u * sum_v / d)
                run = uu - vv - gamma * (sum_u**2 - sum_v**2) / d
                if abs(rise) + abs(run) <= _TOLERANCE * (uu + vv):  # every angle is as good
                    continue
                angle = np.arctan2(rise, run) / 4
                largest = max(largest, abs(angle))
                cosine, sine = np.cos(angle), np.sin(angle)
                for rows in (factors, turn):
                    for i in range(rows.shape[1]):
                        first, second = rows[p, i], rows[q, i]
                        rows[p, i] = cosine * first + sine * second
                        rows[q, i] = cosine * second - sine * first
        if largest < max(least_angle, _TOLERANCE):
            break
    return turn


@kernel
def arranged(
    turn: Floats, inverse: Floats, loadings: Floats, previous: Floats, keeps_order: bool
) -> tuple[Floats, Floats]:
    """T and the loadings T'^-1 A, with the rows and signs of the `previous` loadings.

    If `keeps_order`, the most alike old and new factors are paired first. Otherwise, and among
    those that match nothing, the one that explains most takes the first free place.
    """
    k, m, pattern = len(previous), len(turn), inverse @ loadings
    structure, likeness, chosen = turn @ loadings, np.empty((k, m)), np.zeros((k, m))
    for place in range(k):
        for j in range(m):
            overlap = abs(dot(previous[place], pattern[j])) if keeps_order else 0.0
            likeness[place, j] = overlap + 1e-12 * (k - place) * dot(pattern[j], structure[j])
    for _ in range(m):
        place, j = divmod(int(likeness.argmax()), m)
        chosen[place, j] = steady_sign(pattern[j], previous[place])
        likeness[place], likeness[:, j] = -np.inf, -np.inf
    return chosen @ turn, chosen @ pattern
