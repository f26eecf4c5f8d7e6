"""Taking a continuous z out of the sides before their ratio is fitted.

For each z, (x − mean(z)) / spread(z) is a one-to-one map of x, so the information given z stays as it is. But z then
tells little about either side, and the estimate is no longer a small difference of two large numbers.
"""

from dataclasses import replace

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.estimators.auto.conditioning.conditioner import Conditioner

# A column with this share of its rows on one value stays as it is, since a shift would smear that point out.
_LARGEST_TIE = 0.1


def without_z(data: Samples, random: Random) -> Samples:
    if data.z.width == 0:
        return data
    movable = [_is_movable(side.continuous) for side in (data.x, data.y)]
    columns = [side.continuous[:, kept].T for side, kept in zip((data.x, data.y), movable, strict=True)]
    guides = [side for side in columns if len(side)]
    if not guides:
        return data
    conditioner = Conditioner.fit(data.z, guides, random)
    x = _replaced(data.x, movable[0], conditioner)
    y = _replaced(data.y, movable[1], conditioner)
    return replace(data, x=x, y=y)


def _is_movable(columns: Tensor) -> Tensor:
    ties = [int(column.unique(return_counts=True)[1].max()) for column in columns.T]
    return torch.tensor(ties, device=columns.device) <= max(1, _LARGEST_TIE * len(columns))


def _replaced(side: Variable, movable: Tensor, conditioner: Conditioner) -> Variable:
    if not movable.any():
        return side
    continuous = side.continuous.clone()
    errors = conditioner.errors(continuous[:, movable].T).T.nan_to_num(0.0).to(continuous)
    # A column that z fixes has no errors. It stays, so that no side is left empty.
    continuous[:, movable] = torch.where((errors != errors[:1]).any(0), errors, continuous[:, movable])
    return replace(side, continuous=continuous)
