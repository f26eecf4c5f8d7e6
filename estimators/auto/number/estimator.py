"""``auto`` as a number: the one that the ``hard`` suite justifies."""

from dataclasses import dataclass, replace
from typing import ClassVar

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
from depbench.estimators.models.ratios.estimates import INDEPENDENCE, chi2_estimate, merged_labels, mi_estimate
from depbench.estimators.models.ratios.fitting import LEAST_ROWS, fit_ratio
from depbench.estimators.models.validation import too_few_rows
from depbench.estimators.strata import by_strata
from depbench.estimators.traits import Cost, Traits

_KINDS = (lineup.gaussians, lineup.grids, lineup.mixtures, lineup.label_trees, networks, kernel_networks)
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
        models = [part.details.get("model", INDEPENDENCE) for part in result.details["strata"]]
        return replace(result, details={**result.details, "model": "; ".join(dict.fromkeys(models))})

    def _within(self, data: Samples, random: Random) -> Estimate:
        fit = fit_ratio(without_z(data, random), _KINDS, random)
        if self.measure == "chi2":
            result = chi2_estimate(fit, random).doubted(shared_heavy_tails(data, random))
        else:
            result = mi_estimate(fit)
        return result.doubted(too_few_rows(data, rank=1), merged_labels(data), saturation(data, random))


def _has_large_strata(data: Samples) -> bool:
    if data.z.width == 0 or not data.z.is_discrete:
        return False
    codes = data.z.codes()
    return level_count(codes) <= _MOST_STRATA and int(codes.bincount().min()) >= _LEAST_STRATUM_ROWS
