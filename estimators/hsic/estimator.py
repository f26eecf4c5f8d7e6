"""HSIC as an estimate with an interval, and as a permutation statistic."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from depbench.core.options import check_between, check_choice, check_flag
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, Variable, joint_codes
from depbench.estimators.base import Estimator, Statistic
from depbench.estimators.hsic import statistic
from depbench.estimators.hsic.kernels import CPU_TILE, DEVICE_TILE, Kernel, scaled_points
from depbench.estimators.hsic.permuted import permuted_hsic
from depbench.estimators.hsic.tiles import EXACT_ROWS, Gram, all_sums
from depbench.estimators.strata import WEIGHTINGS, by_strata, combine
from depbench.estimators.testing.stratified import permuted_by_strata
from depbench.estimators.traits import LINEAR_ROWS, Cost, Traits

_BLOCK_ROWS = 4096
_INTERVAL_ROWS = 512

# Without a low-rank factor all pairs are visited. These many rows then take seconds, by the number of columns.
_NARROW_COLUMNS = 64
_NARROW_ROWS = 10_000
_WIDE_ROWS = 3000
# The same for a test, with a factor and without.
_FACTORED_TEST_ROWS = 10_000
_DENSE_TEST_ROWS = 1000


def _estimate_rows(data: Samples) -> int:
    if Hsic().is_low_rank(data):
        return LINEAR_ROWS
    columns = data.x.width + data.y.width + data.z.width
    return _NARROW_ROWS if columns <= _NARROW_COLUMNS else _WIDE_ROWS


def _test_rows(data: Samples) -> int:
    return _FACTORED_TEST_ROWS if Hsic().is_low_rank(data) else _DENSE_TEST_ROWS


@dataclass(frozen=True)
class Hsic(Estimator):
    """HSIC with the kernel exp(−‖u − u′‖² / (2σ²)) on numbers and a delta kernel on discrete columns.

    Attributes:
        bandwidth: σ in the data's own units, for every numeric column. By default each side's continuous
            columns are standardised, and σ is their median distance.
        unbiased: The U-statistic, which can be negative; otherwise the V-statistic (1/n²).
        normalize: Divide by √(HSIC(x, x) HSIC(y, y)).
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

    def _permuted(self, data: Samples) -> Statistic:
        first = self._kernel(data.x)
        second = self._kernel(data.y)
        plain = permuted_hsic(first, second, self.unbiased)  # First, as it may refuse.
        if not self.normalize:
            return plain
        scale = float(statistic.normalizer(first, second, self.unbiased))
        return lambda order: scale * plain(order)

    def is_low_rank(self, data: Samples) -> bool:
        """Whether time grows with the rows and not with their square, in every stratum large enough to matter."""
        parts = [data.take(rows) for rows in data.strata() if len(rows) > 1000]
        return all(p.has_constant_side or statistic.low_rank(self._kernel(p.x), self._kernel(p.y)) for p in parts)

    def _kernel(self, side: Variable) -> Kernel:
        numbers, labels = side.continuous, side.discrete
        if self.bandwidth is not None:
            text = side.discrete_values[0].isnan()
            numbers, labels = torch.cat([numbers, side.discrete_values[:, ~text]], 1), labels[:, text]
        points = scaled_points(numbers, self.bandwidth) if numbers.shape[1] else None
        return Kernel(points, joint_codes(labels) if labels.shape[1] else None, numbers.dtype)

    def _within(self, data: Samples, random: Random) -> Estimate:
        first, second = self._kernel(data.x), self._kernel(data.y)
        if len(data) <= EXACT_ROWS or statistic.low_rank(first, second):
            return self._exact(first, second, random)
        blocks = random.permutation(len(data)).tensor_split(math.ceil(len(data) / _BLOCK_ROWS))
        parts = [self._exact(first.take(rows), second.take(rows), random) for rows in blocks]
        return combine(parts, [1 / len(parts)] * len(parts)).noted(
            f"All pairs of {len(data)} rows would take too long: this is the mean over {len(parts)} random blocks."
        )

    def _exact(self, first: Kernel, second: Kernel, random: Random) -> Estimate:
        n = len(first)
        probe = random.permutation(n)[:_INTERVAL_ROWS]
        if factors := statistic.low_rank(first, second):
            cross, left, right = statistic.factor_moments(*factors, n)
            sums = statistic.factor_sums(cross, left, right)
            a, b = factors[0].rows(probe).double() - left / n, factors[1].rows(probe).double() - right / n
            own = a.square().sum(1) * b.square().sum(1)
            terms = (((a @ (cross - left.outer(right) / n)) * b).sum(1) - own) / (n - 3)
            scale = float(statistic.normalizer(first, second, self.unbiased)) if self.normalize else 1.0
        else:
            products, totals = all_sums(first, second, squares=self.normalize)
            sums, scale = statistic.row_sums(products[0], *totals), 1.0
            if self.normalize:  # There is no interval then.
                selves = (statistic.row_sums(p, total, total) for p, total in zip(products[1:], totals, strict=True))
                own_first, own_second = (statistic.from_sums(each, n, self.unbiased) for each in selves)
                scale, terms = float(statistic.inverse_root(own_first, own_second, first.dtype)), totals.new_zeros(2)
            else:
                terms = _row_terms((first, second), totals, probe)
        value, centre = (scale * float(statistic.from_sums(sums, n, form)) for form in (self.unbiased, True))
        # The variance of a U-statistic of pairs is 4/n times that of its row means.
        margin = scale * Z_95 * 2 * float(terms.std()) / math.sqrt(n)
        interval = None if self.normalize or n < 20 else (centre - margin, max(centre + margin, value))
        result = Estimate(value, "hsic", interval, details={"low_rank": factors is not None})
        return result.doubted(*self._doubts(sums, n, value, centre))

    def _doubts(self, sums: statistic.Sums, n: int, value: float, centre: float) -> list[str]:
        doubts = []
        if not self.unbiased and value - centre > 0.5 * value > 0:
            doubts.append(f"Most of this value is the 1/n bias of the biased form; unbiased, it is {centre:.3g}.")
        if min(float(sums.first), float(sums.second)) - n < 0.5 * n:
            doubts.append(
                "Few rows are similar to any other under this kernel, so it can hardly see dependence: "
                "the bandwidth is too small, or the labels too many."
            )
        return doubts


def _row_terms(kernels: tuple[Kernel, Kernel], totals: Tensor, probe: Tensor) -> Tensor:
    """Row means of the product of the U-centred Gram matrices, for the rows in ``probe``."""
    n, grams = len(kernels[0]), [Gram(kernel) for kernel in kernels]
    means, terms = (totals - 1) / (n - 2), totals.new_zeros(len(probe))
    shifts = means[:, probe] - means.sum(1, keepdim=True) / (n - 1)
    step = CPU_TILE**2 // len(probe) if probe.is_cpu else DEVICE_TILE**2 // len(probe)
    for start in range(0, n, step):
        columns = slice(start, start + step)
        left, right = (
            gram.tile(probe, columns).double().sub_(mean[columns]).sub_(shift[:, None])
            for gram, mean, shift in zip(grams, means, shifts, strict=True)
        )
        terms += left.mul_(right).sum(1)
    return (terms - (1 - means[:, probe] - shifts).prod(0)) / (n - 3)  # Less each row's own pair.
