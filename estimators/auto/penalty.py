"""The default loss, ``penalty("auto")``: an augmented Lagrangian for independence.

The representation is whitened, and δ is the covariance of s with each of three sets of its features (see
``penalty_features``). Independence makes every δ zero, and the value is

    Σ gain · ‖δ‖² + 2 · rate · ⟨sum of earlier δ, δ⟩.

- The sum of earlier δ is the Lagrange multiplier. It grows until no difference is left, and has almost no noise.
  A plain quadratic penalty needs a large weight for the same result, and its noise then drowns the task's gradient.
- Each gain falls as its δ sinks into sampling noise, as in a Wiener filter, so that the encoder does not follow the
  last few batches.
- Beyond 8 columns, the network's own prediction of s is penalised too, as an adversary's would be.
- Beyond 64, a difference of the means that lasts is projected out (see ``penalty_means``).
- The value is warmed up over 300 steps, because a large penalty early in training distorts the encoder.

``scripts/ablations/loss.py`` measures what each part buys, and the README beside it has its table.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from depbench.estimators.auto import penalty_features as features
from depbench.estimators.auto.penalty_features import Contrasts, Cosines, CrossCovariance
from depbench.estimators.auto.penalty_means import Means
from depbench.estimators.penalties import network
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.learning import LearningPenalty, is_wide
from depbench.estimators.penalties.network import Activations, Adam, mean_rate
from depbench.estimators.penalties.state import StepCounting
from depbench.estimators.penalties.strata import Strata

# For the moments, the cosines and the network: the largest gain, and the signal-to-noise ratio that gives half of it.
GAINS = ((0.8, 3.0), (1.25, 10.0), (1.0, 1.0))
# How fast the multipliers grow. A faster one outruns a network that Adam trains, and oscillates.
MOMENT_RATE = 4e-4
COSINE_RATE = 9e-4
MULTIPLIER_DECAY = 5e-4  # In a step. It bounds the multiplier, so that the weight still sets a trade-off.
NARROW = 8  # Columns. In a wider representation the network counts less, and its prediction of s is penalised.
# The share of the other terms that is left once the projection is on. Their differences are then mostly chance, and in
# full they would double the error for no gain on new rows.
BESIDE_PROJECTION = 0.1

# The share of the latest batch in each running mean.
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
        means: (3, contrasts, d) the ``Means`` of a wide representation.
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
    means: Tensor


class AutoPenalty(LearningPenalty[State], StepCounting):
    """A loss that an encoder cannot easily evade. Its only setting is the weight that you give it.

    It whitens the representation, and measures chi-square information within three sets of features: moments, cosines
    along learned directions, and a small network's last layer. It also remembers which differences have persisted, and
    penalises those more. So its value is not an estimate: it is near 0 under independence, and grows while a dependence
    lasts. It learns from ``update``, or from the training calls themselves if you never call that, and warms up from a
    tenth of its strength over 300 optimiser steps. Against a squared error that is summed over columns of unit
    variance, start at a weight of 16, and let the learning rate decay.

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

    state_type = State
    by_output = ("head", "recent_waves", "past_waves", "past_moments", "means")
    _saved_numbers = ("_updates_itself", "calls_per_step")
    _version = 2  # Of the state. The first had no ``means``.

    def initial_state(self, columns: int, outputs: int) -> State:
        generator = np.random.default_rng(0)
        directions = min(columns, features.MAX_DIRECTIONS)
        cosines = features.FRAMES * directions * features.HARMONICS
        hidden, last = features.hidden_widths(columns)
        return State(
            steps=torch.zeros(1, 1),
            rows=torch.zeros(1, 1),
            correlations=torch.zeros(columns, columns),
            clarity=torch.ones(1, 3),
            explained=torch.zeros(1, 1),
            frames=network.learned(np.linalg.qr(generator.normal(size=(features.FRAMES, columns, directions))).Q),
            first=network.learned(network.initial_layer(columns, hidden, generator)),
            second=network.learned(network.initial_layer(hidden, last, generator)),
            head=torch.zeros(3, outputs, last + 1),
            recent_waves=torch.zeros(outputs, cosines),
            past_waves=torch.zeros(outputs, cosines),
            past_moments=torch.zeros(outputs, (columns + 1) ** 2),
            means=torch.zeros(3, outputs, columns),
        )

    def continuous_outputs(self, s_columns: int) -> int:
        return s_columns * features.harmonic_count(s_columns)

    def value(self, state: State, white: Tensor, strata: Strata) -> Tensor:
        contrasts = self._contrasts(strata)
        moment_gain, cosine_gain, network_gain = gains(state.clarity)
        total = _moment_terms(state, white, contrasts, moment_gain)
        total = total + _cosine_terms(state, white, contrasts, cosine_gain)
        total = total + _network_terms(state, white, contrasts, network_gain)
        if is_wide(white):
            projection, share_on = Means.of(state.means, strata).value(white, strata, contrasts)
            total = total.lerp(BESIDE_PROJECTION * total, share_on) + projection
        return warm_up(state.steps) * total

    def learn(self, state: State, white: Tensor, strata: Strata) -> Tensor:
        """The features first take the step that earlier batches called for, and then record this batch's gradient.

        So the batch that is scored next has had no part in fitting them.

        Under gradient accumulation a batch is a share of a step. The features still learn from each batch, but the
        warm-up and the multipliers move by that share, or they would outrun the encoder.
        """
        contrasts = self._contrasts(strata)
        share = 1 / self.calls_per_step
        updates = state.steps.add_(share) * self.calls_per_step
        of_cosines = _turn_frames(state, white, contrasts, updates)
        sets = [of_cosines, _train_network(state, white, contrasts, updates)]
        if is_wide(white):
            moment_delta = features.moment_delta(white, contrasts)
            Means.of(state.means, strata).learn(white, strata, contrasts, share)
        else:
            sets.insert(0, features.moment_covariance(white, contrasts))
            moment_delta = sets[0].delta

        state.clarity[..., -len(sets) :].lerp_(_signal_to_noise(sets), mean_rate(updates + 1, _SIGNAL_RATE))
        state.recent_waves.lerp_(of_cosines.delta, mean_rate(updates, _RECENT_RATE))
        for multiplier, delta in ((state.past_waves, of_cosines.delta), (state.past_moments, moment_delta)):
            multiplier.mul_(1 - share * MULTIPLIER_DECAY).add_(delta, alpha=share)
        return updates

    def _fit(self, batch: Batch) -> None:
        super()._fit(batch)
        for penalty, _ in self._parts(batch):
            cast(AutoPenalty, penalty)._count_call()

    def _contrasts(self, strata: Strata) -> Contrasts:
        if strata.s.is_floating_point():
            return features.continuous_contrasts(strata)
        return features.categorical_contrasts(self.indicators(strata), strata.weights)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if prefix + "_means" not in state_dict and prefix + "_correlations" in state_dict:
            state_dict = state_dict | {prefix + "_means": _no_means(state_dict, prefix)}
        super()._load_from_state_dict(state_dict, prefix, *args)


