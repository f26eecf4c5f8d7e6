"""HSIC as an estimate with an interval, and as a permutation statistic."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.options import check_between, check_choice, check_flag
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, Variable, joint_codes
from depbench.estimators.base import Estimator, Statistic
from depbench.estimators.diagnostics.bias import mostly_bias
from depbench.estimators.hsic import statistic
from depbench.estimators.hsic.kernels import CPU_TILE, DEVICE_TILE, Factor, Kernel, scaled_points
from depbench.estimators.hsic.statistic import EXACT_ROWS, Gram, all_sums
from depbench.estimators.strata import WEIGHTINGS, by_strata, combine
from depbench.estimators.testing.permutation import permuted_by_strata
from depbench.estimators.traits import LINEAR_ROWS, Cost, Traits

# Of the mean over the rows of their summed kernel with all other rows: half a neighbour each.
NARROW_KERNEL = Doubt(
    "narrow-kernel",
    "Few rows are similar to any other under this kernel, so it can hardly see dependence: "
    "the bandwidth is too small, or the labels too many.",
    threshold=0.5,
)

# Where all pairs would take too long, the estimate is a mean over blocks of so many rows.
_BLOCK_ROWS = 4096
# The standard error comes from so many random rows, and is too rough to state on fewer than the least.
_INTERVAL_ROWS = 512
_MIN_INTERVAL_ROWS = 20

# A stratum of up to so many rows takes no time, with or without a low-rank factor.
_SMALL_STRATUM = 1000
# Without a factor all pairs are visited. These many rows then take seconds, by the number of columns.
_NARROW_COLUMNS = 64
_NARROW_ROWS = 10_000
_WIDE_ROWS = 3000
# The same for a test, with a factor and without.
_FACTORED_TEST_ROWS = 10_000
_DENSE_TEST_ROWS = 1000


def _estimate_rows(data: Samples) -> int:
    if Hsic().is_low_rank(data):
        return LINEAR_ROWS
    return _NARROW_ROWS if data.width <= _NARROW_COLUMNS else _WIDE_ROWS


def _test_rows(data: Samples) -> int:
    return _FACTORED_TEST_ROWS if Hsic().is_low_rank(data) else _DENSE_TEST_ROWS


class _Totals(NamedTuple):
    """The sums behind HSIC, the factor that normalises it, and the terms of its standard error if it has one."""

    sums: statistic.Sums
    scale: float = 1.0
    terms: Tensor | None = None


@dataclass(frozen=True)
class Hsic(Estimator):
    """HSIC with the kernel exp(−‖u − u′‖² / (2σ²)) on numbers and a delta kernel on discrete columns.

    Attributes:
        bandwidth: σ in the data's own units, for every numeric column. By default each variable's continuous
            columns are standardised, and σ is their median distance.
        unbiased: The U-statistic, which can be negative; otherwise the V-statistic (1/n²).
        normalize: Divide by √(HSIC(x, x) HSIC(y, y)). This form has no interval.
        strata: How the levels of a discrete z are weighted: ``"frequency"`` or ``"uniform"``.
    """

    name: ClassVar[str] = "hsic"
    traits: ClassVar[Traits] = Traits(
        "hsic",
        "HSIC",
        z="discrete",
        cost=Cost(_estimate_rows, _test_rows, linear_on_scalars=True, permutation="reuse"),
        scored_options={"bandwidth": 1.0},
    )

    bandwidth: float | None = None
    unbiased: bool = True
    normalize: bool = False
    strata: str = "frequency"

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            check_between("bandwidth", self.bandwidth)
        check_flag("unbiased", self.unbiased)
        check_flag("normalize", self.normalize)
        check_choice("strata", self.strata, WEIGHTINGS)

    def truth_options(self) -> dict[str, Any]:
        return {"bandwidth": self.bandwidth, "normalize": self.normalize}

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        return by_strata(self, data, self.strata, lambda part: self._within(part, random))

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Statistic]:
        return data, permuted_by_strata(self, data, self.strata, self._permuted)

    def is_low_rank(self, data: Samples) -> bool:
        """Whether time grows with the rows and not with their square, in every stratum large enough to matter."""
        large = (data.take(rows) for rows in data.strata() if len(rows) > _SMALL_STRATUM)
        return all(part.has_constant_side or statistic.low_rank(*self._kernels(part)) for part in large)

    def _kernels(self, data: Samples) -> tuple[Kernel, Kernel]:
        return self._kernel(data.x), self._kernel(data.y)

    def _kernel(self, variable: Variable) -> Kernel:
        numbers = variable.continuous
        labels = variable.discrete
        if self.bandwidth is not None:
            numbers = torch.cat([numbers, variable.discrete_values[:, ~variable.is_text]], 1)
            labels = labels[:, variable.is_text]
        points = scaled_points(numbers, self.bandwidth) if numbers.shape[1] else None
        codes = joint_codes(labels) if labels.shape[1] else None
        return Kernel(points, codes, numbers.dtype)

    def _permuted(self, data: Samples) -> Statistic:
        return statistic.permuted_hsic(*self._kernels(data), self.unbiased, self.normalize)

    def _within(self, data: Samples, random: Random) -> Estimate:
        first, second = self._kernels(data)
        if len(data) <= EXACT_ROWS or statistic.low_rank(first, second):
            return self._exact(first, second, random)
        blocks = random.permutation(len(data)).tensor_split(math.ceil(len(data) / _BLOCK_ROWS))
        parts = [self._exact(first.take(rows), second.take(rows), random) for rows in blocks]
        return combine(parts, [1 / len(parts)] * len(parts)).noted(
            f"All pairs of {len(data)} rows would take too long: this is the mean over {len(parts)} random blocks."
        )

    def _exact(self, first: Kernel, second: Kernel, random: Random) -> Estimate:
        n = len(first)
        sampled = random.permutation(n)[:_INTERVAL_ROWS]
        factors = statistic.low_rank(first, second)
        if factors is None:
            found = self._from_tiles(first, second, sampled)
        else:
            found = self._from_factors(first, second, factors, sampled)
        value = found.scale * float(statistic.from_sums(found.sums, n, self.unbiased))
        unbiased = found.scale * float(statistic.from_sums(found.sums, n, True))

        interval = None
        if found.terms is not None and n >= _MIN_INTERVAL_ROWS:
            # The variance of a U-statistic of pairs is 4/n times that of its row means.
            margin = Z_95 * 2 * float(found.terms.std()) / math.sqrt(n)
            interval = (unbiased - margin, max(unbiased + margin, value))
        neighbours = min(float(found.sums.first), float(found.sums.second)) / n - 1
        result = Estimate(value, "hsic", interval, details={"low_rank": factors is not None})
        return result.doubted(mostly_bias(value, unbiased), NARROW_KERNEL.if_below(neighbours))

    def _from_factors(self, first: Kernel, second: Kernel, factors: tuple[Factor, Factor], sampled: Tensor) -> _Totals:
        moments = statistic.factor_moments(*factors, len(first))
        sums = statistic.factor_sums(*moments)
        if self.normalize:
            return _Totals(sums, scale=float(statistic.normalizer(first, second, self.unbiased)))
        return _Totals(sums, terms=_row_means_of_factors(factors, moments, sampled, len(first)))

    def _from_tiles(self, first: Kernel, second: Kernel, sampled: Tensor) -> _Totals:
        products, totals = all_sums(first, second, squares=self.normalize)
        sums = statistic.row_sums(products[0], totals[0], totals[1])
        if not self.normalize:
            return _Totals(sums, terms=_row_means_of_tiles((first, second), totals, sampled))
        # The same pass over the tiles gave each kernel's HSIC with itself.
        own_first = statistic.from_sums(
            statistic.row_sums(products[1], totals[0], totals[0]), len(first), self.unbiased
        )
        own_second = statistic.from_sums(
            statistic.row_sums(products[2], totals[1], totals[1]), len(first), self.unbiased
        )
        return _Totals(sums, scale=float(statistic.inverse_root(own_first, own_second, first.dtype)))


def _row_means_of_factors(
    factors: tuple[Factor, Factor], moments: tuple[Tensor, Tensor, Tensor], sampled: Tensor, n: int
) -> Tensor:
    """Row means of the product of the centred Gram matrices, whose spread gives the standard error.

    Only the rows in ``sampled`` are made, each without its pair with itself. K = AAᵀ and L = BBᵀ have n rows, and
    ``moments`` are AᵀB, Aᵀ1 and Bᵀ1.
    """
    cross, a_total, b_total = moments
    a = factors[0].rows(sampled).double() - a_total / n
    b = factors[1].rows(sampled).double() - b_total / n
    centred_cross = cross - a_total.outer(b_total) / n
    own_pairs = a.square().sum(1) * b.square().sum(1)
    return (((a @ centred_cross) * b).sum(1) - own_pairs) / (n - 3)


def _row_means_of_tiles(kernels: tuple[Kernel, Kernel], totals: Tensor, sampled: Tensor) -> Tensor:
    """The same from tiles, centred as the U-statistic is. ``totals`` (2, n) are both Gram matrices' row sums."""
    n = len(kernels[0])
    grams = [Gram(kernel) for kernel in kernels]
    means = (totals - 1) / (n - 2)
    shifts = means[:, sampled] - means.sum(1, keepdim=True) / (n - 1)

    def centred(variable: int, columns: slice) -> Tensor:
        tile = grams[variable].tile(sampled, columns).double()
        return tile.sub_(means[variable, columns]).sub_(shifts[variable, :, None])

    tile_size = CPU_TILE if sampled.is_cpu else DEVICE_TILE
    step = tile_size**2 // len(sampled)
    terms = totals.new_zeros(len(sampled))
    for start in range(0, n, step):
        columns = slice(start, start + step)
        terms += centred(0, columns).mul_(centred(1, columns)).sum(1)
    own_pairs = (1 - means[:, sampled] - shifts).prod(0)
    return (terms - own_pairs) / (n - 3)
