"""The paper's early stopping, for every network of a stack."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from depbench.downstream.fairness.batches import on_device
from depbench.downstream.fairness.metrics import metrics_of_counts
from depbench.downstream.fairness.networks import Networks, outputs
from depbench.downstream.fairness.splits import Part


class StoppingRule(nn.Module):
    """Keeps the round with the lowest validation gap, among those whose balanced accuracy reaches the threshold.

    Ties go to the later round.

    Attributes:
        rounds: (splits, copies). The round that is kept, from 1. It is 0 if none qualified, or the gap is undefined.
        kept: The frozen networks of those rounds.
    """

    rounds: Tensor
    _gaps: Tensor

    def __init__(
        self, networks: Networks, parts: Sequence[Part], groups: int, gap: str, threshold: float, device: str
    ) -> None:
        super().__init__()
        self._gap = gap
        self._threshold = threshold
        self._features = [on_device(part.features, device) for part in parts]
        cells = [np.eye(2 * groups)[2 * part.sensitive + part.target] for part in parts]
        self._cells = [on_device(indicators, device) for indicators in cells]
        self._sizes = np.stack([indicators.sum(0) for indicators in cells]).reshape(len(parts), 1, groups, 2)
        frozen = networks.frozen()
        shape = frozen[0].shape[:2]
        self.register_buffer("rounds", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("_gaps", torch.full(shape, torch.inf))
        self.kept = nn.ParameterList(nn.Parameter(part.clone(), requires_grad=False) for part in frozen)

    @torch.no_grad()
    def consider(self, frozen: Sequence[Tensor], number: int) -> None:
        """Look at the networks as they are after round ``number``."""
        found = metrics_of_counts(self._counts(frozen))
        qualifies = found["balanced_accuracy"] >= self._threshold
        gaps = on_device(np.where(qualifies, found[self._gap], np.nan), str(self._gaps.device))
        is_better = gaps <= self._gaps
        self._gaps.copy_(torch.where(is_better, gaps, self._gaps))
        self.rounds.masked_fill_(is_better, number)
        for kept, part in zip(self.kept, frozen, strict=True):
            kept.copy_(torch.where(is_better[..., None, None], part, kept))

    def _counts(self, frozen: Sequence[Tensor]) -> np.ndarray:
        """Validation rows, by [split, copy, group, label, prediction]."""
        by_split = []
        for split, (features, cells) in enumerate(zip(self._features, self._cells, strict=True)):
            by_split.append((outputs(frozen, split, features) > 0).to(cells) @ cells)
        ones = torch.stack(by_split).unflatten(-1, (-1, 2)).cpu().numpy()
        return np.stack([self._sizes - ones, ones], -1)
