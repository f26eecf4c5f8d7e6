"""What every estimator is: an immutable, picklable configuration with one of two ways to be asked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.traits import Traits


@dataclass(frozen=True)
class Estimator:
    """Subclass as a frozen dataclass whose fields are the options.

    Raise ``UnsupportedError`` with the reason for a problem that the method does not cover.
    """

    name: ClassVar[str] = "estimator"
    measure: ClassVar[str] = "mi"
    min_rows: ClassVar[int] = 4
    traits: ClassVar[Traits] = Traits()

    def __init_subclass__(cls, **keywords: Any) -> None:
        """The measure may be declared as ``measure`` or within ``traits``. Either way, both then hold it."""
        super().__init_subclass__(**keywords)
        declared = vars(cls)
        if isinstance(declared.get("measure"), str):
            cls.traits = replace(cls.traits, measure=cls.measure)
        elif "traits" in declared and "measure" not in declared:
            cls.measure = cls.traits.measure

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        """Estimate from checked rows, in which neither side is constant."""
        raise UnsupportedError(f"{self.name} needs known conditionals: pass a task in place of x and y.")

    def from_conditionals(self, model: Conditionals, random: Random) -> Estimate:
        """Estimate from known distributions."""
        raise UnsupportedError(f"{self.name} works on samples: pass the x and y of task.sample(n).")

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Callable[[Tensor], float]]:
        """The rows that a permutation test shuffles, and the statistic as a function of an order of their y.

        By default that is the estimate, made afresh each time. Override it to reuse what a shuffle does not change.
        """
        if hasattr(self, "permuted_statistic"):
            return data, self.permuted_statistic(data)
        seed = random.seed()

        def statistic(order: Tensor) -> float:
            shuffled = replace(data, y=data.y.take(order))
            return self.from_samples(shuffled, Random(seed, random.device, random.dtype)).value

        return data, statistic

    def truth_options(self) -> dict[str, Any]:
        """The options of ``task.truth`` that select the quantity this configuration estimates."""
        return {}
