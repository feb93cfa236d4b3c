"""Generalized PCA on a sliding window."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, Ints, reserve
from streampca.core.linalg import steady_signs
from streampca.core.record import Extent, Fields, Record
from streampca.windowed.base import Windowed
from streampca.windowed.gpca.algebra import count_monomials
from streampca.windowed.gpca.mixture import Family
from streampca.windowed.gpca.search import MOST_MONOMIALS
from streampca.windowed.gpca.segmentation import MOST_COORDINATES, segment
from streampca.windowed.gpca.union import FoundSubspace, Normals, Union, relabel

_MOST_SUBSPACES = 20  # polynomials of a higher degree lose all precision
# Alive at the peak of a refit: copies of the window, and of its coordinates for each subspace.
_COPIES, _COPIES_PER_SUBSPACE = 8, 3


class GPCA(Windowed[Union]):
    """Splits the latest rows among several subspaces, finding their number and dimensions.

    The method is Vidal, Ma and Sastry's: polynomials that vanish on the rows give the normals,
    which start a fit of Gaussians with one level of noise and a class for outliers.

    A subspace keeps its label from refit to refit. The transform has a column for every label:
    `n_subspaces` of them if that is known, else `max_subspaces`.

    Args:
        n_subspaces: How many subspaces to fit. None finds out.
        dimensions: One dimension for all subspaces, or a list with one for each. None finds out.
        window: How many of the latest rows are fitted.
        affine: Let subspaces miss the origin. Points, of dimension 0, then count too.
        max_subspaces: The most to look for when their number is not given.

    `max_stale` and `dtype` are as in `PCA`.

    Examples:
        >>> import numpy as np
        >>> from streampca import GPCA
        >>> rng = np.random.default_rng(0)
        >>> line = rng.normal(size=(100, 1)) @ [[1, 1, 1]]
        >>> plane = rng.normal(size=(100, 2)) @ [[1, 0, 0], [0, 1, 0]]
        >>> model = GPCA()
        >>> model.learn_many(np.vstack([line, plane]) + rng.normal(0, 0.01, (200, 3)))
        >>> model.dimensions_
        [1, 2]
        >>> model.predict_one([2, 2, 2])
        0

    References:
        R. Vidal, Y. Ma and S. Sastry, "Generalized Principal Component Analysis (GPCA)", IEEE
        Transactions on Pattern Analysis and Machine Intelligence 27(12), 2005.
    """

    def __init__(
        self,
        n_subspaces: int | None = None,
        dimensions: int | Sequence[int] | None = None,
        window: int = 1000,
        affine: bool = False,
        *,
        max_subspaces: int = 6,
        max_stale: float = 0.1,
        dtype: str = "float64",
    ) -> None:
        super().__init__(window=window, max_stale=max_stale, dtype=dtype)
        self.affine = options.flag("affine", affine)
        self.max_subspaces = options.integer("max_subspaces", max_subspaces)
        count = None if n_subspaces is None else options.integer("n_subspaces", n_subspaces)
        self.n_subspaces = count
        self.dimensions = _checked_dimensions(dimensions, count, self.affine)
        count = len(self.dimensions) if isinstance(self.dimensions, tuple) else count
        self._family = Family(self.affine, self.dimensions, exactly=count, most=self.max_subspaces)
        self._n_labels = count or self.max_subspaces
        if self._n_labels > _MOST_SUBSPACES:
            raise ValueError(
                f"{self._n_labels} subspaces need polynomials of too many monomials, and the limit "
                f"is {_MOST_SUBSPACES} subspaces: ask for fewer, or split the rows first"
            )
        degree, k = count or 2, int(np.max(self.dimensions or 0))
        if degree > 1 and (needed := count_monomials(degree, k + 1 + self.affine)) > MOST_MONOMIALS:
            raise ValueError(
                f"{degree} subspaces of dimension {k} need {needed:,} monomials, and the "
                f"limit is {MOST_MONOMIALS:,}: ask for fewer subspaces, or project the rows to "
                "fewer features (with PCA, say) and ask for lower dimensions"
            )

    def predict_one(self, x: Any) -> int:
        """The label of the subspace that one row belongs to, or -1 while there is none."""
        return int(self._read_one(Union.predict, x))

    def predict_many(self, X: Any) -> Ints:
        """The label of the subspace that each row belongs to, or -1 while there is none."""
        return self._read_many(Union.predict, X)

    @property
    def n_subspaces_(self) -> int:
        """How many subspaces the window holds: 0 if it has no such structure."""
        return len(self._current().present)

    @property
    def has_structure_(self) -> bool:
        """Whether the subspaces are real. If `n_subspaces` is given, they are fitted regardless."""
        return self._current().is_structure

    @property
    def subspace_labels_(self) -> list[int]:
        """Each subspace's label, ascending. The other lists are in this order."""
        return list(self._current().present)

    @property
    def dimensions_(self) -> list[int]:
        """Each subspace's dimension."""
        return [len(subspace.basis) for subspace in self._subspaces]

    @property
    def bases_(self) -> list[Floats]:
        """Orthonormal rows that span each subspace: (dimension, n_features)."""
        return [self._published(subspace.basis) for subspace in self._subspaces]

    @property
    def normals_(self) -> list[Floats]:
        """Orthonormal rows at right angles to each: (n_features - dimension, n_features)."""
        union = self._current()
        what = f"the normals of {self._n_features:,} features"
        reserve((len(union.present) + 1) * self._n_features**2, what, "use bases_")
        return [self._published(union.normals[label].to_array()) for label in union.present]

    @property
    def centers_(self) -> Floats:
        """A point on each subspace: the mean of its rows if `affine`, else the origin."""
        centres = np.array([subspace.center for subspace in self._subspaces])
        return centres.reshape(-1, self._n_features)

    @property
    def noise_(self) -> float:
        """The standard deviation of rows off their subspace, in each direction."""
        return self._current().noise

    @property
    def _subspaces(self) -> list[FoundSubspace]:
        return list(self._current().present.values())

    def _reserve(self, n_features: int) -> None:
        if n_features <= (k := np.max(self.dimensions or 0)):
            raise ValueError(
                f"dimensions={self.dimensions} needs rows of at least {k + 1} features, "
                f"but these have {n_features}"
            )
        n_coordinates = self._n_labels * min(n_features, MOST_COORDINATES)
        per_row = _COPIES * n_features + _COPIES_PER_SUBSPACE * n_coordinates
        what = f"refitting a window of {self.window:,} rows of {n_features:,} features"
        reserve(self.window * per_row, what, "choose a smaller window")

    def _solve(self, previous: Union | None) -> Union:
        found, units = segment(self._window.ordered(), self._family)
        before, departed = (previous.present, previous.departed) if previous else ({}, {})
        known = {label: old.widened(len(units)) for label, old in (departed | before).items()}
        # Until the window has lost a row, a subspace that goes was a mistake: free its label.
        is_settled = self._n_rows > self.window
        fitted: dict[int, FoundSubspace] = {}
        if found:
            subspaces = sorted(found.subspaces, key=self._seniority)
            rescaled = {label: old.stretched(1 / units) for label, old in known.items()}
            labels = relabel(
                subspaces, found.noise, rescaled, len(departed), self._n_labels, is_settled
            )
            fitted = dict(sorted(zip(labels, subspaces, strict=True)))
        present = {label: new.stretched(units) for label, new in fitted.items()}
        normals = dict(previous.normals) if previous else {}
        for label, new in present.items():
            old_basis = known[label].basis if label in known else new.basis[:0]
            new.basis[:] *= steady_signs(new.basis, old_basis)[:, None]
            normals[label] = Normals.of(new.basis, normals.get(label))
        departed = {label: known[label] for label in known if is_settled and label not in fitted}
        noise, is_structure = (found.noise, found.is_structure) if found else (0.0, False)
        return Union(present, departed, normals, units, [*fitted.values()], noise, is_structure)

    def _solution_record(self, solution: Union) -> Record:
        return solution.record()

    def _restored_solution(self, saved: Fields, width: Extent) -> Union:
        return Union.restored(saved, width, self._n_labels)

    def _seniority(self, subspace: FoundSubspace) -> tuple[float, ...]:
        """The order in which newcomers get labels: by dimension, then points left to right."""
        k = len(subspace.basis)
        if isinstance(self.dimensions, tuple) and k in self.dimensions:
            return self.dimensions.index(k), -subspace.n_rows
        return k, -subspace.n_rows if k else subspace.center[0]

    def _transform(self, solution: Union, rows: Floats) -> Floats:
        return solution.distances(rows, self._n_labels)


def _checked_dimensions(
    value: Any, count: int | None, affine: bool
) -> int | tuple[int, ...] | None:
    least = 0 if affine else 1
    if value is None:
        return None
    if isinstance(value, str) or np.ndim(value) == 0:
        return options.integer("dimensions", value, least)
    dimensions = tuple(options.integer("each of dimensions", k, least) for k in value)
    if not dimensions or count not in (None, len(dimensions)):
        raise ValueError(f"dimensions must list one number for each subspace, not {value!r}")
    return dimensions
