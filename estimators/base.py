"""What every estimator is: an immutable, picklable configuration with one of two ways to be asked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from depbench.core.conditionals import Conditionals
from depbench.core.doubts import as_doubt
from depbench.core.errors import InputError, UnsupportedError
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.traits import Traits

# A test statistic as a function of an order of y's rows, shape (n,). The identity gives the observed value.
Statistic = Callable[[Tensor], float]


@dataclass(frozen=True)
class Estimator:
    """The base of every estimator. Subclass it as a frozen dataclass whose fields are the options.

    Write ``from_samples``, and the class works in ``estimate``, ``independence_test``, ``check``, ``measure`` and the
    suites, as an object or by ``module:Class``. The rest is optional:

    - Declare ``traits``, and data that the method does not take is refused before it runs. For any other problem that
      it does not cover, raise ``UnsupportedError`` with the reason; a suite then records a skip.
    - Mark a value that should not be trusted with ``Estimate.doubted``.
    - Write ``test_statistic``, if a permutation can reuse work.
    - Write ``from_conditionals``, if it can use a task's known distributions.

    Attributes:
        name: What messages call it.
        measure: What its value is. Declare it here or within ``traits``.
        min_rows: Fewer rows are refused, and a level of z with fewer is left out.
        traits: What it measures, takes and costs.

    Example:
        >>> import dataclasses, torch, depbench
        >>> @dataclasses.dataclass(frozen=True)
        ... class Pearson(depbench.Estimator):
        ...     name = "pearson"
        ...     traits = depbench.Traits(measure="mi", sides="scalars", z="none")
        ...
        ...     def from_samples(self, data, random):
        ...         pair = torch.cat([data.x.columns(), data.y.columns()], 1)
        ...         rho = torch.corrcoef(pair.T)[0, 1]
        ...         return depbench.Estimate(float(-0.5 * torch.log1p(-(rho**2))), "mi")
        >>> x, y = depbench.task("gaussian", rho=0.8).sample(2000, seed=0)
        >>> round(depbench.estimate(Pearson(), x, y).value, 1)
        0.5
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
        """Estimate from rows. It runs with gradients off.

        Args:
            data: Checked rows that ``traits`` allow, in which neither x nor y is constant. Leave them unchanged.
            random: The source of every random choice, and the device and precision to work in.

        Returns:
            An ``Estimate`` of the declared measure.
        """
        raise UnsupportedError(f"{self.name} needs known conditionals: pass a task in place of x and y.")

    def from_conditionals(self, model: Conditionals, random: Random) -> Estimate:
        """Estimate from known distributions.

        Args:
            model: The conditionals and marginals of x and y, each with ``log_prob`` and ``sample``.
            random: As for ``from_samples``.

        Returns:
            An ``Estimate`` of the declared measure.
        """
        raise UnsupportedError(f"{self.name} works on samples: pass the x and y of task.sample(n).")

    def review(self, result: Estimate, data: Samples, random: Random) -> Estimate:
        """Check a finished estimate against something else. Permutation tests and the suites' timing leave it out.

        Args:
            result: What ``from_samples`` gave, over all levels of z and all groups.
            data: The rows.
            random: As for ``from_samples``.

        Returns:
            The same value, with its doubts brought up to date. By default, ``result`` itself.
        """
        return result

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Statistic]:
        """Prepare a permutation test. By default each permutation makes the estimate afresh.

        Args:
            data: As for ``from_samples``.
            random: As for ``from_samples``.

        Returns:
            The rows to shuffle, and the statistic as a function of an order of their y. The rows are ``data``, unless
            some went into training. An order keeps each row within its level of z.
        """
        seed = random.seed()  # One for all permutations, so that they differ by the order alone.

        def statistic(order: Tensor) -> float:
            shuffled = replace(data, y=data.y.take(order))
            result = self.from_samples(shuffled, Random(seed, random.device, random.dtype))
            return settled(self, result).value

        return data, statistic

    def truth_options(self) -> dict[str, Any]:
        """The options of ``task.truth`` that select the quantity this configuration estimates."""
        return {}


def settled(method: Estimator, result: object) -> Estimate:
    """What a method returned, with ``reliable``, ``warnings`` and ``doubts`` in agreement however it was built."""
    if not isinstance(result, Estimate):
        raise InputError(f"{method.name} must return a depbench.Estimate, not a {type(result).__name__}.")
    result = result.doubted(*(doubt for doubt in result.doubts if str(doubt) not in result.warnings))
    if not result.reliable and not result.doubts:
        result = replace(result, doubts=tuple(map(as_doubt, result.warnings[:1])))
    if result.measure != method.measure:
        result = result.noted(
            f"{method.name} returned {result.measure!r}, but its measure is {method.measure!r}. "
            f"Declare measure = {result.measure!r} on it."
        )
    return result


def rounding_margin(value: float, dtype: torch.dtype, roundings: int = 64) -> float:
    """The smallest half-width of an interval around this value, even where nothing was sampled.

    A sum of a few thousand terms is off by up to so many units of rounding.
    """
    return roundings * torch.finfo(dtype).eps * abs(value)
