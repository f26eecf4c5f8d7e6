"""Cells that cost less when they run together. Each still has its own key and its own record."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from depbench.harness.cells import Cell


@dataclass(frozen=True)
class Stackable(Cell):
    """A cell that can run with others. Its result must not depend on which they are, beyond rounding.

    Attributes:
        stack: Waiting cells with the same name here run together. They must share their code and device.
        stack_runner: ``"module:function"``, in the module of ``runner``, that turns a ``Stack`` into a list of
            ``Outcome``, one for each member. An exception in the place of one fails that member alone.
    """

    stack: str = ""
    stack_runner: str = ""


@dataclass(frozen=True)
class Stack(Cell):
    """To a worker it is one cell, with one timeout and one checkpoint. If its runner raises, every member fails."""

    members: tuple[Cell, ...] = ()

    @property
    def key(self) -> str:
        return hashlib.sha256(" ".join(member.key for member in self.members).encode()).hexdigest()[:16]


def stacked(cells: Sequence[Cell]) -> list[Cell]:
    """The cells, with those that can run together replaced by a ``Stack`` in the place of the first."""
    groups: dict[tuple[str, str], list[Cell]] = {}
    for cell in cells:
        name = cell.stack if isinstance(cell, Stackable) else cell.key
        groups.setdefault((cell.runner, name), []).append(cell)
    return [_as_one(members) for members in groups.values()]


def _as_one(members: Sequence[Cell]) -> Cell:
    first = members[0]
    if len(members) == 1 or not isinstance(first, Stackable):
        return first
    identity = (first.suite, first.task, first.method, first.params, first.seed)
    how = (first.stack_runner, first.device, first.code)
    return Stack(*identity, *how, kind=first.kind, files=first.files, members=tuple(members))


def unstacked(cell: Cell, result: dict[str, Any]) -> Iterator[tuple[Cell, dict[str, Any]]]:
    """Each cell that ran, with its result. A member gets its own over what the stack's says of all."""
    if not isinstance(cell, Stack):
        yield cell, result
        return
    shared = dict(result)
    own_results = shared.pop("members", [{}] * len(cell.members))
    for member, own in zip(cell.members, own_results, strict=True):
        yield member, shared | own
