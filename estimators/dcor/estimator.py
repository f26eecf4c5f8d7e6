"""Distance correlation (Székely, Rizzo and Bakirov 2007; its bias correction, Székely and Rizzo 2014)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice, check_flag
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Estimator
from depbench.estimators.dcor import distances
from depbench.estimators.dcor.distances import Metric, Sums
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.testing.stratified import permuted_by_strata
from depbench.estimators.traits import LINEAR_ROWS, Cost, Traits

_MAX_TILED_ROWS = 2**17
_KEPT_ROWS = 2048
_PROBE_ROWS = 176
_ABSURD = 1e4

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
            V-statistics, which read high on few rows or many columns.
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
        interval = squared.interval and (_root(squared.interval[0]), min(1.0, _root(squared.interval[1])))
        result = replace(squared, value=_root(squared.value), interval=interval, details={"squared": squared.value})
        if abs(result.value) > 0.05 and (interval is None or interval[0] <= 0):
            return result.doubted("With so few rows, chance alone gives a distance correlation of this size.")
        return result

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Callable[[Tensor], float]]:
        squared = permuted_by_strata(self, data, self.strata, self._permuted)
        return data, lambda order: _root(squared(order))

    def _permuted(self, data: Samples) -> Callable[[Tensor], float]:
        (first, _), (second, _), everything = _metric(data.x), _metric(data.y), slice(None)
        if len(data) > (256 if first.is_simple and second.is_simple else _KEPT_ROWS):
            return lambda order: float(distances.squared_correlation(_sums(first, second.take(order)), self.unbiased))
        a, b = first.tile(everything, everything), second.tile(everything, everything)
        products, rows = distances.tiled_sums(first, second, len(data))

        def statistic(order: Tensor) -> float:
            cross = a.flatten() @ b.index_select(0, order).gather(1, order.expand_as(b)).flatten()
            sums = Sums(torch.cat([cross[None], products[1:]]), torch.stack([rows[0], rows[1][order]]))
            return float(distances.squared_correlation(sums, self.unbiased))

        return statistic

    def _squared(self, data: Samples, random: Random) -> Estimate:
        (first, x_doubt), (second, y_doubt) = _metric(data.x), _metric(data.y)
        sums = _sums(first, second)
        value, centre = (float(distances.squared_correlation(sums, form)) for form in (self.unbiased, True))
        variances = distances.covariances(sums, True)[1:]
        if len(data) < 20 or centre == 0:
            return Estimate(value, "dcor").doubted(x_doubt, y_doubt)
        margin = Z_95 * _standard_error(first, second, sums.rows, variances, centre, random)
        result = Estimate(value, "dcor", (centre - margin, max(centre + margin, value)))
        if value - centre > 0.5 * value > 0:
            result = result.doubted(
                f"Most of this value is the biased form's bias; unbiased, it is {_root(centre):.3g}."
            )
        return result.doubted(x_doubt, y_doubt, _heavy(sums.rows))


def _root(square: float) -> float:
    return math.copysign(math.sqrt(abs(square)), square)


def _metric(side: Variable) -> tuple[Metric, str | None]:
    """The side at unit scale, and the reason if a value was so absurd that it had to be pulled in."""
    points, labels, doubt = side.continuous.double(), side.codes() if side.discrete.shape[1] else None, None
    if points.shape[1]:
        sizes = points.abs()  # The columns are centred on their medians.
        limit = _ABSURD * float(np.partition(sizes.amax(1).cpu().numpy(), edge := int(0.95 * (len(sizes) - 1)))[edge])
        if 0 < limit < float(sizes.max()):
            points = points.clamp(-limit, limit)
            doubt = "A few values are over 10,000 times the usual size. They were pulled in to that."
        points = points / points.abs().max()
        points = points - points.mean(0)
        points = points / points.square().sum(1).mean().sqrt()
    return Metric(points, labels), doubt


def _sums(first: Metric, second: Metric) -> Sums:
    if first.is_simple and second.is_simple:
        (own, rows), (other, other_rows) = distances.own_sums(first), distances.own_sums(second)
        cross = distances.cross_sum(first, second, other_rows)
        return Sums(torch.stack([cross, own, other]), torch.stack([rows, other_rows]))
    if len(first) > _MAX_TILED_ROWS:
        raise UnsupportedError(
            f"On several columns dcor compares all pairs, and {len(first):,} rows take too long. "
            f"Pass at most {_MAX_TILED_ROWS:,} rows, or one column a side, or use hsic."
        )
    return distances.tiled_sums(first, second, 4096 if first.points.is_cuda else 256)


def _standard_error(
    first: Metric, second: Metric, totals: Tensor, variances: Tensor, squared: float, random: Random
) -> float:
    """Of dCor², by the delta method on some pairs: 4/n times the variance of row means, and 2/n² of pairs."""
    n = len(first)
    order = random.permutation(n)
    rows, columns = order[:_PROBE_ROWS], order[-_PROBE_ROWS:]

    def centred(side: Metric, total: Tensor, variance: Tensor) -> Tensor:
        shift = (total / (n - 2) - total.sum() / (2 * (n - 1) * (n - 2))).float()
        tile = Metric(side.points.float(), side.labels).tile(rows, columns)
        return tile.sub_(shift[rows, None]).sub_(shift[columns]).mul_(float(variance) ** -0.5)

    a, b = map(centred, (first, second), totals, variances)
    terms = (a * b).sub_(a.square_().addcmul_(b, b), alpha=squared / 2)
    if n < 2 * _PROBE_ROWS:
        terms.masked_fill_(rows[:, None] == columns, 0)
    pairs = float(terms.square().mean())
    # Each row mean is itself of a sample of partners, whose noise is taken out.
    between = float(terms.mean(1).var() + terms.mean(0).var()) / 2 - pairs / len(columns)
    return math.sqrt(4 * max(0.0, between) / n + 2 * max(1.0, pairs) / (n * (n - 3)))


def _heavy(totals: Tensor) -> str | None:
    if totals.shape[1] >= 100 and bool((totals.amax(1) > 0.05 * totals.sum(1)).any()):
        return "One row makes up over a tenth of all distances. With such tails dcor may not exist: use ranks."
    return None
