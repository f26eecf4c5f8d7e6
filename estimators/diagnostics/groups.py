"""Rows that belong to one subject: whether they cluster by an id, and by how much that misleads a test.

The intraclass correlation ρ of a column is the share of its variance that lies between subjects. If x and y have ρ₁ and
ρ₂, and a subject has m rows, the variance of their correlation is 1 + (m − 1) ρ₁ ρ₂ times that of independent rows.
This design effect (Kish 1965) is harmless unless both cluster.

ρ comes from an analysis of variance of the ranks. It compares each subject with its neighbour in the order of the ids,
so that a column which acts smoothly, such as age in years, does not pass for an id.

Example:
    >>> import torch, depbench
    >>> ids = torch.arange(600) % 30
    >>> values = depbench.Random(0).normal(30, 1)[ids] + depbench.Random(1).normal(600, 1)
    >>> bool(0.3 < intraclass_correlations(ids, values)[0] < 0.7)
    True
"""

import math
from typing import TypeVar

import numpy as np
import torch
from scipy.special import fdtrc
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.samples import Variable
from depbench.estimators.preprocessing import uniform_scores

FEW_GROUPS = Doubt(
    "few-groups",
    "Only {groups} groups are independent of each other. With fewer than {threshold}, the rows say little about the "
    "population of groups. If each group is a long series in time order, a test also takes serial=True.",
    threshold=8,
)
# At this inflation of a statistic's variance, a test at the 5% level rejects about 6%.
MAX_DESIGN_EFFECT = 1.1

Columns = TypeVar("Columns", np.ndarray, Tensor)


def few_groups(groups: Tensor | None) -> Doubt | None:
    """The doubt, if the rows belong to too few groups."""
    if groups is None:
        return None
    count = len(groups.unique())
    return FEW_GROUPS.if_below(count, groups=count)


def design_effect(ids: Tensor, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """1 + (m − 1) ρ₁ ρ₂: by how much clusters of m rows inflate the variance of a correlation.

    Args:
        ids: (rows,), each row's cluster.
        first: The intraclass correlations of one variable, in a shape that broadcasts with ``second``.
        second: Those of the other.
    """
    sizes = ids.unique(return_counts=True)[1].double()
    typical_size = float(sizes.square().sum() / sizes.sum())
    return 1 + (typical_size - 1) * first * second


def intraclass_correlations(ids: Tensor, values: Tensor, z: Variable | None = None, min_levels: int = 10) -> np.ndarray:
    """For each column, the share of its variance that is a subject's own level or spread, beyond z.

    It is 0 where chance explains the clustering, or a smooth trend in the id does: age acts smoothly, whereas subject
    41 is no more like subject 42 than like subject 7.

    Args:
        ids: (rows,), each row's id, or its code in sorted order.
        values: (rows, columns), with labels as codes and NaN where a value is missing.
        z: What is given.
        min_levels: A column with fewer values is taken for a category, and gives zeros.
    """
    codes = ids.unique(return_inverse=True)[1].cpu().numpy()
    sizes = np.bincount(codes)
    if len(sizes) < min_levels or np.count_nonzero(sizes > 1) < min_levels / 2:
        return np.zeros(values.shape[1])
    scores = rank_scores(values)
    if z is not None and z.width:
        scores = residuals_given(scores, z, z.codes().cpu().numpy())
    first = np.arange(len(sizes) - 1)
    within, between, is_real = variance_components(scores, codes, first, first + 1)
    is_rough = between > (scores.var(0) - within) / 4
    return np.where(is_real & is_rough, between / (between + within).clip(min=1e-12), 0).reshape(2, -1).max(0)


def residuals_given(scores: np.ndarray, z: Variable, strata: np.ndarray, degree: int = 5) -> np.ndarray:
    """The first rows' scores (rows, k), less their stratum's mean and a polynomial in the ranks of each number of z.

    This is enough for a check of how rows resemble each other. Estimates and tests remove z with the conditioner.
    """
    centred = scores - group_means(scores, strata)[strata]
    if z.is_discrete:
        return centred
    ranks = 2 * uniform_scores(some_columns(z.continuous[: len(scores)])).cpu().numpy() - 1
    powers = np.hstack([ranks**power for power in range(1, degree + 1)])[:, : len(scores) // 10]
    known = np.linalg.qr(powers - group_means(powers, strata)[strata]).Q
    return centred - known @ (known.T @ centred)


def variance_components(
    scores: np.ndarray, codes: np.ndarray, first: np.ndarray, second: np.ndarray, level: float = 1e-3
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column, the variance within groups, that between paired groups, and whether an F-test finds the latter.

    The groups ``first`` are compared with their neighbours ``second``, so that a smooth trend hardly counts.
    """
    sizes = np.bincount(codes)
    means = group_means(scores, codes)
    freedom = len(codes) - len(sizes)
    squares = np.square(scores - means[codes]).sum(0)
    weights = 1 / (1 / sizes[first] + 1 / sizes[second])
    mean_square = weights @ np.square(means[first] - means[second]) / len(first)
    between = (mean_square - squares / freedom).clip(min=0) / (2 * weights.mean())
    # One more row as far out as any, so that a rare value is no evidence by missing the repeated rows.
    cautious = (squares + np.square(scores - scores.mean(0)).max(0)) / freedom
    # Neighbouring pairs share groups, which halves their degrees of freedom at worst.
    pvalues = fdtrc(len(first) / 2, freedom, mean_square / cautious.clip(min=1e-12))
    return squares / freedom, between, pvalues < level


def rank_scores(values: Tensor) -> np.ndarray:
    """Each column's centred ranks, which show its level, and then their sizes, which show its spread."""
    ranks = (uniform_scores(values) - 0.5).nan_to_num().cpu().numpy()
    return np.hstack([ranks, np.abs(ranks)])


def group_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """(groups, k), from (rows, k) and each row's code."""
    sizes = np.bincount(codes)
    sums = torch.zeros(len(sizes), values.shape[1], dtype=torch.float64, device="cpu")
    sums.index_add_(0, torch.from_numpy(codes), torch.from_numpy(values))
    return sums.numpy() / sizes.clip(min=1)[:, None]


def some_columns(values: Columns, most: int = 16) -> Columns:
    """Columns at even steps, since an image's first ones are blank."""
    return values[:, :: max(1, math.ceil(values.shape[1] / most))]
