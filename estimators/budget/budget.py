"""``Budget``: dual ascent on the logarithm of a penalty's weight."""

import math
import warnings

import torch
from torch import Tensor, nn

from depbench.core.doubts import Doubt
from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.options import check_between, check_choice
from depbench.estimators.budget.gauges import GAUGES, MEMORY_STEPS
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalty import Penalty

# The most that the log of the weight moves in a step: tenfold in 115 steps. The gauge lags by about MEMORY_STEPS, and
# at a faster pace the weight would overshoot.
PACE = 1 / MEMORY_STEPS
# Low enough to be harmless while the limit holds by itself, and within a few hundred steps of a weight that acts.
LEAST_WEIGHT = 1e-2
MOST_WEIGHT = 1e5
CLEARLY_OVER = 1.5  # Times the limit. The reading of a limit that is met wanders below this.
PROGRESS = 0.8  # A reading that has fallen to this share of its last peak is on its way.
COLLAPSED_SHARE = 0.995  # Of the rows, with one decision.
STEPS_A_LOOK = 25  # Looking for a reason to warn waits for a GPU, so it is done this seldom.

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


class Budget(nn.Module):
    """A penalty whose weight is found during training, so that a gap ends near a limit.

    Each call updates the penalty's model, scores the batch, and moves the log of the weight in proportion to
    (reading − limit) / (reading + limit). The weight starts at 1. In ``eval()`` mode a call changes neither.
    Under a limit on a gap, the penalty scores soft decisions: probabilities with their log-odds tripled, then blurred.

    Args:
        penalty: From ``depbench.penalty``. The budget calls its ``update``, and holds it in its ``state_dict``.
        limit: How much of the reading is allowed.
        of: What is limited. ``"parity"`` is the widest gap between two groups' rates of a probability above ½.
            ``"odds"`` is that gap among the rows of each true label, passed as ``z``. ``"penalty"`` is the penalty's
            own value, for any code.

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

    def __init__(self, penalty: Penalty, limit: float, of: str = "parity") -> None:
        super().__init__()
        if not isinstance(penalty, Penalty):
            raise InputError(f"A budget takes a penalty, such as depbench.penalty('hsic'), not {penalty!r}.")
        check_choice("of", of, list(GAUGES))
        check_between("limit", limit, high=GAUGES[of].highest)
        self.penalty = penalty
        self.limit = float(limit)
        self.of = of
        self.gauge = GAUGES[of](self.limit)
        for name in ("_log_weight", "_peak", "_stalled_steps", "_collapsed_steps"):
            self.register_buffer(name, torch.zeros(()))
        self._eager_calls = 0
        self._warned: set[str] = set()

    @property
    def weight(self) -> float:
        """The penalty's present weight."""
        return math.exp(float(self._log_weight))

    @property
    def reading(self) -> float:
        """What is limited, over the last 50 or so batches. It is 0 before the first."""
        return float(self.gauge.reading())

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        """What is wrong at present. Each is also a warning, once, unless the call is compiled."""
        found = (
            NOT_MET.if_above(float(self._stalled_steps), limit=self.limit, reading=self.reading, weight=self.weight),
            COLLAPSED.if_above(float(self._collapsed_steps)),
        )
        return tuple(filter(None, found))

    def forward(self, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> Tensor:
        """The weighted penalty of a batch, to be added to the loss. The arguments are those of a penalty's call."""
        batch = self.penalty.checked_batch(code, s, z, weight)
        if batch.code.ndim > 2:
            raise InputError("A budget sets the weight of one model, so its penalty cannot score a stack.")
        self.gauge.check(batch, self.penalty.validate)
        penalised = self.gauge.penalised(batch.code)
        if self.penalty._takes_checked:
            value = self._of_checked(batch._replace(code=penalised))
        else:
            value = self._by_own_calls(penalised.reshape(code.shape), s, z, weight)
        if self.training:
            self._step(batch, value.detach())
            self._warn()
        return self._log_weight.exp().to(value) * value

    def _of_checked(self, batch: Batch) -> Tensor:
        """Checking the batch again would wait for a GPU twice more."""
        if self.training:
            self.penalty._update_checked(batch)
        return self.penalty._value_checked(batch)

    def _by_own_calls(self, code: Tensor, s: Tensor, z: Tensor | None, weight: Tensor | None) -> Tensor:
        """For a subclass with its own ``update`` or call, which need not take weights."""
        extra = {} if weight is None else {"weight": weight}
        if self.training:
            self.penalty.update(code, s, z=z, **extra)
        return self.penalty(code, s, z=z, **extra)

    def _step(self, batch: Batch, value: Tensor) -> None:
        if self._log_weight.device != value.device:
            self.to(value.device)
        is_finite = value.isfinite() & batch.code.isfinite().all()
        self.gauge.add(batch, value, is_finite)
        reading = self.gauge.reading()
        excess = (reading - self.limit) / (reading.abs() + self.limit)
        moved = self._log_weight + PACE * excess * is_finite
        self._log_weight.copy_(moved.clamp(math.log(LEAST_WEIGHT), math.log(MOST_WEIGHT)))
        self._watch(reading)

    def _watch(self, reading: Tensor) -> None:
        """Count the steps for which the reading has been stuck over the limit, and the decisions all alike."""
        is_stalled = (reading > CLEARLY_OVER * self.limit) & (reading > PROGRESS * self._peak)
        is_stalled &= self._log_weight > 0  # Below its start, the weight has yet to be tried.
        self._stalled_steps.copy_((self._stalled_steps + 1) * is_stalled)
        self._peak.copy_(torch.maximum(reading, self._peak * is_stalled))
        share = self.gauge.commoner_share()
        if share is not None:
            self._collapsed_steps.copy_((self._collapsed_steps + 1) * (share > COLLAPSED_SHARE))

    def _warn(self) -> None:
        if torch.compiler.is_compiling() or self._log_weight.is_meta:
            return
        self._eager_calls += 1
        if self._eager_calls % STEPS_A_LOOK:
            return
        for doubt in self.doubts:
            if doubt.code not in self._warned:
                self._warned.add(doubt.code)
                warnings.warn(doubt.message, DepbenchWarning, stacklevel=5)
