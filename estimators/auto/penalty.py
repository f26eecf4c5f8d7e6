"""The default loss, ``penalty("auto")``: an augmented Lagrangian for independence.

The representation is whitened, and δ is the covariance of s with each of three sets of its features (see
``penalty_features``). Independence makes every δ zero, and the value is

    Σ gain · ‖δ‖² + 2 · rate · ⟨sum of earlier δ, δ⟩.

- The sum of earlier δ is the Lagrange multiplier. It grows until no difference is left, and has almost no noise.
  A plain quadratic penalty needs a large weight for the same result, and its noise then drowns the task's gradient.
- Each gain falls as its δ sinks into sampling noise, as in a Wiener filter, so that the encoder does not follow the
  last few batches.
- In a wide representation, the network's own prediction of s is penalised too, as an adversary's would be.
- The value is warmed up over 300 steps, because a large penalty early in training distorts the encoder.

``scripts/ablations/loss.py`` measures what each part buys, and docs/erasure.md has its table.
"""

import math
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from depbench.core.options import MAX_ELEMENTS, refuse_above
from depbench.estimators.auto import penalty_features as features
from depbench.estimators.auto.penalty_features import Activations, Contrasts, Cosines, inner
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.ops import RowWeights, known, lasting
from depbench.estimators.penalties.state import (
    Layout,
    RowFinder,
    StepCounting,
    all_rows,
    changed_shapes_error,
    positions,
    reindexed,
    with_rows,
)
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalty import Penalty
from depbench.estimators.transforms import decorrelate

# For the moments, the cosines and the network: the largest gain, and the signal-to-noise ratio that gives half of it.
GAINS = ((0.8, 3.0), (1.25, 10.0), (1.0, 1.0))
# How fast the multipliers grow. A faster one outruns a network that Adam trains, and oscillates.
MOMENT_RATE = 4e-4
COSINE_RATE = 9e-4
MULTIPLIER_DECAY = 5e-4  # In a step. It bounds the multiplier, so that the weight still sets a trade-off.
NARROW = 8  # Columns. In a wider representation the network counts less, and its prediction of s is penalised.

# The share of the latest batch in each running mean.
_CORRELATION_RATE = 0.05
_SIGNAL_RATE = 0.1
_RECENT_RATE = 0.15
_NETWORK_LEARNING_RATE = 5e-3


class State(NamedTuple):
    """What the loss keeps for a stratum. The names are the keys of its ``state_dict``, after an underscore.

    Shapes are without the leading axes. A learned tensor has a first axis of 3: its values and Adam's two moments.

    Attributes:
        steps: (1, 1) optimiser steps so far.
        rows: (1, 1) that ``correlations`` rests on.
        correlations: (d, d) a running mean, of the representation's columns.
        clarity: (1, 3) the running signal-to-noise ratio of the moments, the cosines and the network.
        explained: (1, 1) a running mean of what the network explains of s.
        frames: (3, FRAMES, d, directions) the learned directions of the cosines.
        first, second: (3, outputs, inputs + 1) the network's hidden layers.
        head: (3, contrasts, units + 1) its output layer.
        recent_waves: (contrasts, cosines) a running mean of the cosines' δ.
        past_waves, past_moments: (contrasts, features) the multipliers: slowly decaying sums of δ.
    """

    steps: Tensor
    rows: Tensor
    correlations: Tensor
    clarity: Tensor
    explained: Tensor
    frames: Tensor
    first: Tensor
    second: Tensor
    head: Tensor
    recent_waves: Tensor
    past_waves: Tensor
    past_moments: Tensor


_BY_CONTRAST = ("head", "recent_waves", "past_waves", "past_moments")  # These have one row for each contrast of s.


