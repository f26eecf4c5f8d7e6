"""What an estimator or a test hands back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from depbench.core.doubts import Doubt, as_doubt

# The 97.5% quantile of the standard normal: a 95% interval reaches so many standard errors to either side.
Z_95 = 1.959963984540054

T = TypeVar("T")


class Remarked:
    """A frozen dataclass with the fields ``warnings`` and ``doubts``."""

    warnings: tuple[str, ...]
    doubts: tuple[Doubt, ...]

    def noted(self, *notes: str) -> Self:
        """A copy with more warnings, which leave it as reliable as it was."""
        return self._with(warnings=_distinct(self.warnings, notes))

    def doubted(self, *reasons: Doubt | str | None) -> Self:
        """A copy marked unreliable for each reason that is not None. Reasons come first among the warnings."""
        raised = [as_doubt(reason) for reason in reasons if reason]
        return self._with(warnings=_distinct(map(str, raised), self.warnings), doubts=_distinct(raised, self.doubts))

    def _with(self: Any, **changes: object) -> Any:
        return replace(self, **changes)


@dataclass(frozen=True)
class Estimate(Remarked):
    """One measured dependence.

    Attributes:
        value: The estimate. It is never clipped, so it can be negative near independence.
        measure: What the value is: ``"chi2"``, ``"mi"`` (nats), ``"hsic"``, ``"dcor"``, ``"cka"``, or a method's own.
        interval: A 95% interval ``(low, high)``, or None where the method has none. A built-in estimator's allows
            for sampling noise and for bias, and its upper end may be infinite.
        reliable: False when the method's own diagnostics, or a second opinion, distrust the value.
        warnings: The messages of ``doubts``, then anything else worth knowing.
        details: Diagnostics and by-products by name, such as ``hgr`` or ``effective_sample_size``.
        doubts: The reasons why it is unreliable, each with a ``code`` for programs to test.
        diagnosed: False if the method gave a bare number. Then ``reliable=True`` is no claim of its own.

    Example:
        >>> import depbench
        >>> few_rows = depbench.Doubt("few-rows", "There are only {rows} rows.", threshold=50)
        >>> result = depbench.Estimate(0.3, "mi", (0.1, 0.5)).doubted(few_rows.if_below(20, rows=20))
        >>> result.reliable, result.warnings, [doubt.code for doubt in result.doubts]
        (False, ('There are only 20 rows.',), ['few-rows'])
    """

    value: float
    measure: str
    interval: tuple[float, float] | None = None
    reliable: bool = True
    warnings: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    doubts: tuple[Doubt, ...] = ()
    diagnosed: bool = True

    def __float__(self) -> float:
        return self.value

    def doubted(self, *reasons: Doubt | str | None) -> Self:
        """A copy marked unreliable for each reason that is not None. Reasons come first among the warnings."""
        if not any(reasons):
            return self
        return replace(super().doubted(*reasons), reliable=False)

    def without(self, *codes: str) -> "Estimate":
        """A copy without the doubts that have these codes, for a caller who knows that they do not apply."""
        dropped = [doubt.message for doubt in self.doubts if doubt.code in codes]
        if not dropped:
            return self
        doubts = tuple(doubt for doubt in self.doubts if doubt.code not in codes)
        warnings = tuple(warning for warning in self.warnings if warning not in dropped)
        return replace(self, reliable=not doubts, warnings=warnings, doubts=doubts)


@dataclass(frozen=True)
class TestResult(Remarked):
    """A test of independence.

    Attributes:
        statistic: How dependent the data look, in the method's own units.
        pvalue: The chance of so large a statistic under independence. From a permutation test it is never below
            ``1 / (permutations + 1)``.
        permutations: How many were drawn; 0 if the test needs none.
        warnings: The messages of ``doubts``, and anything else worth knowing.
        doubts: The reasons to distrust the p-value, each with a ``code``.
        details: By-products by name.

    Example:
        >>> import depbench
        >>> x = [0.1 * row for row in range(60)]
        >>> depbench.independence_test("hsic", x, x, permutations=199).pvalue
        0.005
    """

    __test__ = False  # Not a pytest class.

    statistic: float
    pvalue: float
    permutations: int
    warnings: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def reliable(self) -> bool:
        """Whether nothing speaks against the p-value."""
        return not self.doubts


def _distinct(first: Iterable[T], second: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys([*first, *second]))
