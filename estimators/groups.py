"""Rows that come in groups, such as the visits of a patient or the copies of one observation.

Groups are independent of each other, but the rows within one are not. Treating such rows as independent goes wrong in
two ways: a model recognises a held-out row from the rest of its group, and an interval shrinks with the rows when it
should shrink with the groups. There are two remedies.

- An estimator with the trait ``takes_groups`` keeps each group within one fold, and takes the variance of a mean from
  the totals of the groups (``margin_of_mean``). It uses every row.
- Any other estimator runs on one random row of each group, which is an independent sample. ``average_over_draws``
  repeats that and averages, which is within-cluster resampling (Hoffman, Sen and Weinberg 2001).

The first weighs every row alike, and the second every group. They estimate the same value unless a group's size is
related to its values.

Example:
    Each of 200 subjects has a level of x and an unrelated level of y. Taken as independent, the rows show 2 nats:

    >>> import numpy as np, depbench
    >>> rng = np.random.default_rng(0)
    >>> subject = np.arange(2000) % 200
    >>> x, y = rng.normal(size=(2, 200))[:, subject] + 0.02 * rng.normal(size=(2, 2000))
    >>> [round(depbench.estimate("ksg", x, y, groups=groups).value) for groups in (range(2000), subject)]
    [2, 0]
"""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

import torch
from scipy.special import stdtrit
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, joint_codes, level_count
from depbench.estimators.diagnostics.groups import design_effect, intraclass_correlations

# An estimator that keeps the groups in folds needs one for each fold.
MIN_GROUPS = 5


def group_count(data: Samples, rows: Tensor | None = None) -> int:
    """The number of groups, or of those among some ``rows``. Without any, each row is its own."""
    if data.groups is None:
        return len(data if rows is None else rows)
    return level_count(data.groups) if rows is None else len(data.groups[rows].unique())


def groups_matter(data: Samples) -> bool:
    """False if each row is its own group, or if z names the groups: given its group, a row is taken as independent."""
    if data.groups is None or group_count(data) == len(data):
        return False
    levels = data.z.codes()
    pairs = joint_codes(torch.stack([levels, data.groups], 1))
    return level_count(levels) == 1 or level_count(pairs) > level_count(levels)


def rows_of_each_group(groups: Tensor, count: int, random: Random) -> Tensor:
    """The numbers of at most ``count`` random rows of each group, in rising order."""
    shuffle = random.permutation(len(groups))
    codes, order = groups[shuffle].sort(stable=True)
    place_in_group = torch.arange(len(codes), device=codes.device) - torch.searchsorted(codes, codes)
    return shuffle[order[place_in_group < count]].sort().values


def one_row_per_group(data: Samples, random: Random) -> Samples:
    """A sample of independent rows. Without groups, that is ``data`` itself."""
    if data.groups is None:
        return data
    return replace(data.take(rows_of_each_group(data.groups, 1, random)), groups=None)


def without_dominant_groups(data: Samples, random: Random) -> Samples:
    """The rows, thinned if a few groups hold so many that the folds could not be balanced, with a note if so.

    An estimate from such rows would describe those groups, while its interval counted all.
    """
    assert data.groups is not None
    largest = data.groups.bincount().topk(MIN_GROUPS).values.tolist()
    if largest[0] <= max(len(data) / MIN_GROUPS, 2 * largest[-1]):
        return data
    thinned = data.take(rows_of_each_group(data.groups, largest[-1], random))
    note = f"One group has {largest[0]} of the {len(data)} rows, so at most {largest[-1]} of each group were used."
    return replace(thinned, notes=(*data.notes, note))


def average_over_draws(
    data: Samples, of_independent_rows: Callable[[Samples], Estimate], random: Random, max_draws: int = 24
) -> Estimate:
    """The mean of an estimate over several draws of one row a group.

    The draws together hold about as many rows as the data. The interval is the mean of theirs, which is conservative,
    since a mean of draws varies no more than one draw does. The doubts and details are those of the median draw.
    """
    if data.groups is None:
        return of_independent_rows(data)
    count = min(max_draws, math.ceil(len(data) / group_count(data)))
    draws = [of_independent_rows(one_row_per_group(data, random)) for _ in range(count)]
    median = sorted(draws, key=float)[count // 2]
    intervals = [draw.interval for draw in draws if draw.interval is not None]
    interval = None
    if len(intervals) == count:
        interval = (fmean(low for low, _ in intervals), fmean(high for _, high in intervals))
    return replace(median, value=sum(map(float, draws)) / count, interval=interval)


def group_totals(values: Tensor, groups: Tensor | None) -> Tensor:
    """The sum of ``values`` (..., rows) within each group. Without groups, the values themselves."""
    if groups is None:
        return values
    return values.new_zeros(*values.shape[:-1], level_count(groups)).index_add_(-1, groups, values)


def variance_inflation(terms: Tensor, groups: Tensor | None) -> float:
    """The variance of the mean of ``terms`` (rows,), over what it would be for independent rows. At least 1."""
    centred = terms.double() - terms.double().mean()
    if groups is None or not centred.any():
        return 1.0
    return max(1.0, float(group_totals(centred, groups).square().sum() / centred.square().sum()))


def margin_of_mean(terms: Tensor, groups: Tensor | None) -> float:
    """The half-width of a 95% interval for the mean of ``terms`` (rows,). With groups it is cluster-robust."""
    error = float(terms.std()) / math.sqrt(len(terms))
    if groups is None:
        return Z_95 * error
    freedom = max(1, len(groups.unique()) - 1)
    inflation = variance_inflation(terms, groups) * (freedom + 1) / freedom
    return float(stdtrit(freedom, 0.975)) * error * math.sqrt(inflation)


def effective_rows(data: Samples, min_groups: int = 10) -> int:
    """How many independent rows would show a dependence as well as these do: the rows over their design effect.

    With under ``min_groups`` the clustering cannot be measured, so each group counts as one row.
    """
    if data.groups is None or group_count(data) < min_groups:
        return group_count(data)
    x = intraclass_correlations(data.groups, data.x.columns()).max(initial=0)
    y = intraclass_correlations(data.groups, data.y.columns()).max(initial=0)
    return max(1, round(len(data) / float(design_effect(data.groups, x, y))))
