"""Cosines along learned directions, which see the shape of a marginal as Neyman's smooth test does."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.auto.loss.gaps import Contrasts, Gap, inner

FRAMES = 2  # Sets of orthonormal directions, so that the directions cannot all settle on the plainest difference.
MOST_DIRECTIONS = 16  # In a frame.
HARMONICS = 10  # Along a direction. Half a period of the fastest is 0.3 standard deviations.

_SLOPE = 1.3  # Of the sigmoid. It is flatter than the normal distribution function, to resolve the tails too.
_DECAY = 0.3  # Harmonic k has the weight k to minus this power: fast ones have the noisiest gradients.


class Waves(NamedTuple):
    """The features a_k cos(π k u), where u is the sigmoid of a row's projection on a direction.

    Attributes:
        places: (..., n, directions) the values of u.
        angles: (..., n, harmonics, directions) those of π k u.
        frequencies: (harmonics, 1) π k.
        amplitudes: (harmonics · directions,) a_k.
    """

    places: Tensor
    angles: Tensor
    frequencies: Tensor
    amplitudes: Tensor

    @classmethod
    def along(cls, frames: Tensor, white: Tensor) -> "Waves":
        """Of a white code (..., n, d), for ``frames`` (..., FRAMES, d, directions in each)."""
        directions = frames.movedim(-3, -2).flatten(-2)
        places = torch.sigmoid(white @ (_SLOPE * directions))
        orders = torch.arange(1, HARMONICS + 1, dtype=white.dtype, device=white.device)[:, None]
        frequencies = math.pi * orders
        amplitudes = math.sqrt(2 / FRAMES) * orders ** (-_DECAY / 2)
        angles = places.unsqueeze(-2) * frequencies
        return cls(places, angles, frequencies, amplitudes.expand(angles.shape[-2:]).flatten())

    def gap(self, contrasts: Contrasts) -> Gap:
        cosines = self.angles.cos().flatten(-2)
        centred = cosines - contrasts.weights.mean(cosines)
        chance = inner(contrasts.sizes @ (centred * centred), self.amplitudes.square())
        return Gap(contrasts.weighted @ centred * self.amplitudes, chance)

    def ascent(self, difference: Tensor, white: Tensor, contrasts: Contrasts) -> Tensor:
        """The gradient in the frames of ⟨difference, gap.covariance⟩."""
        by_cosine = contrasts.weighted.mT @ (difference * self.amplitudes)
        by_angle = by_cosine.view_as(self.angles) * self.angles.sin()
        by_place = (by_angle * -self.frequencies).sum(-2)
        by_direction = white.mT @ (by_place * self.places * (1 - self.places)) * _SLOPE
        return by_direction.unflatten(-1, (FRAMES, -1)).movedim(-2, -3)


def tangent(gradient: Tensor, frames: Tensor) -> Tensor:
    """The part of a gradient that keeps the frames orthonormal."""
    overlap = frames.mT @ gradient
    return gradient - frames @ (overlap + overlap.mT) / 2


def orthonormal(frames: Tensor) -> Tensor:
    """Frames that are nearly so, after one Newton–Schulz iteration."""
    return 1.5 * frames - 0.5 * frames @ (frames.mT @ frames)
