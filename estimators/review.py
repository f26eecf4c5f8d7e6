"""Whether an estimate that rests on a model may call itself reliable.

A method's own diagnostics see little of what its model cannot express: a Gaussian fit finds no fault with a parity. And
where they do see a misfit, they cannot say whether it costs 2% of the value or 80%. So the estimate is set against a
second opinion, which other kinds of model reach on held-out rows:

=============================================  ====================================================================
The second opinion                             The estimate
=============================================  ====================================================================
shows clearly more                             is unreliable: ``missed-dependence``, or ``smoothed-away``
differs less clearly, or is in doubt itself    is unreliable: ``unconfirmed``
agrees                                         is reliable, even if the method's own checks found a ``misfit``
=============================================  ====================================================================

The value never changes, and the interval takes no number from other models. But it widens after a misfit, and an
end that nothing supports goes to the least or the most that the measure can be.

The cheapest evidence comes first: a histogram of two single columns, then the method's own doubts, and only then the
models, which take about a second.

Example:
    >>> import numpy as np, depbench
    >>> x = np.random.default_rng(0).normal(size=(500, 12))
    >>> result = depbench.estimate("cca", x, x[:, 2] * x[:, 7] > 0)
    >>> round(abs(result.value), 1), result.doubts[0].code, round(result.interval[1], 1)
    (0.0, 'missed-dependence', 0.7)
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.options import check_flag
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator
from depbench.estimators.calls import computing
from depbench.estimators.models.classifier import RARE_CLASSES
from depbench.estimators.models.tables import histogram_bound, upper_limit
from depbench.estimators.models.validation import FAILED_MODEL, FEW_ROWS
from depbench.estimators.strata import SMALL_STRATA

# The threshold is the lower end of the second opinion's interval, over the value. Those models miss some too, so it is
# below the 4/3 at which the value would be a quarter off.
MISSED_DEPENDENCE = Doubt(
    "missed-dependence",
    "Another kind of model ({model}) shows at least {least:.3g} on held-out rows, so this estimate is too low. "
    "Use auto.",
    threshold=1.15,
)
# The same threshold, for a histogram.
SMOOTHED_AWAY = Doubt(
    "smoothed-away",
    "Smoothing hides fine structure, or dependence in tails or at edges: bins show at least {least:.3g}. Use auto.",
    threshold=MISSED_DEPENDENCE.threshold,
)
# The threshold is the gap between the two estimates, as a share of the smaller.
UNCONFIRMED = Doubt("unconfirmed", "Nothing confirms that this method suits the data: {reason}", threshold=0.25)
# A gap of less than this, in either measure, raises no doubt.
_NEGLIGIBLE = 0.03
# Sorting more rows for the histogram would take longer than a fast estimate does.
_BINNED_ROWS = 50_000


@dataclass(frozen=True)
class Reviewed(Estimator):
    """An estimator of mi or chi2 whose estimates get a second opinion.

    Attributes:
        second_opinion: False saves the time. A result without doubts then makes no claim: ``diagnosed`` is False.
        misfit: Its own doubts that only question its model. A second opinion that agrees settles them.
    """

    misfit: ClassVar[tuple[Doubt, ...]] = (FEW_ROWS, RARE_CLASSES, SMALL_STRATA, FAILED_MODEL)

    second_opinion: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        check_flag("second_opinion", self.second_opinion)

    def checks_itself(self, data: Samples) -> bool:
        """Whether its own diagnostics would show a bias on such data, so that no doubt is enough."""
        return False

    def review(self, result: Estimate, data: Samples, random: Random) -> Estimate:
        if data.has_constant_side or result.details.get("model") == "table":
            return result
        if not self.second_opinion:
            return replace(result, diagnosed=not result.reliable)
        # A caller may know that a doubt about the data does not apply, and the rest must hold then too.
        own = result.without(*(doubt.code for doubt in data.doubts))
        with computing(random):
            return self._reviewed(own, replace(data, doubts=(), notes=()), random).doubted(*data.doubts)

    def _reviewed(self, result: Estimate, data: Samples, random: Random) -> Estimate:
        seed = random.seed()
        binned = data.take(random.permutation(len(data))[:_BINNED_ROWS]) if len(data) > _BINNED_ROWS else data
        least = histogram_bound(binned, result.measure, random)
        result = result.doubted(SMOOTHED_AWAY.when(_is_clearly_more(least, result), least=least))
        settled = result.without(*(doubt.code for doubt in self.misfit))
        if not settled.reliable:
            return _unbounded(result, data)
        if result.reliable and self.checks_itself(data):
            return result

        from depbench.estimators.auto.estimate.second_opinion import second_opinion  # scikit-learn takes a second.

        try:
            other = second_opinion(data, result.measure, getattr(self, "strata", "frequency"), seed)
        except InputError as error:
            return _unbounded(result.doubted(UNCONFIRMED.about(reason=error)), data)
        objection = _objection(result, other)
        if objection is None:
            result = _despite_misfit(settled, result.doubts)
        elif not other.reliable or other.value > result.value:
            result = _unbounded(result, data)
        else:
            result = _widened(result, low=0.0)
        return replace(result, details={**result.details, "second_opinion": other.value}).doubted(objection)


def _objection(result: Estimate, other: Estimate) -> Doubt | None:
    assert other.interval is not None
    least, _ = other.interval
    if _is_clearly_more(least, result):
        return MISSED_DEPENDENCE.about(model=other.details.get("model", "a mix"), least=least)
    if not other.reliable:
        return UNCONFIRMED.about(reason=f"other models are in doubt here too. {other.doubts[0]}")
    smaller, larger = sorted([max(0.0, result.value), max(0.0, other.value)])
    differs = larger - smaller > _tolerance(smaller)
    return UNCONFIRMED.when(differs, reason=f"other kinds of model estimate {other.value:.3g}. Use auto.")


def _tolerance(value: float) -> float:
    return max(_NEGLIGIBLE, UNCONFIRMED.limit * value)


def _is_clearly_more(least: float, result: Estimate) -> bool:
    return least > MISSED_DEPENDENCE.limit * max(0.0, result.value) + _NEGLIGIBLE


def _despite_misfit(settled: Estimate, misfit: Sequence[Doubt]) -> Estimate:
    """Its interval rested on the model, so it widens by the bias that the second opinion has not ruled out."""
    if not misfit:
        return settled
    if settled.interval is not None:
        low, high = settled.interval
        bias = _tolerance(settled.value)
        settled = _widened(settled, low - bias, high + bias)
    codes = ", ".join(dict.fromkeys(doubt.code for doubt in misfit))
    return settled.noted(f"Its own checks question its model ({codes}), but other kinds of model agree with the value.")


def _unbounded(result: Estimate, data: Samples) -> Estimate:
    return _widened(result, high=upper_limit(data, result.measure))


def _widened(result: Estimate, low: float = math.inf, high: float = -math.inf) -> Estimate:
    """With an interval that reaches at least so far, if it has one."""
    if result.interval is None:
        return result
    return replace(result, interval=(min(low, result.interval[0]), max(high, result.interval[1])))
