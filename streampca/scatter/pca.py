"""Principal component analysis from a running covariance: exact, or sketched for wide rows."""

import warnings
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.subspace import NEGLIGIBLE, Subspace, SubspaceModel
from streampca.scatter.base import ScatterModel

# method="auto" is exact up to these widths: for a number of components, and for a share or all.
EXACT_WIDTH = 512
OPEN_EXACT_WIDTH = 4096
# The directions that a sketch keeps for a share or all, and the most cells that they may take.
_OPEN_RANK = 512
_OPEN_CELLS = 2**25


@dataclass(eq=False)
class PrincipalSubspace(Subspace):
    """Adds `feature_variances`, (d,): those of the observed cells, divided by their weight."""

    feature_variances: Floats


class PCA(ScatterModel[Subspace], SubspaceModel):
    """Streaming principal component analysis that equals batch PCA.

    Args:
        n_components: A number of components; or a share of the variance between 0 and 1, for the
            fewest components that explain it, so that the output's width may change with each
            solve; or None for all.
        method: "exact" keeps the d x d covariance. "sketch" keeps k + max(k, 16) directions, and
            is exact until there are more rows than that. "auto" is exact up to 512 features, or
            4096 for a share or all components.
        half_life: The number of rows after which a row counts half. None never forgets.
        center: Subtract the mean. False analyses the second moments about zero.
        standardize: Divide each feature by its standard deviation.
        whiten: True gives the outputs unit variance. "zca" also rotates them back into the
            input's axes, so there is one for each feature.
        max_stale: A read solves again once the rows since the last solve pass this share of those
            remembered. 0 is always current.
        dtype: "float64" or "float32", for outputs and components. Sums are always float64.
    """

    _way_out = 'use method="sketch" with a small n_components'

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        method: str = "auto",
        half_life: float | None = None,
        center: bool = True,
        standardize: bool = False,
        whiten: bool | str = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        super().__init__(half_life=half_life, whiten=whiten, max_stale=max_stale, dtype=dtype)
        self.n_components = _count_or_share(n_components)
        self.method = options.choice("method", method, ("auto", "exact", "sketch"))
        self.center = options.flag("center", center)
        self.standardize = options.flag("standardize", standardize)

    @property
    def n_components_(self) -> int:
        """The number of components now published."""
        return len(self._current().components)

    @property
    def var_(self) -> Floats:
        """Each feature's variance, divided by n as in scikit-learn, before any scaling."""
        solution = self._current()
        assert isinstance(solution, PrincipalSubspace)
        return solution.feature_variances.copy()

    @property
    def total_variance_(self) -> float:
        """The variance along all directions: what `explained_variance_ratio_` is a share of."""
        return self._current().total

    def _rank(self, n_features: int) -> int | None:
        if isinstance(self.n_components, int):
            rank, exact_width = self.n_components + max(self.n_components, 16), EXACT_WIDTH
        else:
            rank = max(16, min(_OPEN_RANK, _OPEN_CELLS // n_features))
            exact_width = OPEN_EXACT_WIDTH
        # A sketch and its block take 2 * rank rows: the whole matrix may be smaller.
        if self.method == "auto" and n_features <= max(exact_width, 2 * rank):
            return None
        return None if self.method == "exact" or rank >= n_features else rank

    def _solve(self, previous: Subspace | None) -> Subspace:
        summary = self._scatter.summary()
        marginals = summary.marginals()
        mean, scale, inverse_scale = marginals.standardization()
        if self.center:
            covariance, correction = summary.within, summary.correction()
        else:
            covariance, correction = summary.within.plus(summary.means.sum(axis=0)), 1.0
            mean, inverse_scale = np.zeros(len(mean)), 1 / scale
        if self.standardize:
            covariance = covariance.scaled(inverse_scale)
        else:
            scale = np.ones(len(mean))

        total = float(covariance.diagonal().sum())
        width = self._scatter.rank or len(mean)
        if isinstance(self.n_components, float):
            variances, axes = covariance.principal_axes(width, enough=self.n_components * total)
            if len(variances) == width and variances.sum() < (1 - 1e-9) * self.n_components * total:
                warnings.warn(
                    f"the {width} directions of the sketch explain less than {self.n_components} "
                    'of the variance; ask for a number of components, or use method="exact"',
                    stacklevel=4,
                )
            width = max(1, int(np.count_nonzero(variances > NEGLIGIBLE * total)))
        else:
            width = self.n_components or width
            variances, axes = covariance.principal_axes(width)
        subspace = self._publish(
            previous,
            width=width,
            axes=axes,
            variances=variances * correction,
            total=total * correction,
            mean=mean,
            scale=scale,
        )
        return PrincipalSubspace(**vars(subspace), feature_variances=marginals.variance)


def _count_or_share(value: object) -> int | float | None:
    if value is None:
        return None
    if isinstance(value, Integral):
        return options.integer("n_components", value)
    share = options.number("n_components", value)
    if not 0 < share < 1:
        raise ValueError(
            f"n_components must be a whole number, a share between 0 and 1, or None, not {value}"
        )
    return share