class AutoPenalty(Penalty, StepCounting):
    """A loss that an encoder cannot easily evade. Its only setting is the weight that you give it.

    It whitens the representation, and measures chi-square information within three sets of features: moments, cosines
    along learned directions, and a small network's last layer. It also remembers which differences have persisted, and
    penalises those more. So its value is not an estimate: it is near 0 under independence, and grows while a dependence
    lasts. It learns from ``update``, or from the training calls themselves if you never call that, and warms up from a
    tenth of its strength over 300 optimiser steps.

    Example:
        >>> import torch, depbench
        >>> s = torch.arange(256) % 2
        >>> noise = torch.randn(256, 4, generator=torch.Generator().manual_seed(0))
        >>> spread = noise * (1 + 2 * s[:, None])
        >>> erase = depbench.penalty("auto", levels={"s": 2})
        >>> erase.update(spread, s)
        >>> bool(erase(spread, s) > 10 * erase(noise, s).abs())
        True
    """

    has_fixed_shapes = True
    _updates_itself = True
    _saved_numbers = ("_updates_itself", "calls_per_step")

    _levels: Tensor  # (strata, columns): the row of z's labels that each state is for
    _labels: Tensor  # (classes, columns): the row of s's labels that each contrast is for. A continuous s has none.
    _steps: Tensor  # Each field of State is such an attribute, with a first axis over strata.
    _correlations: Tensor
    _head: Tensor

    def __init__(self, strata: str = "frequency") -> None:
        super().__init__(strata)
        self.register_state("_levels", torch.zeros(0, 0, dtype=torch.long))
        self.register_state("_labels", torch.zeros(0, 0, dtype=torch.long))
        for name in State._fields:
            self.register_state(f"_{name}", torch.zeros(0))
        self._level_finder = RowFinder()

    def score_strata(self, strata: Strata) -> Tensor:
        state = self._state_of(strata)
        return penalty_value(state, _z_scores(strata), self._contrasts(strata))[..., 0, 0]

    def update_strata(self, strata: Strata) -> None:
        state = self._state_of(strata)
        updated = updated_state(state, _z_scores(strata), self._contrasts(strata), self.calls_per_step)
        # NaN anywhere in the batch reaches the signal-to-noise ratios.
        is_sound = known(updated.clarity.isfinite().all(-1, keepdim=True) & strata.is_usable)
        if is_sound is False:
            return
        for old, new in zip(state, updated, strict=True):
            if is_sound is not True:
                extra_axes = (1,) * (new.ndim - is_sound.ndim)
                new = torch.where(is_sound.view(*is_sound.shape, *extra_axes), new, old)
            old.copy_(new)

    def make_room(self, layout: Layout) -> None:
        self._check_shapes(layout.code_columns, layout.s_columns, bool(layout.s_counts))
        levels = all_rows(layout.level_counts, layout.device)
        labels = all_rows(layout.s_counts, layout.device)
        self._arrange(levels, labels, layout.code_columns, layout.s_columns, layout.dtype)

    def _fit(self, batch: Batch) -> None:
        super()._fit(batch)
        for penalty, _ in self._parts(batch):
            cast(AutoPenalty, penalty)._count_call()

    def _is_fitted(self) -> bool:
        return bool(self._steps.any())

    def _contrasts(self, strata: Strata) -> Contrasts:
        if strata.s.is_floating_point():
            return features.continuous_contrasts(strata)
        return features.categorical_contrasts(strata, self._labels)

    def _state_of(self, strata: Strata) -> State:
        """Views of the state, with the strata's leading axes."""
        if strata.level is None:
            models = () if self._stack is None else (self._stack,)
            return State(*[part.unflatten(0, (*models, -1)) for part in self._tensors()])
        self._admit(strata, strata.level)
        slot = self._level_finder.find(self._levels, strata.level)
        return State(*[part[slot] for part in self._tensors()])

    def _tensors(self) -> list[Tensor]:
        return [getattr(self, f"_{name}") for name in State._fields]

    def _admit(self, strata: Strata, level: tuple[int, ...]) -> None:
        """Make room for a level of z and labels of s that are new."""
        columns = strata.code.shape[-1]
        is_categorical = not strata.s.is_floating_point()
        self._check_shapes(columns, strata.s.shape[-1], is_categorical)
        with lasting():
            levels = self._levels
            if self._level_finder.find(levels, level) is None:
                levels = with_rows(levels, levels.new_tensor([level]))
            labels = with_rows(self._labels, strata.s) if is_categorical else self._labels
            if levels is not self._levels or labels is not self._labels or self._steps.dtype != strata.dtype:
                self._arrange(levels, labels, columns, strata.s.shape[-1], strata.dtype)

    def _check_shapes(self, columns: int, s_columns: int, is_categorical: bool) -> None:
        if len(self._steps) == 0:
            return
        if is_categorical:
            is_same_s = len(self._labels) > 0
        else:
            is_same_s = len(self._labels) == 0 and self._head.shape[-2] == _continuous_width(s_columns)
        if self._correlations.shape[-1] != columns or not is_same_s:
            raise changed_shapes_error()

    def _arrange(self, levels: Tensor, labels: Tensor, columns: int, s_columns: int, dtype: torch.dtype) -> None:
        """Give the state one place for each of these levels and labels. What has been learned is kept."""
        contrasts = len(labels) or _continuous_width(s_columns)
        refuse_above(
            len(levels) * contrasts * (columns + 1) ** 2,
            MAX_ELEMENTS,
            "levels of z × labels of s × columns² in the auto penalty",
            "Project the representation to fewer columns, or merge rare labels.",
        )
        old_levels = positions(levels, self._levels)
        old_labels = positions(labels, self._labels)
        start = initial_state(columns, contrasts, dtype, levels.device)
        for name, old, initial in zip(State._fields, self._tensors(), start, strict=True):
            if len(old) == 0:
                old = initial.new_empty(0, *initial.shape)
            elif name in _BY_CONTRAST and len(labels):
                old = reindexed(old, -2, old_labels)
            setattr(self, f"_{name}", reindexed(old.to(dtype), 0, old_levels, initial))
        self._levels = levels
        self._labels = labels


