"""``auto`` as a test: the one that the ``tests`` suite justifies."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples
from depbench.estimators.auto.dependent_rows import LEAST_ROWS, grouped_test, serial_test
from depbench.estimators.auto.product_test import SMALLEST_PVALUE, Finding, combined, product_test
from depbench.estimators.diagnostics.collinear import with_unmixed
from depbench.estimators.testing.checked import checked_test
from depbench.estimators.testing.direct import DirectTest, Layout
from depbench.estimators.traits import Cost, Traits, linear_rows


@dataclass(frozen=True)
class AutoTest(DirectTest):
    """Score tests on functions of each side, at several resolutions, with z regressed out.

    If x and y are independent given z, then (f(x) − E[f|z]) (g(y) − E[g|z]) has mean zero for all f and g (Daudin
    1980). The standardised sums of such products are normal, so the p-value needs no permutations. With one function a
    side, this is the generalised covariance measure of Shah and Peters (2020). docs/tests.md has the method.

    The statistic is the strength of the clearest dependence found, from 0 to 1 on the scale of a correlation.
    """

    name: ClassVar[str] = "auto"
    min_rows: ClassVar[int] = LEAST_ROWS
    traits: ClassVar[Traits] = Traits(
        "chi2", "Auto", roles=("test",), cost=Cost(test_rows=linear_rows, linear_on_scalars=True, permutation="reuse")
    )

    def test(self, data: Samples, layout: Layout, random: Random) -> TestResult:
        found = _finding(data, layout, random)
        separated = with_unmixed(data)
        if separated is not data:
            found = combined([found, _finding(separated, layout, random)], [0.6, 0.4])
        return TestResult(found.strength, max(found.pvalue, SMALLEST_PVALUE), 0).doubted(*found.doubts)


def _finding(data: Samples, layout: Layout, random: Random) -> Finding:
    if layout.groups is not None:
        return grouped_test(data, layout.groups, layout.serial, random)
    if layout.serial:
        return serial_test(data, random)
    return product_test(data, random)


def auto_test(
    data: Samples, random: Random, *, groups: Tensor | None = None, serial: bool = False, find_copies: bool = True
) -> TestResult:
    """``independence_test("auto", ...)`` on checked rows."""
    return checked_test(AutoTest(), data, 0, random, Layout(groups, serial), find_copies)
