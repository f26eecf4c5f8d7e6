"""What a frozen code still gives away, measured by things that its training never saw."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from depbench.downstream.training import seeded

Labelled = tuple[Tensor, Tensor]

_HIDDEN = 128
_BATCH = 256
_CHECK_EVERY = 50


class Probe(NamedTuple):
    validation: float
    test: float


def probe(train: Labelled, validation: Labelled, test: Labelled, levels: int, steps: int, seed: int) -> Probe:
    """The accuracy of a two-layer network that learns the labels from the codes, at its best on validation.

    Codes are whitened first, so that a label kept in a faint direction is found as easily as any other.
    """
    centre = train[0].double().mean(0)
    variances, axes = torch.linalg.eigh(torch.atleast_2d(train[0].double().T.cov()))
    whitener = axes / (variances + 1e-10 * variances.max() + 1e-30).sqrt()
    inputs, held_out, final = (((codes - centre) @ whitener).float() for codes, _ in (train, validation, test))
    with seeded(seed, str(inputs.device)), torch.enable_grad():
        network = nn.Sequential(nn.Linear(inputs.shape[1], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, levels))
        network.to(inputs.device)
        optimizer = torch.optim.Adam(network.parameters(), fused=True)

        def accuracy(codes: Tensor, labels: Tensor) -> float:
            with torch.no_grad():
                return float((network(codes).argmax(1) == labels).double().mean())

        best = Probe(-1.0, math.nan)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / steps)
            rows = torch.randint(len(inputs), (_BATCH,), device=inputs.device)
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs[rows]), train[1][rows]).backward()
            optimizer.step()
            if (steps - 1 - step) % _CHECK_EVERY == 0 and (
                score := accuracy(held_out, validation[1])
            ) > best.validation:
                best = Probe(score, accuracy(final, test[1]))
    return best


def distance_correlation(first: Tensor, second: Tensor) -> float:
    """The bias-corrected squared distance correlation: about 0 for independent codes, and 1 for equal ones.

    Columns are standardised. It needs at least four rows, and memory for rows² numbers.
    """
    a, b = _u_centred(first), _u_centred(second)
    scale = float(a.norm() * b.norm())
    return float((a * b).sum()) / scale if scale else 0.0


def _u_centred(codes: Tensor) -> Tensor:
    codes = codes.double() - codes.double().mean(0)
    codes = codes / codes.std(0).clamp(min=1e-30)
    distances, rows = torch.cdist(codes, codes).fill_diagonal_(0), len(codes)
    sums = distances.sum(0)
    distances -= (sums + sums[:, None]) / (rows - 2) - sums.sum() / ((rows - 1) * (rows - 2))
    return distances.fill_diagonal_(0)
