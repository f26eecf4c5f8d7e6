"""The null distributions of a sum of squared scores."""

import math

import numpy as np
import torch
from scipy.special import betainc, chdtrc
from torch import Tensor

_TINY = 1e-12


def permutation_tail(
    squares: np.ndarray, sizes: tuple[np.ndarray, np.ndarray], unevenness: tuple[np.ndarray, np.ndarray], rows: int
) -> np.ndarray:
    """P(Q ≥ squares) for Q = (rows − 1) Σ correlation², when one side's rows are shuffled.

    It is a beta distribution with Q's exact mean and variance (Kazi-Aoual et al. 1995). For one function a side,
    that is the t-test of a correlation.
    """
    left, right = (size.clip(min=1) for size in sizes)
    mean = left * right
    free = rows - 1
    variance = 2 * mean * (free - left) * (free - right) / ((rows + 1) * (rows - 2))
    excess = _excess_kurtosis(left, unevenness[0], rows) * _excess_kurtosis(right, unevenness[1], rows)
    variance = variance + excess * free / ((rows + 1) * rows * (rows - 2) * (rows - 3))
    largest = free * np.minimum(left, right)
    share = mean / largest
    concentration = (share * (1 - share) * largest**2 / variance.clip(min=_TINY) - 1).clip(min=_TINY)
    return betainc((1 - share) * concentration, share * concentration, (1 - squares / largest).clip(0, 1))


def _excess_kurtosis(size: np.ndarray, unevenness: np.ndarray, rows: int) -> np.ndarray:
    return (rows + 1) * (unevenness + size**2) - (rows - 1) * size * (size + 2)


def rare_event_tail(scores: Tensor, left: Tensor, right: Tensor) -> float:
    """P(Q ≥ Σ scores²) where rare values on both sides make Q jump whenever two of them meet.

    Along each pair of singular directions the score s is taken for a Poisson count with the skewness κ of that
    product, and s² gives way to its deviance 2((1 + κs) log(1 + κs) − κs) / κ². For a 2 × 2 table this turns
    Pearson's statistic into nearly the likelihood ratio.

    Args:
        scores: (p, q), of the functions ``left`` (rows, p) and ``right`` (rows, q).
    """
    left_axes, singular, right_axes = torch.linalg.svd(scores, full_matrices=False)
    first = left @ left_axes
    second = right @ right_axes.T
    rows = len(left)
    skewness = first.pow(3).mean(0) * second.pow(3).mean(0) / math.sqrt(rows)
    kurtosis = (first.pow(4).mean(0) - 3).clamp(min=0) * (second.pow(4).mean(0) - 3).clamp(min=0) / rows
    # A Poisson count has kurtosis κ². What skewness towards the other tail does not explain is jumps towards this one.
    unexplained = (kurtosis - skewness.clamp(max=0).square()).clamp(min=0)
    jump = torch.maximum(skewness, unexplained.sqrt()).double().clamp(min=1e-4)
    step = jump * singular
    deviance = 2 * ((1 + step) * step.log1p() - step) / jump.square()
    return float(chdtrc(scores.numel(), float(deviance.sum())))


def correlated_tail(squares: float, sums: Tensor) -> float:
    """P(Q ≥ squares) for a sum of squares of standard scores that are correlated.

    ``sums`` (units, scores) holds each independent unit's part of each score. Flipping the units' signs gives Q the
    variance 2 tr G² and the third cumulant 8 tr G³, for their Gram matrix G without its diagonal. A shifted
    chi-square is fitted to those (Buckley and Eagleson 1988).
    """
    units, count = sums.shape
    parts = torch.nn.functional.normalize(sums.double(), dim=0)
    own = parts.square().sum(1)
    if count < units:
        gram = parts.T @ parts
        own_squared = ((parts @ gram) * parts).sum(1)
    else:
        gram = parts @ parts.T
        own_squared = gram.square().sum(1)
    second = float(gram.square().sum() - own.square().sum())
    third = float(((gram @ gram) * gram).sum() - 3 * own @ own_squared + 2 * own.pow(3).sum())
    if min(second, third) < _TINY:
        return 1.0
    freedom = second**3 / third**2
    return float(chdtrc(freedom, max(0.0, freedom + (squares - count) * math.sqrt(freedom / second))))
