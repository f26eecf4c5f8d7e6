"""From a code back to the columns of x, and how much of x that keeps.

The output is the least-squares prediction of x from the code. What a code *keeps* is that prediction's share of the
variance of x, on held-out rows. It counts each direction by its variance, as distances between embeddings do. Labels
that nobody named are mostly found in the large directions, so they are kept along with it.

With noise of variance σ², a code's covariance is that of its signal plus σ² I. So one set of moments gives the decoder
and its error at every setting of the noise, without drawing any. Only the best candidates get a curved decoder as well.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.eraser.candidates import Candidate
from depbench.estimators.eraser.maps import Correction
from depbench.estimators.eraser.models import TINY


class Decoder(NamedTuple):
    """x ≈ code @ weights + intercept, and the held-out shares of the variance of x and of the labels that are kept."""

    weights: Tensor
    intercept: Tensor
    kept: float
    kept_label: float


class _Moments(NamedTuple):
    """Of centred rows: the code with itself (r, r), the code with the targets (r, t), and the targets' squares (t,)."""

    code: Tensor
    products: Tensor
    squares: Tensor

    @staticmethod
    def of(code: Tensor, targets: Tensor) -> "_Moments":
        sums = (code.T @ code, code.T @ targets, targets.square().sum(0))
        return _Moments(*(each.double() / len(code) for each in sums))


@dataclass(frozen=True)
class Decoding:
    """The linear decoders of one signal. The first ``width`` targets are x, and the others are the labels to keep."""

    mean: Tensor
    fitted: _Moments
    held_out: _Moments
    width: int

    @staticmethod
    def of(signal: Tensor, targets: Tensor, fitted: int, width: int) -> "Decoding":
        """From all rows (n, r) and (n, t). It learns from the first ``fitted``, on which the targets are centred."""
        mean = signal[:fitted].mean(0)
        halves = zip((signal - mean).tensor_split([fitted]), targets.tensor_split([fitted]), strict=True)
        of_fitted, of_held_out = (_Moments.of(*half) for half in halves)
        return Decoding(mean.double(), of_fitted, of_held_out, width)

    def decoder(self, deviation: float) -> Decoder:
        """The best one for noise of this standard deviation."""
        ridge = deviation**2 + 1e-5 * self.fitted.code.diagonal() + TINY**2
        weights = torch.linalg.solve(self.fitted.code + ridge.diag(), self.fitted.products)
        predicted = self.held_out.code @ weights + deviation**2 * weights
        explained = (weights * (2 * self.held_out.products - predicted)).sum(0)
        kept, kept_label = (
            float(explained[part].sum() / self.held_out.squares[part].sum().clamp(min=TINY))
            for part in (slice(self.width), slice(self.width, None))
        )
        of_x = weights[:, : self.width]
        return Decoder(of_x, -self.mean @ of_x, kept, kept_label)


class Curved(NamedTuple):
    """What a kernel regression adds to a linear decoder, and the share of the held-out variance that this gains."""

    module: Correction | None
    gain: float


def curved(candidate: Candidate, decoder: Decoder, rows: Tensor, random: Random, noisy_rows: int = 4000) -> Curved:
    """From all scaled rows (n, d). The fitted ones are repeated with fresh noise, until there are ``noisy_rows``."""
    fitted = candidate.family.fitted
    copies = math.ceil(noisy_rows / fitted)
    numbers = torch.arange(len(rows), device=rows.device)
    places = torch.cat([numbers[:fitted].repeat(copies), numbers[fitted:]])
    code = candidate.signal()[places]
    code += candidate.deviation * random.normal(*code.shape)
    errors = rows[places] - code @ decoder.weights.to(code) - decoder.intercept.to(code)

    learning, held_out = slice(copies * fitted), slice(copies * fitted, None)
    module = Correction.fit(code[learning], errors[learning], random)
    left = errors[held_out] - module(code[held_out])
    gain = (errors[held_out].square().sum() - left.square().sum()) / rows[fitted:].square().sum().clamp(min=TINY)
    return Curved(module, float(gain))
