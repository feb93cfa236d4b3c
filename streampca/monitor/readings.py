"""What a monitor says of each row."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats, Ints


class Reading(NamedTuple):
    """The verdict on one row. During a warm-up every flag is False and every number is 0.

    Attributes:
        ready: Whether the warm-up was over before this row.
        score: The worst of the control charts: about 1 in normal operation.
        limit: The control limit for `score`.
        alarm: Whether `score > limit`, and has been for `min_duration` rows.
        drift: Whether the plant is away from the baseline that somebody vouched for.
        t2: Hotelling's T² in the principal components of the warm-up.
        t2_limit: Its textbook 99% limit. It raises no alarm.
        spe: The squared distance from those components, also known as Q.
        spe_limit: Its textbook 99% limit. It raises no alarm.
        mode: The operating mode that the row was scored in, counting from 0.
        extrapolating: Whether an input is outside the range learned, which widens the limits.
    """

    ready: bool = False
    score: float = 0.0
    limit: float = 0.0
    alarm: bool = False
    drift: bool = False
    t2: float = 0.0
    t2_limit: float = 0.0
    spe: float = 0.0
    spe_limit: float = 0.0
    mode: int = 0
    extrapolating: bool = False


class Readings(NamedTuple):
    """The fields of `Reading`, each as an array with one entry a row."""

    ready: NDArray[np.bool_]
    score: Floats
    limit: Floats
    alarm: NDArray[np.bool_]
    drift: NDArray[np.bool_]
    t2: Floats
    t2_limit: Floats
    spe: Floats
    spe_limit: Floats
    mode: Ints
    extrapolating: NDArray[np.bool_]


class Expected(NamedTuple):
    """What each sensor should read at the baseline, given the others, in its own units.

    All are NaN during a warm-up, and for an input or a sensor that is not watched.

    Attributes:
        value: The expected value.
        low: The lower end of the normal band, three standard deviations below it.
        high: The upper end.
    """

    value: Floats
    low: Floats
    high: Floats


READING = np.dtype(list(Reading.__annotations__.items()), align=True)
