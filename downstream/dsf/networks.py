"""The networks that every method shares: the published ones, and lighter ones for a CPU."""

import math
from dataclasses import dataclass

from torch import nn

HIDDEN = 128


@dataclass(frozen=True)
class Networks:
    """Builds the parts for one data set. ``style`` is ``"light"`` or ``"paper"``.

    Attributes:
        shape: The images' (channels, height, width).
        levels: The number of levels of the nuisance s.
        predictive, nuisance: The widths of z_p and z_n.
    """

    style: str
    shape: tuple[int, ...]
    classes: int
    levels: int
    predictive: int
    nuisance: int

    def trunk(self) -> tuple[nn.Sequential, int]:
        """The encoder up to its linear heads, and the width that those heads read."""
        channels, height, width = self.shape
        layers: list[nn.Module] = []
        for outputs, kernel in ((64, 5),) if self.style == "paper" else ((16, 5), (32, 3), (64, 3)):
            layers += _convolution(channels, outputs, kernel, stride=2)
            channels, height, width = outputs, math.ceil(height / 2), math.ceil(width / 2)
        features = channels * height * width
        if self.style == "paper":
            return nn.Sequential(*layers, nn.Flatten()), features
        return nn.Sequential(*layers, nn.Flatten(), *_dense(features, HIDDEN)), HIDDEN

    def classifier(self, outputs: int) -> nn.Sequential:
        """Two layers from z_p to logits."""
        return nn.Sequential(
            nn.BatchNorm1d(self.predictive), *_dense(self.predictive, HIDDEN), nn.Linear(HIDDEN, outputs)
        )

    def decoder(self, inputs: int) -> nn.Sequential:
        """From a code to the logits of the pixels."""
        channels, height, width = self.shape
        if self.style != "paper":
            pixels = nn.Linear(HIDDEN, math.prod(self.shape))
            return nn.Sequential(*_dense(inputs, HIDDEN), pixels, nn.Unflatten(1, self.shape))
        half = (256, height // 2, width // 2)
        return nn.Sequential(
            *_dense(inputs, math.prod(half)),
            nn.Unflatten(1, half),
            nn.Upsample((height, width)),
            *_convolution(256, 128, 3),
            nn.Conv2d(128, channels, 1),
        )


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]


def _dense(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(True)]
