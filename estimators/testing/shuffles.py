"""Reorderings of y that independence makes as likely as the order seen: of rows, of whole groups, or shifts in time."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.randomness import Random
from depbench.core.samples import Samples, joint_codes
from depbench.estimators.testing.layout import Layout

# Draws an order of the rows, shape (n,), that keeps each within its level of z.
Shuffler = Callable[[], Tensor]

# Groups of unequal size swap within classes of at least this many: enough orders, and few rows lost to trimming.
_CLASS_GROUPS = 6
# If more of the groups than this can swap with no other, the test could find next to nothing.
_MOST_STUCK_SHARE = 0.5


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
    return data, row_shuffler(data, random)


def row_shuffler(data: Samples, random: Random) -> Shuffler:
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
    if stuck > _MOST_STUCK_SHARE * sum(map(len, classes)) and data.z.width:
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


def _by_size(alike: list[list[Tensor]]) -> list[list[list[Tensor]]]:
    """Groups in order of size, cut into classes. Groups of one size stay together."""
    ordered = sorted(alike, key=_size)
    classes = [[ordered[0]]]
    for index, group in enumerate(ordered[1:], 1):
        is_full = len(classes[-1]) >= _CLASS_GROUPS and _size(group) > _size(classes[-1][-1])
        if is_full and len(ordered) - index >= _CLASS_GROUPS:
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
