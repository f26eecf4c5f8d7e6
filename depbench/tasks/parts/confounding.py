"""A continuous z that acts on both sides."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from depbench.core.options import check_count
from depbench.core.randomness import Random
from depbench.tasks.base import Task
from depbench.tasks.parts.adapter import as_task
from depbench.tasks.sampled import Sampled, Sides

# (values, z) -> values. At each z it must be injective.
Action = Callable[[Tensor, Tensor], Tensor]

_MOST_COLUMNS = 1000


def confound(task: Any, columns: int = 1, seed: int = 0) -> Task:
    """A task with a continuous z that moves and stretches both sides. Given z, its mi and chi2 are the old ones.

    z is standard normal. A side becomes t + 2 sin(2t + a) + exp(0.7 cos(1.5t + b)) times itself, where t is z along a
    random direction, and the phases a and b differ a little between the sides. So x and y are dependent when z is
    ignored, even if the task's are not.

    Args:
        task: A built-in task, or your own object with ``sample`` and ``truth``. Any z of its own is kept in front.
        columns: Of the new z.
        seed: Fixes the direction and the phases.

    Returns:
        The new task, whose ``sample`` gives ``(x, y, z)``.

    Example:
        >>> import depbench
        >>> spurious = depbench.confound(depbench.task("gaussian", rho=0.0))
        >>> len(spurious.sample(10)), spurious.truth("mi")
        (3, 0.0)
    """
    check_count("columns", columns, most=_MOST_COLUMNS)
    random = Random(seed)
    direction = torch.nn.functional.normalize(random.normal(columns, 1), dim=0)
    phases = 2 * math.pi * random.uniform(2)
    x_action = partial(_moved, direction=direction, phases=phases)
    y_action = partial(_moved, direction=direction, phases=phases + random.uniform(2))
    return Confounded(as_task(task), columns, x_action, y_action)


@dataclass(frozen=True)
class Confounded(Sampled):
    """``base`` under an action on each side of a standard normal z with so many columns."""

    base: Task
    columns: int
    x_action: Action
    y_action: Action

    def _draw(self, n: int, random: Random) -> Sides:
        x, y, old_z = self.base._draw(n, random)
        z = random.normal(n, self.columns)
        return self.x_action(x, z), self.y_action(y, z), torch.cat([old_z, z], 1)

    def _chi2(self) -> float:
        return self.base._chi2()

    def _mi(self) -> float:
        return self.base._mi()


def _moved(values: Tensor, z: Tensor, direction: Tensor, phases: Tensor) -> Tensor:
    along = z @ direction.to(z)
    centre = along + 2 * (2 * along + phases[0]).sin()
    spread = (0.7 * (1.5 * along + phases[1]).cos()).exp()
    return centre + spread * values
