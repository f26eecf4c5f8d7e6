"""What an audit hands back."""

from dataclasses import asdict, dataclass
from typing import Any

from depbench.core.doubts import Doubt
from depbench.core.results import Remarked

LEVEL = 0.05
LEAST_SHOWN_PVALUE = 1e-6  # The normal approximation says little about the digits below this.


@dataclass(frozen=True)
class Audit(Remarked):
    """How much of s the strongest probe read from a code, on rows that it was neither fitted nor chosen on.

    ``str(audit)`` says it in words.

    Attributes:
        leak: The probe's gain in log-likelihood over a prediction without the code, in nats a row. It estimates a
            lower bound on the mutual information, and can be slightly negative.
        interval: 95% bounds on ``leak``, for sampling noise alone. A better probe may read more than the upper one.
        share: ``leak`` over the entropy of s that z leaves.
        accuracy: How often the probe's likeliest class is right.
        chance: The same without the code: the commonest class, or the best guess from z.
        pvalue: For the hypothesis that the code and s are independent, given z.
        probe: The probe that read the most, and the columns that it saw.
        rows: How many rows were scored.
        classes: How many labels s has, or bands if it is a quantity.
        warnings: The messages of the doubts, then anything else worth knowing.
        doubts: Reasons to distrust the result.

    Example:
        >>> import numpy as np, depbench
        >>> s = np.arange(200) % 2
        >>> found = depbench.audit(s + np.linspace(0, 0.5, 200), s)
        >>> found.accuracy, found.chance, found.reliable
        (1.0, 0.5, True)
    """

    leak: float
    interval: tuple[float, float]
    share: float
    accuracy: float
    chance: float
    pvalue: float
    probe: str
    rows: int
    classes: int
    warnings: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()

    @property
    def reliable(self) -> bool:
        """Whether there is no doubt."""
        return not self.doubts

    @property
    def summary(self) -> str:
        """The finding in two or three sentences."""
        low, high = self.interval
        accuracy = f"{self.accuracy:.1%} of {self.rows:,} held-out rows, against {self.chance:.1%} without the code"
        if self.pvalue > LEVEL:
            return (
                f"No probe read more than {max(0.0, high):.2g} nats of s from the code ({self._shown_pvalue}). "
                f"The strongest was right on {accuracy}. Another probe, or more rows, may still read more."
            )
        return (
            f"A probe reads s from the code ({self._shown_pvalue}): {self.leak:.3g} nats ({low:.3g} to {high:.3g}), "
            f"or {self.share:.1%} of its entropy. The strongest, {self.probe}, was right on {accuracy}."
        )

    @property
    def _shown_pvalue(self) -> str:
        if self.pvalue < LEAST_SHOWN_PVALUE:
            return f"p < {LEAST_SHOWN_PVALUE:g}"
        return f"p = {self.pvalue:.2g}"

    def to_dict(self) -> dict[str, Any]:
        """Everything, as values that ``json.dumps`` takes."""
        return {"summary": self.summary, "reliable": self.reliable, **asdict(self)}

    def __str__(self) -> str:
        return "\n".join([self.summary, *(f"Note: {warning}" for warning in self.warnings)])
