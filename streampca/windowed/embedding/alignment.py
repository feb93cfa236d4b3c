"""Turn a refit so that the rows it shares with the last one stay where they were."""

from dataclasses import replace

import numpy as np

from streampca.core.alignment import nearest_orthogonal, steady_signs
from streampca.core.arrays import Floats, padded
from streampca.windowed.embedding.class_window import places_in
from streampca.windowed.embedding.fits import Fit, Shape, TensorFit

_TIED = 0.2  # eigenvalues this close, relatively, are within a window's sampling error
_MOST_DRIFT = 0.1  # of an output's size, at each refit
_ANCHORS = 200  # rows enough to fix a rotation
_NOTHING: Floats = np.zeros((0, 0))


def align(fit: Fit, previous: Fit | None, rows: Floats, ranks: Shape, steady: bool) -> None:
    """Align `fit`, of the window `rows`, and give it its full number of outputs.

    Unless it is to be `steady`, only the outputs' signs are matched.
    """
    anchors = rows[:_ANCHORS]
    if isinstance(fit, TensorFit):  # each mode is turned by itself
        anchors, old_modes = anchors * fit.gain, (_NOTHING, _NOTHING)
        if isinstance(previous, TensorFit):
            weights = padded(previous.weights, (len(fit.weights), ranks[0]))  # rows may be wider
            old_modes = replace(previous, weights=weights, mean=fit.mean).mode_outputs(anchors)
        new_modes, values = fit.mode_outputs(anchors), (fit.eigenvalues, fit.column_eigenvalues)
        fit.turn_modes(*map(_rotation, new_modes, old_modes, values, ranks, (steady, steady)))
        return
    old = _NOTHING
    if previous:
        old = previous.embedding[places_in(fit.numbers, previous.numbers)]
        if len(old) < min(_ANCHORS, len(previous.embedding) / 2):  # too few are shared
            old = np.nan_to_num(previous.place(anchors[:, : len(previous.gain)] * previous.gain))
    turn = _rotation(fit.embedding, old, fit.eigenvalues, ranks[0], steady)
    fit.embedding, fit.weights = fit.embedding @ turn, fit.weights @ turn


def _rotation(new: Floats, old: Floats, eigenvalues: Floats, width: int, steady: bool) -> Floats:
    """The matrix, `width` wide, that takes the solver's outputs `new` to those to publish.

    `old` holds the last published outputs of the first rows. The orthogonal matrix that fits them
    best moves them least, but would keep for ever the accidents of the first few rows. So it is
    eased towards the solver's own axes, wherever distinct eigenvalues make those meaningful.
    """
    k = len(eigenvalues)
    turn = np.diag(steady_signs(np.ascontiguousarray(new.T), _NOTHING))
    new, old = new[: len(old)] @ turn, padded(old, (len(old), k))
    if not steady or not np.isfinite(old).all():  # a fit of absurd rows may have overflowed
        turn *= np.where(np.sum(new * old, axis=0) < 0, -1, 1)
    elif new.any() and old.any():
        new, old = new / abs(new).max(), old / abs(old).max()
        # The tiny diagonal settles outputs that were zero before.
        best = nearest_orthogonal(new.T @ old + 1e-12 * np.diag(np.sum(new**2, axis=0)))
        gaps = abs(np.diff(eigenvalues)) > _TIED * np.maximum(eigenvalues[1:], eigenvalues[:-1])
        groups = np.append(0, np.cumsum(gaps))
        own = np.zeros_like(best)
        for group in np.unique(groups):
            block = np.ix_(groups == group, groups == group)
            own[block] = nearest_orthogonal(best[block])
        sizes = np.linalg.norm(new @ best, axis=0)
        drift = np.max(np.linalg.norm(new @ (own - best), axis=0) / np.maximum(sizes, 1e-100))
        if drift > _MOST_DRIFT:
            own = nearest_orthogonal(best + _MOST_DRIFT / drift * (own - best))
        turn = turn @ own * np.where(np.sum(new @ own * old, axis=0) < 0, -1, 1)
    return padded(turn, (k, width))
