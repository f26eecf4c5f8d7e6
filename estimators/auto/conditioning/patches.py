"""z as a regression sees it: strata with free means, coordinates for curves, and patches of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.discreteness import FEW_LEVELS
from depbench.core.samples import Variable, joint_codes, level_count
from depbench.estimators.auto.conditioning.smoothers import Strata
from depbench.estimators.auto.conditioning.terms import indicators, tamed

# Each patch has its own regression, so the cost is linear in the rows and the fit grows finer with them.
PATCH_ROWS = 4096
# Strata are exact, but each costs a row. Beside a continuous z they must leave most of the rows to its curves.
_ROWS_PER_EXACT_STRATUM = 2
_ROWS_PER_STRATUM = 8
# Text with up to this many labels also serves as coordinates, one for each label.
_MOST_COORDINATE_LABELS = 6


@dataclass(frozen=True)
class Patch:
    """Some rows of z.

    Attributes:
        rows: Their numbers.
        numbers: (rows, a), the columns that have an order, continuous ones first.
        continuous: How many of those are continuous.
        labels: (rows, b), the codes of the discrete columns.
        coordinates: (rows, c), the numbers tamed, and then indicators of text.
        is_exact: Whether the strata are all there is to z.
    """

    rows: Tensor
    strata: Strata
    numbers: Tensor
    continuous: int
    labels: Tensor
    coordinates: Tensor
    is_exact: bool


def patches(z: Variable) -> list[Patch]:
    rows = torch.arange(len(z.continuous), device=z.continuous.device)
    exact = _exact_strata(z)
    if exact is not None:
        nothing = z.continuous[:, :0].double()
        return [Patch(rows, exact, nothing, 0, z.discrete, nothing, is_exact=True)]
    strata = _affordable_strata(z.discrete)
    return [_patch(z.take(part), part, strata[part]) for part in _split(rows, strata, _ordered_columns(z), depth=0)]


def _exact_strata(z: Variable) -> Strata | None:
    """Every distinct row of z, if they repeat enough. Ratings count here even where they were read as numbers."""
    if any(len(column.unique()) > FEW_LEVELS for column in z.continuous.T):
        return None
    strata = Strata.of(joint_codes(z.columns()))
    is_one_label = z.is_discrete and z.width <= 1
    if is_one_label or _ROWS_PER_EXACT_STRATUM * len(strata.sizes) <= len(strata.codes):
        return strata
    return None


def _affordable_strata(labels: Tensor) -> Tensor:
    """The column with most labels, crossed with the others while the strata stay large enough."""
    if labels.shape[1] == 0:
        return joint_codes(labels)
    first, *others = sorted(labels.T, key=level_count, reverse=True)
    strata = first
    for column in others:
        finer = joint_codes(torch.stack([strata, column], 1))
        if _ROWS_PER_STRATUM * level_count(finer) <= len(finer):
            strata = finer
    return strata


def _ordered_columns(z: Variable) -> Tensor:
    is_text = z.discrete_values[0].isnan()
    return torch.cat([z.continuous, z.discrete_values[:, ~is_text]], 1).double()


def _split(rows: Tensor, strata: Tensor, numbers: Tensor, depth: int) -> Iterator[Tensor]:
    """Halve the rows until they fit a patch: between strata, or else along each number in turn."""
    if len(rows) <= PATCH_ROWS:
        yield rows
        return
    codes = strata[rows]
    ordered = rows[codes.argsort(stable=True)]
    boundaries = strata[ordered].diff().nonzero()[:, 0] + 1
    balanced = boundaries[(boundaries > len(rows) / 4) & (boundaries < 3 * len(rows) / 4)]
    cut = len(rows) // 2
    if len(balanced):
        cut = int(balanced[(balanced - cut).abs().argmin()])
    elif numbers.shape[1]:
        ordered = rows[numbers[rows, depth % numbers.shape[1]].argsort(stable=True)]
        depth += 1
    yield from _split(ordered[:cut], strata, numbers, depth)
    yield from _split(ordered[cut:], strata, numbers, depth)


def _patch(z: Variable, rows: Tensor, strata: Tensor) -> Patch:
    numbers = _ordered_columns(z)
    coordinates = [tamed(numbers) if numbers.shape[1] else numbers]
    for column in z.discrete[:, z.discrete_values[0].isnan()].T:
        levels = len(column.unique())
        if levels <= _MOST_COORDINATE_LABELS:
            coordinates.append(2 * indicators(column, levels - 1) - 1)
    continuous = z.continuous.shape[1]
    return Patch(rows, Strata.of(strata), numbers, continuous, z.discrete, torch.cat(coordinates, 1), z.width == 0)
