"""What a monitor says of each row."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats, Ints


class Reading(NamedTuple):
    """The verdict on one row. During a warm-up every flag is False and every number is 0."""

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
    """What each sensor should read given the others, within 3 sd; NaN if it is not watched."""

    value: Floats
    low: Floats
    high: Floats


READING = np.dtype(list(Reading.__annotations__.items()), align=True)
