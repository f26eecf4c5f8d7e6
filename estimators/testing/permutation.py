"""The permutation test of any estimator, through its ``test_statistic``.

If x and y are independent given a discrete z, some reorderings of y are as likely as the order that was seen. With B of
them drawn at random, p = (1 + those whose statistic reaches the observed one) / (1 + B) is exact for any statistic and
any B (Phipson and Smyth 2010). Which reorderings qualify depends on the rows:

- Independent rows are shuffled within each level of z.
- Groups swap their y as a whole, with groups that have the same levels of z.
- A time series is shifted circularly, which keeps its autocorrelation.

Example:
    >>> import depbench
    >>> x, y = depbench.task("cross", rho=0.9).sample(200, seed=0)
    >>> depbench.independence_test("dcor", x**2, y**2, permutations=199).pvalue
    0.005
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from depbench.core.errors import InputError, UnsupportedError
from depbench.core.options import MAX_PERMUTATIONS, check_count
from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples, joint_codes
from depbench.estimators.base import Estimator, Statistic
from depbench.estimators.calls import check_suited, computing, constant_note
from depbench.estimators.diagnostics.collinear import with_unmixed
from depbench.estimators.strata import stratum_weights, usable_strata
from depbench.estimators.testing.direct import INDEPENDENT_ROWS, Layout

# Draws an order of the rows, shape (n,), that keeps each within its level of z.
Shuffler = Callable[[], Tensor]


def check_permutations(permutations: int) -> None:
    check_count("permutations", permutations, most=MAX_PERMUTATIONS)


def permutation_test(
    method: Estimator,
    data: Samples,
    permutations: int,
    random: Random,
    layout: Layout = INDEPENDENT_ROWS,
    stop_above: float | None = None,
) -> TestResult:
    """Test checked rows whose layout is known. The statistic is the method's own, on the columns as they are."""
    check_permutations(permutations)
    if not data.z.is_discrete:
        raise UnsupportedError("A permutation test needs a discrete z, to permute within its levels. Use auto.")
    check_suited(method, data)
    if data.has_constant_side:
        return TestResult(0.0, 1.0, permutations).noted(*data.notes, constant_note(data))
    with computing(random):
        kept, draw = shuffler(data, layout, random)
        result = TestResult(0.0, 1.0, permutations)
        if not kept.has_constant_side:
            result = _drawn(_statistics(method, kept, draw, random, layout), permutations, stop_above, random.dtype)
    result = result.noted(*data.notes)
    if len(kept) == len(data):
        return result
    return result.noted(f"Groups can swap only if they are of one size, so {len(kept)} of {len(data)} rows were used.")


def _statistics(
    method: Estimator, data: Samples, draw: Shuffler, random: Random, layout: Layout
) -> Iterator[list[float]]:
    """The observed statistic, then each permutation's. Nearly collinear columns add a second, of their residuals."""
    twin = copy.deepcopy(random)  # A method that trains then holds out the same rows in both views.
    tested, statistic = method.test_statistic(data, random)
    if len(tested) < len(data):
        if not layout.is_independent:
            raise UnsupportedError(f"{method.name} trains on some of the rows, which needs them independent. Use auto.")
        draw = _within_strata(tested, random)
    views = [statistic]
    separated = with_unmixed(data)
    if separated is not data:
        views.append(method.test_statistic(separated, twin)[1])
    order = torch.arange(len(tested), device=random.device)
    observed = [view(order) for view in views]
    if math.isnan(observed[0]):  # No permutation would reach it, and that would read as dependence.
        raise InputError(f"{method.name} gives NaN on these data, so there is nothing to test.")
    yield observed
    while True:
        order = draw()
        yield [view(order) for view in views]


def _drawn(
    statistics: Iterator[list[float]], permutations: int, stop_above: float | None, dtype: torch.dtype
) -> TestResult:
    """The p-value of so many permutations, or of fewer once it cannot be small (Besag and Clifford 1991)."""
    observed = next(statistics)
    values = np.array([observed])
    if len(observed) > 1:
        # Of two statistics the larger z-score counts. All orders are standardised alike, so the test stays exact.
        values = np.array([observed, *islice(statistics, permutations)])
        if np.isfinite(values).all():
            values = ((values - values.mean(0)) / values.std(0).clip(min=1e-9)).max(1, keepdims=True)
        statistics = iter(values[1:].tolist())
    threshold = float(values[0, 0])
    if math.isfinite(threshold):  # A permutation that ties with the data must count, whatever rounding did to it.
        threshold -= 1e3 * torch.finfo(dtype).eps * (abs(threshold) + 1e-2)
    reached = 0
    for drawn, (statistic, *_) in enumerate(steps(islice(statistics, permutations), "permuting", permutations), 1):
        reached += not statistic < threshold  # A NaN counts too, so that a method's failures never read as dependence.
        if stop_above is not None and reached > stop_above * (1 + permutations):
            return TestResult(observed[0], reached / drawn, drawn)
    return TestResult(observed[0], (1 + reached) / (1 + permutations), permutations)


@dataclass(frozen=True)
class Level:
    """One level of z: its ``rows`` among all, their ``data``, and its ``weight`` in the mean over levels."""

    rows: Tensor
    data: Samples
    weight: float
    positions: Tensor  # (n,): where each row stands within its own level.

    def own_order(self, order: Tensor) -> Tensor:
        """This level's part of an order of all rows, as an order of its own rows."""
        if len(self.rows) == len(order):
            return order
        return self.positions[order[self.rows]]


