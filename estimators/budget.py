"""``Budget``: a penalty's weight, found by dual ascent during training.

Minimising a task's loss subject to reading ≤ limit has the Lagrangian loss + weight × penalty. The optimiser descends
on it, and at each of its steps the budget ascends on the logarithm of the weight:

    log weight += PACE × (reading − target) / (reading + target)

The reading is a running mean of what is limited, kept by a ``Meter``, and the target is the limit or a little less.
The ratio lies between −1 and 1 whatever the scale of the penalty, so one pace serves all.

Under gradient accumulation a step has several calls. Each then moves the weight by its share of a step, and is scored
in a ``Window`` of a whole step's rows. Nothing here reads a tensor's value except to validate or to warn, so a budget
compiles and does not wait for a GPU.
"""

import math
import warnings
from collections.abc import Callable
from typing import ClassVar, Self

import torch
from torch import Tensor, distributed, nn

from depbench.core.doubts import Doubt
from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.options import check_between, check_choice, check_flag
from depbench.estimators.penalties.batch import Batch, BatchVariable
from depbench.estimators.penalties.ops import outside_graph
from depbench.estimators.penalties.state import StepCounting
from depbench.estimators.penalty import Penalty
from depbench.estimators.transforms import declared_codes

# A batch decays over this many steps: long enough to average its noise, and short against the weight's own pace.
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
# The most that the log of the weight moves in a step: tenfold in 115 steps. The reading lags by about MEMORY_STEPS, and
# at a faster pace the weight would overshoot.
PACE = 1 / MEMORY_STEPS
# Low enough to be harmless while the limit holds by itself, and within a few hundred steps of a weight that acts.
MIN_WEIGHT = 1e-2
MAX_WEIGHT = 1e5
CLEARLY_OVER = 1.5  # Times the limit. The reading of a limit that is met wanders below this.
PROGRESS = 0.8  # A reading that has fallen to this share of its last peak is on its way.
COLLAPSED_SHARE = 0.995  # Of the rows, with one decision.
CALLS_PER_CHECK = 25  # Looking for a reason to warn waits for a GPU, so it is done this seldom.

NOT_MET = Doubt(
    "budget-not-met",
    "The limit of {limit:g} is not being met: the reading has stayed near {reading:.3g} for {threshold} steps, while "
    "the weight rose to {weight:.3g}. Raise the limit, or try another penalty or a larger batch.",
    threshold=250,
)
COLLAPSED = Doubt(
    "budget-collapsed",
    "The scores have collapsed: nearly every row has had the same decision for {threshold} steps, so a small gap "
    "means nothing. Raise the limit, or check that the model learns without the penalty.",
    threshold=250,
)

HALF_PRECISION = (torch.float16, torch.bfloat16)

Rows = dict[str, Tensor]  # The arguments of a call that are not None, by name.


class Meter(nn.Module):
    """Exponentially decaying sums over the batches seen, from which the limited quantity is estimated."""

    highest: ClassVar[float] = math.inf  # No reading exceeds it.
    shape: ClassVar[tuple[int, ...]]
    sums: Tensor

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit = limit
        self.register_buffer("sums", torch.zeros(self.shape, dtype=torch.float32))

    def check(self, batch: Batch, validate: bool) -> None:
        """Raise an ``InputError`` if this meter cannot read such batches."""

    def penalised(self, code: Tensor, first_row: Tensor) -> Tensor:
        """What the penalty is to score. ``first_row`` is the place of this batch among the rows of its step."""
        return code

    def batch_sums(self, batch: Batch, value: Tensor) -> Tensor:
        """What a batch, on which the penalty has this value, adds to ``sums``."""
        raise NotImplementedError

    def reading(self) -> Tensor:
        raise NotImplementedError

    def target(self) -> Tensor | float:
        """Where the weight is to hold the reading."""
        return self.limit

    def majority_share(self) -> Tensor | None:
        """The share of recent rows that got the commoner decision, if the meter sees decisions."""
        return None

    def add(self, batch_sums: Tensor, steps: Tensor) -> None:
        """``steps`` is the share of an optimiser step that the batch stands for."""
        self.sums.mul_(KEPT**steps).add_(batch_sums)


