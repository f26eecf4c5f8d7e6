"""The last layer of a small network, which sees groups that an encoder has folded into each other."""

from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.auto.loss.gaps import Contrasts, Gap
from depbench.estimators.auto.loss.white import divided
from depbench.estimators.penalties.weights import RowWeights

_MOST_UNITS = 64
_UNITS_A_COLUMN = 16  # A code of few columns has few ways to fold, and the network is most of a step's arithmetic.
_LEAST_VARIANCE = 1e-8  # Of the units, which may all be dead.


def hidden_widths(columns: int) -> tuple[int, int]:
    first = min(_MOST_UNITS, _UNITS_A_COLUMN * columns)
    return first, first // 2


class Units(NamedTuple):
    """The values (..., n, width) at each depth. A layer is a matrix (..., outputs, inputs + 1), with its bias last."""

    inputs: Tensor
    hidden: Tensor
    last: Tensor

    @classmethod
    def of(cls, white: Tensor, first: Tensor, second: Tensor) -> "Units":
        hidden = _affine(white, first).relu()
        return cls(white, hidden, _affine(hidden, second).relu())

    def gap(self, contrasts: Contrasts) -> Gap:
        """Of the last units, whitened with a ridge of their mean variance.

        The read-out is thus fitted to the batch itself, and an encoder gains nothing by making an older one wrong.
        """
        centred = contrasts.weights.centred(self.last)
        covariance = contrasts.weights.moments(centred, centred)
        mean_variance = covariance.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]
        white = divided(centred, covariance, mean_variance + _LEAST_VARIANCE)
        return Gap(contrasts.weighted @ white, (contrasts.sizes @ (white * white)).sum(-1, keepdim=True))

    def explained(self, head: Tensor, target: Tensor, weights: RowWeights) -> Tensor:
        """How much of the target's mean square the learned read-out explains: (..., 1, 1).

        In expectation it is a lower bound on the chi-square information. It has no ridge, so it sees what only a thin
        mix of the units holds.
        """
        predicted = _affine(self.last, head)
        return weights.mean((predicted * (2 * target - predicted)).sum(-1, keepdim=True))

    def ascent(self, second: Tensor, head: Tensor, target: Tensor, weights: RowWeights) -> list[Tensor]:
        """The gradients in the three layers of −½ mean ‖head(last) − target‖².

        They are written out because autograd would cost as much again, and cannot run inside a compiled update.
        """
        by_output = weights.apply(target - _affine(self.last, head)) / weights.total
        by_last = by_output @ head[..., :-1] * self.last.sign()
        by_hidden = by_last @ second[..., :-1] * self.hidden.sign()
        gradients = []
        for inputs, by_outputs in zip(self, (by_hidden, by_last, by_output), strict=True):
            gradients.append(torch.cat([by_outputs.mT @ inputs, by_outputs.sum(-2).unsqueeze(-1)], -1))
        return gradients


def _affine(inputs: Tensor, layer: Tensor) -> Tensor:
    return inputs @ layer[..., :-1].mT + layer[..., -1:].mT
