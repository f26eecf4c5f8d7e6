"""Any test on checked rows: find out which rows are independent, run it, and add the doubts that all tests share.

Every p-value rests on an assumption about the rows. The caller can state it with ``groups`` or ``serial``. Otherwise
it is read from the data: copies of a row count once, and rows that form a time series are tested as one. A note says
so. Where the data cannot decide, the rows are taken as independent, with a doubt.
"""

from contextlib import suppress
from dataclasses import replace

from depbench.core.errors import UnsupportedError
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Estimator
from depbench.estimators.calls import check_suited, computing, constant_note
from depbench.estimators.diagnostics import repeats
from depbench.estimators.diagnostics.groups import few_groups
from depbench.estimators.diagnostics.repeats import resolve_copies
from depbench.estimators.testing.cache import Cache, is_reversed
from depbench.estimators.testing.direct import INDEPENDENT_ROWS, DirectTest, Layout
from depbench.estimators.testing.permutation import permutation_test
from depbench.estimators.testing.series import (
    SERIES_NOTE,
    against_time,
    are_series,
    resembling_rows,
    without_unit_roots,
)


def checked_test(
    method: Estimator,
    data: Samples,
    permutations: int,
    random: Random,
    layout: Layout = INDEPENDENT_ROWS,
    find_copies: bool = True,
    stop_above: float | None = None,
    cache: Cache | None = None,
) -> TestResult:
    """The method's own test if it has one, and otherwise a permutation test of its statistic.

    Without ``find_copies``, the search for copied rows is left out, as for rows that were expanded from counts. Tests
    with one ``cache`` share their checks of the rows.
    """
    cache = cache or Cache()

    def run(data: Samples, layout: Layout) -> TestResult:
        if isinstance(method, DirectTest):
            return _direct_test(method, data, layout, random).doubted(*data.doubts)
        if layout.serial and layout.groups is None:
            data = without_unit_roots(data)
        return permutation_test(method, data, permutations, random, layout, stop_above).doubted(*data.doubts)

    if data.has_constant_side:
        return run(data, layout)
    if layout.groups is not None:
        return run(data, layout).doubted(None if layout.serial else few_groups(layout.groups))
    with computing(random):
        data = replace(data, groups=None)
        resolved = _without_copies(data, cache) if find_copies and not layout.serial else data
        prewhitened = against_time(resolved, layout.serial) if resolved.groups is None else None
    if prewhitened is not None:
        result = run(prewhitened, INDEPENDENT_ROWS)
        return _as_series(result) if len(prewhitened) < len(resolved) else result
    if layout.serial:
        return run(data, layout)

    # A method that cannot take the layout which was found still answers, since the caller asked for none.
    if resolved.groups is not None:
        try:
            return run(resolved, Layout(resolved.groups))
        except UnsupportedError:
            return run(resolve_copies(data, keep_groups=False), layout)
    doubt = resembling_rows(resolved, cache)
    if doubt is not None and are_series(resolved):
        with suppress(UnsupportedError):
            return _as_series(run(resolved, Layout(serial=True))).noted(SERIES_NOTE)
    return run(resolved, layout).doubted(doubt)


def _without_copies(data: Samples, cache: Cache) -> Samples:
    """Alike whichever variable is x. z can only explain copies away, so a pair without any is searched once."""
    is_swapped = is_reversed(data)
    ordered = data.swapped() if is_swapped else data
    if not cache.call(_have_copies, ordered.x, ordered.y):
        return data
    resolved = resolve_copies(ordered)
    return resolved.swapped() if is_swapped else resolved


def _have_copies(x: Variable, y: Variable) -> bool:
    return repeats.find_copies(Samples(x, y, Variable.of_numbers(x.continuous[:, :0]))) is not None


def _as_series(result: TestResult) -> TestResult:
    return replace(result, details={**result.details, "serial": True})


def _direct_test(method: DirectTest, data: Samples, layout: Layout, random: Random) -> TestResult:
    check_suited(method, data)
    if data.has_constant_side:
        return TestResult(0.0, 1.0, 0).noted(*data.notes, constant_note(data))
    with computing(random):
        return method.test(data, layout, random).noted(*data.notes)
