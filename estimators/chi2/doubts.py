"""Reasons to distrust chi-square information from learned conditionals."""

from depbench.core.doubts import Doubt
from depbench.core.results import Estimate

# Both thresholds are shares of the value. Neither doubt fires on an amount that is negligible in itself.
EXTRAPOLATED = Doubt(
    "extrapolated",
    "The estimate is saturated: held-out rows confirm {confirmed:.3g}, and the other {extrapolated:.3g} "
    "is extrapolated from the model's tails.",
    threshold=0.5,
)
UNSTEADY_MODEL = Doubt(
    "unsteady-model",
    "The learned model is unsteady: its interval reaches over half of the value to either side.",
    threshold=0.5,
)
_NEGLIGIBLE = 0.05


def unsteady(result: Estimate) -> Doubt | None:
    assert result.interval is not None
    low, high = result.interval
    return UNSTEADY_MODEL.when((high - low) / 2 > max(_NEGLIGIBLE, UNSTEADY_MODEL.limit * abs(result.value)))


def mostly_extrapolated(result: Estimate, confirmed: float, extrapolated: float) -> Doubt | None:
    is_most = extrapolated > max(_NEGLIGIBLE, EXTRAPOLATED.limit * result.value)
    return EXTRAPOLATED.when(is_most, confirmed=confirmed, extrapolated=extrapolated)
