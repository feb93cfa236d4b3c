"""Rotations of factor loadings towards simple structure.

Each returns a matrix T with unit columns. The loadings A become A T'^-1, the scores f become T'f,
and the factors' correlation is T'T.
"""

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.jit import kernel

_ROTATIONS = ("varimax", "quartimax", "equamax", "orthomax", "oblimin", None)
_LARGEST_OBLIMIN_GAMMA = 0.8
NO_COMMUNALITY = 1e-12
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
    loadings: Floats, rotation: str | None, gamma: float | None
) -> tuple[Floats, list[str]]:
    """T for a rotation by name, with Kaiser normalisation; and any warnings about it."""
    k = loadings.shape[1]
    if rotation is None or k < 2:
        return np.eye(k), []
    loadings = kaiser_normalised(loadings)
    if rotation != "oblimin":
        return orthomax(loadings, orthomax_gamma(rotation, gamma, k)), []
    if (turn := oblimin(loadings, gamma or 0.0)) is not None:
        return turn, []
    problem = f"Collapsed rotation: gamma={gamma} merges two factors, so 0 is used while it does"
    return rotation_matrix(loadings, rotation, 0.0)[0], [problem]


def orthomax_gamma(rotation: str, gamma: float | None, k: int) -> float:
    if gamma is not None:
        return gamma
    return 0.0 if rotation == "quartimax" else k / 2 if rotation == "equamax" else 1.0


def kaiser_normalised(loadings: Floats) -> Floats:
    """Rows of unit length, so that every variable has an equal say. Empty rows stay empty."""
    communalities = np.square(loadings).sum(axis=1, keepdims=True)
    return loadings / np.sqrt(np.where(communalities > NO_COMMUNALITY, communalities, np.inf))


def orthomax(loadings: Floats, gamma: float) -> Floats:
    """The orthogonal T for which B = A T maximises sum B^4 - gamma/d sum_j (sum_i B_ij^2)^2."""
    turn = np.eye(loadings.shape[1])
    sweep_pairs(np.array(loadings.T, order="C"), turn, gamma, _TOLERANCE)
    return turn.T


def oblimin(loadings: Floats, gamma: float) -> Floats | None:
    """The T that minimises the oblimin criterion, or None if it makes factors collapse.

    This is gradient projection with Barzilai-Borwein steps. It starts from varimax, since the
    unrotated loadings can be a saddle.
    """
    turn = orthomax(loadings, 1.0)
    value, gradient = _oblimin_criterion(loadings, turn, gamma)
    recent, length = [value], 1.0 / len(loadings)
    for _ in range(_MOST_STEPS):
        slope = np.vdot(gradient, gradient)
        if slope < (_TOLERANCE * len(loadings)) ** 2:
            break
        # These steps work best when the criterion may rise for a while.
        ceiling = max(recent[-10:]) + 1e-14 * len(loadings)
        length = min(length, 0.3 / np.sqrt(slope))
        while True:
            trial = turn - length * gradient
            trial /= np.linalg.norm(trial, axis=0)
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
    """The criterion, and its gradient among matrices with unit columns. With * elementwise:

    B = A T'^-1;  Z = (I - gamma/d 11') (B*B) (11' - I);  f = sum(B*B*Z) / 4
    """
    inverse = np.linalg.inv(turn)
    pattern = loadings @ inverse.T
    squares = pattern * pattern
    others = squares.sum(axis=1, keepdims=True) - squares
    if gamma:
        others -= gamma * others.mean(axis=0)
    gradient = -(pattern.T @ (pattern * others) @ inverse).T
    return float(np.vdot(squares, others)) / 4, gradient - turn * (turn * gradient).sum(axis=0)


@kernel
def sweep_pairs(factors: Floats, turn: Floats, gamma: float, tolerance: float) -> None:
    """Turn each pair of rows p, q by its best angle until none moves; `turn` gets the same turns.

    With u = p^2 - q^2, v = 2pq and g = gamma / d:

        4 angle = atan2(2 (u.v - g sum(u) sum(v)),  u.u - v.v - g (sum(u)^2 - sum(v)^2))

    The usual iteration by SVD does not converge for equamax, and stalls on symmetric loadings.
    """
    k, d = factors.shape
    for _ in range(_MOST_STEPS):
        largest = 0.0
        for p in range(k):
            for q in range(p):
                sum_u = sum_v = uu = vv = uv = 0.0
                for i in range(d):
                    u = factors[p, i] ** 2 - factors[q, i] ** 2
                    v = 2 * factors[p, i] * factors[q, i]
                    sum_u += u
                    sum_v += v
                    uu += u * u
                    vv += v * v
                    uv += u * v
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
        if largest < tolerance:
            return
