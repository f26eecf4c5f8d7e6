"""Any tasks, as the levels of a discrete z."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from depbench.core.protocols import Conditional, Conditionals
from depbench.core.randomness import Random
from depbench.tasks.base import Law, Task, categorical


@dataclass(frozen=True)
class Strata(Task):
    """z picks one of ``parts``, by their ``shares``, and moves each continuous side by ``shift`` · z.

    The truth is the mean of the parts' by share (CHI2 Eq. 4). A shift makes x and y dependent when z is ignored.
    """

    parts: Sequence[Task]
    shares: Sequence[float]
    shift: float = 0.0

    def conditionals(self) -> Conditionals:
        models = [part.conditionals() for part in self.parts]
        x_shift = self._shift_of(models[0].x_marginal)
        y_shift = self._shift_of(models[0].y_marginal)
        return Conditionals(
            x_given_y=_by_level([model.x_given_y for model in models], x_shift, y_shift),
            y_given_x=_by_level([model.y_given_x for model in models], y_shift, x_shift),
            x_marginal=_by_level([model.x_marginal for model in models], x_shift, 0.0),
            y_marginal=_by_level([model.y_marginal for model in models], y_shift, 0.0),
            z_marginal=categorical(len(models), lambda given: given.new_tensor(self.shares).expand(len(given), -1)),
        )

    def _shift_of(self, side: Conditional) -> float:
        """Labels do not move."""
        return 0.0 if side.levels else self.shift

    def _mean(self, values: Sequence[float]) -> float:
        return float(np.dot(self.shares, values))

    def _chi2(self) -> float:
        return self._mean([part._chi2() for part in self.parts])

    def _mi(self) -> float:
        return self._mean([part._mi() for part in self.parts])

    def _hsic(self, bandwidth: float, normalize: bool) -> float:
        return self._mean([part.truth("hsic", bandwidth, normalize) for part in self.parts])

    def _dcor(self) -> float:
        return self._mean([part.truth("dcor") ** 2 for part in self.parts]) ** 0.5


def _by_level(laws: Sequence[Conditional], shift: float, given_shift: float) -> Law:
    """The last conditioning column picks the law."""

    def density(value: Tensor, given: Tensor) -> Tensor:
        result = value.new_empty(len(value))
        for level, law in enumerate(laws):
            rows = given[:, -1] == level
            if rows.any():
                result[rows] = law.log_prob(value[rows] - shift * level, given[rows, :-1] - given_shift * level)
        return result

    def draw(given: Tensor, random: Random) -> Tensor:
        result = given.new_empty(len(given), laws[0].dim)
        for level, law in enumerate(laws):
            rows = given[:, -1] == level
            if rows.any():
                result[rows] = law.sample(given[rows, :-1] - given_shift * level, random) + shift * level
        return result

    return Law(density, draw, laws[0].levels, laws[0].dim)
