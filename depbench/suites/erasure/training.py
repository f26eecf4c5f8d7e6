"""One training loop for every loss: the same networks, batches and steps, at each weight of the search."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from depbench.estimators import registry
from depbench.suites.erasure.networks import Levels, Setting
from depbench.tasks.erasure.base import Rows

BATCH = 256
LEARNING_RATE = 2e-3  # For the first half of the steps. It then falls in a straight line to 0.


class Loss(Protocol):
    def step(self, code: Tensor, rows: Rows) -> Tensor:
        """Learn from the codes (stack, n, d) of these rows, and return their penalties (stack,)."""


class NoLoss:
    def step(self, code: Tensor, rows: Rows) -> Tensor:
        return code.new_zeros(len(code))


class StackedPenalty:
    """One penalty that scores all models at once."""

    def __init__(self, method: str, options: Mapping[str, Any], stack: int, levels: Levels, device: str) -> None:
        self._penalty = registry.penalty(method, **options).declare(levels, stack=stack).to(device)
        self._penalty.validate = False

    def step(self, code: Tensor, rows: Rows) -> Tensor:
        sides = [side.expand(len(code), -1) for side in (rows.s, rows.z) if side is not None]
        self._penalty.update(code, *sides)
        return self._penalty(code, *sides)


class SeparatePenalties:
    """A penalty for each model, as any penalty allows."""

    def __init__(self, method: str, options: Mapping[str, Any], stack: int, levels: Levels, device: str) -> None:
        self._penalties = [registry.penalty(method, **options).declare(levels).to(device) for _ in range(stack)]
        for penalty in self._penalties:
            penalty.validate = False  # A weight that diverges is dropped, and does not end the search.

    def step(self, code: Tensor, rows: Rows) -> Tensor:
        values = []
        for penalty, own in zip(self._penalties, code, strict=True):
            penalty.update(own, rows.s, rows.z)
            values.append(penalty(own, rows.s, rows.z))
        return torch.stack(values)


def penalty_loss(method: str, options: Mapping[str, Any], stack: int, levels: Levels, device: str) -> Loss:
    """Stacked where that saves time: a penalty with a model makes many small calls, and one without makes few."""
    penalty = registry.penalty(method, **options)
    kind = StackedPenalty if penalty.has_fixed_shapes and penalty.has_model else SeparatePenalties
    return kind(method, options, stack, levels, device)


def train(setting: Setting, loss: Loss, weights: Sequence[float], pool: Rows, steps: int) -> None:
    """Adam on the task's loss + weight · penalty. The models share no parameter, so their losses are just added."""
    strengths = torch.tensor(weights, device=pool.x.device)
    optimizer = torch.optim.Adam(setting.parameters(), LEARNING_RATE, fused=True)
    for step, chosen in enumerate(torch.randint(len(pool.x), (steps, BATCH)).to(pool.x.device)):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1.0, 2 * (1 - step / steps))
        rows = pool.take(chosen)
        views = setting(rows)
        total = setting.loss(views, rows) + strengths * loss.step(views.code, rows)
        optimizer.zero_grad()
        total.sum().backward()
        optimizer.step()
