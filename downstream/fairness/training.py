"""Training the networks of many splits and weights as one stack (CHI2 section 3.1).

Each network minimises its task's loss + λ × penalty(scores, s), conditioned as the criterion asks. Two epochs without
the penalty come first, and then rounds of 20 steps. The paper's recipe keeps the round that ``StoppingRule`` picks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from depbench.core.devices import is_cpu
from depbench.downstream.fairness.metrics import label_weights, metrics_of_counts
from depbench.downstream.fairness.networks import Batch, Batches, Networks, on_device, outputs
from depbench.downstream.fairness.recipes import CRITERIA, MODEL_STEPS, PREDICTOR_STEPS, WARM_EPOCHS, Schedule
from depbench.downstream.fairness.splits import Part, Split
from depbench.downstream.stacked_penalties import MakePenalty, PenaltyStack
from depbench.downstream.training import Checkpointing, clock_of, descend, fit

# Once glibc has freed a block, it keeps smaller ones for reuse, up to 32 MiB. Until then it maps every large tensor
# afresh, and the page faults can cost more than a step's arithmetic.
_KEPT_BLOCK_BYTES = 31 * 2**20


class Fold(NamedTuple):
    """A split, and the seed of its initial weights, batches and dropout."""

    split: Split
    seed: int


class Stack(nn.Module):
    """A network for each fold and each of the penalty's weights, and the steps that train them.

    The networks of a fold meet the same initial weights, batches and dropout, whatever the penalty. Each trains as it
    would alone, up to rounding, and goes on if another diverges.

    Args:
        make_penalty: None to train without one.
        threshold: That of the paper's stopping rule, or None to do without the rule. It needs a categorical label and
            attribute.
    """

    _step_seconds: Tensor

    def __init__(
        self,
        folds: Sequence[Fold],
        make_penalty: MakePenalty | None,
        weights: Sequence[float],
        schedule: Schedule,
        threshold: float | None = None,
        device: str = "cpu",
    ) -> None:
        super().__init__()
        self.folds = folds
        self.schedule = schedule
        self.size = len(folds) * len(weights)
        self._device = device
        self._weights = torch.tensor(list(weights), dtype=torch.float32, device=device)
        self._last_losses = torch.zeros(len(folds), len(weights), device=device)
        self._is_regression = folds[0].split.is_regression
        parts = [fold.split.train for fold in folds]
        self._batches = Batches(parts, schedule.batch, schedule.recipe.dropout, device)
        self._costs = on_device(np.stack([label_weights(part, schedule.is_balanced) for part in parts]), device)
        self.networks = Networks([part.features.shape[1] for part in parts], len(weights), self._rngs())

        criterion = CRITERIA[schedule.criterion]
        groups = folds[0].split.groups
        self.penalties = None
        if make_penalty is not None:
            levels = {"s": groups}
            if criterion.given_label:
                levels["z"] = None if self._is_regression else 2
            self.penalties = PenaltyStack(make_penalty, self.size, levels, make_penalty().has_fixed_shapes)
        self.rule = None
        if threshold is not None and groups is not None and not self._is_regression:
            validation = [fold.split.validation for fold in folds]
            self.rule = StoppingRule(self.networks, validation, groups, criterion.stopping_gap, threshold, device)
        self.register_buffer("_step_seconds", torch.zeros(()))
        self.to(device)
        self._optimizer = torch.optim.AdamW(
            self.networks.parameters(), schedule.recipe.rate, weight_decay=schedule.recipe.shrinkage, fused=True
        )

    def run(self, checkpointing: Checkpointing | None = None) -> float:
        """Warm up without the penalty, and then train for the schedule's rounds. Returns the seconds that it took."""
        torch.empty(_KEPT_BLOCK_BYTES, dtype=torch.uint8)
        stages = 1 + self.schedule.rounds
        seed = self.folds[0].seed
        return fit(self, [self._optimizer], self._stage, stages, seed, self._device, checkpointing, may_diverge=True)

    def diverged(self) -> np.ndarray:
        """Which networks have a weight, a running statistic or a last loss that is not finite, (folds, weights)."""
        is_finite = self._last_losses.isfinite()
        for state in self.networks.state_dict().values():
            is_finite &= state.isfinite().flatten(2).all(-1)
        return ~is_finite.cpu().numpy()

    @property
    def seconds_per_step(self) -> float:
        """Of one network, with its share of the penalty's updates, and without the warm-up or validation."""
        return float(self._step_seconds) / (self.size * self.schedule.rounds * PREDICTOR_STEPS)

    def outputs(self, frozen: Sequence[Tensor], fold: int, part: Part) -> np.ndarray:
        """Logits, or a regression's predictions, (weights, rows). They become float64 on the host."""
        return outputs(frozen, fold, on_device(part.features, self._device)).cpu().numpy().astype(np.float64)

    def _rngs(self, *purpose: int) -> list[np.random.Generator]:
        return [np.random.default_rng(np.random.SeedSequence(fold.seed, spawn_key=purpose)) for fold in self.folds]

    def _stage(self, number: int) -> Tensor:
        """The warm-up, which is stage 0, or a round. Returns the last loss."""
        if number == 0:
            return self._warm_up()
        clock = clock_of(self._device)
        start = clock()
        loss = self._round(number)
        if not is_cpu(self._device):
            torch.cuda.synchronize(self._device)
        self._step_seconds += clock() - start
        if self.rule is not None:
            self.rule.consider(self.networks.frozen(), number)
        return loss

    def _warm_up(self) -> Tensor:
        for batch in self._batches.draw(WARM_EPOCHS * self._batches.steps_an_epoch, self._rngs(0)):
            loss = self._step(batch, None)
        return loss

    def _round(self, number: int) -> Tensor:
        recipe = self.schedule.recipe
        if recipe.alternates and self.penalties is not None and self.penalties.has_model:
            with torch.no_grad():
                for batch in self._batches.draw(MODEL_STEPS, self._rngs(number, 1)):
                    self.penalties.update(*self._penalised(self.networks(batch.features, batch.dropout), batch))
        batches = self._batches.draw(PREDICTOR_STEPS, self._rngs(number))
        for step, batch in enumerate(batches, (number - 1) * PREDICTOR_STEPS):
            if recipe.decays:
                progress = step / (self.schedule.rounds * PREDICTOR_STEPS)
                self._optimizer.param_groups[0]["lr"] = recipe.rate * (1 + math.cos(math.pi * progress)) / 2
            loss = self._step(batch, self.penalties)
        return loss

    def _step(self, batch: Batch, penalties: PenaltyStack | None) -> Tensor:
        """Adam treats each number apart, so a step on the sum of the losses is each network's own step."""
        found = self.networks(batch.features, batch.dropout)
        losses = self._task_losses(found, batch.target)
        if penalties is not None:
            penalised = self._penalised(found, batch)
            if not self.schedule.recipe.alternates:
                penalties.update(*penalised)
            losses = losses + self._weights * penalties(*penalised).view_as(losses)
        self._last_losses = losses.detach()
        loss = losses.sum()
        descend(self._optimizer, loss)
        return loss.detach()

    def _task_losses(self, found: Tensor, target: Tensor) -> Tensor:
        """(splits, copies)."""
        wanted = target.to(found).unsqueeze(1).expand_as(found)
        if self._is_regression:
            return (found - wanted).square().mean(-1)
        costs = self._costs.gather(1, target).unsqueeze(1)
        return nn.functional.binary_cross_entropy_with_logits(found, wanted, costs, reduction="none").mean(-1)

    def _penalised(self, found: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """The arguments of the penalties, as the criterion has them, each (networks, rows)."""
        criterion = CRITERIA[self.schedule.criterion]
        scores = found if self._is_regression else (self.schedule.recipe.sharpness * found).sigmoid()
        scores = scores.nan_to_num(0, 0, 0)  # Or a diverged network would have the penalty refuse the whole stack.
        s, target = (column.unsqueeze(1).expand(found.shape).flatten(0, 1) for column in (batch.s, batch.target))
        given = target if criterion.given_label else None
        kept = target == 1 if criterion.positives_only else None
        return scores.flatten(0, 1), s, given, kept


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
