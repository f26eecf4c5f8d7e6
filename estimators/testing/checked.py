"""Any test on checked rows, with the doubts that all tests share."""

from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator
from depbench.estimators.calls import check_suited, computing, constant_note
from depbench.estimators.diagnostics.repeats import few_groups, resolve_copies
from depbench.estimators.testing.direct import DirectTest
from depbench.estimators.testing.layout import INDEPENDENT_ROWS, Layout
from depbench.estimators.testing.neighbours import resembling_rows
from depbench.estimators.testing.permutation import permutation_test


def checked_test(
    method: Estimator,
    data: Samples,
    permutations: int,
    random: Random,
    layout: Layout = INDEPENDENT_ROWS,
    find_copies: bool = True,
) -> TestResult:
    """The method's own test if it has one, and otherwise a permutation test of its statistic."""
    if layout.is_independent and find_copies:
        data = resolve_copies(data)
        layout = Layout(data.groups)
    if isinstance(method, DirectTest):
        result = _direct_test(method, data, layout, random)
    else:
        result = permutation_test(method, data, permutations, random, layout)
    result = result.doubted(*data.doubts)
    if data.has_constant_side or layout.serial:
        return result
    return result.doubted(resembling_rows(data) if layout.is_independent else few_groups(layout.groups))


def _direct_test(method: DirectTest, data: Samples, layout: Layout, random: Random) -> TestResult:
    check_suited(method, data)
    if data.has_constant_side:
        return TestResult(0.0, 1.0, 0).noted(*data.notes, constant_note(data))
    with computing(random):
        return method.test(data, layout, random).noted(*data.notes)
