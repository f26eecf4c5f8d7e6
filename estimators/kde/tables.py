"""Kernel density tables as differentiable tensor functions. Estimates and penalties share them.

The kernel is separable, so a joint table is one product of two (rows, nodes) matrices, which are called factors here.
A table has shape (..., levels of z, i, j), with one level if there is no z.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.estimators.penalties.ops import RowWeights
from depbench.estimators.transforms import one_hot, standardize

_CHUNK = 16384  # Rows at a time: with z, a chunk makes a matrix of rows × nodes².
_EMPTY_POWER = 0.4  # The smallest float to this power is added to each margin, so that an empty one can be divided by.

# The published recipe's grid: ±2.5 deviations, with a node for each bandwidth, and at most 50.
_MARY_REACH = 2.5
_MARY_NODES = 50
_MARY_FLOOR = -30.0  # Of an exponent.
_UNDERFLOW_SHARE = 0.3  # Of the smallest float's logarithm, for each of three factors.

# The repaired grid reaches two bandwidths beyond the data.
_NODES = 48
_NODES_OF_Z = 16
_MARGIN = 2
_MIN_SPREAD = 0.6  # In grid steps. A kernel narrower than the grid would have no gradient between nodes.
_FLOOR = -25.0


def rule_of_thumb(rows: Any, dim: int) -> Any:
    """Silverman's bandwidth, in standard deviations. ``rows`` is a number or a tensor."""
    return (rows * (dim + 2) / 4) ** (-1 / (dim + 4))


def check_scalar(name: str, variable: Tensor) -> None:
    if variable.shape[-1] > 1:
        raise UnsupportedError(
            f"chi2-kde needs scalar variables, but {name} has {variable.shape[-1]} columns. Use chi2-mc or hsic."
        )


def joint_table(factors: Sequence[Tensor]) -> Tensor:
    """Σ over rows of the outer product of two or three factors."""
    first, second, *given = factors
    if not given and torch.compiler.is_compiling():
        # Inductor gives the einsum below a wrong gradient on some processors, when one factor serves all strata.
        return (first.mT @ second).unsqueeze(-3)
    if not given:
        return torch.einsum("...ri,...rj->...ij", first, second).unsqueeze(-3)  # It copies no factor of all strata.
    pairs = (given[0].unsqueeze(-1) * second.unsqueeze(-2)).flatten(-2)
    return (pairs.mT @ first).unflatten(-2, (given[0].shape[-1], second.shape[-1])).mT


