"""What a predictor gains with `half_life="auto"`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streampca.core import options
from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.checks import Batch
from streampca.core.model import Model
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.summary import checked_row_weights
from streampca.scatter.horizons.bank import NO_BANK, SHORT_HALF_LIVES
from streampca.scatter.horizons.voting import LOSS, LOSS_DECAY, VOTE, WAIT, count_votes

UNIT_WEIGHT = np.ones(1)
_WIDEST = 1024  # beyond so many features, a solve for every row would take too long
# For so many rows the longest half-life has forgotten little, and stands in for the horizon that
# never forgets. That one would have to solve after almost every row.
_YOUNG_ROWS = 400
_CATCHING_UP_ROWS = 20  # for short horizons that start late
_SCORED_ROWS = 2000  # the losses of a batch's earlier rows would fade to a thousandth


def fixed_half_life(half_life: Any) -> float | None:
    """Check the option, and return the half-life of the model's own state."""
    if isinstance(half_life, str):
        options.choice("half_life", half_life, ("auto",))
        return None
    return options.half_life(half_life)


class Horizons(Model[Any]):
    """Stands first among a predictor's bases.

    The model's own state is horizon 0, and `_bank` holds the short ones, if any. Each row is
    predicted by the horizons, charged to them, and only then learned. A horizon that is far behind
    rests: it learns but does not predict, and so need not solve.
    """

    half_life: Any
    window: int | None
    _slack = 0.0  # for `count_votes`
    _bank = NO_BANK.resized(0, 0, 0)
    _latest: tuple[bytes, Floats] | None = None

    @abstractmethod
    def _answer(self, rows: Floats) -> Floats:
        """The horizons' predictions for checked rows, and their blend, as `voting` lays out."""

    @abstractmethod
    def _checked_truths(self, y: Any, batch: Batch, weights: Floats | None) -> Sequence[Any]:
        """One `y` for each row. Refuse all that learning them would."""

    @abstractmethod
    def _learn_together(self, X: Any, y: Any, weights: Any) -> None:
        """`learn_many`, without predicting the rows first."""

    @property
    def half_life_(self) -> float | None:
        """The horizon that leads now, where None never forgets; or the fixed `half_life`."""
        self._require_fitted()
        if self.half_life != "auto":
            return self.half_life
        return (None, *SHORT_HALF_LIVES)[self._bank.tally[VOTE].argmax()]

    def learn_many(self, X: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn the rows of `X` and their `y` in order. If one is bad, none is learned.

        `weights` has a number for each row. A whole weight is the same as repeating the row.
        """
        if not self._n_short(self._n_features):
            return self._learn_together(X, y, weights)
        batch = self._checked_batch(X)
        weights = None if weights is None else checked_row_weights(weights, batch.n_rows)
        y = self._checked_truths(y, batch, weights)
        for start, rows in batch.blocks():
            if n_unscored := min(max(batch.n_rows - _SCORED_ROWS - start, 0), len(rows)):
                part = slice(start, start + n_unscored)
                each = None if weights is None else weights[part]
                self._learn_together(rows[:n_unscored], y[part], each)
                self._keep_names(batch.source)
            for t, row in enumerate(rows[n_unscored:].copy(), start + n_unscored):
                each = None if weights is None else weights[t]
                self.learn_one(row, y[t], weights=each)  # type: ignore[call-arg]
                self._keep_names(batch.source)

    def _answers(self, row: Floats) -> Floats:
        """A checked row is usually predicted and then learned, so its answers are kept."""
        key = row.tobytes()
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._answer(row[None])
        return self._latest[1]

    def _blended(self, solution: Any, rows: Floats) -> Floats:
        """A reader, for `_read_many`."""
        return self._answer(rows)[:, -1]

    def _n_short(self, n_features: int) -> int:
        """How many short horizons to keep. A window is a horizon that the user has chosen."""
        is_wanted = self.half_life == "auto" and not self.window and n_features <= _WIDEST
        return is_wanted * len(SHORT_HALF_LIVES)

    def _start_bank(self, n_short: int, n_classes: int, width: int) -> None:
        self._bank = NO_BANK.resized(n_short, n_classes, width)
        self._bank.tally[WAIT, 0] = _YOUNG_ROWS
        self._count_votes()

    def _count_votes(self) -> None:
        tally = self._bank.tally
        tally[WAIT] -= tally[WAIT].min()  # some horizon must answer
        count_votes(tally, self._slack)

    def _merge_bank(self, other: Self, codes: Ints) -> None:
        tally, n_rows = self._bank.tally, other.n_samples_seen_
        self._bank.merge(other._bank, codes)
        tally[LOSS] = LOSS_DECAY**n_rows * tally[LOSS] + other._bank.tally[LOSS]
        tally[WAIT] = np.maximum(tally[WAIT] - n_rows, 0)
        self._count_votes()

    def _widen_bank(self, n_short: int, n_added: int, past: float) -> None:
        _, n_classes, width = self._bank.means.shape
        self._bank = self._bank.resized(n_short, n_classes, width + n_added, past)
        self._count_votes()

    def _bank_record(self) -> Record:
        return {"horizons": self._bank.record()} if len(self._bank.means) else {}

    def _restore_bank(self, saved: Fields) -> None:
        """`set_options` comes through here, so horizons may be saved and not wanted, or new."""
        if "horizons" not in saved:
            self._bank.tally[WAIT, 0], self._bank.tally[WAIT, 1:] = 0, _CATCHING_UP_ROWS
        elif not len(self._bank.means):
            saved.value("horizons")
        else:
            part = saved.part("horizons")
            least = {"within": -np.inf, "class_means": -np.inf, "concentrations": TINY}
            for name, view in self._bank.record().items():
                is_mean = name == "class_means"
                view[:] = part.floats(name, view.shape, least.get(name, 0), missing=is_mean)
        self._count_votes()
