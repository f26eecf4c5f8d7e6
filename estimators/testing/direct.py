"""The base of a test that gives its own p-value, and what it is told about the rows."""

from dataclasses import dataclass

from torch import Tensor

from depbench.core.options import check_flag
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator


@dataclass(frozen=True)
class Layout:
    """Which rows depend on each other. By default the rows are independent.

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


@dataclass(frozen=True)
class DirectTest(Estimator):
    """The base of a test that needs no permutations. Subclass it as a frozen dataclass, and write ``test``."""

    def test(self, data: Samples, layout: Layout, random: Random) -> TestResult:
        """Test rows that ``traits`` allow, in which neither variable is constant. It runs with gradients off.

        Raise ``UnsupportedError`` for a layout that the test does not cover.
        """
        raise NotImplementedError
