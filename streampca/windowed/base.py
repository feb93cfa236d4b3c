"""The base of the models that keep the latest rows and refit from them."""

from abc import abstractmethod
from typing import Any

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.model import Model, Solution
from streampca.core.record import Fields, Record
from streampca.core.window import Window


class Windowed(Model[Solution]):
    """Learning only stores rows. `_solve` refits from `_window`, perhaps from the last fit."""

    def __init__(self, *, window: int, **model_options: Any) -> None:
        super().__init__(**model_options)
        self.window = options.integer("window", window)

    @abstractmethod
    def _reserve(self, n_features: int) -> None:
        """Refuse a window that would not fit, with all that a refit needs."""

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        self._window = Window(self.window, (n_features,))

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features)
        self._window.widen(n_features, past)

    def _record(self) -> Record:
        return super()._record() | {"window": self._window.record()}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._window.restore(saved.part("window"), -self._largest, self._largest)

    def _learn(self, rows: Floats) -> None:
        self._window.append(rows)

    def _effective_count(self) -> float:
        return len(self._window)