def _no_means(state_dict: dict[str, Any], prefix: str) -> Tensor:
    """For a state of version 1. The sums start at 0, as in a new penalty."""
    correlations = state_dict[prefix + "_correlations"]
    if len(correlations) == 0:
        return correlations
    strata, contrasts, _ = state_dict[prefix + "_past_moments"].shape
    return correlations.new_zeros(strata, 3, contrasts, correlations.shape[-1])


# The value. Each term is (..., 1, 1).


def _moment_terms(state: State, white: Tensor, contrasts: Contrasts, gain: Tensor) -> Tensor:
    """In a wide representation, one batch's ‖δ‖² is all noise, so only the multiplier counts."""
    if is_wide(white):
        return 2 * MOMENT_RATE * features.moment_product(state.past_moments, white, contrasts)
    moments = features.moment_covariance(white, contrasts)
    return moments.augmented(gain, 2 * MOMENT_RATE * state.past_moments)


def _cosine_terms(state: State, white: Tensor, contrasts: Contrasts, gain: Tensor) -> Tensor:
    cosines = Cosines.along(state.frames.select(-4, 0), white).covariance(contrasts)
    return cosines.augmented(gain, 2 * COSINE_RATE * state.past_waves)


def _network_terms(state: State, white: Tensor, contrasts: Contrasts, gain: Tensor) -> Tensor:
    columns = white.shape[-1]
    activations = Activations.of(white, *(layer.select(-3, 0).clone() for layer in (state.first, state.second)))
    total = network_share(columns) * gain * features.unit_covariance(activations.units, contrasts).information
    if columns <= NARROW:
        return total
    predicted = activations.outputs(state.head.select(-3, 0).clone())
    return total + adversary_gain(state.explained, columns) * features.explained(predicted, contrasts)


