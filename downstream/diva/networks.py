"""DIVA's networks and likelihoods: the published ones for each data set, and light ones for two cores.

A likelihood p(x | z) scores a decoder's output (n, channels, height, width) against pixels in [0, 1].
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, logsigmoid

from depbench.downstream.training import HalfPrecision

# Likelihoods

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


# Networks

LATENT_WIDTH = 64
_FEATURES = 1024  # The published encoders end, and the decoders start, with 64 maps of 4 × 4.
_LEAN_HIDDEN = 128
_BRANCH_SHARE = 0.1  # Of a residual block, as published.

Shape = tuple[int, ...]
Activation = Callable[[], nn.Module]
Body = tuple[nn.Module, int]  # An encoder up to its heads, and the width of its output.


@dataclass(frozen=True)
class Networks:
    """Makers of the parts.

    Attributes:
        class_body: That of z_y, and of the plain classifier.
        other_body: That of z_d and of z_x.
        decoder: From the three embeddings side by side.
    """

    class_body: Callable[[], Body]
    other_body: Callable[[], Body]
    decoder: Callable[[], nn.Module]
    likelihood: Likelihood
    activation: Activation


def networks(style: str, shape: Shape) -> Networks:
    """``shape`` is (channels, height, width). The published networks take 1 × 28 × 28 and 3 × 64 × 64."""
    makers = {"paper": _published_networks, "light": _light_networks, "lean": _lean_networks}
    return makers[style](shape)


def _published_networks(shape: Shape) -> Networks:
    is_grey = shape[0] == 1
    if is_grey:
        return Networks(_digit_body, _digit_body, _digit_decoder, Categorical(), nn.ReLU)
    return Networks(_cell_body, _cell_body, _cell_decoder, LogisticMixture(), nn.LeakyReLU)


def _light_networks(shape: Shape) -> Networks:
    is_grey = shape[0] == 1
    activation = nn.ReLU if is_grey else nn.LeakyReLU
    class_body = _light_digit_body if is_grey else _light_cell_body
    return Networks(
        class_body=partial(class_body, shape, activation),
        other_body=partial(_light_other_body, shape, activation),
        decoder=partial(_light_decoder, shape, activation),
        likelihood=Bernoulli(),
        activation=activation,
    )


def _lean_networks(shape: Shape) -> Networks:
    """For digits: the light encoder of z_y in half precision, and dense networks for the rest."""

    def class_body() -> Body:
        layers, width = _light_digit_body(shape, nn.ReLU)
        return HalfPrecision(layers), width

    def other_body() -> Body:
        return _with_width(shape, nn.AvgPool2d(2), nn.Flatten(), dense(math.prod(shape) // 4, _LEAN_HIDDEN), nn.ReLU())

    def decoder() -> nn.Module:
        pixels = nn.Linear(_LEAN_HIDDEN, math.prod(shape))
        return HalfPrecision(dense(3 * LATENT_WIDTH, _LEAN_HIDDEN), nn.ReLU(), pixels, nn.Unflatten(1, shape))

    return Networks(class_body, other_body, decoder, Bernoulli(), nn.ReLU)


def initialise(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs))


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0) -> nn.Module:
    """A convolution and its batch norm."""
    layer = nn.Conv2d(inputs, outputs, size, stride, padding, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def _transposed_conv(inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0) -> nn.Module:
    layer = nn.ConvTranspose2d(inputs, outputs, size, stride, padding, output_padding=stride - 1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class _AsMaps(nn.Module):
    """1,024 numbers as 64 maps of 4 × 4, in the layout that the convolutions after it keep."""

    def forward(self, rows: Tensor) -> Tensor:
        return rows.view(-1, 64, 4, 4).contiguous(memory_format=torch.channels_last)


def _digit_body() -> Body:
    first = [_conv(1, 32, 5), nn.ReLU(), nn.MaxPool2d(2)]
    second = [_conv(32, 64, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten()), _FEATURES


def _digit_decoder() -> nn.Module:
    maps = [dense(3 * LATENT_WIDTH, _FEATURES), nn.ReLU(), _AsMaps()]
    first = [nn.Upsample(8), _transposed_conv(64, 128, 5), nn.ReLU()]
    second = [nn.Upsample(24), _transposed_conv(128, 256, 5), nn.ReLU()]
    return nn.Sequential(*maps, *first, *second, nn.Conv2d(256, 256, 1))


class _Block(nn.Module):
    """skip(u) + 0.1 · branch(u), for u = act(input). Resizing halves the side, or doubles it if ``conv`` transposes."""

    def __init__(self, inputs: int, outputs: int, resizes: bool, conv: Callable[..., nn.Module]) -> None:
        super().__init__()
        first = conv(inputs, outputs, 3, stride=2 if resizes else 1, padding=1)
        self.branch = nn.Sequential(first, nn.LeakyReLU(), conv(outputs, outputs, 3, padding=1))
        self.skip = conv(inputs, outputs, 1, stride=2) if resizes else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        maps = nn.functional.leaky_relu(maps)
        return self.skip(maps).add(self.branch(maps), alpha=_BRANCH_SHARE)


def _blocks(width: int, plan: str, conv: Callable[..., nn.Module]) -> list[nn.Module]:
    """In ``plan``, R resizes and I does not, and the number is a block's width."""
    blocks: list[nn.Module] = []
    for name in plan.split():
        outputs = int(name[1:])
        blocks.append(_Block(width, outputs, name.startswith("R"), conv))
        width = outputs
    return [*blocks, nn.LeakyReLU()]


