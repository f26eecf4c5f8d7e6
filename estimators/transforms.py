"""Maps that free a variable from its units."""

import math

import torch
from torch import Tensor

from depbench.core.devices import reads_are_free
from depbench.core.limits import MAX_ELEMENTS, refuse_above
from depbench.core.randomness import Random
from depbench.core.samples import joint_codes, level_count


def ranks(columns: Tensor, random: Random) -> Tensor:
    """The ranks 0 to n − 1 within each column, with ties broken at random.

    Random ties amount to adding independent noise within a value, which keeps chi2 and mi as they are.
    """
    result = torch.empty_like(columns, dtype=torch.long)
    for index, column in enumerate(columns.T):
        shuffle = random.permutation(len(column))
        result[shuffle[column[shuffle].argsort(stable=True)], index] = torch.arange(len(column), device=columns.device)
    return result


def normal_scores(columns: Tensor, random: Random) -> Tensor:
    """Each column mapped monotonically onto standard normal quantiles: (n, d) -> (n, d)."""
    return torch.special.ndtri((ranks(columns, random).double() + 0.5) / len(columns)).to(random.dtype)


def one_hot(columns: Tensor, dtype: torch.dtype) -> Tensor:
    """Indicators of the distinct rows of an integer matrix: (n, k) -> (n, levels)."""
    codes = joint_codes(columns)
    levels = level_count(codes)
    refuse_above(len(codes) * levels, MAX_ELEMENTS, "rows × labels", "Merge rare labels, or use hsic.")
    return (codes[:, None] == torch.arange(levels, device=codes.device)).to(dtype)


def standardize(columns: Tensor, robust: bool = True) -> Tensor:
    """Differentiable z-scores of each column. A constant column gives zeros, with finite gradients.

    If ``robust``, a value so absurd that it would flatten the others is pulled in to the 1% or 99% quantile.
    """
    rows = len(columns)
    if not reads_are_free(columns):  # Then no shortcut is worth a look at the values.
        return _careful_z_scores(_tamed(columns) if robust and rows >= 8 else columns)
    scores = _z_scores(columns)
    # An absurd value always has a z-score above this.
    if not robust or rows < 8 or float(scores.detach().abs().max()) < min(4.8, 0.6 * math.sqrt(rows)):
        return scores
    return scores if torch.equal(tamed := _tamed(columns), columns) else _z_scores(tamed)


def _tamed(columns: Tensor) -> Tensor:
    edge = math.ceil(len(columns) / 100)
    low, high = (columns.topk(edge + 1, 0, largest=largest).values[-1] for largest in (False, True))
    inside, reach = columns.clamp(low, high), 10 * (high - low).detach()
    return torch.where(((columns - inside).detach().abs() > reach) & (reach > 0), inside, columns)


def _z_scores(columns: Tensor) -> Tensor:
    # One fused kernel serves all but extreme columns, at a quarter of the overhead of the steps below.
    scores, means, precisions = torch.native_layer_norm(columns.T, columns.shape[:1], None, None, 0.0)
    if all(
        1e-12 < precision < 1e12 and abs(mean) * precision < 100
        for (mean,), (precision,) in zip(means.tolist(), precisions.tolist(), strict=True)
    ):
        return scores.T
    return _careful_z_scores(columns)


def _careful_z_scores(columns: Tensor) -> Tensor:
    # Z-scores ignore shift and scale, so these two constants change no gradient. They make a constant
    # column exactly zero, and keep squares in range.
    low, high = columns.detach().aminmax(dim=0)
    span = high - low
    flat = span < torch.finfo(columns.dtype).tiny ** 0.75
    unit = (columns - low) / span.masked_fill(flat, math.inf)
    centred = unit - unit.mean(0)
    return centred * (centred.square().mean(0) + flat).rsqrt()


def design(side: Tensor, dtype: torch.dtype, degree: int) -> Tensor:
    """Centred regression features of a batch: indicators, or z-scores and their bounded powers."""
    if not side.is_floating_point():
        indicators = one_hot(side, dtype)
        return indicators - indicators.mean(0)
    scores = standardize(side)
    if degree == 1:
        return scores
    bounded = 3 * torch.tanh(scores / 3)
    powers = torch.cat([bounded**power / power for power in range(2, degree + 1)], 1)
    return torch.cat([scores, powers - powers.mean(0)], 1)


def residuals(target: Tensor, features: Tensor, ridge: float = 1e-2) -> Tensor:
    """What a ridge regression on centred ``features`` leaves of a centred ``target``."""
    gram = features.T @ features
    # The second term keeps collinear features solvable in float32 at any batch size.
    damping = (ridge + 1e-6 * len(features)) * torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    return target - features @ torch.linalg.solve_ex(gram + damping, features.T @ target).result
