"""What every estimator is: an immutable, picklable configuration with one of two ways to be asked."""

from dataclasses import dataclass
from typing import Any, ClassVar

from depbench.core.errors import UnsupportedError
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples


@dataclass(frozen=True)
class Estimator:
    """Subclass as a frozen dataclass whose fields are the options.

    Raise ``UnsupportedError`` with the reason for a problem that the method does not cover.
    """

    name: ClassVar[str] = "estimator"
    measure: ClassVar[str] = "mi"
    min_rows: ClassVar[int] = 4

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        """Estimate from checked rows, in which neither side is constant."""
        raise UnsupportedError(f"{self.name} needs known conditionals: pass a task in place of x and y.")

    def from_conditionals(self, model: Conditionals, random: Random) -> Estimate:
        """Estimate from known distributions."""
        raise UnsupportedError(f"{self.name} works on samples: pass the x and y of task.sample(n).")

    def truth_options(self) -> dict[str, Any]:
        """The options of ``task.truth`` that select the quantity this configuration estimates."""
        return {}
