"""The permutation test of any estimator, through its ``test_statistic``."""

import math
from collections.abc import Iterator
from itertools import accumulate, repeat

import torch

from depbench.core.errors import InputError, UnsupportedError
from depbench.core.limits import MAX_PERMUTATIONS
from depbench.core.options import check_count
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator
from depbench.estimators.calls import check_suited, computing, constant_note
from depbench.estimators.testing.layout import INDEPENDENT_ROWS, Layout
from depbench.estimators.testing.shuffles import row_shuffler, shuffler

# Two statistics tie if they differ by under so many units of rounding, at their own size or at least at this one.
_TIE_ROUNDINGS = 1e3
_TIE_FLOOR = 1e-2


def check_permutations(permutations: int) -> None:
    check_count("permutations", permutations, most=MAX_PERMUTATIONS)


def permutation_test(
    method: Estimator, data: Samples, permutations: int, random: Random, layout: Layout = INDEPENDENT_ROWS
) -> TestResult:
    """p = (1 + permutations that reach the observed statistic) / (1 + permutations), which is exact."""
    _check_testable(method, data, permutations)
    if data.has_constant_side:
        return TestResult(0.0, 1.0, permutations).noted(*data.notes, constant_note(data))
    with computing(random):
        kept, observed, reached = _shuffles(method, data, permutations, random, layout)
        pvalue = (1 + sum(reached)) / (1 + permutations)
    result = TestResult(observed, pvalue, permutations).noted(*data.notes)
    if kept < len(data):
        result = result.noted(f"Groups can swap only if they are of one size, so {kept} of {len(data)} rows were used.")
    return result


def rejects(method: Estimator, data: Samples, permutations: int, random: Random, level: float) -> bool:
    """Whether the p-value of ``permutation_test`` is at most ``level``. It stops once that can no longer be so."""
    _check_testable(method, data, permutations)
    if data.has_constant_side:
        return False
    with computing(random):
        _, _, reached = _shuffles(method, data, permutations, random, INDEPENDENT_ROWS)
        return all(count / (1 + permutations) <= level for count in accumulate(reached, initial=1))


def _check_testable(method: Estimator, data: Samples, permutations: int) -> None:
    check_permutations(permutations)
    if not data.z.is_discrete:
        raise UnsupportedError("A permutation test needs a discrete z, to permute within its levels. Use auto.")
    check_suited(method, data)


def _shuffles(
    method: Estimator, data: Samples, permutations: int, random: Random, layout: Layout
) -> tuple[int, float, Iterator[int]]:
    """How many rows are kept, the observed statistic and, one permutation at a time, 1 if it reaches that or else 0."""
    kept, draw = shuffler(data, layout, random)
    if kept.has_constant_side:
        return len(kept), 0.0, repeat(1, permutations)
    tested, statistic = method.test_statistic(kept, random)
    if len(tested) < len(kept):
        if not layout.is_independent:
            raise UnsupportedError(f"{method.name} trains on some of the rows, which needs them independent. Use auto.")
        draw = row_shuffler(tested, random)
    observed = statistic(torch.arange(len(tested), device=random.device))
    if math.isnan(observed):  # No permutation would reach it, and that would read as dependence.
        raise InputError(f"{method.name} gives NaN on these data, so there is nothing to test.")

    # A permutation that ties with the data must count, whatever rounding did to it.
    threshold = observed - _TIE_ROUNDINGS * torch.finfo(random.dtype).eps * (abs(observed) + _TIE_FLOOR)
    if math.isinf(observed):
        threshold = observed
    # A permutation that gives NaN counts too, so that a method's failures never read as dependence.
    return len(kept), observed, (int(not statistic(draw()) < threshold) for _ in range(permutations))
