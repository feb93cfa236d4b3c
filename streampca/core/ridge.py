"""The ridge that supervised models add to a scatter matrix, as a share of each variance."""

from typing import Any

from streampca.core import options
from streampca.core.jit import kernel

# With no more rows than features, this much keeps a discriminant from fitting noise.
_LARGEST_DEFAULT = 0.1


def checked_ridge(ridge: Any) -> float | str:
    """The option `ridge`: "auto", or a number that is not negative."""
    if isinstance(ridge, str):
        return options.choice("ridge", ridge, ("auto",))
    return options.number("ridge", ridge, least=0)


def ridge_share(ridge: float | str, n_features: int, n_rows: float) -> float:
    """The ridge to use. "auto" is 0.1 min(1, d / n), the weight of a prior worth d / 10 rows.

    A fixed ridge would hide for ever a difference between classes that lies in a quiet direction.
    """
    return auto_ridge(n_features, float(n_rows)) if isinstance(ridge, str) else ridge


@kernel
def auto_ridge(n_features: int, n_rows: float) -> float:
    return _LARGEST_DEFAULT * min(1.0, n_features / max(n_rows, 1.0))
