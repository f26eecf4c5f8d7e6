"""``penalty("adversary")``: a network learns to predict s, and the encoder learns to stop it.

This is the usual baseline (Ganin and Lempitsky 2015; Edwards and Storkey 2016). The value is the network's gain in
log-likelihood over the shares of the classes,

    mean log q(s | code) − log p(s),

which is a lower bound on the mutual information. Minimising it is gradient reversal. Three things make the adversary a
strong one: it reads the whitened representation, so that no direction is too thin for it; it takes several steps to the
encoder's one; and its logits start from log p(s), so that it need only learn what the representation adds.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from depbench.core.options import check_between, check_count
from depbench.estimators.penalties import network
from depbench.estimators.penalties.learning import LearningPenalty
from depbench.estimators.penalties.network import Activations, Adam
from depbench.estimators.penalties.ops import RowWeights
from depbench.estimators.penalties.strata import Strata

BANDS = 8  # Of a continuous column of s, which are predicted as classes.


class State(NamedTuple):
    """The network's three learned layers, and what every ``LearningPenalty`` keeps."""

    steps: Tensor
    rows: Tensor
    correlations: Tensor
    first: Tensor
    second: Tensor
    head: Tensor


class Classes(NamedTuple):
    """What the network predicts. A categorical s is one variable, and each continuous column is another.

    Attributes:
        indicators: (..., n, variables, classes).
        log_shares: (..., 1, variables, classes) of the classes in the batch.
    """

    indicators: Tensor
    log_shares: Tensor

    def log_probs(self, outputs: Tensor) -> Tensor:
        """From the network's outputs (..., n, variables · classes)."""
        return (outputs.unflatten(-1, self.log_shares.shape[-2:]) + self.log_shares).log_softmax(-1)


class AdversaryPenalty(LearningPenalty[State]):
    """The log-likelihood that a classifier of s gains from the whitened representation, in nats a row.

    ``update`` trains the classifier, which has two hidden layers. Each level of z has its own, and a continuous column
    of s is predicted as its eighth of the batch, so the gradient in s is 0. An encoder can lower the value by
    misleading a classifier that lags, so update it at every step, or never, and the training calls then do so.

    Args:
        steps: Adam steps in each ``update``.
        rate: Their learning rate.
        hidden: The units in each hidden layer.
        seed: Fixes the initial weights.

    Example:
        >>> import torch, depbench
        >>> s = torch.arange(128) % 2
        >>> code = torch.linspace(0, 1, 128) + s
        >>> adversary = depbench.penalty("adversary")
        >>> for _ in range(30):
        ...     adversary.update(code, s)
        >>> round(float(adversary(code, s)), 1)  # All of s: log 2.
        0.7
    """

    state_type = State

    def __init__(
        self, steps: int = 2, rate: float = 5e-3, hidden: int = 64, seed: int = 0, strata: str = "frequency"
    ) -> None:
        super().__init__(strata)
        check_count("steps", steps)
        check_between("rate", rate)
        check_count("hidden", hidden)
        check_count("seed", seed, least=0)
        self.steps = steps
        self.rate = rate
        self.hidden = hidden
        self.seed = seed

    def initial_state(self, columns: int, outputs: int) -> State:
        generator = np.random.default_rng(self.seed)
        return State(
            steps=torch.zeros(1, 1),
            rows=torch.zeros(1, 1),
            correlations=torch.zeros(columns, columns),
            first=network.learned(network.initial_layer(columns, self.hidden, generator)),
            second=network.learned(network.initial_layer(self.hidden, self.hidden, generator)),
            head=torch.zeros(3, outputs, self.hidden + 1),
        )

    def continuous_outputs(self, s_columns: int) -> int:
        return s_columns * BANDS

    def value(self, state: State, white: Tensor, strata: Strata) -> Tensor:
        classes = self._classes(strata)
        first, second, head = (Adam.of(layer).values.clone() for layer in (state.first, state.second, state.head))
        log_probs = classes.log_probs(Activations.of(white, first, second).outputs(head))
        gains = (classes.indicators * (log_probs - classes.log_shares)).sum((-2, -1))
        return strata.weights.mean(gains.unsqueeze(-1))

    def learn(self, state: State, white: Tensor, strata: Strata) -> Tensor:
        classes = self._classes(strata)
        layers = first, second, head = [Adam.of(layer) for layer in (state.first, state.second, state.head)]
        rates = (network.first_layer_rate(self.rate, white.shape[-1]), self.rate, self.rate)
        for step in range(1, self.steps + 1):
            activations = Activations.of(white, first.values, second.values)
            errors = classes.indicators - classes.log_probs(activations.outputs(head.values)).exp()
            by_output = strata.weights.apply(errors.flatten(-2)) / strata.weights.total
            gradients = activations.gradients(second.values, head.values, by_output)
            square_rate = network.square_rate(self.steps * state.steps + step)
            for layer, gradient, rate in zip(layers, gradients, rates, strict=True):
                layer.record(gradient, square_rate)
                layer.step(rate)
        return state.steps.add_(1)

    def _classes(self, strata: Strata, min_share: float = 1e-12) -> Classes:
        """``min_share`` keeps the logarithm of an absent class finite."""
        if strata.s.is_floating_point():
            indicators = _band_indicators(strata.s.detach(), strata.weights)
            indicators = indicators + 0 * strata.s.unsqueeze(-1)  # Asking for the gradient in s is then no error.
        else:
            indicators = self.indicators(strata).unsqueeze(-2)
        shares = strata.weights.mean(indicators.flatten(-2)).unflatten(-1, indicators.shape[-2:])
        return Classes(indicators, (shares + min_share).log())


def _band_indicators(s: Tensor, weights: RowWeights) -> Tensor:
    """(..., n, columns) -> (..., n, columns, BANDS), for bands of equal weight. Equal values share a band."""
    ordered, order = s.sort(-2)
    passed = weights.apply(torch.ones_like(s)).gather(-2, order).cumsum(-2)
    # The slack keeps rounding from moving an edge by a row.
    levels = (torch.arange(1, BANDS, dtype=s.dtype, device=s.device) - 1e-4) / BANDS
    places = ((passed / weights.total).unsqueeze(-2) < levels[:, None]).sum(-3)
    edges = ordered.gather(-2, places.clamp(max=s.shape[-2] - 1))
    bands = (s.unsqueeze(-2) > edges.unsqueeze(-3)).sum(-2)
    return (bands.unsqueeze(-1) == torch.arange(BANDS, device=s.device)).to(s.dtype)
