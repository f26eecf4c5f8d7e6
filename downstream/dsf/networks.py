"""The networks that every method shares: the published ones for each data set, and lighter ones for a CPU."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from depbench.downstream.training import HalfPrecision

HIDDEN = 128
# The paper counts the layers for Chairs and Multi-PIE, and gives no widths. This one suits their 1,393 and 264 classes.
_WIDE = 512

Shape = tuple[int, ...]  # The images' (channels, height, width).
Trunk = tuple[nn.Sequential, int]  # The encoder up to its linear heads, and the width that those heads read.


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]


def _dense(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(True)]


def _halving(shape: Shape, convolutions: Sequence[tuple[int, int]]) -> tuple[list[nn.Module], int]:
    """Convolutions of stride 2, each given as (channels, kernel), and the width of their flattened output."""
    channels, height, width = shape
    layers: list[nn.Module] = []
    for outputs, kernel in convolutions:
        layers += _convolution(channels, outputs, kernel, stride=2)
        channels = outputs
        height = math.ceil(height / 2)
        width = math.ceil(width / 2)
    return [*layers, nn.Flatten()], channels * height * width


def _light_trunk(shape: Shape) -> Trunk:
    layers, features = _halving(shape, [(16, 5), (32, 3), (64, 3)])
    return nn.Sequential(*layers, *_dense(features, HIDDEN)), HIDDEN


def _half_trunk(shape: Shape) -> Trunk:
    layers, width = _light_trunk(shape)
    return HalfPrecision(*layers), width


def _mnist_trunk(shape: Shape) -> Trunk:
    layers, features = _halving(shape, [(64, 5)])
    return nn.Sequential(*layers), features


def _dense_trunk(shape: Shape) -> Trunk:
    return nn.Sequential(nn.Flatten(), *_dense(math.prod(shape), _WIDE)), _WIDE


def _empty_trunk(shape: Shape) -> Trunk:
    """The heads are then the encoder's only layer."""
    return nn.Sequential(nn.Flatten()), math.prod(shape)


def _two_layer_decoder(inputs: int, hidden: int, shape: Shape) -> nn.Sequential:
    pixels = nn.Linear(hidden, math.prod(shape))  # Made first: the order of the layers' making decides their weights.
    return nn.Sequential(*_dense(inputs, hidden), pixels, nn.Unflatten(1, shape))


def _light_decoder(inputs: int, shape: Shape) -> nn.Sequential:
    return _two_layer_decoder(inputs, HIDDEN, shape)


def _half_decoder(inputs: int, shape: Shape) -> nn.Sequential:
    return HalfPrecision(*_light_decoder(inputs, shape))


def _wide_decoder(inputs: int, shape: Shape) -> nn.Sequential:
    return _two_layer_decoder(inputs, _WIDE, shape)


def _mnist_decoder(inputs: int, shape: Shape) -> nn.Sequential:
    channels, height, width = shape
    half = (256, height // 2, width // 2)
    return nn.Sequential(
        *_dense(inputs, math.prod(half)),
        nn.Unflatten(1, half),
        nn.Upsample((height, width)),
        *_convolution(256, 128, 3),
        nn.Conv2d(128, channels, 1),
    )


@dataclass(frozen=True)
class Style:
    """One family of networks.

    Attributes:
        predictor_hidden: The width of the predictor's hidden layer. None makes it a single layer.
        is_published: It trains as published: by Adam at a constant rate, with the echo paper's f = tanh(a / 16).
    """

    trunk: Callable[[Shape], Trunk]
    predictor_hidden: int | None
    decoder: Callable[[int, Shape], nn.Sequential]
    is_published: bool


# The layers of encoder, predictor and decoder are 2, 2 and 3 on MNIST-ROT, 2 each on Chairs, and 1, 1 and 2 on
# Multi-PIE (DSF section 5). An encoder's last layer is its heads.
STYLES = {
    "light": Style(_light_trunk, HIDDEN, _light_decoder, is_published=False),
    "light-bfloat16": Style(_half_trunk, HIDDEN, _half_decoder, is_published=False),
    "paper": Style(_mnist_trunk, HIDDEN, _mnist_decoder, is_published=True),
    "paper-chairs": Style(_dense_trunk, _WIDE, _wide_decoder, is_published=True),
    "paper-multipie": Style(_empty_trunk, None, _wide_decoder, is_published=True),
}


@dataclass(frozen=True)
class Networks:
    """Builds the parts for one data set.

    Attributes:
        style: A key of ``STYLES``.
        levels: The number of levels of the nuisance s.
        predictive, nuisance: The widths of z_p and z_n.
        stem_width: That of the features that a frozen stem gives. With one, the trunk is only the layer after it.
        tail_cut: See ``squash``.
    """

    style: str
    shape: Shape
    classes: int
    levels: int
    predictive: int
    nuisance: int
    stem_width: int | None = None
    tail_cut: float = 0.0

    def squash(self, values: Tensor) -> Tensor:
        """(1 + ``tail_cut``) × tanh, clipped to [−1, 1].

        An encoder that must hide s moves its embedding into the tails of tanh. There a network finds nothing, and trees
        still predict s from the last digits. With the tails cut off, what is hidden there is gone.
        """
        if not self.tail_cut:
            return values.tanh()
        return ((1 + self.tail_cut) * values.tanh()).clamp(-1, 1)

    def trunk(self) -> Trunk:
        if self.stem_width is not None:
            return HalfPrecision(*_dense(self.stem_width, HIDDEN)), HIDDEN
        return STYLES[self.style].trunk(self.shape)

    def predictor(self) -> nn.Sequential:
        """From z_p to the logits of y."""
        return self._classifier(STYLES[self.style].predictor_hidden, self.classes)

    def discriminator(self) -> nn.Sequential:
        """From z_p to the logits of s. It always has two layers, as the probe that judges it has."""
        return self._classifier(HIDDEN, self.levels)

    def decoder(self, inputs: int) -> nn.Sequential:
        """From an embedding to the logits of the pixels."""
        return STYLES[self.style].decoder(inputs, self.shape)

    def _classifier(self, hidden: int | None, outputs: int) -> nn.Sequential:
        normalised = nn.BatchNorm1d(self.predictive)
        if hidden is None:
            return nn.Sequential(normalised, nn.Linear(self.predictive, outputs))
        return nn.Sequential(normalised, *_dense(self.predictive, hidden), nn.Linear(hidden, outputs))
