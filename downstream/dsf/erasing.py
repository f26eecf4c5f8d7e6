"""Two methods that hide s without noise: the predicted label as the code, and a penalty on the code given y."""

import torch
from torch import Tensor, nn

from depbench.downstream.by_class import PenaltyByClass
from depbench.downstream.dsf.model import Batch, Code, Plain
from depbench.downstream.dsf.networks import Networks


class Label(Plain):
    """The plain network, whose code is its predicted class, one-hot. It is of no use for any other task."""

    def encode(self, x: Tensor, s: Tensor | None) -> tuple[Code, None]:
        predicted = self.predictor(self.embed(x)).argmax(1)
        return Code.exact(nn.functional.one_hot(predicted, self.networks.classes).to(torch.float32)), None

    def predict(self, code: Tensor) -> Tensor:
        return code


class Erasing(Plain):
    """CE + λ × a penalty between the code and s, given y.

    Args:
        erase: The penalty's name.
        rows: In a batch.
    """

    def __init__(self, networks: Networks, weight: float, erase: str, rows: int) -> None:
        super().__init__(networks)
        self.weight = weight
        self.penalty = PenaltyByClass(erase, networks.levels, networks.classes, rows)

    def loss(self, batch: Batch) -> Tensor:
        code = self.embed(batch.x)
        return self.prediction_loss(code, batch.y) + self.weight * self.penalty(code, batch.s, batch.y)