class PenaltyMeter(Meter):
    """The penalty's own mean value."""

    shape = (2,)  # The sum of the values, and the number of batches.

    def batch_sums(self, batch: Batch, value: Tensor) -> Tensor:
        return torch.stack([value, torch.ones_like(value)])

    def reading(self) -> Tensor:
        total, batches = self.sums
        return total / batches.clamp(min=1)


class ParityMeter(Meter):
    """The widest gap between two groups' rates of positive decisions, in any level of z.

    A small group's rate is noisy, and no weight can remove noise. So the part of a rate's noise that exceeds half of
    the limit is left out of the reading.
    """

    highest = 1.0
    # For each stratum and group: the weight of its rows, that of its positive ones, and the squared weights.
    shape = (MAX_STRATA, MAX_GROUPS, 3)

    def check(self, batch: Batch, validate: bool) -> None:
        if batch.code.shape[-1] != 1 or not batch.code.is_floating_point():
            raise InputError(
                "A gap is read from one probability a row, as floats. For a representation, use of='penalty'."
            )
        for name, variable, most in (("s", batch.s, MAX_GROUPS), ("z", batch.z, MAX_STRATA)):
            _check_labelled(name, variable, most)
        if validate:
            outside_graph(_check_values)(batch)

    def penalised(self, code: Tensor, first_row: Tensor) -> Tensor:
        """Soft decisions, blurred by an even spread of offsets as wide as a whole decision.

        Matching the groups' probabilities far from ½, or the fine shape of their soft decisions, would cost accuracy
        and close no gap. The share of the result that lies above ½ is the rate of the soft decisions.
        """
        positive = code**SHARPNESS
        negative = (1 - code) ** SHARPNESS
        places = torch.arange(len(code), dtype=code.dtype, device=code.device) + first_row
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
        errors = self._standard_errors()
        # How many standard errors out the farthest of so many groups lies by chance.
        farthest = (2 * is_present.sum(1, keepdim=True).clamp(min=1).to(rates).log()).sqrt()
        excused = (farthest * errors - self.limit / 2).clamp(min=0)
        highest = torch.where(is_present, rates - excused, 0.0).amax(1)
        lowest = torch.where(is_present, rates + excused, 1.0).amin(1)
        return (highest - lowest).amax().clamp(min=0)

    def target(self) -> Tensor:
        """A standard error of the gap inside the limit, but no more than a quarter of it.

        A gap that is held at the limit ends beyond it in half of all runs. The widest gap among more than two groups
        is overstated by their noise, which is a margin already, so they get less.
        """
        is_present = self.sums[..., 2] > 0
        error = torch.where(is_present, self._standard_errors(), 0.0).norm(dim=1).amax()
        comparisons = (is_present.sum(1).amax() - 1).clamp(min=1)
        return self.limit - error.clamp(max=self.limit / 4) / comparisons

    def _standard_errors(self) -> Tensor:
        """Of each group's rate. They are NaN for a group without rows."""
        totals, positives, squares = self.sums.unbind(-1)
        pooled = positives.sum(1, keepdim=True) / totals.sum(1, keepdim=True)
        # The squares decay at the weights' pace and not at twice that, which doubles their sum.
        return (pooled * (1 - pooled) * squares / 2).sqrt() / totals

    def majority_share(self) -> Tensor:
        total, positive, _ = self.sums.sum((0, 1))
        return torch.maximum(positive, total - positive) / total


class OddsMeter(ParityMeter):
    """The same gap among the rows of each true label."""

    def check(self, batch: Batch, validate: bool) -> None:
        if batch.z.columns() is None:
            raise InputError("A budget of='odds' needs the true label: call it with z=y.")
        super().check(batch, validate)


METERS: dict[str, type[ParityMeter] | type[PenaltyMeter]] = {
    "parity": ParityMeter,
    "odds": OddsMeter,
    "penalty": PenaltyMeter,
}


