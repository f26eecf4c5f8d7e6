"""The second opinion: a cross-check that other estimators ask for, unless ``second_opinion=False``.

A rank histogram and the quick base models of ``auto`` each give a lower bound on the dependence. If one shows clearly
more than an estimator does, that estimator has missed something, and its result is marked unreliable. Its value and
its interval are never changed: each estimator answers for itself.
"""

import copy
from dataclasses import replace

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.auto.estimate.base_models import additive, gaussians, grids, latent_classes
from depbench.estimators.auto.estimate.estimator import Auto
from depbench.estimators.groups import MIN_GROUPS, group_count
from depbench.estimators.models.tables import doubted_by_bins

# The threshold is the lower end of the other models' interval, over the value. They miss some too, so it is below the
# 4/3 at which the value would be a quarter off.
MISSED_DEPENDENCE = Doubt(
    "missed-dependence",
    "Another kind of model ({model}) shows at least {least:.3g} on held-out rows, so this estimate is too low. "
    "Use auto.",
    threshold=1.15,
)
# For values near 0.
_SLACK = 0.02

# On fewer rows flexible models show little. More rows, or more cells, would cost more than the estimate itself.
_MIN_ROWS = 500
_MAX_ROWS = 10_000
_MAX_CELLS = 2_000_000


class _QuickAuto(Auto):
    families = (gaussians, grids, additive, latent_classes)


def cross_checked(result: Estimate, data: Samples, random: Random) -> Estimate:
    """An estimate of mi or chi2, marked unreliable if other models show clearly more. ``random`` is left as it was.

    The base models are not fitted for a result that is in doubt already. If they are, and find any dependence,
    ``details["second_opinion"]`` has their estimate.
    """
    random = copy.deepcopy(random)
    result = doubted_by_bins(result, data, random)
    rows = min(len(data), _MAX_ROWS, _MAX_CELLS // data.width)
    if not result.reliable or rows < _MIN_ROWS:
        return result
    if rows < len(data):
        data = data.take(random.permutation(len(data))[:rows])
    if data.has_constant_side or group_count(data) < MIN_GROUPS:
        return result

    other = _QuickAuto(result.measure).from_samples(data, random)
    if other.value == 0 or other.interval is None:
        return result
    least, _ = other.interval
    is_missed = least > MISSED_DEPENDENCE.limit * max(0.0, result.value) + _SLACK
    result = replace(result, details={**result.details, "second_opinion": other.value})
    return result.doubted(MISSED_DEPENDENCE.when(is_missed, model=other.details["model"], least=least))
