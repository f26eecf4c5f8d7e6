"""Which rows of a table depend on each other."""

from dataclasses import dataclass

from torch import Tensor

from depbench.core.options import check_flag


@dataclass(frozen=True)
class Layout:
    """By default the rows are independent.

    Attributes:
        groups: (rows,), each row's group, numbered from 0. Groups are independent, and rows within one need not be.
        serial: Whether the rows are in time order; with ``groups``, within each group.
    """

    groups: Tensor | None = None
    serial: bool = False

    def __post_init__(self) -> None:
        check_flag("serial", self.serial)

    @property
    def is_independent(self) -> bool:
        return self.groups is None and not self.serial


INDEPENDENT_ROWS = Layout()
