"""DIVA's networks: the published ones for each data set, and light ones for two cores."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from depbench.downstream.diva.likelihoods import Bernoulli, Categorical, Likelihood, LogisticMixture

CODE = 64
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Networks:
    """Makers of the parts. An encoder's body comes with the width of its output.

    Attributes:
        class_body: That of z_y, and of the plain classifier.
        other_body: That of z_d and of z_x.
        decoder: From the three codes side by side.
    """

    class_body: Callable[[], tuple[nn.Module, int]]
    other_body: Callable[[], tuple[nn.Module, int]]
    decoder: Callable[[], nn.Module]
    likelihood: Likelihood
    activation: Callable[[], nn.Module]


def networks(style: str, shape: Shape) -> Networks:
    """``shape`` is (channels, height, width). The published networks take 1 × 28 × 28 and 3 × 64 × 64."""
    activation = nn.ReLU if shape[0] == 1 else nn.LeakyReLU
    if style == "light":
        return Networks(
            lambda: _light_class_body(shape, activation),
            lambda: _light_other_body(shape, activation),
            lambda: _light_decoder(shape, activation),
            Bernoulli(),
            activation,
        )
    if shape[0] == 1:
        return Networks(_digit_body, _digit_body, _digit_decoder, Categorical(), activation)
    return Networks(_cell_body, _cell_body, _cell_decoder, LogisticMixture(), activation)


def initialise(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs))


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0, up: bool = False) -> nn.Module:
    """A convolution, transposed if ``up``, and its batch norm."""
    layer = (
        nn.ConvTranspose2d(inputs, outputs, size, stride, padding, output_padding=stride - 1, bias=False)
        if up
        else nn.Conv2d(inputs, outputs, size, stride, padding, bias=False)
    )
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class _AsMaps(nn.Module):
    """1,024 numbers as 64 maps of 4 × 4, in the layout that the convolutions after it keep."""

    def forward(self, rows: Tensor) -> Tensor:
        return rows.view(-1, 64, 4, 4).contiguous(memory_format=torch.channels_last)


def _digit_body() -> tuple[nn.Module, int]:
    layers = [part for widths in ((1, 32), (32, 64)) for part in (_conv(*widths, 5), nn.ReLU(), nn.MaxPool2d(2))]
    return nn.Sequential(*layers, nn.Flatten()), 1024


def _digit_decoder() -> nn.Module:
    return nn.Sequential(
        *(dense(3 * CODE, 1024), nn.ReLU(), _AsMaps()),
        *(nn.Upsample(8), _conv(64, 128, 5, up=True), nn.ReLU()),
        *(nn.Upsample(24), _conv(128, 256, 5, up=True), nn.ReLU()),
        nn.Conv2d(256, 256, 1),
    )


class _Block(nn.Module):
    """skip(u) + 0.1 · branch(u), for u = act(input). One that resizes halves the side, or doubles it if ``up``."""

    def __init__(self, inputs: int, outputs: int, resizes: bool, up: bool) -> None:
        super().__init__()
        first = _conv(inputs, outputs, 3, 2 if resizes else 1, 1, up)
        self.branch = nn.Sequential(first, nn.LeakyReLU(), _conv(outputs, outputs, 3, 1, 1, up))
        self.skip = _conv(inputs, outputs, 1, 2, 0, up) if resizes else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        maps = nn.functional.leaky_relu(maps)
        return self.skip(maps).add(self.branch(maps), alpha=0.1)


def _blocks(width: int, plan: str, up: bool) -> list[nn.Module]:
    blocks: list[nn.Module] = []
    for name in plan.split():
        blocks.append(_Block(width, int(name[1:]), name[0] == "R", up))
        width = int(name[1:])
    return [*blocks, nn.LeakyReLU()]


def _cell_body() -> tuple[nn.Module, int]:
    blocks = _blocks(32, "R32 I32 R64 I64 R64 I64 R64", up=False)
    return nn.Sequential(_conv(3, 32, 3, padding=1), *blocks, nn.Flatten()), 1024


def _cell_decoder() -> nn.Module:
    blocks = _blocks(64, "I64 R64 I64 R32 I32 R32 I32 R32", up=True)
    return nn.Sequential(
        dense(3 * CODE, 1024), _AsMaps(), *blocks, nn.Conv2d(32, 100, 3, padding=1), nn.Conv2d(100, 100, 1)
    )


def _with_width(shape: Shape, *layers: nn.Module) -> tuple[nn.Module, int]:
    body = nn.Sequential(*layers, nn.Flatten())
    with torch.no_grad():
        width = body.eval()(torch.zeros(1, *shape)).shape[1]
    return body.train(), width


def _light_class_body(shape: Shape, activation: Callable[[], nn.Module]) -> tuple[nn.Module, int]:
    if shape[0] == 1:
        pooled = [nn.Conv2d(16, 32, 5, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(32)]
        return _with_width(shape, _conv(1, 16, 5, stride=2), activation(), *pooled, activation())
    # A parasite may lie anywhere in a cell, so only each feature's strongest response is kept.
    first = _conv(shape[0], 16, 5, stride=2, padding=2)
    return _with_width(shape, first, activation(), _conv(16, 32, 3, stride=2), nn.AdaptiveMaxPool2d(1), activation())


def _light_other_body(shape: Shape, activation: Callable[[], nn.Module]) -> tuple[nn.Module, int]:
    return _with_width(
        shape, _conv(shape[0], 16, 4, stride=4), activation(), nn.Flatten(), dense(shape[1] ** 2, 128), activation()
    )


def _light_decoder(shape: Shape, activation: Callable[[], nn.Module]) -> nn.Module:
    return nn.Sequential(dense(3 * CODE, 256), activation(), nn.Linear(256, math.prod(shape)), nn.Unflatten(1, shape))
