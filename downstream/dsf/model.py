"""What every method of the pipeline has in common, and the plain network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from depbench.downstream.data.images import as_input
from depbench.downstream.dsf.networks import Networks


class Batch(NamedTuple):
    """``x`` is what the encoder reads: the images, or a frozen stem's features of the ``pixels`` (uint8)."""

    x: Tensor
    y: Tensor
    s: Tensor
    pixels: Tensor | None = None

    @property
    def image(self) -> Tensor:
        """What a decoder rebuilds: in [0, 1], of shape (rows, channels, height, width)."""
        return self.x if self.pixels is None else as_input(self.pixels)


@dataclass(frozen=True)
class Code:
    """One embedding of a batch. A deterministic one has the same tensor in its first three fields.

    Attributes:
        sample: The code with its noise, as the predictor meets it in training.
        mean: The code without noise, f(x).
        expected: The code with its noise replaced by the noise's mean. Only echo noise has a mean other than 0.
        rate: An echo code's information about x, in nats for each row.
    """

    sample: Tensor
    mean: Tensor
    expected: Tensor
    rate: Tensor | None = None

    @staticmethod
    def exact(values: Tensor) -> "Code":
        return Code(values, values, values)


class Model(nn.Module):
    """An encoder and a predictor of y. Subclasses add the rest, after these two.

    That order gives every method the same initial trunk and predictor under one seed.
    """

    encodes_s: ClassVar[bool] = False
    adversary_speed: ClassVar[float] = 10.0  # Its learning rate over the main one.

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.networks = networks
        self.trunk, self.features = networks.trunk()
        self.predictor = networks.predictor()

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, Code | None]:
        """z_p, and z_n if the method has one. ``s`` is given only where ``encodes_s``."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def adversary_parameters(self) -> list[nn.Parameter]:
        """Those that ``train_adversary`` moves, and the main optimiser does not."""
        return []

    def train_adversary(self, optimizer: torch.optim.Optimizer, draw: Callable[[], Batch]) -> None:
        """Called after each main step, if there is an adversary. ``draw`` gives a fresh batch."""

    def predict(self, code: Tensor) -> Tensor:
        """Scores of the classes, from a z_p that ``encode`` gave."""
        return self.predictor(code)

    def prediction_loss(self, code: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.predictor(code), y)

    def one_hot_s(self, s: Tensor | None, like: Tensor) -> Tensor:
        assert s is not None
        return nn.functional.one_hot(s, self.networks.levels).to(like)


def reconstruction_loss(logits: Tensor, x: Tensor) -> Tensor:
    """−log p(x | code) of Bernoulli pixels, in nats for each pixel."""
    return nn.functional.binary_cross_entropy_with_logits(logits, x)


class Plain(Model):
    """The predictor's loss alone."""

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks)
        self.head = nn.Linear(self.features, networks.predictive)

    def embed(self, x: Tensor) -> Tensor:
        return self.networks.squash(self.head(self.trunk(x)))

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, None]:
        return Code.exact(self.embed(x)), None

    def loss(self, batch: Batch) -> Tensor:
        return self.prediction_loss(self.embed(batch.x), batch.y)
