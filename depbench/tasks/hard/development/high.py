"""High information: 4 to 10 nats over 20 or 40 columns. A variant is named for its nats."""

from functools import partial

from torch import Tensor

from depbench.tasks.base import Task
from depbench.tasks.hard.pairs import pairs_holding
from depbench.tasks.parts.maps import bend, rotate
from depbench.tasks.transforms import Mapped


def _bent(pairs: int, nats: float) -> Task:
    return rotate(bend(pairs_holding([nats / pairs] * pairs), seed=pairs), seed=pairs)


def _shear(values: Tensor, lag: int) -> Tensor:
    """Move each column of the second half by a parabola of one in the first. The first half undoes it."""
    half = values.shape[1] // 2
    sheared = values.clone()
    sheared[:, half:] += 0.5 * values[:, :half].roll(lag, 1).square()
    return sheared


def _sheared() -> Task:
    return rotate(Mapped(pairs_holding([0.6] * 10), partial(_shear, lag=0), partial(_shear, lag=1)))


BENT = {"4": partial(_bent, 10, 4.0), "10": partial(_bent, 20, 10.0)}
SHEARED = {"6": _sheared}
