"""Taking z out of x and y, before their dependence given z is estimated.

For each z, (x − mean(z)) / spread(z) is a one-to-one map of x, so mutual information and chi-square information given z
stay as they are. But z then tells little about either variable, and the estimate is no longer a small difference of two
large numbers. The regressions are the conditioner's, which the ``auto`` test uses too.
"""

from dataclasses import replace

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.estimators.conditioning.conditioner import Conditioner


def without_z(data: Samples, random: Random) -> Samples:
    """The rows with the mean and spread that z gives taken out of x and y."""
    if data.z.width == 0:
        return data
    x_movable = _is_movable(data.x.continuous)
    y_movable = _is_movable(data.y.continuous)
    columns = [data.x.continuous[:, x_movable].T, data.y.continuous[:, y_movable].T]
    guides = [part for part in columns if len(part)]
    if not guides:
        return data
    conditioner = Conditioner.fit(data.z, guides, random)
    return replace(data, x=_errors(data.x, x_movable, conditioner), y=_errors(data.y, y_movable, conditioner))


def _is_movable(columns: Tensor, max_tie: float = 0.1) -> Tensor:
    """A column with over this share of its rows on one value stays, since a shift would smear that point out."""
    ties = [int(column.unique(return_counts=True)[1].max()) for column in columns.T]
    return torch.tensor(ties, device=columns.device) <= max(1, max_tie * len(columns))


def _errors(variable: Variable, movable: Tensor, conditioner: Conditioner) -> Variable:
    if not movable.any():
        return variable
    continuous = variable.continuous.clone()
    errors = conditioner.errors(continuous[:, movable].T).T.nan_to_num(0.0).to(continuous)
    # A column that z fixes has no errors. It stays, so that no variable is left empty.
    continuous[:, movable] = torch.where((errors != errors[:1]).any(0), errors, continuous[:, movable])
    return replace(variable, continuous=continuous)
