"""The mutual information of a Gaussian with the data's correlations."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from scipy.special import digamma
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Statistic
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.models.features import model_inputs
from depbench.estimators.models.gaussian import MIN_RESIDUAL, canonical
from depbench.estimators.models.validation import UNEXPRESSED_SHARE
from depbench.estimators.preprocessing import whitener, z_scores
from depbench.estimators.review import Reviewed
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.testing.permutation import permuted_by_strata
from depbench.estimators.testing.score import ScoreTest
from depbench.estimators.traits import Cost, Traits

# Of 1 − ρ² of the strongest pair.
COLLINEAR = Doubt(
    "collinear", "The estimate is saturated: one variable is a linear function of the other.", threshold=1e-6
)
# Of the rows for each column. With fewer, chance correlations come near 1.
MANY_COLUMNS = Doubt("many-columns", "{rows} rows are too few for the correlations of so many columns.", threshold=3)
# Of the score statistic of the residuals, in standard deviations, on at most so many rows.
NOT_GAUSSIAN = Doubt(
    "not-gaussian",
    "The data are not jointly Gaussian: dependence is left after the linear fit, and cca does not count it.",
    threshold=6.0,
)
_CHECKED_ROWS = 10_000
# Of the value in nats. Below it, any mutual information is half of Σρ², as a Gaussian's is.
STRONG_LABELS = Doubt(
    "strong-labels",
    "Labels are not Gaussian, so the formula holds for them only under weak dependence. Use ksg.",
    threshold=0.1,
)

# Of a column of unit variance, this much is the rounding that z left.
_ROUNDING_VARIANCE = 1e-20


class _White(NamedTuple):
    """White bases of z and of what z leaves of x and of y, and the bias of their information."""

    x: Tensor
    y: Tensor
    z: Tensor
    bias: float


@dataclass(frozen=True)
class Cca(Reviewed):
    """−½ Σ log(1 − ρ²) over the canonical correlations, less its exact bias for Gaussian data.

    Labels enter as indicators, and a continuous z is regressed out linearly. A score test looks for dependence that
    is left in the residuals, and the interval reaches up by what that may miss.

    Attributes:
        margins: ``"normal"`` takes each column's normal scores, and so is exact for any Gaussian copula.
            ``"standard"`` takes the columns as they are.
        strata: How the levels of a discrete z are weighted: ``"frequency"`` or ``"uniform"``.
        second_opinion: Check the estimate against other kinds of model. It never changes the value.
    """

    name: ClassVar[str] = "cca"
    traits: ClassVar[Traits] = Traits("mi", "Gaussian fit (CCA)", cost=Cost(permutation="reuse"), columnwise=True)
    misfit: ClassVar[tuple[Doubt, ...]] = (*Reviewed.misfit, NOT_GAUSSIAN, STRONG_LABELS, MANY_COLUMNS)

    margins: str = "normal"
    strata: str = "frequency"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("margins", self.margins, ("normal", "standard"))
        check_choice("strata", self.strata, WEIGHTINGS)

    def checks_itself(self, data: Samples) -> bool:
        """On more than two columns, the score test of the residuals is blind to much."""
        return data.width == 2

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        return by_strata(self, data, self.strata, lambda part: self._within(part, random), _rows_a_level_needs(data))

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Statistic]:
        return data, permuted_by_strata(self, data, self.strata, self._permuted)

    def _permuted(self, data: Samples) -> Statistic:
        x, y, _, bias = self._white(data)
        # No order changes that both variables are white, so the singular values are the canonical correlations.
        return lambda order: _information(torch.linalg.svdvals(x.T @ y[order] / len(x))) - bias

    def _within(self, data: Samples, random: Random) -> Estimate:
        white = self._white(data)
        pairs = white.x.shape[1] * white.y.shape[1]
        if pairs == 0:
            return Estimate(0.0, "mi", (0.0, 0.0)).noted("z explains all of one variable, so the dependence is 0.")
        rho = canonical(white.x, white.y).correlations
        value = _information(rho) - white.bias
        margin = Z_95 * _standard_error(rho, pairs, len(data))
        interval = (value - margin, value + margin + UNEXPRESSED_SHARE * max(0.0, value))
        result = Estimate(value, "mi", interval, details={"correlations": tuple(rho.tolist())})

        columns = white.x.shape[1] + white.y.shape[1] + white.z.shape[1]
        no_fit = COLLINEAR.if_below(1 - float(rho[0]) ** 2) or MANY_COLUMNS.if_below(
            len(data) / columns, rows=len(data)
        )
        if no_fit:  # Then the residuals say nothing more.
            return result.doubted(no_fit)
        has_labels = bool(data.x.discrete.shape[1] or data.y.discrete.shape[1])
        strong_labels = STRONG_LABELS.when(has_labels and value > STRONG_LABELS.limit)
        return result.doubted(saturation(data, random), _misfit(data, white, random), strong_labels)

    def _white(self, data: Samples) -> _White:
        z = _basis(self._columns(data.z))
        x = _basis(_residuals(self._columns(data.x), z))
        y = _basis(_residuals(self._columns(data.y), z))
        freedom = len(data) - 1 - z.shape[1]
        if x.shape[1] + y.shape[1] > freedom:
            raise UnsupportedError(
                f"cca needs more rows than columns and labels, but {len(data)} rows are too few. Use hsic or dcor."
            )
        return _White(x, y, z, _bias(x.shape[1], y.shape[1], freedom))

    def _columns(self, variable: Variable) -> Tensor:
        inputs = model_inputs(variable).double()
        if self.margins == "standard":
            inputs[:, : variable.continuous.shape[1]] = z_scores(variable.continuous.double())
        return inputs - inputs.mean(0)


def _rows_a_level_needs(data: Samples) -> int:
    """More than any level of z has whose rows are too few for its columns and labels. Those are then left out."""
    if data.z.discrete.shape[1] == 0:
        return 0
    needed = 0
    for rows in data.strata():
        level = data.take(rows)
        variables = (level.x, level.y, level.z)
        columns = sum(each.continuous.shape[1] + int(each.discrete.amax(0).sum()) for each in variables)
        if len(rows) <= columns:
            needed = max(needed, len(rows) + 1)
    return needed


def _basis(centred: Tensor) -> Tensor:
    """White columns that span the same space."""
    if centred.shape[1] == 0:
        return centred
    centred = centred * (centred.square().mean(0) > _ROUNDING_VARIANCE)
    weights = whitener(centred.T @ centred / len(centred))
    return centred @ weights[:, weights.any(0)]


def _residuals(target: Tensor, white: Tensor) -> Tensor:
    return target - white @ (white.T @ target) / len(white)


def _information(correlations: Tensor) -> float:
    return float(-0.5 * (1 - correlations.square()).clamp(min=MIN_RESIDUAL).log().sum())


def _bias(x_width: int, y_width: int, freedom: int) -> float:
    """From the mean log determinant of a Wishart matrix."""
    return float(sum(digamma((freedom - k) / 2) - digamma((freedom - y_width - k) / 2) for k in range(x_width)) / 2)


def _standard_error(rho: Tensor, pairs: int, rows: int) -> float:
    """The variance is Σρ²/n, with chance's share of Σρ² taken out, plus that of a chi-square statistic over 2n."""
    signal = max(0.0, float(rho.square().sum()) - pairs / rows)
    return math.sqrt(signal / rows + pairs / (2 * rows**2))


def _misfit(data: Samples, white: _White, random: Random) -> Doubt | None:
    """Do the residuals of one variable still depend on the other variable and z?"""
    source, target, z, _ = white
    # What a line leaves of a label is never independent, so the other variable is modelled.
    if data.y.discrete.shape[1]:
        source = white.y
        target = white.x
    rows = random.permutation(len(data))[:_CHECKED_ROWS]
    inputs = torch.cat([source, z], 1)[rows]
    errors = _residuals(target, source)[rows]
    left = Samples(Variable.of_numbers(inputs), Variable.of_numbers(errors), Variable.of_numbers(inputs[:, :0]))
    _, statistic = ScoreTest().test_statistic(left, random)
    return NOT_GAUSSIAN.if_above(statistic(torch.arange(len(rows), device=rows.device)))
