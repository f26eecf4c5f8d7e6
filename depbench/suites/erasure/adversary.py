"""The usual baseline: a network that learns to read s, and an encoder that learns to stop it."""

import torch
from torch import Tensor
from torch.nn import functional

from depbench.suites.erasure.networks import Levels, Perceptrons, as_columns, white
from depbench.suites.erasure.probing import bands
from depbench.tasks.erasure.base import Rows

_BANDS = 8  # Of a quantity, as classes.
_LEARNING_RATE = 5e-3
_MOMENTS = (0.5, 0.99)  # The short memories that are usual in adversarial training.
_STEPS = 2  # For each of the encoder's.


class Adversary:
    """One classifier for each model of a stack, as wide as the encoder, on the whitened code and z.

    The penalty is its log-likelihood, as in gradient reversal (Ganin and Lempitsky, 2015).
    """

    def __init__(self, stack: int, levels: Levels) -> None:
        self._stack = stack
        self._levels = levels
        self._network: Perceptrons | None = None

    def step(self, code: Tensor, rows: Rows) -> Tensor:
        """Train on a code (stack, n, d), and return its penalty (stack,)."""
        inputs = white(code)
        if rows.z is not None:
            given = as_columns(rows.z, self._levels["z"])
            inputs = torch.cat([inputs, given.expand(self._stack, -1, -1)], -1)
        labels = bands(rows.s, _BANDS) if rows.s.is_floating_point() else rows.s
        if self._network is None:
            self._network = Perceptrons(self._stack, inputs.shape[-1], self._levels["s"] or _BANDS).to(code.device)
            self._optimizer = torch.optim.Adam(self._network.parameters(), _LEARNING_RATE, _MOMENTS, fused=True)
        for _ in range(_STEPS):
            self._optimizer.zero_grad()
            _log_loss(self._network(inputs.detach()), labels).sum().backward()
            self._optimizer.step()
        return -_log_loss(self._network(inputs), labels)


def _log_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.mT, labels.expand(len(logits), -1), reduction="none").mean(1)
