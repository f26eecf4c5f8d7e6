"""Pooled models as an ``Estimate``, with the doubts that their scores raise."""

from typing import Any

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.models.ratios.chi_square import chi_square
from depbench.estimators.models.ratios.fitting import RatioFit
from depbench.estimators.models.ratios.information import Information, mutual_information
from depbench.estimators.models.ratios.views import MOST_LABELS

# The name of the model when the pool kept none.
INDEPENDENCE = "independence"

# Of the models' optimism over the mi.
STILL_LEARNING = Doubt(
    "still-learning",
    "The models score their own rows {optimism:.2g} nats better than new ones, so more rows would show more: "
    "the estimate may be well below the truth.",
    threshold=0.4,
)
# Of the nats between the bound and the most that these rows could show.
NO_HEADROOM = Doubt(
    "no-headroom",
    "The estimate is saturated: it nears the most that so many rows can show, and the truth may be larger.",
    threshold=1.5,
)
# Of the share of the bound on chi2 that rests on rows whose ratio was capped.
RARE_PAIRS = Doubt(
    "rare-pairs",
    "{share:.0%} of the chi-square that was seen rests on a few rows, so the truth may be far larger, or infinite.",
    threshold=0.1,
)
# Of the interval's upper half, over the value of chi2.
IMPRECISE = Doubt(
    "imprecise",
    "The interval reaches far above the value: chi-square takes many more rows to pin down than mi does.",
    threshold=0.75,
)
# Of the share of the rows.
MERGED_LABELS = Doubt(
    "merged-labels",
    "{share:.0%} of the rows have labels beyond the {most} commonest. Those were merged, and what they tell is lost.",
    threshold=0.05,
)
# An error of less than this, in either measure, raises no doubt.
_NEGLIGIBLE = 0.05


def mi_estimate(fit: RatioFit) -> Estimate:
    mi = mutual_information(fit)
    details = _details(fit, mi) | {"confirmed": mi.bound}
    return Estimate(mi.value, "mi", mi.interval, details=details).doubted(*_doubts(fit, mi))


def chi2_estimate(fit: RatioFit, random: Random) -> Estimate:
    mi = mutual_information(fit)
    found = chi_square(fit, mi, random)
    details = _details(fit, mi) | {"confirmed": found.confirmed, "mi": mi.value, "is_gaussian": found.is_gaussian}
    result = Estimate(found.value, "chi2", found.interval, details=details)
    if not found.is_gaussian:
        result = result.doubted(RARE_PAIRS.if_above(found.capped_share, share=found.capped_share))
    is_imprecise = found.interval[1] - found.value > max(_NEGLIGIBLE, IMPRECISE.limit * found.value)
    return result.doubted(IMPRECISE.when(is_imprecise), *_doubts(fit, mi))


def merged_labels(data: Samples) -> Doubt | None:
    columns = [column for side in (data.x, data.y, data.z) for column in side.discrete.T]
    merged = [int(column.bincount().sort(descending=True).values[MOST_LABELS:].sum()) for column in columns]
    share = max(merged, default=0) / len(data)
    return MERGED_LABELS.if_above(share, share=share, most=MOST_LABELS)


def _details(fit: RatioFit, mi: Information) -> dict[str, Any]:
    names = [member.name for member in fit.whole.members]
    return {
        "model": next(iter(names), INDEPENDENCE),
        "weights": dict(zip(names, fit.whole.weights, strict=True)),
        "bounds": dict(fit.bounds),
        "optimism": mi.optimism,
    }


def _doubts(fit: RatioFit, mi: Information) -> list[Doubt | None]:
    if not fit.whole.members:
        return []
    is_learning = mi.optimism > max(_NEGLIGIBLE, STILL_LEARNING.limit * mi.value)
    return [NO_HEADROOM.if_below(mi.headroom), STILL_LEARNING.when(is_learning, optimism=mi.optimism)]