def _chunks(parts: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
    rows = parts[0].shape[-2]
    if rows <= _CHUNK:
        yield parts
        return
    for start in range(0, rows, _CHUNK):
        yield [part[..., start : start + _CHUNK, :] for part in parts]


def normalized(table: Tensor) -> Tensor:
    """Q_ij = P_ij / √(P_i· P_·j) at each level. chi2 is ΣQ² − 1, and HGR is Q's second singular value."""
    floor = torch.finfo(table.dtype).tiny ** _EMPTY_POWER
    return table * (table.sum(-1, keepdim=True) + floor).rsqrt() * (table.sum(-2, keepdim=True) + floor).rsqrt()


def chi2_by_level(table: Tensor) -> Tensor:
    return normalized(table).square().sum((-2, -1)) - 1


def hgr_by_level(table: Tensor) -> Tensor:
    return torch.linalg.svdvals(normalized(table))[:, 1]


def mary_grid(variables: Sequence[Tensor], weights: RowWeights) -> tuple[Tensor, Tensor | None]:
    """The nodes, and which of them are in use. That is None for equal weights, whose count of rows is known."""
    like = variables[0]
    count = 2 * _MARY_REACH / rule_of_thumb(weights.total, len(variables))
    if weights.values is None:
        nodes = int(min(_MARY_NODES, count))
        return torch.linspace(-_MARY_REACH, _MARY_REACH, nodes, dtype=like.dtype, device=like.device), None
    most = _MARY_NODES
    if weights.is_mask:
        most = min(most, math.ceil(2 * _MARY_REACH / rule_of_thumb(like.shape[-2], len(variables))))
    steps = torch.arange(most, dtype=like.dtype, device=like.device)
    last = count.floor().clamp(2, _MARY_NODES) - 1
    return _MARY_REACH * (2 * steps / last - 1), steps <= last


def mary_table(variables: Sequence[Tensor], weights: RowWeights | None = None, groups: Tensor | None = None) -> Tensor:
    """The published recipe: z-scores, a fixed grid, and the same kernel for binary variables. Each level sums to 1.

    Args:
        groups: Indicators (..., rows, labels) of the second variable, if it has few values. They only save work.
    """
    if weights is None:
        weights = RowWeights.equal(variables[0].shape[-2])
    rows = weights.total
    width = rule_of_thumb(rows, len(variables))
    grid, is_used = mary_grid(variables, weights)
    # The recipe divides by the unbiased deviation.
    scores = [standardize(variable, weights, robust=False) * ((rows - 1) / rows) ** 0.5 for variable in variables]
    # Far nodes matter: a level of z that no row is near still counts in full. Only underflow is cut off.
    floor = _UNDERFLOW_SHARE * math.log(torch.finfo(grid.dtype).tiny) if len(variables) == 3 else _MARY_FLOOR

    def kernels(values: Tensor) -> Tensor:
        return ((values - grid).square() * (-0.5 / width**2)).clamp(min=floor).exp()

    if groups is not None:  # The rows of a group share a kernel, so they are summed first and spread by it afterwards.
        members = weights.blank(groups)
        group_scores = members.mT @ scores[1] / members.mT.sum(-1, keepdim=True).clamp(min=1)
        scores[1] = members

    tables = []
    for chunk in _chunks(scores if weights.values is None else [*scores, weights.values]):
        first = kernels(chunk[0]) if weights.values is None else kernels(chunk[0]) * chunk[-1]
        second = kernels(chunk[1]) if groups is None else chunk[1]
        tables.append(joint_table([first, second, *map(kernels, chunk[2 : len(variables)])]))
    table = sum(tables[1:], tables[0])
    if groups is not None:
        table = table @ kernels(group_scores).unsqueeze(-3)
    if is_used is not None:
        table = table * (is_used.mT & is_used).unsqueeze(-3)
    mass = table.detach().sum((-2, -1), keepdim=True)
    return table / mass.masked_fill(mass == 0, 1)


def mary_chi2(table: Tensor, is_used: Tensor | None = None) -> Tensor:
    """The unweighted mean over the grid levels of z, or over those that ``mary_grid`` says are in use."""
    by_level = chi2_by_level(table)
    if is_used is None or table.shape[-3] == 1:
        return by_level.mean(-1)
    return (by_level * is_used[..., 0, :]).sum(-1) / is_used[..., 0, :].sum(-1)


def smoothed(variable: Tensor, weights: RowWeights, width: Any, is_z: bool) -> Tensor:
    """Each row's kernel on a grid that covers all the data of its stratum. Rows sum to 1.

    One matrix serves all strata: (..., strata, rows, 1) -> (..., 1, rows, nodes).
    """
    count = _NODES_OF_Z if is_z else _NODES
    scores = standardize(variable, weights)
    low = scores.amin(-2, keepdim=True) - _MARGIN * width
    span = scores.amax(-2, keepdim=True) + _MARGIN * width - low
    unit = math.sqrt(2) * (span * (_MIN_SPREAD / count)).clamp(min=width)
    places = weights.merged((scores - low) / unit)
    lengths = weights.merged(span / unit)
    shares = torch.linspace(0, 1, count, dtype=scores.dtype, device=variable.device)
    offsets = torch.addcmul(places, lengths, -shares)
    return (-offsets.square()).clamp(min=_FLOOR).softmax(-1)


def repaired_factors(
    variables: Sequence[Tensor],
    dtype: torch.dtype,
    weights: RowWeights,
    rows: Any,
    counts: tuple[int, ...] | None = None,
) -> list[Tensor]:
    """Kernels with the bandwidth for so many ``rows``, and indicators for discrete variables."""
    continuous = sum(variable.is_floating_point() for variable in variables)
    width = rule_of_thumb(rows, max(1, continuous))
    factors = []
    for place, variable in enumerate(variables):
        if variable.is_floating_point():
            factors.append(smoothed(variable, weights, width, is_z=place == 2))
        else:
            factors.append(one_hot(variable, dtype, counts))
    return factors


def mean_table(factors: Sequence[Tensor], weights: RowWeights) -> Tensor:
    """The weighted mean over rows of the factors' outer product."""
    first, second, *given = factors
    if weights.values is not None:
        second = second * (weights.values / weights.total)
    tables = [joint_table(chunk) for chunk in _chunks([first, second, *given])]
    table = sum(tables[1:], tables[0])
    return table / weights.total if weights.values is None else table


def repaired_table(variables: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Grids that cover all the data, and indicators for discrete variables. The table sums to 1."""
    weights = RowWeights.equal(len(variables[0]))
    return mean_table(repaired_factors(variables, dtype, weights, weights.total), weights)


def by_level(table: Tensor) -> tuple[Tensor, Tensor]:
    """chi2 at each level of z, and the level's mass: both (..., levels)."""
    mass = table.sum((-2, -1))
    return chi2_by_level(table / mass.masked_fill(mass == 0, 1)[..., None, None]), mass


def repaired_chi2(table: Tensor) -> Tensor:
    """Levels of z are weighted by their mass (CHI2 Eq. 4)."""
    if table.shape[-3] == 1:
        return chi2_by_level(table).squeeze(-1)
    chi2, mass = by_level(table)
    return (chi2 * mass).sum(-1)
