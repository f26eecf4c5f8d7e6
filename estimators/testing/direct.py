"""A test that gives its own p-value."""

from dataclasses import dataclass

from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator
from depbench.estimators.testing.layout import Layout


@dataclass(frozen=True)
class DirectTest(Estimator):
    """The base of a test that needs no permutations. Subclass it as a frozen dataclass, and write ``test``."""

    def test(self, data: Samples, layout: Layout, random: Random) -> TestResult:
        """Test rows that ``traits`` allow, in which neither side is constant. It runs with gradients off.

        Raise ``UnsupportedError`` for a layout that the test does not cover.
        """
        raise NotImplementedError