def varying_levels(method: Estimator, data: Samples, weighting: str = "frequency") -> Iterator[Level]:
    """The levels that a permutation can change: those with enough rows, in which neither variable is constant."""
    strata = usable_strata(method, data)
    weights = stratum_weights([len(rows) for rows in strata], weighting)
    positions = torch.empty(len(data), dtype=torch.long, device=strata[0].device)
    for rows, weight in zip(strata, weights, strict=True):
        positions[rows] = torch.arange(len(rows), device=rows.device)
        part = data.take(rows)
        if not part.has_constant_side:
            yield Level(rows, part, weight, positions)


def permuted_by_strata(
    method: Estimator, data: Samples, weighting: str, within: Callable[[Samples], Statistic]
) -> Statistic:
    """The weighted mean over the levels of z of the statistic that ``within`` prepares for each."""
    terms = [(level, within(level.data)) for level in varying_levels(method, data, weighting)]

    def statistic(order: Tensor) -> float:
        return float(sum(level.weight * term(level.own_order(order)) for level, term in terms))

    return statistic


def shuffler(data: Samples, layout: Layout, random: Random) -> tuple[Samples, Shuffler]:
    """The rows to test, which are all of them unless groups had to be trimmed, and how to reorder their y."""
    if layout.serial and layout.groups is not None:
        raise UnsupportedError(
            "A permutation test takes groups= or serial=True, not both: groups= already allows any dependence within "
            "a group. For a few long series, use auto."
        )
    if layout.serial:
        return data, _shifts(data, random)
    if layout.groups is not None:
        return _swaps(data, layout.groups, random)
    return data, _within_strata(data, random)


def _within_strata(data: Samples, random: Random) -> Shuffler:
    strata = list(data.strata())
    return lambda: shuffle_within(strata, len(data), random)


def shuffle_within(strata: list[Tensor], rows: int, random: Random) -> Tensor:
    """An order of the rows that keeps each in its stratum."""
    if len(strata) == 1:
        return random.permutation(rows)
    order = torch.empty(rows, dtype=torch.long, device=random.device)
    for members in strata:
        order[members] = members[random.permutation(len(members))]
    return order


def _shifts(data: Samples, random: Random) -> Shuffler:
    """Turn y around in time, which keeps all of its own dependence but at one seam.

    Every level of z turns by the same share of its length. Apart, levels that interleave would lose their likeness.
    """
    strata = data.z.codes()
    by_stratum = strata.argsort(stable=True)
    counts = strata.bincount()
    lengths = counts[strata[by_stratum]]
    starts = (counts.cumsum(0) - counts)[strata[by_stratum]]
    positions = torch.arange(len(data), device=strata.device) - starts

    def draw() -> Tensor:
        turn = (random.uniform(1).double() * lengths).long()
        order = torch.empty_like(by_stratum)
        order[by_stratum] = by_stratum[starts + (positions + turn) % lengths]
        return order

    return draw


def _swaps(data: Samples, groups: Tensor, random: Random) -> tuple[Samples, Shuffler]:
    """Give each group the y of another that has as many rows in each level of z."""
    classes = _matched_classes(groups, data.z.codes())
    stuck = sum(len(members) == 1 for members in classes)
    # If most groups can swap with no other, the test could find next to nothing.
    if 2 * stuck > sum(map(len, classes)) and data.z.width:
        raise UnsupportedError(
            f"A permutation test swaps groups with the same levels of z, and {stuck} groups have no match. Use auto."
        )
    kept = torch.cat([members.flatten() for members in classes])
    renumbered = torch.arange(len(kept), device=kept.device).split([members.numel() for members in classes])
    blocks = [rows.view_as(members) for rows, members in zip(renumbered, classes, strict=True)]

    def draw() -> Tensor:
        return torch.cat([block[random.permutation(len(block))].flatten() for block in blocks])

    return data.take(kept), draw


def _matched_classes(groups: Tensor, strata: Tensor) -> list[Tensor]:
    """Classes of groups that can swap, each as its rows (groups, rows of a group), which go by level of z.

    The groups of a class have the same levels of z, and keep in each level as many rows as the one with fewest.
    """
    cells = joint_codes(torch.stack([groups, strata], 1))
    cell_rows = cells.argsort(stable=True).split(cells.bincount().tolist())
    firsts = torch.stack([rows[0] for rows in cell_rows])
    by_group: dict[int, dict[int, Tensor]] = defaultdict(dict)
    for rows, group, level in zip(cell_rows, groups[firsts].tolist(), strata[firsts].tolist(), strict=True):
        by_group[group][level] = rows

    by_levels: dict[tuple[int, ...], list[list[Tensor]]] = defaultdict(list)
    for levels in by_group.values():
        by_levels[tuple(levels)].append(list(levels.values()))
    return [_trimmed(members) for alike in by_levels.values() for members in _by_size(alike)]


def _by_size(alike: list[list[Tensor]], min_groups: int = 6) -> list[list[list[Tensor]]]:
    """Groups in order of size, cut into classes. Groups of one size stay together.

    A class of ``min_groups`` has enough orders, and loses few rows to trimming.
    """
    ordered = sorted(alike, key=_size)
    classes = [[ordered[0]]]
    for index, group in enumerate(ordered[1:], 1):
        is_full = len(classes[-1]) >= min_groups and _size(group) > _size(classes[-1][-1])
        if is_full and len(ordered) - index >= min_groups:
            classes.append([])
        classes[-1].append(group)
    return classes


def _size(group: list[Tensor]) -> int:
    return sum(map(len, group))


def _trimmed(members: list[list[Tensor]]) -> Tensor:
    levels = []
    for level in zip(*members, strict=True):
        fewest = min(map(len, level))
        levels.append(torch.stack([rows[:fewest] for rows in level]))
    return torch.cat(levels, 1)
