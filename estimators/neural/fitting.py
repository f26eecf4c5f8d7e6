"""Training critics with early stopping, and evaluating their bounds on held-out rows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core import progress
from depbench.core.randomness import Random
from depbench.estimators.neural.bounds import Bound
from depbench.estimators.neural.critics import Critic

BATCH = 128
_CHECK_EVERY = 20
_PATIENCE = 8  # Checks. Dependence without any correlation shows only after a plateau.
_MIN_GAIN = 1e-3  # In nats, over that many checks.
_VALIDATION_SHARE = 0.125
_MAX_VALIDATION = 512
_MAX_WARM_ROWS = 20_000
_MIN_AVERAGING = 0.03  # The newest weights' share in the running average, once the start is forgotten.
_LAST_RATE = 0.1  # The rate is level for about half the steps, and then falls to this share.

# Adam.
_MOMENTUM_RATE = 0.1
_POWER_RATE = 0.01
_MIN_POWER = 1e-12
_LONGEST_GRADIENT = 5  # One batch with a huge exponential would otherwise stall Adam for hundreds of steps.

# Clipping is tried once a real pair scores this far below its x's best partner, or the bound is negative.
_OUTLIER_SHORTFALL = 15.0
# A clipped critic is taken only if it gains so many nats, so that chance does not choose.
_MIN_CLIPPING_GAIN = 0.01


class State(NamedTuple):
    """What training changes, in place. Each has one row a copy."""

    weights: Tensor
    momentum: Tensor
    power: Tensor
    steps: Tensor
    memory: Tensor

    @classmethod
    def at(cls, weights: Tensor) -> "State":
        zeros = weights.new_zeros
        return cls(weights, zeros(weights.shape), zeros(weights.shape), zeros(len(weights), 1), zeros(len(weights)))


@contextmanager
def training() -> Iterator[None]:
    """Autograd on, whatever the caller has switched off."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def adam_step(critic: Critic, bound: Bound, state: State, x: Tensor, y: Tensor, rate: float) -> None:
    """By hand, since ``torch.optim`` wants parameters, and takes longer to import than a whole fit does."""
    gradient = critic.gradient(bound, state.weights.clone().requires_grad_(), x, y, state.memory)
    gradient = gradient / (gradient.norm(dim=1, keepdim=True) / _LONGEST_GRADIENT).clamp(min=1)
    state.steps.add_(1)
    state.momentum.lerp_(gradient, _MOMENTUM_RATE)
    state.power.lerp_(gradient.square(), _POWER_RATE)
    # Without correcting the momentum's bias, the first steps are short, and spare a warm start.
    scale = (state.power / (1 - (1 - _POWER_RATE) ** state.steps)).add_(_MIN_POWER).rsqrt_()
    state.weights.addcmul_(state.momentum, scale, value=-rate)


class Fit(NamedTuple):
    """``trained`` (copies, rows) is what each copy's gradients saw. ``late_gain`` is the last quarter's progress."""

    weights: Tensor
    trained: Tensor
    late_gain: float


