"""The rate of an echo channel fitted to the batch, as a penalty.

If a representation is r = f(s) + S(s) ε, where the noise ε is distributed as r itself, then I(r; s) = −E log |det S|.
Here f is a regression on s. S comes from the covariance of its residuals and, for a categorical s, each group's
variances.
"""

from typing import Any

from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.options import check_flag
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.ops import identity_like, log_pivots, product
from depbench.estimators.penalties.state import check_width
from depbench.estimators.penalties.strata import (
    Strata,
    chance_information,
    chance_spread,
    crowding_ridge,
    fitted_columns,
)
from depbench.estimators.penalty import Penalty
from depbench.estimators.transforms import damped_gram, residuals

_MIN_VARIANCE = 1e-3
# So many imagined rows at the pooled variance keep a tiny group from looking infinitely sharp.
_IMAGINED_ROWS = 4


class EchoPenalty(Penalty):
    """−E log |det S| of the channel code = f(s) + S(s) ε, fitted to the batch in closed form.

    It sees what s does to the representation's mean and, for a discrete s, to each column's spread. Gradients flow
    through the fit, so there is no model to lag. To bound what a representation holds about its own input, use
    ``EchoChannel``, whose rate is exact.

    Args:
        debias: Take away what so few rows read by chance, so that the mean over small batches is the value of a
            large one. It can then be negative.

    Example:
        >>> import torch, depbench
        >>> s = torch.arange(200) % 2
        >>> code = torch.linspace(-1, 1, 200) * (1 + 3 * s)  # The groups differ in spread alone.
        >>> round(float(depbench.penalty("echo")(code, s)), 1)
        0.3
    """

    has_fixed_shapes = True
    _min_visible_variance = 1e-2

    def __init__(self, strata: str = "frequency", debias: bool = False) -> None:
        super().__init__(strata)
        check_flag("debias", debias)
        self.debias = debias

    def _is_biased(self, batch: Batch) -> bool:
        return not self.debias

    def score_strata(self, strata: Strata) -> Tensor:
        output, cause = _output_and_cause(strata)
        check_width("echo", output.shape[-1] + cause.shape[-1])
        weights = strata.weights
        output = strata.standardized(output)
        features = strata.design(cause, 2)
        errors = residuals(output, features, weights)

        covariance = weights.moments(output, output)
        floor = self._floor(output.shape[-1], strata) * identity_like(covariance)
        rate = (log_pivots(covariance + floor) - log_pivots(weights.moments(errors, errors) + floor)).sum(-1)
        if self.debias:
            outputs = fitted_columns(covariance, covariance + floor)
            causes = fitted_columns(*damped_gram(features, weights))
            rate = rate - chance_information(outputs, causes, strata.freedom)[..., 0, 0]
        if cause.is_floating_point():
            return rate
        return rate + self._rate_of_spreads(errors, strata.indicators(cause), strata)

    def _floor(self, columns: int, strata: Strata) -> Any:
        """What is added to each variance, so that the rate is finite when columns outnumber rows."""
        if self.debias:
            return _MIN_VARIANCE + crowding_ridge(columns, strata.freedom)
        return _MIN_VARIANCE + (columns - 1) / strata.weights.total

    def _rate_of_spreads(self, errors: Tensor, members: Tensor, strata: Strata) -> Tensor:
        """The mean divergence of each group's Gaussian from the pooled one, summed over columns."""
        weights = strata.weights
        sizes = weights.sum(members).mT
        squares = errors.square() + _MIN_VARIANCE
        pooled = weights.mean(squares)
        if weights.values is not None:  # It is 0 for a stratum without rows.
            pooled = pooled.clamp(min=_MIN_VARIANCE / 2)
        by_group = product(members.mT, weights.apply(squares))
        relative = (by_group / pooled + _IMAGINED_ROWS) / (sizes + _IMAGINED_ROWS)
        divergence = relative - 1 - relative.log()
        if self.debias:
            # Near 1, a divergence is half a square, which the imagined rows have shrunk.
            shrinkage = (sizes.clamp(min=1) / (sizes.clamp(min=1) + _IMAGINED_ROWS)).square()
            divergence = divergence / shrinkage - chance_spread(errors, sizes, weights) / 2
        return (divergence * (sizes / (2 * weights.total))).sum((-2, -1))


def _output_and_cause(strata: Strata) -> tuple[Tensor, Tensor]:
    if strata.code.is_floating_point():
        return strata.code, strata.s
    if strata.s.is_floating_point():
        return strata.s, strata.code
    raise UnsupportedError("echo needs a continuous variable, but both are discrete. Use chi2-mc or hsic.")