def _codes(variable: BatchVariable, batch: Batch) -> Tensor:
    if variable.labels is None:
        return torch.zeros_like(batch.code[:, 0], dtype=torch.long)
    return variable.labels[:, 0] if variable.counts is None else declared_codes(variable.labels, variable.counts)


def _check_labelled(name: str, variable: BatchVariable, most: int) -> None:
    if variable.continuous is not None:
        raise InputError(
            f"A gap lies between labels, but {name} is read as continuous. Pass integers, or give the penalty "
            f"levels={{{name!r}: COUNT}}. If it is continuous, use of='penalty'."
        )
    if variable.counts is None and variable.labels is not None and variable.labels.shape[-1] > 1:
        raise InputError(f"For a gap over several columns of {name}, declare them to the penalty with levels=.")
    if variable.counts is not None and math.prod(variable.counts) > most:
        raise InputError(f"A gap takes at most {most} labels of {name}, not {math.prod(variable.counts)}.")


def _check_values(batch: Batch) -> None:
    if bool(((batch.code < 0) | (batch.code > 1)).any()):
        raise InputError("A gap is read from probabilities, but some lie outside 0 to 1. Pass logits.sigmoid().")
    for name, variable, most in (("s", batch.s, MAX_GROUPS), ("z", batch.z, MAX_STRATA)):
        if variable.labels is None or variable.counts is not None:
            continue
        labels = variable.labels.unique()
        if len((labels % most).unique()) < len(labels):
            raise InputError(f"A gap takes at most {most} labels of {name}. Number them from 0.")


class Window:
    """The rows of the last calls, so that a micro-batch can be scored as part of a whole batch.

    Most penalties are biased on a few rows, and the bias drives a model towards a constant. In a window, each row gets
    the gradient that it would have had in the whole batch. Beyond ``max_rows`` the bias is small, and the cost of a
    kernel is not.
    """

    def __init__(self, max_rows: int = 1024) -> None:
        self._max_rows = max_rows
        self._earlier_rows: Rows = {}

    def filled(self, given: Rows, calls: int, is_finite: Tensor) -> Rows:
        """The micro-batch behind enough detached rows for so many calls. One that is not finite is not remembered."""
        representation = given["code"]
        rows = len(representation)
        extra = min(calls * rows, self._max_rows) - rows
        if extra <= 0:
            return given
        if representation.requires_grad:  # The value stays, and the gradient stands for the detached rows too.
            constant = representation.detach()
            given = given | {"code": constant + (1 + extra / rows) * (representation - constant)}
        earlier = self._earlier_rows
        if _layout(earlier) != _layout(given):
            earlier = {name: part.detach().nan_to_num(0, 0, 0) for name, part in given.items()}
        # They are repeated until there are enough, so that a compiled graph sees one shape.
        places = torch.arange(-extra, 0, device=representation.device) % len(earlier["code"])
        pooled = {name: torch.cat([earlier[name][places], part]) for name, part in given.items()}
        self._earlier_rows = {
            name: torch.where(is_finite, part[rows:], part[:extra]).detach() for name, part in pooled.items()
        }
        return pooled


def _layout(rows: Rows) -> list[object]:
    return [(name, part.shape[1:], part.dtype, part.device) for name, part in rows.items()]


