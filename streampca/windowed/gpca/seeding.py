"""From vanishing polynomials to a first segmentation of the rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from streampca.core.jit import kernel
from streampca.core.solvers import randomized_svd
from streampca.windowed.gpca.polynomials import NOT_ZERO, Embedding

# Rows that propose a subspace: enough for one with a tenth of its fair share to have a few.
_ANCHORS_PER_SUBSPACE, _MOST_ANCHORS = 30, 300
# Near the origin all linear subspaces meet and every gradient vanishes, so an anchor needs this
# share of the median squared length.
_LEAST_ENERGY = 0.3
# The noise variance by which proposals are judged allows for their own error, and for a blurred fit
# still tells them apart.
_LEAST_NOISE, _MOST_NOISE = 1e-6, 0.25
# A row counts for a proposal unless its log density is this far below the whole cloud's.
_LOG_MARGIN = 3.0
# Well-separated groups settle in two or three rounds of k-means, and EM does the rest.
_K_MEANS_ROUNDS = 8
# The eigenvalues of an affinity matrix fall slowly, so its subspace iteration needs many of both.
_SPARE_AXES, _ITERATIONS = 12, 8


class Seed(NamedTuple):
    """A group for each row (-1 for none) and a dimension for each group."""

    groups: np.ndarray
    dimensions: np.ndarray


def algebraic_seed(rows: np.ndarray, count: int, dimensions: Sequence[int], affine: bool) -> Seed:
    """Split the rows into `count` subspaces, each with one of the given dimensions."""
    rows = rows / (math.sqrt(np.mean(rows**2)) or 1.0)
    embedding = Embedding(rows, count, affine)
    energy = np.einsum("rd,rd->r", rows, rows)
    anchors = np.flatnonzero(energy >= (0.0 if affine else _LEAST_ENERGY * np.median(energy)))
    anchors = anchors[spread(len(anchors), min(_ANCHORS_PER_SUBSPACE * count, _MOST_ANCHORS))]
    polynomials = embedding.vanishing_polynomials()
    axes = np.ascontiguousarray(embedding.local_axes(polynomials, anchors))
    origins = rows[anchors] if affine else np.zeros((len(anchors), rows.shape[1]))
    noise = min(max(2 * polynomials.errors[0], _LEAST_NOISE), _MOST_NOISE)
    gains = np.empty((len(anchors) * len(dimensions), len(rows)), np.float32)
    columns = np.ascontiguousarray(rows.T)
    _score_proposals(columns, origins, axes, np.array(dimensions), noise, gains)
    chosen = _choose_proposals(gains, count)
    groups = np.where(gains[chosen].max(axis=0) > 0, gains[chosen].argmax(axis=0), -1)
    return Seed(groups, np.array(dimensions)[chosen % len(dimensions)])


def spectral_groups(white: np.ndarray, count: int, affine: bool) -> np.ndarray:
    """Group whitened rows by the normalised cut of their Veronese kernel, cos^4.

    Whitening sets independent subspaces at right angles, so this needs no monomials at all.
    """
    points = unit_rows(white, affine)
    affinity = np.square(np.square(points @ points.T))
    scales = (affinity.sum(axis=1) + NOT_ZERO) ** -0.5
    normalised = scales[:, None] * affinity * scales
    places = randomized_svd(normalised, count + _SPARE_AXES, _ITERATIONS)[1][:count].T
    places = unit_rows(places)
    centres = places[scipy.linalg.qr(places.T, mode="r", pivoting=True)[1][:count]]
    for _ in range(_K_MEANS_ROUNDS):  # k-means on the sphere
        groups = (places @ centres.T).argmax(axis=1)
        centres = unit_rows((groups == np.arange(count)[:, None]) @ places)
    return groups


def unit_rows(rows: np.ndarray, affine: bool = False) -> np.ndarray:
    """Scale rows to length 1, after appending a coordinate of 1 if `affine`. Zeros stay zero."""
    points = np.column_stack([rows, np.ones(len(rows))]) if affine else rows
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + NOT_ZERO)


def spread(length: int, most: int) -> np.ndarray:
    """Pick up to `most` sorted indices, evenly but in step with no period of the stream."""
    if length <= most:
        return np.arange(length)
    golden = (math.sqrt(5) - 1) / 2
    return ((np.arange(most) + np.arange(most) * golden % 1) * length / most).astype(int)


@kernel
def _score_proposals(
    columns: np.ndarray,
    origins: np.ndarray,
    axes: np.ndarray,
    dimensions: np.ndarray,
    noise: float,
    gains: np.ndarray,
) -> None:
    """Score each row under the first k axes of each anchor, for each k in ascending `dimensions`.

    gain = max(0, log N(x; D/k inside, noise outside) - log N(x; I) + 3), for rows of unit mean
    square in D coordinates. The floor keeps a proposal from paying for other subspaces' rows.
    """
    width, count = columns.shape
    background, total = np.zeros(count), np.empty(count)
    inside, coordinate = np.empty(count), np.empty(count)
    for i in range(width):
        for row in range(count):
            background[row] += columns[i, row] ** 2
    for anchor in range(len(axes)):
        total[:] = 0.0
        inside[:] = 0.0
        for i in range(width):
            origin = origins[anchor, i]
            for row in range(count):
                total[row] += (columns[i, row] - origin) ** 2
        done = 0
        for choice in range(len(dimensions)):
            k = dimensions[choice]
            for axis in range(done, k):
                coordinate[:] = 0.0
                for i in range(width):
                    weight, origin = axes[anchor, axis, i], origins[anchor, i]
                    for row in range(count):
                        coordinate[row] += weight * (columns[i, row] - origin)
                for row in range(count):
                    inside[row] += coordinate[row] ** 2
            done = k
            variance = width / max(k, 1)
            constant = 2 * _LOG_MARGIN - k * math.log(variance) - (width - k) * math.log(noise)
            per_inside, per_total = 1.0 / variance - 1.0 / noise, 1.0 / noise
            target = gains[anchor * len(dimensions) + choice]
            for row in range(count):
                misfit = per_inside * inside[row] + per_total * total[row]
                target[row] = max(0.5 * (constant + background[row] - misfit), 0.0)


@kernel
def _choose_proposals(gains: np.ndarray, count: int) -> np.ndarray:
    """Maximise sum_rows max_chosen gains greedily, then choose each again given the others."""
    chosen = np.full(count, -1)
    covered = np.empty(gains.shape[1], np.float32)
    for step in range(2 * count):
        place = step % count
        covered[:] = 0.0
        for other in range(count):
            if other != place and chosen[other] >= 0:
                for row in range(len(covered)):
                    covered[row] = max(covered[row], gains[chosen[other], row])
        best = np.float32(-1.0)
        for proposal in range(len(gains)):
            total = np.float32(0.0)
            for row in range(len(covered)):
                total += max(covered[row], gains[proposal, row])
            if total > best:
                best, chosen[place] = total, proposal
    return chosen