def fit(
    critic: Critic,
    bound: Bound,
    x: Tensor,
    y: Tensor,
    subsets: Sequence[Tensor],
    steps: int,
    warm: bool,
    random: Random,
) -> Fit:
    """One critic for each subset of rows, which come in random order. Part of each subset only decides when to stop.

    The weights that are kept are the running average at its best validation loss.
    """
    size = min(map(len, subsets))
    held = max(2, min(_MAX_VALIDATION, int(_VALIDATION_SHARE * size)))
    rows = torch.stack([subset[:size] for subset in subsets])
    checked = rows[:, :held].tensor_split(math.ceil(held / BATCH), 1)
    trained = rows[:, held:]

    def validation_loss(weights: Tensor) -> Tensor:
        return torch.stack([critic.loss(bound, weights, x[block], y[block]) for block in checked]).mean(0)

    starts = [critic.initial(bound, x[own], y[own], warm, random) for own in trained[:, :_MAX_WARM_ROWS]]
    state = State.at(torch.stack(starts))
    average = state.weights.clone()
    best = state.weights.clone()
    lowest = validation_loss(best)
    history = [float(lowest.mean())]
    for step, batch in zip(progress.steps(range(1, steps + 1), "training"), _batches(trained, random), strict=False):
        rate = critic.rate * min(1.0, 2 * (1 + _LAST_RATE / 2 - step / steps))
        adam_step(critic, bound, state, x[batch], y[batch], rate)
        average.lerp_(state.weights, max(_MIN_AVERAGING, 3 / (step + 2)))
        if step % _CHECK_EVERY == 0 or step == steps:
            loss = validation_loss(average)
            best = torch.where((loss < lowest)[:, None], average, best)
            lowest = torch.fmin(loss, lowest)
            history.append(float(lowest.mean()))
            if len(history) > _PATIENCE and history[-1 - _PATIENCE] - history[-1] < _MIN_GAIN:
                break
    three_quarters = 3 * (len(history) - 1) // 4
    return Fit(best, trained, history[three_quarters] - history[-1])


def _batches(rows: Tensor, random: Random) -> Iterator[Tensor]:
    size = rows.shape[1]
    while True:
        order = random.permutation(size)
        yield from rows[:, order[: max(BATCH, size - size % BATCH)]].split(BATCH, 1)


class Clipping(NamedTuple):
    """Scores are multiplied by ``scale``, normalised over each x's partners, and held above ``floor``.

    A held-out row unlike any training row can get a score in the thousands, and decide the mean alone. A clipped critic
    is a critic too, so every bound still holds.
    """

    scale: float
    floor: float

    def __call__(self, scores: Tensor) -> Tensor:
        return _log_ratios(self.scale * scores).clamp_(min=self.floor)


_CLIPPINGS = (Clipping(1.0, -5.0), Clipping(1.0, -2.0), Clipping(0.3, -2.0))


class Scored(NamedTuple):
    """One copy of a critic, with the inputs of the rows that it is to score."""

    critic: Critic
    weights: Tensor
    x: Tensor
    y: Tensor


def bound_terms(objectives: Sequence[Bound], part: Scored, clipping: Clipping | None = None) -> tuple[Tensor, bool]:
    """Each bound's term for each row, shape (bounds, rows), and whether any row's score was an outlier."""
    terms = []
    has_outlier = False
    blocks = math.ceil(len(part.x) / part.critic.block_rows)
    for x, y in zip(part.x.tensor_split(blocks), part.y.tensor_split(blocks), strict=True):
        scores = part.critic.scores(part.weights[None], x[None], y[None])[0]
        has_outlier |= bool((scores.amax(1) - scores.diagonal()).max() > _OUTLIER_SHORTFALL)
        if clipping is not None:
            scores = clipping(scores)
        terms.append(torch.stack([objective.terms(scores) for objective in objectives]))
    return torch.cat(terms, 1).double(), has_outlier


def held_out_terms(objectives: Sequence[Bound], parts: Sequence[Scored]) -> tuple[Tensor, Clipping | None]:
    """The terms of all parts in turn, under the clipping that is best for the last of the bounds, a lower one."""
    plain = [bound_terms(objectives, part) for part in parts]
    best = torch.cat([terms for terms, _ in plain], 1)
    chosen = None
    if best[-1].mean() > -_MIN_CLIPPING_GAIN and not any(has_outlier for _, has_outlier in plain):
        return best, chosen
    for clipping in _CLIPPINGS:
        terms = torch.cat([bound_terms(objectives, part, clipping)[0] for part in parts], 1)
        if not terms[-1].mean() < best[-1].mean() + _MIN_CLIPPING_GAIN:
            best = terms
            chosen = clipping
    return best, chosen


def _log_ratios(scores: Tensor) -> Tensor:
    return scores.log_softmax(-1) + math.log(scores.shape[-1])