class Budget(StepCounting):
    """A penalty whose weight is found during training, so that a gap ends within a limit.

    A call updates the penalty's model, scores the batch, and moves the weight, which starts at 1. In ``eval()`` mode it
    only scores. Under a limit on a gap, the penalty scores soft decisions: probabilities with their log-odds tripled,
    then blurred.

    Under gradient accumulation, the calls of one optimiser step count as one batch. The state stays in float32 when
    the module is cast to half precision.

    Args:
        penalty: From ``depbench.penalty``. The budget calls its ``update``, and holds it in its ``state_dict``.
        limit: How much of the reading is allowed.
        of: What is limited. ``"parity"`` is the widest gap between two groups' rates of a probability above ½.
            ``"odds"`` is that gap among the rows of each true label, passed as ``z``. ``"penalty"`` is the penalty's
            own value, for any representation.
        sync: Under ``torch.distributed``, take the reading from the rows of all ranks, so that they share one weight.
            Every rank must then make every training call. Pass False if the ranks train separate models.

    Example:
        >>> import torch, depbench
        >>> budget = depbench.Budget(depbench.penalty("hsic"), limit=0.02, of="parity")
        >>> s = torch.arange(256) % 2
        >>> probability = 0.3 + 0.4 * s  # A model's output, which here is as unfair as can be.
        >>> loss = budget(probability, s)
        >>> budget.reading > 0.8, budget.weight > 1
        (True, True)
    """

    _log_weight: Tensor
    _peak: Tensor  # The highest reading since it last made progress.
    _stalled_steps: Tensor
    _collapsed_steps: Tensor
    _unconfirmed_move: Tensor  # Of the log of the weight, since the length of a step was last confirmed.

    def __init__(self, penalty: Penalty, limit: float, of: str = "parity", sync: bool = True) -> None:
        super().__init__()
        if not isinstance(penalty, Penalty):
            raise InputError(f"A budget takes a penalty, such as depbench.penalty('hsic'), not {penalty!r}.")
        check_choice("of", of, list(METERS))
        check_between("limit", limit, high=METERS[of].highest)
        check_flag("sync", sync)
        self.penalty = penalty
        self.limit = float(limit)
        self.of = of
        self.sync = bool(sync)
        self.gauge = METERS[of](self.limit)  # Saved states have it under this name.
        for name in ("_log_weight", "_peak", "_stalled_steps", "_collapsed_steps"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float32))
        self.register_buffer("_unconfirmed_move", torch.zeros((), dtype=torch.float32), persistent=False)
        self._window = Window()
        self._starts_step = True
        self._warning_state = torch.zeros(3, dtype=torch.long, device="cpu")

    @property
    def weight(self) -> float:
        """The penalty's present weight."""
        return math.exp(float(self._log_weight))

    @property
    def reading(self) -> float:
        """What is limited, over the last 50 or so steps. It is 0 before the first."""
        return float(self.gauge.reading())

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        """What is wrong at present. Each is also a warning, once."""
        return tuple(filter(None, _doubts(self._status(self.gauge.reading()), self.limit)))

    def forward(self, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> Tensor:
        """The weighted penalty of a batch, to be added to the loss. The arguments are those of a penalty's call."""
        batch = self.penalty.checked_batch(code, s, z, weight)
        if batch.code.ndim > 2:
            raise InputError("A budget sets the weight of one model, so its penalty cannot score a stack.")
        self.gauge.check(batch, self.penalty.validate)
        rows_before = self._calls % self.calls_per_step * batch.rows
        penalised = self.gauge.penalised(batch.code, rows_before)
        is_finite = batch.code.isfinite().all()
        arguments = {"code": penalised.reshape(code.shape), "s": s, "z": z, "weight": weight}
        given = {name: part for name, part in arguments.items() if part is not None}
        if self.training and self.calls_per_step > 1:
            value = self._by_public_calls(self._window.filled(given, self.calls_per_step, is_finite))
        elif self.penalty._takes_checked:
            value = self._of_checked(batch._replace(code=penalised))
        else:
            value = self._by_public_calls(given)
        if self.training:
            self._ascend(batch, value.detach(), is_finite & value.isfinite())
            self._count_call()
            self._starts_step = self.calls_per_step == 1
        return self._log_weight.exp().to(value) * value

    def _of_checked(self, batch: Batch) -> Tensor:
        """Checking the batch again would wait for a GPU twice more."""
        if self.training:
            self.penalty._update_checked(batch)
        return self.penalty._value_checked(batch)

    def _by_public_calls(self, given: Rows) -> Tensor:
        """The model is updated once a step. A subclass's own ``update`` and call need not take weights."""
        options = {"z": given.get("z")}
        if "weight" in given:
            options["weight"] = given["weight"]
        if self.training and self._starts_step:
            self.penalty.update(given["code"], given["s"], **options)
        return self.penalty(given["code"], given["s"], **options)

    def _ascend(self, batch: Batch, value: Tensor, is_finite: Tensor) -> None:
        """Add the batch to the reading, and move the weight. A batch that is not finite counts as no step."""
        if self._log_weight.device != value.device:
            self.to(value.device)
        if self._log_weight.dtype in HALF_PRECISION:  # FSDP casts buffers without calling ``to``.
            self.float()
        batch_sums = torch.where(is_finite, self.gauge.batch_sums(batch, value), 0).to(self.gauge.sums.dtype)
        if self.sync and distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(batch_sums)
        steps = batch_sums.any().to(batch_sums.dtype) / self.calls_per_step
        self.gauge.add(batch_sums, steps)

        reading = self.gauge.reading()
        target = self.gauge.target()
        excess = (reading - target) / (reading.abs() + target)
        moved = (self._log_weight + PACE * steps * excess).clamp(math.log(MIN_WEIGHT), math.log(MAX_WEIGHT))
        self._unconfirmed_move.add_(moved - self._log_weight)
        self._log_weight.copy_(moved)
        self._watch(reading, steps)

    def _end_step(self, calls: int, is_confirmed: bool) -> None:
        """If the last calls each counted for too much of a step, scale back what they did to the weight."""
        self._starts_step = True
        if is_confirmed:
            if calls > self.calls_per_step:
                self._log_weight.add_(self._unconfirmed_move, alpha=self.calls_per_step / calls - 1)
            self._unconfirmed_move.zero_()
        super()._end_step(calls, is_confirmed)

    def _watch(self, reading: Tensor, steps: Tensor) -> None:
        """Count the steps for which the reading has been stuck over the limit, and the decisions all alike."""
        is_stalled = (reading > CLEARLY_OVER * self.limit) & (reading > PROGRESS * self._peak)
        is_stalled &= self._log_weight > 0  # Below its start, the weight has yet to be tried.
        self._stalled_steps.copy_((self._stalled_steps + steps) * is_stalled)
        self._peak.copy_(torch.maximum(reading, self._peak * is_stalled))
        share = self.gauge.majority_share()
        if share is not None:
            self._collapsed_steps.copy_((self._collapsed_steps + steps) * (share > COLLAPSED_SHARE))
        warn = torch.ops.depbench.warn_of_budget if torch.compiler.is_compiling() else _warn
        warn(self._warning_state, self._status(reading), self.limit)

    def _status(self, reading: Tensor) -> Tensor:
        return torch.stack([self._stalled_steps, self._collapsed_steps, reading, self._log_weight])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow ``to``, ``half`` and their kin to a device or to float64, but never to half precision.

        In bfloat16 a running sum stops growing at 256 times what is added to it, and in float16 it overflows. The
        state is in buffers, unlike a penalty's, so that an averaged copy of the model follows the weight.
        """

        def without_narrowing(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return tensor.to(changed.device) if changed.dtype in HALF_PRECISION else changed

        return super()._apply(without_narrowing, recurse)


def _doubts(status: Tensor, limit: float) -> tuple[Doubt | None, Doubt | None]:
    stalled_steps, collapsed_steps, reading, log_weight = status.tolist()
    not_met = NOT_MET.if_above(stalled_steps, limit=limit, reading=reading, weight=math.exp(log_weight))
    return not_met, COLLAPSED.if_above(collapsed_steps)


def _warn(state: Tensor, status: Tensor, limit: float) -> None:
    """Warn once of each doubt. ``state`` is on the host: the count of calls, and whether each doubt has been raised."""
    calls = int(state[0].add_(1))
    if calls % CALLS_PER_CHECK or status.is_meta:
        return
    for doubt, is_raised in zip(_doubts(status, limit), state[1:], strict=True):
        if doubt is not None and not is_raised:
            is_raised.fill_(1)
            warnings.warn(doubt.message, DepbenchWarning, stacklevel=7)


# As an operator, it runs inside a compiled graph without breaking it.
torch.library.custom_op("depbench::warn_of_budget", _warn, mutates_args=["state"], tags=[torch.Tag.cudagraph_unsafe])
