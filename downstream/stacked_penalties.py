"""Penalties over a leading axis: the models of a stack, or the classes of a batch.

A small network's step costs what its tensor calls cost. So the pipelines train many models as one stack, and a penalty
with fixed shapes scores all of them in one call.
"""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor, nn

from depbench.estimators import registry
from depbench.estimators.penalty import Penalty

MakePenalty = Callable[[], Penalty]


class PenaltyStack(nn.Module):
    """A penalty for each model of a stack. Every tensor leads with the models, and so does the result.

    Args:
        levels: The counts of the labels of ``"s"`` and ``"z"``, or None for one that is continuous.
        is_batched: Whether one penalty scores all models at once, which needs fixed shapes. Otherwise each model gets
            its own, and calls it as a plain training loop would.
    """

    def __init__(self, make: MakePenalty, models: int, levels: Mapping[str, int | None], is_batched: bool) -> None:
        super().__init__()
        self._models = models
        self._is_batched = is_batched
        self._own = [make().declare(levels, stack=models)] if is_batched else [make() for _ in range(models)]
        self.penalties = nn.ModuleList(self._own)

    @property
    def has_model(self) -> bool:
        return self._own[0].has_model

    def update(self, embedding: Tensor, s: Tensor, z: Tensor | None = None, kept: Tensor | None = None) -> None:
        for penalty, variables, options in self._calls(embedding.detach(), s, z, kept):
            penalty.update(*variables, **options)

    def forward(self, embedding: Tensor, s: Tensor, z: Tensor | None = None, kept: Tensor | None = None) -> Tensor:
        """``kept`` (models, rows) marks the rows to score, if not all."""
        values = [penalty(*variables, **options) for penalty, variables, options in self._calls(embedding, s, z, kept)]
        return torch.stack(values).view(self._models)

    def _calls(
        self, embedding: Tensor, s: Tensor, z: Tensor | None, kept: Tensor | None
    ) -> Iterator[tuple[Penalty, list[Tensor], dict[str, Tensor]]]:
        """Each penalty with its arguments."""
        variables = [embedding, s] if z is None else [embedding, s, z]
        if self._is_batched:
            yield self._own[0], variables, {} if kept is None else {"weight": kept}
            return
        for model, penalty in enumerate(self._own):
            rows = slice(None) if kept is None else kept[model]
            yield penalty, [variable[model][rows] for variable in variables], {}

    def mean_counts(self) -> dict[str, float]:
        """The penalty's counts of troubled batches, for an average model."""
        names = [name for name in self._own[0].counts if name != "batches"]
        return {name: sum(penalty.counts[name] for penalty in self._own) / self._models for name in names}


_MIN_ROWS_A_CLASS = 8  # With fewer in a batch, most classes would have too few rows to be scored at all.


class PenaltyByClass(nn.Module):
    """``penalty(embedding, s, z=y)`` after its ``update``, with each class's rows gathered into one model of a stack.

    The value is the same. But a declared z scores every class on all the rows of a batch, under masks, which with ten
    classes takes several times as long.

    Args:
        levels: Of s.
        rows: In a batch. If they are too few for the classes, the class is ignored.
    """

    def __init__(self, name: str, levels: int, classes: int, rows: int) -> None:
        super().__init__()
        self.strata = classes if rows >= _MIN_ROWS_A_CLASS * classes else 1
        self.penalty = registry.penalty(name, levels={"s": levels}, stack=self.strata)

    def forward(self, embedding: Tensor, s: Tensor, y: Tensor) -> Tensor:
        members = nn.functional.one_hot(y % self.strata, self.strata).T
        sizes = members.sum(1)
        # Each class's rows come first, and a smaller class is filled up with other rows at weight 0.
        rows = members.argsort(dim=1, descending=True, stable=True)[:, : int(sizes.max())]
        weight = members.gather(1, rows).to(embedding.dtype)
        stacked = embedding[rows]
        self.penalty.update(stacked.detach(), s[rows], weight=weight)
        values = self.penalty(stacked, s[rows], weight=weight)
        return (values * sizes).sum() / len(y)
