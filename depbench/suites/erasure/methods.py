"""What removes s in the ``erasure`` suite: networks trained against a loss, and closed-form erasers.

Every loss meets the same networks, batches and steps. A network is a stack of equal copies, one for each weight of the
search, and each copy minimises the task's own loss + weight × penalty.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from depbench.core.errors import UnsupportedError
from depbench.downstream.stacked_penalties import PenaltyStack
from depbench.downstream.training import descend
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.estimators.transforms import whiten
from depbench.tasks.erasure import Rows

# The networks

HIDDEN = (64, 64)
EMBEDDING_NOISE = 0.15  # Of a white embedding. Without noise, an encoder can keep s in folds too fine for any critic.

Levels = Mapping[str, int | None]


class Views(NamedTuple):
    """What the stack makes of some rows, each (stack, n, columns): what is penalised, and what is scored."""

    embedding: Tensor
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
    """A way to turn rows into an embedding and an output. The subclasses are made from (stack, columns, levels)."""

    @abstractmethod
    def forward(self, rows: Rows) -> Views: ...

    def loss(self, views: Views, rows: Rows) -> Tensor:
        """The task's own loss, (stack,)."""
        return squared_error(views.output, rows.x)


class Edit(Setting):
    """The output is x + f(x, s), and is its own embedding."""

    def __init__(self, stack: int, columns: int, levels: Levels) -> None:
        super().__init__()
        self.levels = levels
        self.change = Perceptrons(stack, _input_width(columns, levels), columns)

    def forward(self, rows: Rows) -> Views:
        edited = rows.x + self.change(_inputs(rows, self.levels))
        return Views(edited, edited)


class BareEmbedding(Setting):
    """An encoder makes an embedding of (x, s), and a decoder rebuilds x from the embedding alone."""

    def __init__(self, stack: int, columns: int, levels: Levels) -> None:
        super().__init__()
        self.levels = levels
        self.encoder = Perceptrons(stack, _input_width(columns, levels), columns)
        self.decoder = Perceptrons(stack, columns, columns)

    def forward(self, rows: Rows) -> Views:
        embedding = self.sent(self.encoder(_inputs(rows, self.levels)))
        return Views(embedding, self.decoder(embedding))

    def sent(self, embedding: Tensor) -> Tensor:
        return embedding


class NoisyEmbedding(BareEmbedding):
    """The same, with the embedding whitened over the rows at hand and then given noise."""

    def sent(self, embedding: Tensor) -> Tensor:
        return whiten(embedding) + EMBEDDING_NOISE * torch.randn_like(embedding[0])


class Classify(Setting):
    """The probability of y from x alone, which is both the embedding and the output."""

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


SETTINGS: dict[str, type[Setting]] = {
    "edit": Edit,
    "code": NoisyEmbedding,
    "bare-code": BareEmbedding,
    "classify": Classify,
}


def squared_error(output: Tensor, target: Tensor) -> Tensor:
    """Summed over columns and averaged over rows."""
    return (output - target).square().sum(-1).mean(-1)


def bands(values: Tensor, count: int) -> Tensor:
    """Which of ``count`` bands of equal size each value lies in."""
    return values.argsort().argsort() * count // len(values)


def as_columns(variable: Tensor, count: int | None) -> Tensor:
    """Indicators of ``count`` labels, or a continuous variable as one column."""
    if count is None:
        return variable[:, None]
    return functional.one_hot(variable, count).float()


def _inputs(rows: Rows, levels: Levels) -> Tensor:
    variables = [as_columns(getattr(rows, name), count) for name, count in levels.items()]
    return torch.cat([rows.x, *variables], 1)


def _input_width(columns: int, levels: Levels) -> int:
    return columns + sum(count or 1 for count in levels.values())


# The losses and the training loop

BATCH = 256
LEARNING_RATE = 2e-3  # For the first half of the steps. It then falls in a straight line to 0.


