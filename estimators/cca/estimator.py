"""The mutual information of a Gaussian with the data's correlations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from scipy.special import digamma
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Estimator
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.models.canonical import canonical, whitener
from depbench.estimators.models.features import model_inputs
from depbench.estimators.models.margins import MARGINS, standard_scores
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.testing.score import ScoreTest
from depbench.estimators.testing.stratified import permuted_by_strata
from depbench.estimators.traits import Cost, Traits

_CHECKED_ROWS = 10_000
_MISFIT = 6.0  # In standard deviations of the score statistic.
_LEAST_RESIDUAL = 1e-12


@dataclass(frozen=True)
class Cca(Estimator):
    """−½ Σ log(1 − ρ²) over the canonical correlations, less its exact bias for Gaussian data.

    Labels enter as indicators, and a continuous z is regressed out linearly. The result is marked unreliable where
    a score test still finds dependence in the residuals.

    Attributes:
        margins: ``"normal"`` takes each column's normal scores, and so is exact for any Gaussian copula.
            ``"standard"`` takes the columns as they are.
        strata: How the levels of a discrete z are weighted: ``"frequency"`` or ``"uniform"``.
    """

    name: ClassVar[str] = "cca"
    traits: ClassVar[Traits] = Traits("mi", "Gaussian fit (CCA)", cost=Cost(permutation="reuse"))

    margins: str = "normal"
    strata: str = "frequency"

    def __post_init__(self) -> None:
        check_choice("margins", self.margins, MARGINS)
        check_choice("strata", self.strata, WEIGHTINGS)

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        return by_strata(self, data, self.strata, lambda part: self._within(part, random))

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Callable[[Tensor], float]]:
        def within(part: Samples) -> Callable[[Tensor], float]:
            x, y, _, bias = self._white(part)
            return lambda order: _information(torch.linalg.svdvals(x.T @ y[order] / len(x))) - bias

        return data, permuted_by_strata(self, data, self.strata, within)

    def _white(self, data: Samples) -> tuple[Tensor, Tensor, Tensor, float]:
        """White bases of z and of what z leaves of x and of y, and the bias of their information."""
        z = _basis(self._columns(data.z))
        x, y = (_basis(side - z @ (z.T @ side) / len(z)) for side in map(self._columns, (data.x, data.y)))
        freedom, first, second = len(data) - 1 - z.shape[1], x.shape[1], y.shape[1]
        if first + second > freedom:
            raise UnsupportedError(
                f"cca needs more rows than columns and labels, but {len(data)} rows are too few. Use hsic or dcor."
            )
        # From the mean log determinant of a Wishart matrix.
        bias = sum(digamma((freedom - k) / 2) - digamma((freedom - second - k) / 2) for k in range(first)) / 2
        return x, y, z, float(bias)

    def _columns(self, side: Variable) -> Tensor:
        inputs = model_inputs(side).double()
        if self.margins == "standard":
            inputs[:, : side.continuous.shape[1]] = standard_scores(side.continuous)
        return inputs - inputs.mean(0)

    def _within(self, data: Samples, random: Random) -> Estimate:
        x, y, z, bias = self._white(data)
        if 0 in (x.shape[1], y.shape[1]):
            return Estimate(0.0, "mi", (0.0, 0.0)).noted("z explains all of one side, so the dependence is 0.")
        rho = canonical(x, y).correlations
        value, rows, pairs = _information(rho) - bias, len(data), x.shape[1] * y.shape[1]
        margin = Z_95 * math.sqrt(max(0.0, float(rho.square().sum()) - pairs / rows) / rows + pairs / (2 * rows**2))
        result = Estimate(value, "mi", (value - margin, value + margin), details={"correlations": tuple(rho.tolist())})
        if 1 - float(rho[0]) ** 2 < 1e-6:
            return result.doubted("The estimate is saturated: one side is a linear function of the other.")
        if rows < 3 * (x.shape[1] + y.shape[1] + z.shape[1]):
            return result.doubted(f"{rows} rows are too few for the correlations of so many columns.")
        # The side that is modelled should be the continuous one: what a line leaves of a label is never independent.
        x, y = (y, x) if data.y.discrete.shape[1] else (x, y)
        return result.doubted(saturation(data, random), _misfit(x, y, z, random), _labelled(data, value))


def _basis(centred: Tensor) -> Tensor:
    if centred.shape[1] == 0:
        return centred
    centred = centred * (centred.square().mean(0) > 1e-20)  # Rounding is all that z left of such a column.
    weights = whitener(centred)
    return centred @ weights[:, weights.any(0)]


def _information(correlations: Tensor) -> float:
    return float(-0.5 * (1 - correlations.square()).clamp(min=_LEAST_RESIDUAL).log().sum())


def _misfit(x: Tensor, y: Tensor, z: Tensor, random: Random) -> str | None:
    errors, rows = y - x @ (x.T @ y) / len(x), random.permutation(len(x))[:_CHECKED_ROWS]
    nothing = x.new_empty(len(rows), 0)
    sides = [Variable(side, nothing.long(), nothing) for side in (torch.cat([x, z], 1)[rows], errors[rows], nothing)]
    left = Samples(sides[0], sides[1], sides[2])
    if ScoreTest().test_statistic(left, random)[1](torch.arange(len(rows), device=x.device)) > _MISFIT:
        return "The data are not jointly Gaussian: dependence is left after the linear fit, and cca does not count it."
    return None


def _labelled(data: Samples, value: float) -> str | None:
    if value > 0.1 and (data.x.discrete.shape[1] or data.y.discrete.shape[1]):
        return "Labels are not Gaussian, so the formula holds for them only under weak dependence. Use ksg."
    return None
