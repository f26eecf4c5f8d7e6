"""A Gaussian mixture of both sides together, over the product of its own margins."""

from collections.abc import Sequence

import torch
from torch import Tensor

from depbench.core.mixture import GaussianMixture
from depbench.core.randomness import Random
from depbench.estimators.models.em import expectation_maximization
from depbench.estimators.models.ratios.critics import Folds, Member, bounded, contrast

# Beyond so many columns together, full covariances take too many rows and too long.
MOST_COLUMNS = 12
_SIZES = (2, 5, 12, 28)
_ROWS_PER_PARAMETER = 3
_FITTED_ROWS = 12_000
# The size is chosen on blocks of the first fold. The search ends after so many sizes that gained less than this.
_TRIAL_BLOCK = 160
_TRIAL_ROWS = 8000
_PATIENCE = 2
_LEAST_GAIN = 2e-3


class MixtureRatio:
    """T = log Σ_k p(k, x, y) − log p(x) − log p(y). Each term of the sum is a product of two embeddings."""

    def __init__(self, model: GaussianMixture, x: Tensor, y: Tensor) -> None:
        self.model = model
        self.x = x
        self.y = y
        columns = list(range(model.means.shape[1]))
        self.x_margin = model.marginal(columns[: x.shape[1]]).log_prob(x)
        self.y_margin = model.marginal(columns[x.shape[1] :]).log_prob(y)

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.stack([self._block(block) for block in rows])

    def _block(self, rows: Tensor) -> Tensor:
        """A component's exponent is −½ ‖a + b‖², where a is x's share of the white coordinates and b is y's."""
        width = self.x.shape[1]
        whiteners = self.model.whiteners.float()
        means = self.model.means.float()[:, None]
        a = (self.x[rows] - means[..., :width]) @ whiteners[:, :width]
        b = (self.y[rows] - means[..., width:]) @ whiteners[:, width:]
        x_alone = self.model.log_peaks.float()[:, None] - 0.5 * a.square().sum(2) - self.x_margin[rows]
        y_alone = -0.5 * b.square().sum(2) - self.y_margin[rows]
        ones = torch.ones_like(x_alone)[..., None]
        left = torch.cat([-a, x_alone[..., None], ones], 2)
        right = torch.cat([b, ones, y_alone[..., None]], 2)
        ratios = left.new_zeros(len(rows), len(rows))
        for own_left, own_right in zip(left, right, strict=True):
            ratios += bounded(own_left @ own_right.T).exp_()
        return ratios.log_()


def mixture(name: str, sides: Sequence[tuple[Tensor, Tensor]], folds: Folds, random: Random) -> Member | None:
    """From each fold's columns of x and of y, in normal scores. None if the rows are too few for any."""

    def fitted(fold: int, size: int) -> MixtureRatio:
        x, y = sides[fold]
        scores = torch.cat([x, y], 1)[folds.trains[fold, :_FITTED_ROWS]]
        return MixtureRatio(expectation_maximization(scores, size, random), x, y)

    width = sum(side.shape[1] for side in sides[0])
    parameters = (width + 1) * (width + 2) / 2
    trial = folds.blocks(_TRIAL_BLOCK, _TRIAL_ROWS)[0]
    tried: list[tuple[float, int, MixtureRatio]] = []
    best = 0
    for size in _SIZES:
        if _ROWS_PER_PARAMETER * parameters * size > folds.trains.shape[1] or len(tried) - best > _PATIENCE:
            break
        critic = fitted(0, size)
        tried.append((contrast(critic(trial)), size, critic))
        if tried[-1][0] > tried[best][0] + _LEAST_GAIN:
            best = len(tried) - 1
    if not tried:
        return None
    _, size, first = tried[best]
    return Member(name, [first, *(fitted(fold, size) for fold in range(1, len(sides)))])
