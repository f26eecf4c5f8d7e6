"""CHI2 Eq. 11 exactly as printed, with the paper's model of z_d given z_y (its appendix H)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.optim.adam import adam

from depbench.estimators.penalty import Penalty, Stratum

_HIDDEN = 20


class PrintedChi2(Penalty):
    """T · mean_i p(s_i | code_i) − 1, where p = N(a(code), I) and a has one hidden layer.

    In 64 dimensions that density is at most 2.9e-26, so this is −1 with no gradient to speak of. It is here to
    show that. Each ``update`` is one step of Adam, at its defaults, on the likelihood.

    Args:
        width: That of both codes.
        rows: T, the number of training images.
    """

    weights: Tensor  # Both layers, flat. As in every penalty they are buffers, and so is Adam's state.
    moments: Tensor
    steps: Tensor

    def __init__(self, width: int, rows: int) -> None:
        super().__init__()
        start = [*nn.Linear(width, _HIDDEN).parameters(), *nn.Linear(_HIDDEN, width).parameters()]
        self.rows = rows
        self._shapes = [part.shape for part in start]
        self.register_buffer("weights", torch.cat([part.detach().flatten() for part in start]))
        self.register_buffer("moments", self.weights.new_zeros(2, len(self.weights)))
        self.register_buffer("steps", self.weights.new_zeros(()))

    def _squared_errors(self, weights: Tensor, code: Tensor, s: Tensor) -> Tensor:
        parts = weights.split([shape.numel() for shape in self._shapes])
        first, first_bias, second, second_bias = map(Tensor.view, parts, self._shapes)
        hidden = linear(code, first, first_bias).relu()
        predicted = linear(hidden, second, second_bias)
        return (s - predicted).square().sum(1)

    # The base class gives this method its ``weight``, by repeating rows.
    def update(self, code: Tensor, s: Tensor, z: Tensor | None = None) -> None:  # type: ignore[override]
        with torch.enable_grad():
            weights = self.weights.detach().requires_grad_()
            loss = 0.5 * self._squared_errors(weights, code.detach(), s.detach()).mean()
        adam(
            params=[self.weights],
            grads=list(torch.autograd.grad(loss, weights)),
            exp_avgs=[self.moments[0]],
            exp_avg_sqs=[self.moments[1]],
            max_exp_avg_sqs=[],
            state_steps=[self.steps],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=1e-3,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def score(self, stratum: Stratum) -> Tensor:
        errors = self._squared_errors(self.weights.clone(), stratum.code, stratum.s)
        log_densities = -0.5 * errors - 0.5 * stratum.s.shape[1] * math.log(2 * math.pi)
        # In logarithms, so that what makes this term vanish is the formula, and not an underflow on the way.
        log_term = log_densities.logsumexp(0) + math.log(self.rows / len(errors))
        return log_term.exp() - 1
