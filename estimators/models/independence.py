"""Independence as a rival that every learned model has to beat. Its held-out score is exactly 0."""

from dataclasses import replace

from depbench.core.doubts import Doubt
from depbench.core.results import Estimate

# Of what the model lost. A smaller loss is the price of fitting nothing, and only draws a note.
FAILED_MODEL = Doubt(
    "failed-model",
    "The learned model scores {score:.3g} on held-out rows, worse than assuming independence, so the value is 0.",
    threshold=0.05,
)
# A few wild rows widen the interval as much as they lower the value. So noise excuses no larger loss than this.
_MOST_NOISE = 0.1


def or_independence(result: Estimate) -> Estimate:
    """``result``, or 0 if it is negative by more than its sampling noise, which is its interval's lower half."""
    assert result.interval is not None
    low, high = result.interval
    noise = result.value - low
    if not -result.value > min(noise, _MOST_NOISE):
        return result
    details = {**result.details, "held_out_score": result.value}
    zero = replace(result, value=0.0, interval=(0.0, high - result.value), details=details)
    failure = FAILED_MODEL.about(score=result.value)
    if -result.value > FAILED_MODEL.limit:
        return zero.doubted(failure)
    return zero.noted(failure.message)
