"""Distance correlation as an estimate with an interval, and as a permutation statistic."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice, check_flag
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Estimator, Statistic
from depbench.estimators.dcor import distances
from depbench.estimators.dcor.distances import Metric, Sums
from depbench.estimators.diagnostics.bias import mostly_bias, within_chance
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.testing.permutation import permuted_by_strata
from depbench.estimators.traits import LINEAR_ROWS, Cost, Traits

# Of a value over the usual size, which is this quantile of the rows' sizes. Beyond it, rounding would lose the others.
ABSURD_VALUES = Doubt(
    "absurd-values", "A few values are over {threshold:,} times the usual size. They were pulled in to that.", 10_000
)
_USUAL_QUANTILE = 0.95
# Of a row's share of the distance matrix, where each pair stands twice. Among few rows any one has such a share.
DOMINANT_ROW = Doubt(
    "dominant-row",
    "One row makes up over a tenth of all distances. With such tails dcor may not exist: use ranks.",
    threshold=0.05,
)
_MIN_ROWS_TO_DOMINATE = 100

# Beyond this, all pairs take minutes.
_MAX_TILED_ROWS = 2**17
# A CPU tile should stay in cache; a GPU needs large ones to be kept busy.
_CPU_TILE = 256
_DEVICE_TILE = 4096
# A test keeps both distance matrices up to so many rows. For single columns, sorting overtakes that sooner.
_KEPT_ROWS = 2048
_KEPT_SCALAR_ROWS = 256
# The standard error comes from so many rows against as many others, and is too rough to state on under the least.
_PROBE_ROWS = 176
_MIN_INTERVAL_ROWS = 20

# Rows that take seconds: in an estimate of vectors, and in a test of scalars and of vectors.
_VECTOR_ROWS = 10_000
_SCALAR_TEST_ROWS = 2000
_VECTOR_TEST_ROWS = 1000


def _estimate_rows(data: Samples) -> int:
    return LINEAR_ROWS if data.x.width == data.y.width == 1 else _VECTOR_ROWS


def _test_rows(data: Samples) -> int:
    return _SCALAR_TEST_ROWS if data.x.width == data.y.width == 1 else _VECTOR_TEST_ROWS


@dataclass(frozen=True)
class Dcor(Estimator):
    """dCor = (dCov²(x, y) / √(dVar²(x) dVar²(y)))^½, from 0 to 1, with Euclidean distances in the data's own units.

    Different labels are a fixed distance apart. ``details["squared"]`` holds dCor².

    Attributes:
        unbiased: From U-statistics, whose ratio can be negative: the root then keeps the sign. Otherwise from
            V-statistics, which are biased upward on few rows or many columns.
        strata: How the levels of a discrete z are weighted: ``"frequency"`` or ``"uniform"``.
    """

    name: ClassVar[str] = "dcor"
    traits: ClassVar[Traits] = Traits(
        "dcor", "Distance correlation", z="discrete", cost=Cost(_estimate_rows, _test_rows, permutation="reuse")
    )

    unbiased: bool = True
    strata: str = "frequency"

    def __post_init__(self) -> None:
        check_flag("unbiased", self.unbiased)
        check_choice("strata", self.strata, WEIGHTINGS)

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        # Squares are averaged over the strata: the root would magnify each one's noise.
        squared = by_strata(self, data, self.strata, lambda part: self._squared(part, random))
        result = replace(squared, value=_root(squared.value), details={"squared": squared.value})
        could_be_zero = True
        if squared.interval is not None:
            low, high = map(_root, squared.interval)
            result = replace(result, interval=(low, min(1.0, high)))
            could_be_zero = low <= 0
        return result.doubted(within_chance(result.value, could_be_zero, "a distance correlation"))

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Statistic]:
        squared = permuted_by_strata(self, data, self.strata, self._permuted)
        return data, lambda order: _root(squared(order))

    def _squared(self, data: Samples, random: Random) -> Estimate:
        first, x_doubt = _metric(data.x)
        second, y_doubt = _metric(data.y)
        sums = _sums(first, second)
        value = float(distances.squared_correlation(sums, self.unbiased))
        unbiased = float(distances.squared_correlation(sums, True))
        if len(data) < _MIN_INTERVAL_ROWS or unbiased == 0:
            return Estimate(value, "dcor").doubted(x_doubt, y_doubt)
        margin = Z_95 * _standard_error(first, second, sums, unbiased, random)
        result = Estimate(value, "dcor", (unbiased - margin, max(unbiased + margin, value)))
        return result.doubted(x_doubt, y_doubt, _dominant_row(sums), mostly_bias(value, unbiased, _root))

    def _permuted(self, data: Samples) -> Statistic:
        """dCor² as a function of an order of y."""
        first, _ = _metric(data.x)
        second, _ = _metric(data.y)
        kept_rows = _KEPT_SCALAR_ROWS if first.is_simple and second.is_simple else _KEPT_ROWS
        if len(data) > kept_rows:
            return lambda order: float(distances.squared_correlation(_sums(first, second.take(order)), self.unbiased))

        a = first.tile(slice(None), slice(None))
        b = second.tile(slice(None), slice(None))
        products, totals = distances.tiled_sums(first, second, len(data))

        def statistic(order: Tensor) -> float:
            reordered = b.index_select(0, order).gather(1, order.expand_as(b))
            cross = a.flatten() @ reordered.flatten()
            sums = Sums(torch.cat([cross[None], products[1:]]), torch.stack([totals[0], totals[1][order]]))
            return float(distances.squared_correlation(sums, self.unbiased))

        return statistic


def _root(square: float) -> float:
    return math.copysign(math.sqrt(abs(square)), square)


def _metric(variable: Variable) -> tuple[Metric, Doubt | None]:
    """The variable at unit scale, and a doubt if a value was so absurd that it had to be pulled in."""
    labels = variable.codes() if variable.discrete.shape[1] else None
    points = variable.continuous.double()
    if variable.is_discrete:
        return Metric(points, labels), None

    sizes = points.abs().amax(1).cpu().numpy()  # The columns are centred on their medians.
    usual = int(_USUAL_QUANTILE * (len(sizes) - 1))
    limit = ABSURD_VALUES.limit * float(np.partition(sizes, usual)[usual])
    is_absurd = 0 < limit < sizes.max()
    if is_absurd:
        points = points.clamp(-limit, limit)

    points = points / points.abs().max()  # First, so that no square overflows.
    points = points - points.mean(0)
    points = points / points.square().sum(1).mean().sqrt()
    return Metric(points, labels), ABSURD_VALUES.when(is_absurd)


def _sums(first: Metric, second: Metric) -> Sums:
    if first.is_simple and second.is_simple:
        first_squares, first_totals = distances.own_sums(first)
        second_squares, second_totals = distances.own_sums(second)
        cross = distances.cross_sum(first, second, second_totals)
        return Sums(torch.stack([cross, first_squares, second_squares]), torch.stack([first_totals, second_totals]))
    if len(first) > _MAX_TILED_ROWS:
        raise UnsupportedError(
            f"On several columns dcor compares all pairs, and {len(first):,} rows take too long. "
            f"Pass at most {_MAX_TILED_ROWS:,} rows, or scalar x and y, or use hsic."
        )
    return distances.tiled_sums(first, second, _DEVICE_TILE if first.points.is_cuda else _CPU_TILE)


def _standard_error(first: Metric, second: Metric, sums: Sums, squared: float, random: Random) -> float:
    """Of dCor², by the delta method on some pairs: 4/n times the variance of row means, and 2/n² of pairs."""
    n = len(first)
    order = random.permutation(n)
    rows = order[:_PROBE_ROWS]
    columns = order[-_PROBE_ROWS:]
    _, x_variance, y_variance = distances.covariances(sums, True)

    def standardised(variable: Metric, totals: Tensor, variance: Tensor) -> Tensor:
        """U-centred distances, in float32, which is enough for an error."""
        shifts = (totals / (n - 2) - totals.sum() / (2 * (n - 1) * (n - 2))).float()
        tile = Metric(variable.points.float(), variable.labels).tile(rows, columns)
        return tile.sub_(shifts[rows, None]).sub_(shifts[columns]).mul_(float(variance) ** -0.5)

    a = standardised(first, sums.rows[0], x_variance)
    b = standardised(second, sums.rows[1], y_variance)
    influences = (a * b).sub_(a.square_().addcmul_(b, b), alpha=squared / 2)  # ab − dCor² (a² + b²) / 2
    if n < 2 * _PROBE_ROWS:  # Some rows meet themselves.
        influences.masked_fill_(rows[:, None] == columns, 0)

    of_pairs = float(influences.square().mean())
    # Each row mean is itself of a sample of partners, whose noise is taken out.
    of_rows = float(influences.mean(1).var() + influences.mean(0).var()) / 2 - of_pairs / len(columns)
    return math.sqrt(4 * max(0.0, of_rows) / n + 2 * max(1.0, of_pairs) / (n * (n - 3)))


def _dominant_row(sums: Sums) -> Doubt | None:
    if sums.rows.shape[1] < _MIN_ROWS_TO_DOMINATE:
        return None
    return DOMINANT_ROW.if_above(float((sums.rows.amax(1) / sums.rows.sum(1)).max()))