def _continuous_width(s_columns: int) -> int:
    return s_columns * features.harmonic_count(s_columns)


def _z_scores(strata: Strata) -> Tensor:
    """A representation of whole numbers is read as quantised activations."""
    return strata.standardized(strata.code.to(strata.dtype))


# The value.


def penalty_value(state: State, scores: Tensor, contrasts: Contrasts) -> Tensor:
    """The penalty (..., 1, 1) of a representation's z-scores (..., n, d).

    The backward pass holds no view of the state, so an update may come before it.
    """
    white, _ = whitened(scores, contrasts.weights, state.correlations.clone(), state.rows)
    columns = white.shape[-1]
    first, second, head = (layer.select(-3, 0).clone() for layer in (state.first, state.second, state.head))
    moments = features.moment_covariance(white, contrasts)
    cosines = Cosines.along(state.frames.select(-4, 0), white).covariance(contrasts)
    activations = Activations.of(white, first, second)
    of_network = network_share(columns) * activations.covariance(contrasts).information
    information = torch.cat([moments.information, cosines.information, of_network], -1)

    total = inner(gains(state.clarity), information)
    total = total + inner(2 * MOMENT_RATE * state.past_moments, moments.delta)
    total = total + inner(2 * COSINE_RATE * state.past_waves, cosines.delta)
    if columns > NARROW:
        total = total + adversary_gain(state.explained, columns) * activations.explained(head, contrasts)
    return warm_up(state.steps) * total


def whitened(scores: Tensor, weights: RowWeights, past: Tensor, past_rows: Tensor) -> tuple[Tensor, Tensor]:
    """The z-scores whitened by a Cholesky factor, whose axes stay put from batch to batch.

    A narrow representation is whitened by the batch itself, and the gradient then knows that no linear map hides
    anything. A wide one leans on earlier batches, since its own covariance is mostly noise: at four rows a column the
    two count equally. With under two rows a column in all, the covariance is shrunk towards its diagonal.

    Args:
        scores: (..., n, d).
        past: (..., d, d) the correlations in earlier batches.
        past_rows: (..., 1, 1) how many rows those rest on.

    Returns:
        The white representation (..., n, d), and the batch's own correlations (..., d, d).
    """
    columns = scores.shape[-1]
    own = weights.moments(scores, scores)
    own_share = 1 / (1 + (4 * columns / weights.effective) ** 2)
    past_share = (past_rows > 0).to(own.dtype) * (1 - own_share)
    shrinkage = (1 - (weights.effective + past_rows) / (2 * columns)).clamp(min=0)
    rounding = 4 * columns * torch.finfo(own.dtype).eps  # Enough to factorise the covariance of a collapsed code.
    return decorrelate(scores, own.lerp(past, past_share), shrinkage + rounding), own


