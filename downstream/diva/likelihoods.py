"""p(x | z): each reads a decoder's output (n, channels, height, width) against pixels in [0, 1]."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, logsigmoid

_HALF_BIN = 0.5 / 255
_LEVELS = 256
_MIN_LOG_SCALE = -7.0  # As published: a component is then about a quarter of a bin wide.
_MIN_MASS = 1e-30  # Keeps the logarithm finite where a very wide component leaves a bin nothing.


class Likelihood(Protocol):
    def loss(self, output: Tensor, x: Tensor) -> Tensor:
        """−log p(x | z), summed over pixels and batch."""

    def mean(self, output: Tensor) -> Tensor:
        """The picture to show, shaped like x."""


class Bernoulli:
    """One logit a pixel. For grey levels it is a cross-entropy, not a normalised density."""

    def loss(self, output: Tensor, x: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(output, x, reduction="sum")

    def mean(self, output: Tensor) -> Tensor:
        return output.sigmoid()


class Categorical:
    """256 logits for each grey pixel, along the channel axis."""

    def loss(self, output: Tensor, x: Tensor) -> Tensor:
        levels = (255 * x).round().long().flatten()
        logits = output.permute(0, 2, 3, 1).reshape(-1, _LEVELS)
        return cross_entropy(logits, levels, reduction="sum")

    def mean(self, output: Tensor) -> Tensor:
        shades = torch.linspace(0, 1, _LEVELS, device=output.device)
        return (output.softmax(1) * shades[:, None, None]).sum(1, keepdim=True)


class LogisticMixture:
    """A mixture of discretised logistics for each colour pixel (Salimans et al. 2017).

    With k components there are 10 k channels: logits, then three each of means, log-scales and coefficients
    (green on red; blue on red; blue on green), each for all k.
    """

    def loss(self, output: Tensor, x: Tensor) -> Tensor:
        logits, means, log_scales, coefficients = self._parts(output)
        x = x.contiguous()[:, :, None]
        offsets = x - self._given(means, coefficients, x[:, 0], x[:, 1])
        sharpness = (-log_scales.clamp(min=_MIN_LOG_SCALE)).exp()
        below_upper_edge = logsigmoid(sharpness * (offsets + _HALF_BIN))
        above_lower_edge = logsigmoid(sharpness * (_HALF_BIN - offsets))
        # σ(a) − σ(b) = σ(a) σ(−b) (1 − e^(b − a)), which has no cancellation. The end bins keep one factor.
        last_factor = -(-2 * _HALF_BIN * sharpness).expm1()
        log_probs = below_upper_edge + above_lower_edge + last_factor.clamp(min=_MIN_MASS).log()
        log_probs = torch.where(x > 1 - _HALF_BIN, above_lower_edge, log_probs)
        log_probs = torch.where(x < _HALF_BIN, below_upper_edge, log_probs)
        by_component = log_probs.sum(1) + logits.log_softmax(1)
        return -by_component.logsumexp(1).sum()

    def mean(self, output: Tensor) -> Tensor:
        logits, means, _, coefficients = self._parts(output)
        red = means[:, 0].clamp(0, 1)
        green = (means[:, 1] + coefficients[:, 0] * red).clamp(0, 1)
        colours = self._given(means, coefficients, red, green).clamp(0, 1)
        return (colours * logits.softmax(1)[:, None]).sum(2)

    @staticmethod
    def _parts(output: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Logits (n, k, height, width), and the rest as (n, 3, k, height, width)."""
        groups = output.contiguous().unflatten(1, (10, -1))
        logits, means, log_scales, coefficients = groups.split([1, 3, 3, 3], 1)
        return logits[:, 0], means, log_scales, coefficients.tanh()

    @staticmethod
    def _given(means: Tensor, coefficients: Tensor, red: Tensor, green: Tensor) -> Tensor:
        """Each colour's mean, given the colours before it."""
        red_mean, green_mean, blue_mean = means.unbind(1)
        green_on_red, blue_on_red, blue_on_green = coefficients.unbind(1)
        green_mean = green_mean + green_on_red * red
        blue_mean = blue_mean + blue_on_red * red + blue_on_green * green
        return torch.stack([red_mean, green_mean, blue_mean], 1)
