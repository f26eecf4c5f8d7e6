"""What a budget limits, as running means over recent batches. Nothing here reads a value unless it validates."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from depbench.core.errors import InputError
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.levels import Side
from depbench.estimators.penalties.tracing import outside_graph
from depbench.estimators.transforms import declared_codes

# A batch fades over this many steps: long enough to average its noise, and short against the weight's own pace.
MEMORY_STEPS = 50
KEPT = 1 - 1 / MEMORY_STEPS
DECISION_THRESHOLD = 0.5
# Soft decisions have this many times the log-odds of the probabilities.
SHARPNESS = 3
# Its multiples fill 0 to 1 evenly over any regular choice of rows, so they serve as noise that needs no generator.
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2
# The table of decisions has a fixed size, so that it needs no look at the labels.
MAX_STRATA = 16
MAX_GROUPS = 128


class Gauge(nn.Module):
    """Faded sums over the batches seen. A batch that is not finite adds nothing."""

    highest: ClassVar[float] = math.inf  # No reading exceeds it.
    sums: Tensor

    def check(self, batch: Batch, validate: bool) -> None:
        """Raise an ``InputError`` if this gauge cannot read such batches."""

    def penalised(self, code: Tensor) -> Tensor:
        """What the penalty is to score."""
        return code

    def batch_sums(self, batch: Batch, value: Tensor) -> Tensor:
        """What a batch, on which the penalty has this value, adds to ``sums``."""
        raise NotImplementedError

    def reading(self) -> Tensor:
        raise NotImplementedError

    def commoner_share(self) -> Tensor | None:
        """The share of recent rows that got the commoner decision, if the gauge sees decisions."""
        return None

    def add(self, batch: Batch, value: Tensor, is_finite: Tensor) -> None:
        faded = KEPT * self.sums + self.batch_sums(batch, value).to(self.sums.dtype)
        self.sums.copy_(torch.where(is_finite, faded, self.sums))


class PenaltyGauge(Gauge):
    """The penalty's own mean value."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(2))  # Of the values, and of the batches.

    def batch_sums(self, batch: Batch, value: Tensor) -> Tensor:
        return torch.stack([value, torch.ones_like(value)])

    def reading(self) -> Tensor:
        total, batches = self.sums
        return total / batches.clamp(min=1)


class ParityGauge(Gauge):
    """The widest gap between two groups' rates of positive decisions, in any level of z.

    A small group's rate is noisy, and no weight can remove noise. So the part of a rate's noise that exceeds half of
    the limit is not held against it.
    """

    highest = 1.0

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit = limit
        # For each stratum and group: the weight of its rows, that of its positive ones, and the squared weights.
        self.register_buffer("sums", torch.zeros(MAX_STRATA, MAX_GROUPS, 3))

    def check(self, batch: Batch, validate: bool) -> None:
        if batch.code.shape[-1] != 1 or not batch.code.is_floating_point():
            raise InputError("A gap is read from one probability a row, as floats. For a code, use of='penalty'.")
        for name, side, most in (("s", batch.s, MAX_GROUPS), ("z", batch.z, MAX_STRATA)):
            _check_labelled(name, side, most)
        if validate:
            outside_graph(_check_values)(batch)

    def penalised(self, code: Tensor) -> Tensor:
        """Soft decisions, blurred by an even spread of offsets as wide as a whole decision.

        Matching the groups' probabilities far from ½, or the fine shape of their soft decisions, would cost accuracy
        and close no gap. The share of the result that lies above ½ is the rate of the soft decisions.
        """
        positive = code**SHARPNESS
        negative = (1 - code) ** SHARPNESS
        places = torch.arange(len(code), dtype=code.dtype, device=code.device)
        offsets = (_GOLDEN_STEP * places[:, None]).frac()
        return (positive / (positive + negative) + offsets) / 2

    def batch_sums(self, batch: Batch, value: Tensor) -> Tensor:
        weight = torch.ones_like(batch.code) if batch.weight is None else batch.weight
        positive = weight * (batch.code > DECISION_THRESHOLD)
        strata = _codes(batch.z, batch) % MAX_STRATA
        groups = _codes(batch.s, batch) % MAX_GROUPS
        table = weight.new_zeros(MAX_STRATA * MAX_GROUPS, 3)
        rows = torch.cat([weight, positive, weight.square()], dim=1)
        return table.index_add(0, strata * MAX_GROUPS + groups, rows).view_as(self.sums)

    def reading(self) -> Tensor:
        totals, positives, squares = self.sums.unbind(-1)
        is_present = squares > 0
        rates = positives / totals
        pooled = positives.sum(1, keepdim=True) / totals.sum(1, keepdim=True)
        # The squares fade at the weights' pace and not at twice that, which doubles their sum.
        errors = (pooled * (1 - pooled) * squares / 2).sqrt() / totals
        # How many standard errors out the farthest of so many groups lies by chance.
        farthest = (2 * is_present.sum(1, keepdim=True).clamp(min=1).log()).sqrt()
        excused = (farthest * errors - self.limit / 2).clamp(min=0)
        highest = torch.where(is_present, rates - excused, 0.0).amax(1)
        lowest = torch.where(is_present, rates + excused, 1.0).amin(1)
        return (highest - lowest).amax().clamp(min=0)

    def commoner_share(self) -> Tensor:
        total, positive, _ = self.sums.sum((0, 1))
        return torch.maximum(positive, total - positive) / total


class OddsGauge(ParityGauge):
    """The same gap among the rows of each true label."""

    def check(self, batch: Batch, validate: bool) -> None:
        if batch.z.columns() is None:
            raise InputError("A budget of='odds' needs the true label: call it with z=y.")
        super().check(batch, validate)


GAUGES: dict[str, type[ParityGauge] | type[PenaltyGauge]] = {
    "parity": ParityGauge,
    "odds": OddsGauge,
    "penalty": PenaltyGauge,
}


def _codes(side: Side, batch: Batch) -> Tensor:
    if side.labels is None:
        return torch.zeros_like(batch.code[:, 0], dtype=torch.long)
    return side.labels[:, 0] if side.counts is None else declared_codes(side.labels, side.counts)


def _check_labelled(name: str, side: Side, most: int) -> None:
    if side.quantities is not None:
        raise InputError(
            f"A gap lies between labels, but {name} is read as a quantity. Pass integers, or give the penalty "
            f"levels={{{name!r}: COUNT}}. For a true quantity, use of='penalty'."
        )
    if side.counts is None and side.labels is not None and side.labels.shape[-1] > 1:
        raise InputError(f"For a gap over several columns of {name}, declare them to the penalty with levels=.")
    if side.counts is not None and math.prod(side.counts) > most:
        raise InputError(f"A gap takes at most {most} labels of {name}, not {math.prod(side.counts)}.")


def _check_values(batch: Batch) -> None:
    if bool(((batch.code < 0) | (batch.code > 1)).any()):
        raise InputError("A gap is read from probabilities, but some lie outside 0 to 1. Pass logits.sigmoid().")
    for name, side, most in (("s", batch.s, MAX_GROUPS), ("z", batch.z, MAX_STRATA)):
        if side.labels is None or side.counts is not None:
            continue
        labels = side.labels.unique()
        if len((labels % most).unique()) < len(labels):
            raise InputError(f"A gap takes at most {most} labels of {name}. Number them from 0.")
