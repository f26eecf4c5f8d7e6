"""The value of a batch, and what is learned from it. docs/erasure.md gives the reasons at more length.

With δ a set of features' covariance with s, the value is Σ gain · (‖δ‖² − chance) + 2 · rate · ⟨Σ_past δ, δ⟩: an
augmented Lagrangian for the constraint δ = 0. The sum over past batches is its multiplier. It grows until no
difference is left, and has almost no noise. So the gain can fall as the batch's own δ sinks into noise, which an
encoder would otherwise follow.

In a wide code, what the network's own read-out explains of s is added while that is plain, as an adversary's score
would be. The whole is eased in over the first updates.
"""

import math

import torch
from torch import Tensor

from depbench.estimators.auto.loss.gaps import Contrasts, inner
from depbench.estimators.auto.loss.memory import Memory, running_mean, stepped, with_gradient
from depbench.estimators.auto.loss.moments import moment_gap
from depbench.estimators.auto.loss.network import Units
from depbench.estimators.auto.loss.waves import Waves, orthonormal, tangent
from depbench.estimators.auto.loss.white import whitened
from depbench.estimators.penalties.weights import RowWeights

# For the moments, the waves and the network: the gain when a difference is plain, and the clarity that gives half.
GAINS = ((0.8, 3.0), (1.25, 10.0), (1.0, 1.0))
LEAST_CLARITY = 0.08  # Added to the clarity, so that no gain falls to nothing.
# How fast the multipliers grow. A faster one outruns a network that Adam trains, and swings.
MOMENT_RATE = 4e-4
WAVE_RATE = 9e-4
FADING = 5e-4  # Of the multiplier, in a step. It bounds the pull, so that the weight still sets a trade-off.
# The read-out's score counts from when it explains this much of s, and in full from twice that. An encoder that chases
# a read-out of a faint difference only adds error.
PLAIN_READING = 0.04
READOUT_GAIN = 6.0  # Times share · (1 − share), so at most 1.5, at 16 columns.
# The value rises from this share to the whole over so many updates. A full pull on a fresh encoder crumples its map,
# and fills Adam's memory of squared gradients, so that the encoder takes too short steps to smooth it again.
FIRST_SHARE = 0.1
EASING_STEPS = 300

_CORRELATION_RATE = 0.05
_CLARITY_RATE = 0.1
_RECENT_RATE = 0.15
_NETWORK_RATE = 5e-3
_NARROW = 8  # Columns.
# A direction turns by up to so many radians a step at first. Later it turns less, for the multiplier is tied to it.
_TURN = 0.03
_SEARCH_STEPS = 100
_LEAST_TURN_SHARE = 0.1
_LEAST_CHANCE = 1e-6  # Below it the code has collapsed, and information over chance is rounding.


def value(memory: Memory, scores: Tensor, of_s: Tensor, weights: RowWeights) -> Tensor:
    """The penalty (..., 1, 1) of a code's z-scores (..., n, d), against contrasts of s (..., n, contrasts).

    The backward pass holds no view of the memory, so an update may come before it.
    """
    white, _ = whitened(scores, weights, memory.correlations.clone(), memory.rows)
    contrasts = Contrasts.of(of_s, weights)
    first, second, head = (layer.select(-3, 0).clone() for layer in (memory.first, memory.second, memory.head))
    moments = moment_gap(white, contrasts)
    waves = Waves.along(memory.frames.select(-4, 0), white).gap(contrasts)
    units = Units.of(white, first, second)
    of_network = _width_share(white) * units.gap(contrasts).information
    information = torch.cat([moments.information, waves.information, of_network], -1)
    moment_pull = inner(2 * MOMENT_RATE * memory.past_moments, moments.covariance)
    wave_pull = inner(2 * WAVE_RATE * memory.past_waves, waves.covariance)
    total = inner(_gains(memory.clarity), information) + moment_pull + wave_pull
    if white.shape[-1] > _NARROW:
        total = total + _readout_gain(memory, white) * units.explained(head, of_s, weights)
    easing = (FIRST_SHARE + (1 - FIRST_SHARE) / EASING_STEPS * memory.steps).clamp(max=1)
    return easing * total