def gains(signal_to_noise: Tensor, floor: float = 0.08) -> Tensor:
    """A set's information counts by how far it has lately stood out from noise: (..., 1, 3). No gain falls to 0."""
    signals = (signal_to_noise.clamp(min=0) + floor).split(1, -1)
    return torch.cat([top * signal / (signal + half) for signal, (top, half) in zip(signals, GAINS, strict=True)], -1)


def network_share(columns: int) -> float:
    """On a wide representation the network memorises the training rows, and obeying it would only add error."""
    return min(1.0, NARROW / columns)


def adversary_gain(explained: Tensor, columns: int, onset: float = 0.04, peak: float = 1.5) -> Tensor:
    """The weight of the network's own prediction of s, (..., 1, 1). It has its ``peak`` at 16 columns.

    A wide representation often lies near a low-dimensional surface, off which matching the moments would push each
    group. The prediction sees that. It counts from when it explains ``onset`` of s, and in full from twice that, since
    an encoder that chases the prediction of a faint difference only adds error.
    """
    share = network_share(columns)
    return 4 * peak * share * (1 - share) * (explained / onset - 1).clamp(0, 1)


def warm_up(steps: Tensor, start: float = 0.1, length: int = 300) -> Tensor:
    """A large early penalty distorts the encoder, and fills Adam's second moments, so later steps cannot repair it."""
    return (start + (1 - start) / length * steps).clamp(max=1)


# Learning.


def initial_state(columns: int, contrasts: int, dtype: torch.dtype, device: torch.device) -> State:
    """Before any update. It is the same in every run, and draws on no global generator."""
    generator = np.random.default_rng(0)
    directions = min(columns, features.MAX_DIRECTIONS)
    cosines = features.FRAMES * directions * features.HARMONICS
    hidden, last = features.hidden_widths(columns)

    def zeros(*shape: int) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=device)

    def learned(start: np.ndarray) -> Tensor:
        values = torch.tensor(start.astype(np.float32), dtype=dtype, device=device)
        return torch.cat([values[None], zeros(2, *start.shape)])

    def layer(inputs: int, outputs: int) -> Tensor:
        return learned(generator.uniform(-1, 1, (outputs, inputs + 1)) / np.sqrt(inputs))

    return State(
        steps=zeros(1, 1),
        rows=zeros(1, 1),
        correlations=zeros(columns, columns),
        clarity=zeros(1, 3) + 1,
        explained=zeros(1, 1),
        frames=learned(np.linalg.qr(generator.normal(size=(features.FRAMES, columns, directions))).Q),
        first=layer(columns, hidden),
        second=layer(hidden, last),
        head=zeros(3, contrasts, last + 1),
        recent_waves=zeros(contrasts, cosines),
        past_waves=zeros(contrasts, cosines),
        past_moments=zeros(contrasts, (columns + 1) ** 2),
    )