def _cell_body() -> Body:
    blocks = _blocks(32, "R32 I32 R64 I64 R64 I64 R64", _conv)
    return nn.Sequential(_conv(3, 32, 3, padding=1), *blocks, nn.Flatten()), _FEATURES


def _cell_decoder() -> nn.Module:
    blocks = _blocks(64, "I64 R64 I64 R32 I32 R32 I32 R32", _transposed_conv)
    maps = [dense(3 * LATENT_WIDTH, _FEATURES), _AsMaps()]
    return nn.Sequential(*maps, *blocks, nn.Conv2d(32, 100, 3, padding=1), nn.Conv2d(100, 100, 1))


def _with_width(shape: Shape, *layers: nn.Module) -> Body:
    """The layers, flattened, and the width that a trial image shows them to have."""
    body = nn.Sequential(*layers, nn.Flatten())
    with torch.no_grad():
        width = body.eval()(torch.zeros(1, *shape)).shape[1]
    return body.train(), width


def _light_digit_body(shape: Shape, activation: Activation) -> Body:
    pooled = [nn.Conv2d(16, 32, 5, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(32)]
    return _with_width(shape, _conv(1, 16, 5, stride=2), activation(), *pooled, activation())


def _light_cell_body(shape: Shape, activation: Activation) -> Body:
    first = _conv(shape[0], 16, 5, stride=2, padding=2)
    second = _conv(16, 32, 3, stride=2)
    # A parasite may lie anywhere in a cell, so only each feature's strongest response is kept.
    return _with_width(shape, first, activation(), second, nn.AdaptiveMaxPool2d(1), activation())


def _light_other_body(shape: Shape, activation: Activation) -> Body:
    channels, side, _ = shape
    patches = _conv(channels, 16, 4, stride=4)  # 16 numbers for each 4 × 4 patch, so side² in all.
    return _with_width(shape, patches, activation(), nn.Flatten(), dense(side**2, 128), activation())


def _light_decoder(shape: Shape, activation: Activation) -> nn.Module:
    return nn.Sequential(
        dense(3 * LATENT_WIDTH, 256), activation(), nn.Linear(256, math.prod(shape)), nn.Unflatten(1, shape)
    )