def learned(memory: Memory, scores: Tensor, of_s: Tensor, weights: RowWeights) -> Memory:
    """The memory after this batch.

    The features first take the step that earlier batches called for, and then note this batch's gradient. So the
    batch that is scored next has had no part in fitting them.
    """
    steps = memory.steps + 1
    frame_steps = steps.unsqueeze(-1)
    white, correlations = whitened(scores, weights, memory.correlations, memory.rows)
    contrasts = Contrasts.of(of_s, weights)
    columns = white.shape[-1]

    turn = _TURN / math.sqrt(columns) * (_SEARCH_STEPS / frame_steps).clamp(_LEAST_TURN_SHARE, 1.0)
    frames = orthonormal(stepped(memory.frames, -4, turn))
    waves = Waves.along(frames, white)
    # The directions turn to show more of the difference that they have shown so far.
    shown = _gains(memory.clarity)[..., 1:2] * memory.recent_waves + WAVE_RATE * memory.past_waves
    by_frames = tangent(waves.ascent(shown, white, contrasts), frames)

    # A wide first layer starts with smaller weights, and so takes smaller steps.
    first = stepped(memory.first, -3, _NETWORK_RATE * math.sqrt(_width_share(white)))
    second = stepped(memory.second, -3, _NETWORK_RATE)
    head = stepped(memory.head, -3, _NETWORK_RATE)
    units = Units.of(white, first, second)
    by_first, by_second, by_head = units.ascent(second, head, of_s, weights)

    moment = moment_gap(white, contrasts)
    wave = waves.gap(contrasts)
    gaps = (moment, wave, units.gap(contrasts))
    clarity = torch.cat([gap.information / (gap.chance + _LEAST_CHANCE) for gap in gaps], -1)
    return Memory(
        steps=steps,
        rows=(1 - _CORRELATION_RATE) * memory.rows + weights.effective,
        correlations=running_mean(memory.correlations, correlations, _CORRELATION_RATE, steps),
        clarity=running_mean(memory.clarity, clarity, _CLARITY_RATE, steps + 1),
        explained=running_mean(memory.explained, units.explained(head, of_s, weights), _CLARITY_RATE, steps),
        frames=with_gradient(memory.frames, -4, frames, by_frames, frame_steps),
        first=with_gradient(memory.first, -3, first, by_first, steps),
        second=with_gradient(memory.second, -3, second, by_second, steps),
        head=with_gradient(memory.head, -3, head, by_head, steps),
        recent_waves=running_mean(memory.recent_waves, wave.covariance, _RECENT_RATE, steps),
        past_waves=wave.covariance.add(memory.past_waves, alpha=1 - FADING),
        past_moments=moment.covariance.add(memory.past_moments, alpha=1 - FADING),
    )


def _width_share(white: Tensor) -> float:
    """How much the network counts.

    On a wide code it learns the rows of a training set by heart, and an encoder that obeyed it would only add error.
    """
    return min(1.0, _NARROW / white.shape[-1])


def _readout_gain(memory: Memory, white: Tensor) -> Tensor:
    """(..., 1, 1). A wide code often lies on a thin sheet, off which matching the moments would push each group.

    The read-out sees that, and pulls them back. In a narrow code, chasing it only blurs the shapes that waves match.
    """
    share = _width_share(white)
    plainness = (memory.explained / PLAIN_READING - 1).clamp(0, 1)
    return READOUT_GAIN * share * (1 - share) * plainness


def _gains(clarity: Tensor) -> Tensor:
    """As in a Wiener filter, a batch's difference counts by how far such differences have stood out: (..., 1, 3)."""
    signals = (clarity.clamp(min=0) + LEAST_CLARITY).split(1, -1)
    gains = [most * signal / (signal + half) for signal, (most, half) in zip(signals, GAINS, strict=True)]
    return torch.cat(gains, -1)