def updated_state(state: State, scores: Tensor, contrasts: Contrasts, calls_per_step: int) -> State:
    """The state after this batch.

    The features first take the step that earlier batches called for, and then record this batch's gradient. So the
    batch that is scored next has had no part in fitting them.

    Under gradient accumulation a batch is a share of a step. The features still learn from each batch, but the warm-up
    and the multipliers move by that share, or they would outrun the encoder.
    """
    share = 1 / calls_per_step
    steps = state.steps + share
    updates = steps * calls_per_step
    frame_updates = updates.unsqueeze(-1)
    white, correlations = whitened(scores, contrasts.weights, state.correlations, state.rows)
    columns = white.shape[-1]

    frames = features.orthonormal(_adam_step(state.frames, -4, turning_rate(frame_updates, columns)))
    cosines = Cosines.along(frames, white)
    # The directions turn to show more of the difference that they have shown so far.
    shown = gains(state.clarity)[..., 1:2] * state.recent_waves + COSINE_RATE * state.past_waves
    by_frames = cosines.gradient(shown, frames, white, contrasts)

    # A wide first layer starts with smaller weights, and so takes smaller steps.
    first = _adam_step(state.first, -3, _NETWORK_LEARNING_RATE * math.sqrt(min(1.0, NARROW / columns)))
    second = _adam_step(state.second, -3, _NETWORK_LEARNING_RATE)
    head = _adam_step(state.head, -3, _NETWORK_LEARNING_RATE)
    activations = Activations.of(white, first, second)
    by_first, by_second, by_head = activations.gradients(second, head, contrasts)

    of_moments = features.moment_covariance(white, contrasts)
    of_cosines = cosines.covariance(contrasts)
    signal_to_noise = _signal_to_noise([of_moments, of_cosines, activations.covariance(contrasts)])
    return State(
        steps=steps,
        rows=(1 - _CORRELATION_RATE) * state.rows + contrasts.weights.effective,
        correlations=_running_mean(state.correlations, correlations, _CORRELATION_RATE, updates),
        clarity=_running_mean(state.clarity, signal_to_noise, _SIGNAL_RATE, updates + 1),
        explained=_running_mean(state.explained, activations.explained(head, contrasts), _SIGNAL_RATE, updates),
        frames=_with_gradient(state.frames, -4, frames, by_frames, frame_updates),
        first=_with_gradient(state.first, -3, first, by_first, updates),
        second=_with_gradient(state.second, -3, second, by_second, updates),
        head=_with_gradient(state.head, -3, head, by_head, updates),
        recent_waves=_running_mean(state.recent_waves, of_cosines.delta, _RECENT_RATE, updates),
        past_waves=_accumulated(state.past_waves, of_cosines.delta, share),
        past_moments=_accumulated(state.past_moments, of_moments.delta, share),
    )


def turning_rate(steps: Tensor, columns: int, radians: float = 0.03, search_steps: int = 100) -> Tensor:
    """The frames' learning rate. After the search it falls to a tenth, since the multiplier is tied to the frames."""
    return radians / math.sqrt(columns) * (search_steps / steps).clamp(0.1, 1.0)


def _signal_to_noise(sets: list[features.CrossCovariance], min_noise: float = 1e-6) -> Tensor:
    """(..., 1, sets). Below ``min_noise`` the representation has collapsed, and the ratio is rounding."""
    return torch.cat([each.information / (each.bias + min_noise) for each in sets], -1)


def _accumulated(multiplier: Tensor, delta: Tensor, share: float) -> Tensor:
    return multiplier.add(delta.sub(multiplier, alpha=MULTIPLIER_DECAY), alpha=share)


def _running_mean(mean: Tensor, latest: Tensor, rate: float, steps: Tensor) -> Tensor:
    """A plain mean of the first 1 / rate terms, and an exponential one from then on. ``steps`` counts ``latest``."""
    return mean.lerp(latest, steps.reciprocal().clamp(min=rate))


def _adam_step(learned: Tensor, axis: int, rate: Tensor | float, eps: float = 1e-8) -> Tensor:
    """The values after one step uphill. Along ``axis``, ``learned`` holds them and Adam's two moments."""
    values, gradient, square = learned.unbind(axis)
    return values + rate * gradient / (square.sqrt() + eps)


def _with_gradient(learned: Tensor, axis: int, values: Tensor, gradient: Tensor, steps: Tensor) -> Tensor:
    """The learned tensor at new values, with the gradient there added to Adam's moments.

    The betas are 0.6 and 0.98: short memories, since the representation that the features chase keeps moving.
    """
    _, mean, square = learned.unbind(axis)
    mean = mean.lerp(gradient, 0.4)
    square = _running_mean(square, gradient.square(), 0.02, steps)
    return torch.stack([values, mean, square], axis)
