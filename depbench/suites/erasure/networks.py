"""The networks that a loss is trained against. Each is a stack of equal copies, one for each weight of the search."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from depbench.tasks.erasure.base import Rows

HIDDEN = (64, 64)
CODE_NOISE = 0.15  # Of a white code. Without noise, an encoder can keep s in folds too fine for any critic.
_LEAST_VARIANCE = 1e-6

Levels = Mapping[str, int | None]


class Views(NamedTuple):
    """What the stack makes of some rows, each (stack, n, columns): what is penalised, and what is scored."""

    code: Tensor
    output: Tensor


class Perceptrons(nn.Module):
    """Copies of one perceptron, which start alike and train apart in batched products."""

    def __init__(self, stack: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.stack = stack
        self.layers: list[tuple[Tensor, Tensor]] = []
        for number, sizes in enumerate(pairwise((inputs, *HIDDEN, outputs))):
            start = nn.Linear(*sizes)
            matrix = nn.Parameter(start.weight.detach().T.repeat(stack, 1, 1))
            bias = nn.Parameter(start.bias.detach().repeat(stack, 1, 1))
            self.register_parameter(f"matrix{number}", matrix)
            self.register_parameter(f"bias{number}", bias)
            self.layers.append((matrix, bias))

    def forward(self, inputs: Tensor) -> Tensor:
        """([stack,] n, inputs) -> (stack, n, outputs)."""
        values = inputs.expand(self.stack, -1, -1)
        *hidden, (last_matrix, last_bias) = self.layers
        for matrix, bias in hidden:
            values = torch.baddbmm(bias, values, matrix).relu()
        return torch.baddbmm(last_bias, values, last_matrix)


class Setting(nn.Module, ABC):
    """A way to turn rows into a code and an output. The subclasses are made from (stack, columns, levels)."""

    @abstractmethod
    def forward(self, rows: Rows) -> Views: ...

    def loss(self, views: Views, rows: Rows) -> Tensor:
        """The task's own loss, (stack,)."""
        return squared_error(views.output, rows.x)


class Edit(Setting):
    """The output is x + f(x, s), and is its own code."""

    def __init__(self, stack: int, columns: int, levels: Levels) -> None:
        super().__init__()
        self.levels = levels
        self.change = Perceptrons(stack, _input_width(columns, levels), columns)

    def forward(self, rows: Rows) -> Views:
        edited = rows.x + self.change(_inputs(rows, self.levels))
        return Views(edited, edited)


class BareCode(Setting):
    """An encoder makes a code of (x, s), and a decoder rebuilds x from the code alone."""

    def __init__(self, stack: int, columns: int, levels: Levels) -> None:
        super().__init__()
        self.levels = levels
        self.encoder = Perceptrons(stack, _input_width(columns, levels), columns)
        self.decoder = Perceptrons(stack, columns, columns)

    def forward(self, rows: Rows) -> Views:
        code = self.sent(self.encoder(_inputs(rows, self.levels)))
        return Views(code, self.decoder(code))

    def sent(self, code: Tensor) -> Tensor:
        return code


class NoisyCode(BareCode):
    """The same, with the code whitened over the rows at hand and then given noise."""

    def sent(self, code: Tensor) -> Tensor:
        return white(code) + CODE_NOISE * torch.randn_like(code[0])


class Classify(Setting):
    """The probability of y from x alone, which is both the code and the output."""

    def __init__(self, stack: int, columns: int, levels: Levels) -> None:
        super().__init__()
        self.logit = Perceptrons(stack, columns, 1)

    def forward(self, rows: Rows) -> Views:
        probability = self.logit(rows.x).sigmoid()
        return Views(probability, probability)

    def loss(self, views: Views, rows: Rows) -> Tensor:
        """Brier's score."""
        assert rows.y is not None
        return squared_error(views.output, rows.y[:, None])


SETTINGS: dict[str, type[Setting]] = {"edit": Edit, "code": NoisyCode, "bare-code": BareCode, "classify": Classify}


def squared_error(output: Tensor, target: Tensor) -> Tensor:
    """Summed over columns and averaged over rows."""
    return (output - target).square().sum(-1).mean(-1)


def white(code: Tensor) -> Tensor:
    """(..., n, d) with a mean of 0 and the identity as its covariance."""
    centred = code - code.mean(-2, keepdim=True)
    covariance = centred.mT @ centred / code.shape[-2]
    ridge = _LEAST_VARIANCE * torch.eye(code.shape[-1], device=code.device)
    root = torch.linalg.cholesky_ex(covariance + ridge).L
    return torch.linalg.solve_triangular(root.mT, centred, upper=True, left=False)


def as_columns(side: Tensor, count: int | None) -> Tensor:
    """Indicators of ``count`` labels, or a quantity as one column."""
    if count is None:
        return side[:, None]
    return functional.one_hot(side, count).float()


def _inputs(rows: Rows, levels: Levels) -> Tensor:
    sides = [as_columns(getattr(rows, name), count) for name, count in levels.items()]
    return torch.cat([rows.x, *sides], 1)


def _input_width(columns: int, levels: Levels) -> int:
    return columns + sum(count or 1 for count in levels.values())
