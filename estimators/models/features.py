"""Families of regression features, from simple to flexible. They are built without looking at the target."""

from collections.abc import Iterator

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.transforms import one_hot

_MAX_INDICATORS = 1000
_MAX_ELEMENTS = 10**8


def model_inputs(*sides: Variable) -> Tensor:
    """Normal scores of continuous columns (equal values stay equal), and indicators of discrete ones."""
    template = sides[0].continuous
    parts = [template[:, :0]]
    for side in sides:
        for column in side.continuous.T:
            _, codes, counts = column.unique(return_inverse=True, return_counts=True)
            middle = (counts.cumsum(0) - counts.double() / 2) / len(column)
            parts.append(torch.special.ndtri(middle)[codes, None].to(template))
        for column in side.discrete.T:
            check_levels(len(column.unique()), len(column))
            indicators = one_hot(column[:, None], template.dtype)
            parts.append(indicators - indicators.mean(0))
    return torch.cat(parts, 1)


def check_levels(levels: int, rows: int) -> None:
    if levels > _MAX_INDICATORS or levels * rows > _MAX_ELEMENTS:
        raise UnsupportedError(
            f"{levels} distinct labels in {rows} rows are too many to model. "
            "Drop identifier columns, or merge rare labels."
        )


def feature_families(inputs: Tensor, random: Random) -> Iterator[Tensor]:
    """Linear, quadratic, then coarse and fine radial features. Column 0 is the intercept."""
    rows, width = inputs.shape
    linear = torch.cat([inputs.new_ones(rows, 1), inputs], 1)
    yield linear
    if width == 0 or rows < 10 * width:
        return
    bounded = 3 * torch.tanh(inputs / 3)
    own = torch.arange(width, device=inputs.device)
    first, second = torch.triu_indices(width, width, device=own.device) if width <= 10 else (own, own)
    products = bounded[:, first] * bounded[:, second]
    yield torch.cat([linear, products - products.mean(0)], 1)
    for count in (12, 48):
        if rows >= 10 * count and width <= 10:
            yield torch.cat([linear, _radial(inputs, count, random)], 1)


def _radial(inputs: Tensor, count: int, random: Random) -> Tensor:
    """Gaussian bumps at k-means centres, each as wide as the distance to its second neighbour."""
    pool = inputs[random.permutation(len(inputs))[:2000]]
    centres = pool[:count]
    for _ in range(5):
        members = (
            torch.cdist(pool, centres).argmin(1)[:, None] == torch.arange(count, dtype=pool.dtype, device=pool.device)
        ).to(pool)
        centres = (members.T @ pool + 1e-3 * centres) / (members.sum(0)[:, None] + 1e-3)
    widths = torch.cdist(centres, centres).kthvalue(3, dim=1).values.clamp(min=1e-2)
    bumps = (-0.5 * (torch.cdist(inputs, centres) / widths).square()).clamp(min=-30).exp()
    return 2 * (bumps - bumps.mean(0))
