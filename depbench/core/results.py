"""What an estimator or a test hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from depbench.core.doubts import Doubt, as_doubt

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    """One measured dependence.

    Attributes:
        value: The estimate. It is never clipped, so it can be negative near independence.
        measure: ``"chi2"``, ``"mi"`` (nats), ``"hsic"`` or ``"dcor"``.
        interval: A 95% interval ``(low, high)``, or None where the method has none.
        reliable: False when the method's own diagnostics distrust the value.
        warnings: Why it is unreliable, and anything else worth knowing.
        details: Diagnostics and by-products by name, such as ``hgr`` or ``effective_sample_size``.
        doubts: The reasons why it is unreliable, each with a ``code``. Their messages lead ``warnings``.
        diagnosed: False if the method gave a bare number. Then ``reliable=True`` is no claim of its own.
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

    def noted(self, *notes: str) -> "Estimate":
        """A copy with more warnings."""
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *notes))))

    def doubted(self, *reasons: Doubt | str | None) -> "Estimate":
        """A copy marked unreliable for each reason that is not None. Reasons come first among the warnings."""
        raised = [as_doubt(reason) for reason in reasons if reason]
        if not raised:
            return self
        messages = [doubt.message for doubt in raised]
        warnings = tuple(dict.fromkeys((*messages, *self.warnings)))
        doubts = tuple(dict.fromkeys((*raised, *self.doubts)))
        return replace(self, reliable=False, warnings=warnings, doubts=doubts)


@dataclass(frozen=True)
class TestResult:
    """A permutation test of independence. ``pvalue`` is never below ``1 / (permutations + 1)``."""

    __test__ = False  # Not a pytest class.

    statistic: float
    pvalue: float
    permutations: int
    warnings: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
