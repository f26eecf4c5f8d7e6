"""``auto`` as a number: the one that the ``hard`` suite justifies."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from depbench.core.doubts import Doubt
from depbench.core.options import check_choice
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, level_count
from depbench.estimators.auto.number.networks import kernel_networks, networks
from depbench.estimators.auto.number.residuals import without_z
from depbench.estimators.base import Estimator
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.diagnostics.tails import shared_heavy_tails
from depbench.estimators.models.ratios import lineup
from depbench.estimators.models.ratios.chi_square import chi_square
from depbench.estimators.models.ratios.fitting import LEAST_ROWS, RatioFit, fit_ratio
from depbench.estimators.models.ratios.information import Information, mutual_information
from depbench.estimators.models.validation import too_few_rows
from depbench.estimators.strata import by_strata
from depbench.estimators.traits import Cost, Traits

# Of the models' optimism over the value, where the former is more than negligible.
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
# Of the width of the interval of chi2, over the value.
IMPRECISE = Doubt(
    "imprecise",
    "Chi-square grows exponentially with the information, so a small error in the model is a large one here.",
    threshold=1.0,
)
_NEGLIGIBLE = 0.05

_KINDS = (lineup.gaussians, lineup.grids, lineup.mixtures, lineup.label_trees, networks, kernel_networks)
_INDEPENDENCE = "independence"
_MEASURES = ("mi", "chi2")
# A discrete z is split into its levels if they are this few, and all this large. Otherwise the models read it.
_MOST_STRATA = 6
_LEAST_STRATUM_ROWS = 400
# Rows × columns that take seconds, but at least and at most so many rows.
_WORK = 400_000
_ROWS = (5000, 20_000)


def _estimate_rows(data: Samples) -> int:
    least, most = _ROWS
    return min(most, max(least, _WORK // data.width))


@dataclass(frozen=True)
class Auto(Estimator):
    """Many models of p(x, y) / (p(x) p(y)), pooled by the lower bound that they reach on held-out rows.

    ``details`` has ``model``, the one that scored best; ``weights``, of all that the pool kept; ``bounds``, what each
    reached alone; and ``confirmed``, the pool's own bound. It runs on the CPU. docs/auto.md has the method.

    Attributes:
        measure: ``"mi"`` or ``"chi2"``.
    """

    name: ClassVar[str] = "auto"
    min_rows: ClassVar[int] = LEAST_ROWS
    traits: ClassVar[Traits] = Traits("mi", "Auto", cost=Cost(_estimate_rows, permutation="slow-refit"))

    measure: str = "mi"  # type: ignore[misc]  # An option here, and a constant of most estimators.

    def __post_init__(self) -> None:
        check_choice("measure", self.measure, _MEASURES)

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        if not _has_large_strata(data):
            return self._within(data, random)
        result = by_strata(self, data, "frequency", lambda level: self._within(level, random))
        models = [part.details.get("model", _INDEPENDENCE) for part in result.details["strata"]]
        return replace(result, details={**result.details, "model": "; ".join(dict.fromkeys(models))})

    def _within(self, data: Samples, random: Random) -> Estimate:
        fit = fit_ratio(without_z(data, random), _KINDS, random)
        mi = mutual_information(fit)
        result = Estimate(mi.value, "mi", mi.interval, details=_details(fit, mi) | {"confirmed": mi.bound})
        if self.measure == "chi2":
            result = _as_chi_square(fit, mi, random).doubted(shared_heavy_tails(data, random))
        is_learning = mi.optimism > max(_NEGLIGIBLE, STILL_LEARNING.limit * mi.value)
        return result.doubted(
            too_few_rows(data, rank=1),
            saturation(data, random),
            NO_HEADROOM.if_below(mi.headroom) if fit.whole.members else None,
            STILL_LEARNING.when(is_learning, optimism=mi.optimism),
        )


def _has_large_strata(data: Samples) -> bool:
    if data.z.width == 0 or not data.z.is_discrete:
        return False
    codes = data.z.codes()
    return level_count(codes) <= _MOST_STRATA and int(codes.bincount().min()) >= _LEAST_STRATUM_ROWS


def _details(fit: RatioFit, mi: Information) -> dict[str, Any]:
    names = [member.name for member in fit.whole.members]
    return {
        "model": next(iter(names), _INDEPENDENCE),
        "weights": dict(zip(names, fit.whole.weights, strict=True)),
        "bounds": dict(fit.bounds),
        "optimism": mi.optimism,
    }


def _as_chi_square(fit: RatioFit, mi: Information, random: Random) -> Estimate:
    found = chi_square(fit, mi, random)
    details = _details(fit, mi) | {"confirmed": found.confirmed, "mi": mi.value, "is_gaussian": found.is_gaussian}
    result = Estimate(found.value, "chi2", found.interval, details=details)
    if not found.is_gaussian:
        result = result.doubted(RARE_PAIRS.if_above(found.capped_share, share=found.capped_share))
    is_imprecise = found.interval[1] - found.value > max(_NEGLIGIBLE, IMPRECISE.limit * found.value)
    return result.doubted(IMPRECISE.when(is_imprecise))