class Loss(Protocol):
    def step(self, embedding: Tensor, rows: Rows) -> Tensor:
        """Learn from the embeddings (stack, n, d) of these rows, and return their penalties (stack,)."""


class NoLoss:
    def step(self, embedding: Tensor, rows: Rows) -> Tensor:
        return embedding.new_zeros(len(embedding))


class PenaltyLoss:
    """One of depbench's penalties, or a user's."""

    def __init__(self, method: str, options: Mapping[str, Any], stack: int, levels: Levels, device: str) -> None:
        def make() -> Penalty:
            penalty = registry.penalty(method, **options).declare(levels)
            penalty.validate = False  # A weight that diverges is dropped, and does not end the search.
            return penalty

        # Batching saves time for a penalty with a model, which makes many small calls. One without makes few.
        sample = make()
        self._penalties = PenaltyStack(make, stack, levels, sample.has_fixed_shapes and sample.has_model).to(device)

    def step(self, embedding: Tensor, rows: Rows) -> Tensor:
        variables = [variable.expand(len(embedding), -1) for variable in (rows.s, rows.z) if variable is not None]
        self._penalties.update(embedding, *variables)
        return self._penalties(embedding, *variables)


def train(setting: Setting, loss: Loss, weights: Sequence[float], pool: Rows, steps: int) -> None:
    """Adam on the task's loss + weight · penalty. The models share no parameter, so their losses are just added."""
    strengths = torch.tensor(weights, device=pool.x.device)
    optimizer = torch.optim.Adam(setting.parameters(), LEARNING_RATE, fused=True)
    for step, chosen in enumerate(torch.randint(len(pool.x), (steps, BATCH)).to(pool.x.device)):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1.0, 2 * (1 - step / steps))
        rows = pool.take(chosen)
        views = setting(rows)
        total = setting.loss(views, rows) + strengths * loss.step(views.embedding, rows)
        descend(optimizer, total.sum())


# The closed-form erasers of the concept-erasure package

# From x (n, d) and s (n,) to the edited x.
Editor = Callable[[Tensor, Tensor], Tensor]


def _linear(package: ModuleType, x: Tensor, s: Tensor, count: int | None) -> Editor:
    """LEACE (Belrose et al., 2023): the nearest affine map of x alone after which no linear probe predicts s."""
    eraser = package.LeaceEraser.fit(x, as_columns(s, count))
    return lambda x, _: eraser(x)


def _quadratic(package: ModuleType, x: Tensor, s: Tensor, count: int | None) -> Editor:
    """Each group is moved, given its label, to one mean and covariance: the optimum for normal groups of one size."""
    if count is None:
        raise UnsupportedError("qleace needs a categorical s, and this s is continuous.")
    eraser: Editor = package.QuadraticEraser.fit(x, s)
    return eraser


CLOSED_FORMS = {"leace": _linear, "qleace": _quadratic}


def fitted_closed_form(name: str, train: Rows, levels: Levels) -> Callable[[Rows], Views]:
    """An eraser fitted in float64, within each level of z. It edits rows as a stack of one model would."""
    try:
        import concept_erasure
    except ImportError as error:
        raise UnsupportedError("concept-erasure is not installed. It is in depbench's `peers` extra.") from error

    editors = [
        CLOSED_FORMS[name](concept_erasure, train.x[members].double(), train.s[members], levels["s"])
        for members in _strata(train, levels)
    ]

    def edit(rows: Rows) -> Views:
        edited = torch.empty_like(rows.x)
        for editor, members in zip(editors, _strata(rows, levels), strict=True):
            edited[members] = editor(rows.x[members].double(), rows.s[members]).float()
        return Views(edited[None], edited[None])

    return edit


def _strata(rows: Rows, levels: Levels) -> list[Tensor]:
    z = torch.zeros_like(rows.s) if rows.z is None else rows.z
    return [z == level for level in range(levels.get("z") or 1)]
