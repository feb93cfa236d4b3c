"""Rotations of factor loadings towards simple structure.

Each finds a matrix T with unit rows. The loadings A (k, d) become T'^-1 A, the scores f become T f,
and the factors' correlation is T T'.
"""

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.jit import LazyRowKernel, kernel
from streampca.core.linalg import dot, steady_sign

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
    if rotation is None or (k := len(loadings)) < 2:
        return np.eye(len(loadings)), []
    usual = {"quartimax": 0.0, "equamax": k / 2}.get(rotation, 1.0)
    weight = usual if gamma is None or rotation == "oblimin" else gamma
    orthomax.call(loadings, weight, max(angle, _TOLERANCE), turn := np.empty((k, k)))
    if rotation != "oblimin":
        return turn, []
    # It starts from varimax, since the unrotated loadings can be a saddle.
    if (oblique := oblimin(kaiser_normalised(loadings), gamma or 0.0, turn)) is not None:
        return oblique, []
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


def oblimin(loadings: Floats, gamma: float, turn: Floats) -> Floats | None:
    """The T that minimises the oblimin criterion, or None if it makes factors collapse.

    This is gradient projection from `turn`, with Barzilai-Borwein steps.
    """
    (value, gradient), d = _oblimin_criterion(loadings, turn, gamma), loadings.shape[1]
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


@LazyRowKernel
@kernel
def orthomax(loadings: Floats, gamma: float, least_angle: float, turn: Floats) -> None:
    """Put in `turn` the orthogonal T that maximises sum B^4 - gamma/d sum_j (sum_i B_ji^2)^2.

    B is T times the normalised loadings. Each pair of its rows p, q is turned by its best angle,
    until none moves by `least_angle`. With u = p^2 - q^2, v = 2pq and g = gamma / d:

        4 angle = atan2(2 (u.v - g sum(u) sum(v)),  u.u - v.v - g (sum(u)^2 - sum(v)^2))

    The usual iteration by SVD does not converge for equamax, and stalls on symmetric loadings.
    """
    factors = kaiser_normalised(loadings)
    k, d = factors.shape
    turn.fill(0.0)
    np.fill_diagonal(turn, 1.0)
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
        if largest < least_angle:
            return


@kernel
def places_of(pattern: Floats, turned: Floats, previous: Floats, keeps_order: bool) -> Floats:
    """What gives the `pattern` T'^-1 A the order and signs of `previous`. `turned` is T A.

    If `keeps_order`, the most alike old and new factors are paired first. Otherwise, and among
    those that match nothing, the one that explains most takes the first free place.
    """
    k, m = len(previous), len(pattern)
    likeness, places = np.empty((k, m)), np.zeros((k, m))
    for place in range(k):
        for j in range(m):
            overlap = abs(dot(previous[place], pattern[j])) if keeps_order else 0.0
            likeness[place, j] = overlap + 1e-12 * (k - place) * dot(pattern[j], turned[j])
    for _ in range(m):
        place, j = divmod(int(likeness.argmax()), m)
        places[place, j] = steady_sign(pattern[j], previous[place])
        likeness[place], likeness[:, j] = -np.inf, -np.inf
    return places