def gains(signal_to_noise: Tensor, floor: float = 0.08) -> list[Tensor]:
    """A set's information counts by how far it has lately stood out from noise: each (..., 1, 1), and never 0."""
    signals = (signal_to_noise.clamp(min=0) + floor).split(1, -1)
    return [top * signal / (signal + half) for signal, (top, half) in zip(signals, GAINS, strict=True)]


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


def _turn_frames(state: State, white: Tensor, contrasts: Contrasts, updates: Tensor) -> CrossCovariance:
    """The directions turn to show more of the difference that they have shown so far."""
    updates = updates.unsqueeze(-1)
    frames = Adam.of(state.frames, -4)
    frames.values.copy_(features.orthonormal(frames.step(turning_rate(updates, white.shape[-1]))))
    cosines = Cosines.along(frames.values, white)
    shown = gains(state.clarity)[1] * state.recent_waves + COSINE_RATE * state.past_waves
    frames.record(cosines.gradient(shown, frames.values, white, contrasts), network.square_rate(updates))
    return cosines.covariance(contrasts)


def _train_network(state: State, white: Tensor, contrasts: Contrasts, updates: Tensor) -> CrossCovariance:
    """It predicts the contrasts by least squares."""
    layers = [Adam.of(layer) for layer in (state.first, state.second, state.head)]
    first_rate = network.first_layer_rate(_NETWORK_LEARNING_RATE, white.shape[-1])
    rates = (first_rate, _NETWORK_LEARNING_RATE, _NETWORK_LEARNING_RATE)
    first, second, head = (layer.step(rate) for layer, rate in zip(layers, rates, strict=True))
    activations = Activations.of(white, first, second)
    predicted = activations.outputs(head)
    by_output = contrasts.weights.apply(contrasts.values - predicted) / contrasts.weights.total
    square_rate = network.square_rate(updates)
    for layer, gradient in zip(layers, activations.gradients(second, head, by_output), strict=True):
        layer.record(gradient, square_rate)
    if white.shape[-1] > NARROW:
        state.explained.lerp_(features.explained(predicted, contrasts), mean_rate(updates, _SIGNAL_RATE))
    return features.unit_covariance(activations.units, contrasts)


def turning_rate(steps: Tensor, columns: int, radians: float = 0.03, search_steps: int = 100) -> Tensor:
    """The frames' learning rate. After the search it falls to a tenth, since the multiplier is tied to the frames."""
    return radians / math.sqrt(columns) * (search_steps / steps).clamp(0.1, 1.0)


def _signal_to_noise(sets: list[CrossCovariance], min_noise: float = 1e-6) -> Tensor:
    """(..., 1, sets). Below ``min_noise`` the representation has collapsed, and the ratio is rounding."""
    return torch.cat([each.information / (each.bias + min_noise) for each in sets], -1)
