"""Chi-square information and HGR by kernel density estimation."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice, check_flag
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable, level_count
from depbench.estimators.base import Estimator
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.diagnostics.tails import shared_heavy_tails
from depbench.estimators.kde import tables
from depbench.estimators.kde.tuned import tuned_chi2
from depbench.estimators.models.classifier import rare_classes, with_discrete_y
from depbench.estimators.models.features import check_levels
from depbench.estimators.models.location_scale import scores_given
from depbench.estimators.models.tables import table_estimate
from depbench.estimators.models.validation import too_few_rows
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.traits import Cost, Traits
from depbench.estimators.transforms import ranks

# Of the gap to the cross-validated estimate, as a share of it, after a slack for values near 0.
FIXED_BANDWIDTH = Doubt(
    "fixed-bandwidth",
    "A fixed bandwidth and grid bias this value: the cross-validated estimate is {tuned:.3g}.",
    threshold=0.1,
)
_SLACK = 0.01

# A level of z with less of the mass has too few rows for its HGR to count.
_LEAST_HGR_MASS = 0.05
# A continuous z is cut into bins. Continuous sides have lost most of z already, and need rows for a density. Discrete
# sides have only the bins to rely on, so they get n^0.4 of them.
_MAX_DENSITY_BINS = 8
_DENSITY_ROWS_PER_BIN = 500
_TABLE_BIN_POWER = 0.4
_TABLE_ROWS_PER_BIN = 40


@dataclass(frozen=True)
class Chi2Kde(Estimator):
    """Chi-square information of scalar or discrete sides from a density table; HGR is in ``details["hgr"]``.

    Attributes:
        variant: ``"repaired"`` covers all the data and keeps discrete variables discrete. ``"mary"`` is the
            recipe of Mary et al. (2019), to the digit.
        tuned: The repaired form works on normal scores, picks its bandwidth by cross-validation and is
            scored on held-out rows. With False it is the plain table that the penalty differentiates.
        strata: How the repaired form weighs the levels of a discrete z: ``"frequency"`` or ``"uniform"``.
    """

    name: ClassVar[str] = "chi2-kde"
    traits: ClassVar[Traits] = Traits(
        "chi2", "Chi-square by kernel density", sides="scalars", z="scalar", cost=Cost(linear_on_scalars=True)
    )
    min_rows: ClassVar[int] = 10

    variant: str = "repaired"
    tuned: bool = True
    strata: str = "frequency"

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, ("repaired", "mary"))
        check_flag("tuned", self.tuned)
        check_choice("strata", self.strata, WEIGHTINGS)

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        if self.variant == "mary":
            return _checked_against_tuned(_mary(data), data, random)
        if not self.tuned:
            return _checked_against_tuned(by_strata(self, data, self.strata, _plain), data, random)
        result = by_strata(self, _binned_z(data, random), self.strata, lambda part: _tuned(part, random))
        return result.doubted(too_few_rows(data))


def _tuned(data: Samples, random: Random) -> Estimate:
    if data.x.is_discrete and data.y.is_discrete:
        table = table_estimate(data.x.codes(), data.y.codes(), "chi2", debias=True)
        return replace(table, details=_plain(data).details)
    if data.x.is_discrete or data.y.is_discrete:
        return tuned_chi2(data, random).doubted(rare_classes(with_discrete_y(data)))
    return tuned_chi2(data, random).doubted(saturation(data, random), shared_heavy_tails(data, random))


def _plain(data: Samples) -> Estimate:
    sides = [data.x, data.y]
    if not data.z.is_discrete:
        sides.append(data.z.continuous_part())
    for side in sides:
        check_levels(level_count(side.codes()), len(data))
    columns = [side.discrete if side.is_discrete else side.continuous for side in sides]
    table = tables.repaired_table(columns, data.x.continuous.dtype)
    hgr = tables.hgr_by_level(table)[table.sum((1, 2)) >= _LEAST_HGR_MASS].max()
    return Estimate(float(tables.repaired_chi2(table)), "chi2", details={"hgr": float(hgr)})


def _mary(data: Samples) -> Estimate:
    sides = {"x": data.x, "y": data.y, "z": data.z}
    table = tables.mary_table([_as_number(name, side) for name, side in sides.items() if side.width])
    details = {"hgr": float(tables.hgr_by_level(table).max())}
    return Estimate(float(tables.mary_chi2(table)), "chi2", details=details)


def _as_number(name: str, side: Variable) -> Tensor:
    tables.check_scalar(name, side.columns())
    if not side.is_discrete:
        return side.continuous
    if not side.is_text.any():
        return side.discrete_values
    if level_count(side.codes()) > 2:
        raise UnsupportedError(f"Mary's recipe smooths numbers, but {name} is text with more than two labels.")
    return side.columns()


def _checked_against_tuned(result: Estimate, data: Samples, random: Random) -> Estimate:
    """A plain table has no interval and cannot see its own bias, so the held-out estimate judges it."""
    tuned = Chi2Kde().from_samples(data, random)
    if abs(result.value - tuned.value) > FIXED_BANDWIDTH.limit * abs(tuned.value) + _SLACK:
        return result.doubted(FIXED_BANDWIDTH.about(tuned=tuned.value))
    return result.doubted(*tuned.doubts)


def _binned_z(data: Samples, random: Random) -> Samples:
    """Turn a continuous z into strata. Continuous sides first lose their location and scale given z."""
    if data.z.is_discrete:
        return data

    def without_z(side: Variable) -> Variable:
        if side.is_discrete:
            return side
        return replace(side, continuous=scores_given(side.continuous, data.z.continuous_part(), random))

    bins = ranks(data.z.continuous, random) * _bin_count(data) // len(data)
    levels = torch.cat([data.z.discrete, bins], 1)
    z = Variable(data.z.continuous[:, :0], levels, levels.to(random.dtype))
    return Samples(without_z(data.x), without_z(data.y), z)


def _bin_count(data: Samples) -> int:
    rows = len(data)
    if data.x.is_discrete and data.y.is_discrete:
        return max(1, min(math.ceil(rows**_TABLE_BIN_POWER), rows // _TABLE_ROWS_PER_BIN))
    return max(1, min(_MAX_DENSITY_BINS, rows // _DENSITY_ROWS_PER_BIN))
