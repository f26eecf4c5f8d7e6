"""One penalty for each network of a stack, given what the criterion asks."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from depbench.downstream.fairness.batches import Batch
from depbench.downstream.fairness.criteria import Criterion
from depbench.estimators.penalty import Penalty

MakePenalty = Callable[[], Penalty]


class Penalties(nn.Module):
    """A penalty with fixed shapes scores the whole stack at once. Any other is made for each network, and called as
    in a plain training loop.

    Args:
        networks: How many there are.
        levels: The counts of the labels of ``"s"`` and of the target, ``"z"``. None for a quantity.
    """

    def __init__(self, make: MakePenalty, criterion: Criterion, networks: int, levels: dict[str, int | None]) -> None:
        super().__init__()
        first = make()
        self.has_model = first.has_model
        self._criterion = criterion
        self._is_stacked = first.has_fixed_shapes
        self._networks = networks
        if self._is_stacked:
            declared = levels if criterion.given_label else {"s": levels["s"]}
            self._own = [first.declare(declared, stack=networks)]
        else:
            self._own = [first, *(make() for _ in range(networks - 1))]
        self.penalties = nn.ModuleList(self._own)

    def update(self, scores: Tensor, batch: Batch) -> None:
        for penalty, sides, options in self._calls(scores.detach(), batch):
            penalty.update(*sides, **options)

    def forward(self, scores: Tensor, batch: Batch) -> Tensor:
        """Scores (splits, copies, rows) -> values (splits, copies)."""
        values = [penalty(*sides, **options) for penalty, sides, options in self._calls(scores, batch)]
        return torch.stack(values).view(scores.shape[:2])

    def _calls(self, scores: Tensor, batch: Batch) -> Iterator[tuple[Penalty, tuple[Any, ...], dict[str, Tensor]]]:
        """Each penalty with its code, s and z, and its weights if it needs any."""
        s, target = (side.unsqueeze(1).expand(scores.shape).flatten(0, 1) for side in (batch.s, batch.target))
        scores = scores.flatten(0, 1)
        if self._is_stacked:
            options = {"weight": target == 1} if self._criterion.positives_only else {}
            yield self._own[0], (scores, s, self._given(target)), options
            return
        for penalty, own_scores, own_s, own_target in zip(self._own, scores, s, target, strict=True):
            rows = own_target == 1 if self._criterion.positives_only else slice(None)
            yield penalty, (own_scores[rows], own_s[rows], self._given(own_target)), {}

    def _given(self, target: Tensor) -> Tensor | None:
        return target if self._criterion.given_label else None

    def mean_counts(self) -> dict[str, float]:
        """The penalty's counts of troubled batches, for an average network."""
        names = [name for name in self._own[0].counts if name != "batches"]
        return {name: sum(penalty.counts[name] for penalty in self._own) / self._networks for name in names}
