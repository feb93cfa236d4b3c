"""The interface between a scatter model and its state."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from streampca.core.record import Fields, Record
from streampca.scatter.covariance.summary import Block, Summary


class Plan(NamedTuple):
    """How a model wants rows of one width kept.

    Attributes:
        decay: What older rows' weights are multiplied by when a row arrives.
        rank: How many directions of the covariance to keep; None keeps the whole matrix.
        filling_rank: From how many directions missing cells are filled; None uses all.
        standardize: Whether the largest directions are judged with each feature at unit variance.
        n_single: If not 0, products may be in float32 while that resolves so many variances.
    """

    decay: float
    rank: int | None = None
    filling_rank: int | None = None
    standardize: bool = False
    n_single: int = 0


class State(ABC):
    """Class means and the covariance within classes, of all rows but those that wait in the inbox.

    A state has no queue of its own. It takes rows in whole blocks, which end at fixed places in the
    stream, and hands the rest back. So it depends neither on how the rows were split nor on when
    they were read. A row with no cell or no weight counts for nothing.

    Attributes:
        block_rows: The length of the next block. The inbox must hold as many rows.
    """

    is_exact = True  # whether its covariance is, or soon becomes, a whole matrix
    is_sparse = False
    n_classes = 1
    block_rows = 1

    def __init__(self, n_features: int, plan: Plan) -> None:
        self.n_features, self.plan = n_features, plan

    @abstractmethod
    def count(self, n_waiting: int) -> float:
        """How many rows are remembered, the newest counting 1, with so many more in the inbox."""

    @abstractmethod
    def learn(self, block: Block, is_batch: bool = False) -> Block:
        """Take in whole blocks, and return the rows that must wait for more.

        A batch may be taken at once, though rounding then depends on where it ends.
        """

    @abstractmethod
    def summary(self, waiting: Block) -> Summary:
        """All rows so far, given those that `learn` returned. It is good until the next `learn`."""

    def end_block(self, waiting: Block) -> None:
        """Take in the rows that `learn` returned, without waiting for more."""

    @abstractmethod
    def widened(self, n_features: int, past: float, plan: Plan) -> "State":
        """The state with more features, which were `past` in earlier rows. It may be this one."""

    @abstractmethod
    def record(self) -> Record: ...

    @abstractmethod
    def restore(self, saved: Fields) -> None: ...


def faded_count(n_rows: float, decay: float) -> float:
    """The sum of the weights of so many rows, the newest weighing 1."""
    return n_rows if decay == 1 else (1 - decay**n_rows) / (1 - decay)
