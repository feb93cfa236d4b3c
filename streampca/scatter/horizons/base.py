"""What a predictor gains with `half_life="auto"`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.checks import Batch
from streampca.core.interrupts import indivisible
from streampca.core.model import Model
from streampca.core.record import Fields, Record
from streampca.scatter.horizons.moments import SHORT_HALF_LIVES, ShortMoments
from streampca.scatter.horizons.voting import LOSS, LOSS_DECAY, VOTE, count_votes
from streampca.scatter.weights import checked_row_weights

HALF_LIVES = None, *SHORT_HALF_LIVES
WIDEST = 1024  # beyond so many features, a solve for every row would take too long
# Until a model has so many rows, its longest half-life has forgotten little, and answers for the
# horizon that never forgets. That one would have to solve after almost every row.
YOUNG_ROWS = 400
_SCORED_ROWS = 2000  # the losses of a batch's earlier rows would fade to a thousandth


class Horizons(Model[Any]):
    """Stands first among a predictor's bases. With any other `half_life`, it does nothing.

    The model itself is the horizon that never forgets, and `_short` holds the others. Each row is
    predicted by the horizons, charged to them, and only then learned. A horizon that is far behind
    rests: it learns but does not predict, and so need not solve.
    """

    half_life: Any
    window: int | None
    _slack = 0.0  # how far a horizon's loss may pass the least one before it can rest

    def __init__(self, *arguments: Any, half_life: Any, **model_options: Any) -> None:
        if is_auto := isinstance(half_life, str):
            options.choice("half_life", half_life, ("auto",))
        model_options["half_life"] = None if is_auto else half_life
        super().__init__(*arguments, **model_options)
        self.half_life = "auto" if is_auto else self.half_life
        self._short: ShortMoments | None = None
        self._tally = np.zeros((2, len(HALF_LIVES)))
        self._tally[VOTE] = 1 / len(HALF_LIVES)
        self._latest: tuple[bytes, Floats] | None = None

    @abstractmethod
    def _answer(self, rows: Floats) -> Floats:
        """The horizons' predictions for checked rows, and their blend, as `voting` lays out."""

    @abstractmethod
    def _checked_truths(self, y: Any, batch: Batch, weights: Floats | None) -> Sequence[Any]:
        """One `y` for each row. Refuse all that learning them would."""

    @property
    def half_life_(self) -> float | None:
        """The horizon that leads now, where None never forgets; or the fixed `half_life`."""
        self._require_fitted()
        if self.half_life != "auto":
            return self.half_life
        return HALF_LIVES[self._tally[VOTE].argmax()] if self._short else None

    def learn_many(self, X: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn the rows of `X` and their `y` in order. If one is bad, none is learned.

        `weights` has a number for each row. A whole weight is the same as repeating the row.
        """
        self._latest = None
        if not self._keeps_short(self._n_features):
            return super().learn_many(X, y, weights=weights)  # type: ignore[call-arg]
        batch = self._checked_batch(X)
        weights = None if weights is None else checked_row_weights(weights, batch.n_rows)
        y = self._checked_truths(y, batch, weights)
        for start, rows in batch.blocks():
            n_unscored = min(max(batch.n_rows - _SCORED_ROWS - start, 0), len(rows))
            if n_unscored:
                part = slice(start, start + n_unscored)
                each = None if weights is None else weights[part]
                super().learn_many(rows[:n_unscored], y[part], weights=each)  # type: ignore[call-arg]
                self._keep_names(batch.source)
            for t, row in enumerate(rows[n_unscored:].copy(), start + n_unscored):
                each = None if weights is None else weights[t]
                self.learn_one(row, y[t], weights=each)  # type: ignore[call-arg]
                self._keep_names(batch.source)
        return None

    @indivisible
    def merge(self, other: Self) -> Self:
        """Take in what `other` has learned, as if its rows came next, and return this model.

        Both need the same class, options and width. `other` is left as it is.
        """
        super().merge(other)  # type: ignore[misc]
        self._latest = None
        if self._short and other._short:
            self._merge_short(other)
            fade = LOSS_DECAY**other.n_samples_seen_
            self._tally[LOSS] = fade * self._tally[LOSS] + other._tally[LOSS]
            count_votes(self._tally, self._slack)
        return self

    def _answers(self, row: Floats) -> Floats:
        """A checked row is usually predicted and then learned, so its answers are kept."""
        key = row.tobytes()
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._answer(row[None])
        return self._latest[1]

    def _blended(self, solution: Any, rows: Floats) -> Floats:
        """A reader, for `_read_many`. The copy spares the kernels a read-only version."""
        return self._answer(rows.copy())[:, -1]

    def _is_young(self) -> bool:
        return self._short is not None and self._short.n_rows < YOUNG_ROWS

    def _keeps_short(self, n_features: int) -> bool:
        """A window is a horizon that the user has chosen."""
        return self.half_life == "auto" and not self.window and n_features <= WIDEST

    def _merge_short(self, other: Self) -> None:
        assert self._short and other._short
        self._short.merge(other._short, np.zeros(1, np.int64))

    def _expire(self) -> None:
        super()._expire()
        self._latest = None

    def _widen(self, n_features: int, past: float) -> None:
        n_added = n_features - self._n_features
        super()._widen(n_features, past)  # type: ignore[safe-super]
        if not self._keeps_short(n_features):
            self._short = None
        elif self._short:
            self._short.widen(n_added, past)

    def _short_record(self) -> Record:
        assert self._short
        return {"losses": self._tally[LOSS], **self._short.record()}

    def _restore_short(self, saved: Fields) -> None:
        assert self._short
        self._tally[LOSS] = saved.floats("losses", (len(HALF_LIVES),), 0)
        count_votes(self._tally, self._slack)
        self._short.restore(saved)

    def _record(self) -> Record:
        return super()._record() | ({"horizons": self._short_record()} if self._short else {})

    def _restore(self, saved: Fields) -> None:
        """`set_options` comes through here, so short horizons may be saved and not wanted."""
        super()._restore(saved)
        if "horizons" in saved and self._short:
            self._restore_short(saved.part("horizons"))
        elif "horizons" in saved:
            saved.value("horizons")
        elif self._short:  # they start empty, and so one mistake behind
            self._short.n_rows = YOUNG_ROWS
            self._tally[LOSS, 1:] = 1.0 if self._slack else 1e-300
            count_votes(self._tally, self._slack)
