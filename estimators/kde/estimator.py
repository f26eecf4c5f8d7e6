"""Chi-square information and the HGR coefficient by kernel density estimation.

The default form works on normal scores, chooses its bandwidth by cross-validation, and is scored on held-out rows. The
plain forms are the tables that the penalty differentiates.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

import torch
from scipy.stats import poisson
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import UnsupportedError
from depbench.core.options import check_choice, check_flag
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable, level_count
from depbench.estimators.diagnostics.saturation import saturation, shared_heavy_tails
from depbench.estimators.groups import average_over_draws
from depbench.estimators.kde import tables
from depbench.estimators.kde.tables import rule_of_thumb
from depbench.estimators.models.classifier import rare_classes, with_discrete_y
from depbench.estimators.models.features import check_levels
from depbench.estimators.models.tables import table_estimate
from depbench.estimators.models.validation import chi2_terms, held_out_interval, make_folds, ratio_cap, too_few_rows
from depbench.estimators.preprocessing import normal_scores, ranks
from depbench.estimators.residuals import without_z
from depbench.estimators.review import Reviewed
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.traits import Cost, Traits

# Of the gap to the cross-validated estimate, as a share of it, after a slack for values near 0.
FIXED_BANDWIDTH = Doubt(
    "fixed-bandwidth",
    "A fixed bandwidth and grid bias this value: the cross-validated estimate is {tuned:.3g}.",
    threshold=0.1,
)
_SLACK = 0.01

# A level of z with less of the mass has too few rows for its HGR to count.
_MIN_HGR_MASS = 0.05
# A continuous z is cut into bins. Continuous variables have lost most of z already, and need rows for a density.
# Discrete variables have only the bins to rely on, so they get n^0.4 of them.
_MAX_DENSITY_BINS = 8
_DENSITY_ROWS_PER_BIN = 500
_TABLE_BIN_POWER = 0.4
_TABLE_ROWS_PER_BIN = 40

# Of the share of the value that the four corners hold, if that is not negligible in itself.
THIN_TAILS = Doubt(
    "thin-tails", "Much of the dependence sits in tails too thin for a kernel: the value is too low.", threshold=0.1
)
_NEGLIGIBLE = 0.02
# It also fires when so many held-out rows have a ratio of over half the cap.
_ROWS_NEAR_CAP = 3
# A corner spans the outer hundredth of each variable or, of fewer rows, ten of them but at most a tenth. It counts if
# chance would fill it as much this rarely.
_CORNER_ROWS = 10
_CORNER_LEVEL = 2e-3

# Bandwidths, in half octaves around Silverman's: from 5.7 times as wide to 32 times as narrow.
_FACTORS = tuple(2.0 ** (step / 2) for step in range(5, -11, -1))
# Bins of a continuous variable, by how many variables are continuous. They are well under the usual bandwidth.
_BINS = {1: 512, 2: 128}
# This share of one row, added to both the table and its product, pulls the ratio to 1 where there is no data.
_PRIOR_ROWS = 0.05
# Further out, exp underflows, which is slow.
_MIN_EXPONENT = -25
# This share of the mean mass is added to each bin in HGR. Thin tail bins would otherwise pair up by chance.
_HGR_RIDGE = 0.02


@dataclass(frozen=True)
class Chi2Kde(Reviewed):
    """Chi-square information of scalar or discrete variables from a density table; HGR is in ``details["hgr"]``.

    Attributes:
        variant: ``"repaired"`` covers all the data and keeps discrete variables discrete. ``"mary"`` is the
            recipe of Mary et al. (2019), to the digit.
        tuned: The repaired form works on normal scores, picks its bandwidth by cross-validation and is
            scored on held-out rows. With False it is the plain table that the penalty differentiates.
        strata: How the repaired form weighs the levels of a discrete z: ``"frequency"`` or ``"uniform"``.
        second_opinion: Check the estimate against other kinds of model. It never changes the value.
    """

    name: ClassVar[str] = "chi2-kde"
    traits: ClassVar[Traits] = Traits(
        "chi2",
        "Chi-square by kernel density",
        sides="scalars",
        z="scalar",
        cost=Cost(linear_on_scalars=True),
        takes_groups=True,
        columnwise=True,
    )
    min_rows: ClassVar[int] = 10

    variant: str = "repaired"
    tuned: bool = True
    strata: str = "frequency"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("variant", self.variant, ("repaired", "mary"))
        check_flag("tuned", self.tuned)
        check_choice("strata", self.strata, WEIGHTINGS)

    def checks_itself(self, data: Samples) -> bool:
        """On two columns, what a kernel misses shows in the corners or in the histogram."""
        return data.width == 2

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        if self.variant == "mary":
            return _checked_against_tuned(_mary(data), data, random)
        if not self.tuned:
            return _checked_against_tuned(by_strata(self, data, self.strata, _plain), data, random)
        result = by_strata(self, _binned_z(data, random), self.strata, lambda part: _tuned(part, random))
        return result.doubted(too_few_rows(data))


def _tuned(data: Samples, random: Random) -> Estimate:
    if data.x.is_discrete and data.y.is_discrete:
        table = average_over_draws(data, _table_chi2, random)
        return replace(table, details={**_plain(data).details, **table.details})
    if data.x.is_discrete or data.y.is_discrete:
        return _cross_validated_chi2(data, random).doubted(rare_classes(with_discrete_y(data)))
    return _cross_validated_chi2(data, random).doubted(saturation(data, random), shared_heavy_tails(data, random))


def _table_chi2(data: Samples) -> Estimate:
    return table_estimate(data.x.codes(), data.y.codes(), "chi2", debias=True)


def _plain(data: Samples) -> Estimate:
    variables = [data.x, data.y]
    if not data.z.is_discrete:
        variables.append(data.z.continuous_part())
    for variable in variables:
        check_levels(level_count(variable.codes()), len(data))
    columns = [variable.discrete if variable.is_discrete else variable.continuous for variable in variables]
    table = tables.repaired_table(columns, data.x.continuous.dtype)
    hgr = tables.hgr_by_level(table)[table.sum((1, 2)) >= _MIN_HGR_MASS].max()
    return Estimate(float(tables.repaired_chi2(table)), "chi2", details={"hgr": float(hgr)})


def _mary(data: Samples) -> Estimate:
    variables = {"x": data.x, "y": data.y, "z": data.z}
    table = tables.mary_table([_as_number(name, variable) for name, variable in variables.items() if variable.width])
    details = {"hgr": float(tables.hgr_by_level(table).max())}
    return Estimate(float(tables.mary_chi2(table)), "chi2", details=details)


def _as_number(name: str, variable: Variable) -> Tensor:
    tables.check_scalar(name, variable.columns())
    if not variable.is_discrete:
        return variable.continuous
    if not variable.is_text.any():
        return variable.discrete_values
    if level_count(variable.codes()) > 2:
        raise UnsupportedError(f"Mary's recipe smooths numbers, but {name} is text with more than two labels.")
    return variable.columns()


def _checked_against_tuned(result: Estimate, data: Samples, random: Random) -> Estimate:
    """A plain table has no interval and cannot see its own bias, so the held-out estimate judges it."""
    tuned = Chi2Kde().from_samples(data, random)
    if abs(result.value - tuned.value) > FIXED_BANDWIDTH.limit * abs(tuned.value) + _SLACK:
        return result.doubted(FIXED_BANDWIDTH.about(tuned=tuned.value))
    return result.doubted(*tuned.doubts)


def _binned_z(data: Samples, random: Random) -> Samples:
    """Turn a continuous z into strata. Continuous variables first lose their location and scale given z."""
    if data.z.is_discrete:
        return data
    residuals = without_z(replace(data, z=data.z.continuous_part()), random)
    bins = ranks(data.z.continuous, random) * _bin_count(data) // len(data)
    levels = torch.cat([data.z.discrete, bins], 1)
    return replace(residuals, z=Variable(data.z.continuous[:, :0], levels, levels.to(random.dtype)))


def _bin_count(data: Samples) -> int:
    rows = len(data)
    if data.x.is_discrete and data.y.is_discrete:
        return max(1, min(math.ceil(rows**_TABLE_BIN_POWER), rows // _TABLE_ROWS_PER_BIN))
    return max(1, min(_MAX_DENSITY_BINS, rows // _DENSITY_ROWS_PER_BIN))


@dataclass(frozen=True)
class _Axis:
    """Each row's bin. Binning first makes every later step independent of n. No centres: discrete."""

    bins: Tensor
    size: int
    centres: Tensor | None

    @staticmethod
    def of(variable: Variable, size: int, random: Random) -> "_Axis":
        if variable.is_discrete:
            codes = variable.codes()
            check_levels(level_count(codes), len(codes))
            return _Axis(codes, level_count(codes), None)
        scores = normal_scores(variable.continuous, random)[:, 0]
        low, high = map(float, scores.aminmax())
        edges = torch.linspace(low, high, size + 1, dtype=scores.dtype, device=scores.device)
        return _Axis(torch.bucketize(scores, edges[1:-1]), size, (edges[1:] + edges[:-1]) / 2)

    def smoother(self, width: float, like: Tensor) -> Tensor:
        """(size, size): each column spreads one bin's mass over all."""
        if self.centres is None:
            return torch.eye(self.size, dtype=like.dtype, device=like.device)
        exponents = -0.5 * ((self.centres[:, None] - self.centres) / width).square()
        return exponents.clamp(min=_MIN_EXPONENT).softmax(0)


class _FoldTables:
    """The counts of each fold's held-out rows and of the others, shape (folds, bins of x, bins of y)."""

    def __init__(self, x: _Axis, y: _Axis, parts: list[Tensor], cap: float, random: Random) -> None:
        self.x = x
        self.y = y
        self.cap = cap
        cells = x.bins * y.size + y.bins
        counts = torch.stack([cells[rows].bincount(minlength=x.size * y.size) for rows in parts])
        self.held_out = random.place(counts).view(-1, x.size, y.size)
        self.training = self.held_out.sum(0) - self.held_out
        sizes = self.held_out.sum((1, 2), keepdim=True)
        self.training_rows = len(cells) - sizes
        # Each held-out x against the other held-out y, scaled to the rows of the fold.
        self.independent = (_outer_margins(self.held_out) - self.held_out) / (sizes - 1)

    def smoothed(self, width: float) -> tuple[Tensor, Tensor]:
        """The training tables at this bandwidth, and their density ratios."""
        left = self.x.smoother(width, self.held_out)
        right = self.y.smoother(width, self.held_out)
        tables = left @ self.training @ right.T
        expected = _outer_margins(tables) / self.training_rows
        prior = _PRIOR_ROWS * left.diagonal()[:, None] * right.diagonal()
        return tables, ((tables + prior) / (expected + prior)).clamp(max=self.cap)

    def likelihood(self, width: float) -> float:
        """Σ_joint log r − Σ_product r on held-out rows, which the true ratio maximises."""
        _, ratios = self.smoothed(width)
        return float((self.held_out * ratios.log()).sum() - (self.independent * ratios).sum())

    def bound_terms(self, ratios: Tensor, parts: list[Tensor]) -> Tensor:
        """Each row's term of the lower bound, by the ratio of the fold that ``parts`` puts it in."""
        own = ratios.new_empty(len(self.x.bins))
        partners = torch.empty_like(own)
        for rows, ratio in zip(parts, ratios, strict=True):
            i = self.x.bins[rows]
            j = self.y.bins[rows]
            own[rows] = ratio[i, j]
            squares = ratio.square()
            across = (squares @ j.bincount(minlength=self.y.size).to(own))[i] - squares[i, j]
            down = (i.bincount(minlength=self.x.size).to(own) @ squares)[j] - squares[i, j]
            partners[rows] = (across + down - across.mean()) / (len(rows) - 1)
        return chi2_terms(own, partners)


def _cross_validated_chi2(data: Samples, random: Random) -> Estimate:
    """The lower bound 2 E_joint[r] − E_product[r²] − 1, with r from the density table of the other folds.

    Smoothing flattens r, which biases the table's own chi2 to first order but this bound only to second.
    """
    dimensions = sum(not variable.is_discrete for variable in (data.x, data.y))
    x = _Axis.of(data.x, _BINS[dimensions], random)
    y = _Axis.of(data.y, _BINS[dimensions], random)
    folds = make_folds(len(data), random, groups=data.groups)
    tests = [fold.test for fold in folds]
    # Against labels, r is bounded by the rarest one's share already.
    cap = ratio_cap(len(data)) if dimensions == 2 else math.inf
    counts = _FoldTables(x, y, tests, cap, random)

    usual_width = rule_of_thumb(len(data), dimensions)
    width = max((usual_width * factor for factor in _FACTORS), key=counts.likelihood)
    tables, ratios = counts.smoothed(width)

    terms = counts.bound_terms(ratios, tests)
    value = float(terms.mean())
    optimism = float(counts.bound_terms(ratios, [fold.seen for fold in folds]).mean()) - value
    correlations = [_held_out_hgr(table, x.bins[rows], y.bins[rows]) for table, rows in zip(tables, tests, strict=True)]
    details = {"model": "kernel density", "hgr": float(torch.stack(correlations).mean()), "bandwidth": width}
    result = Estimate(value, "chi2", held_out_interval(terms, optimism, data), details=details)

    if dimensions == 2:
        rows_near_cap = int(counts.held_out[ratios > cap / 2].sum())
        result = result.doubted(_thin_tails(data, value, rows_near_cap, random))
    return result


def _outer_margins(tables: Tensor) -> Tensor:
    return tables.sum(2, keepdim=True) * tables.sum(1, keepdim=True)


def _thin_tails(data: Samples, value: float, rows_near_cap: int, random: Random) -> Doubt | None:
    if rows_near_cap >= _ROWS_NEAR_CAP:
        return THIN_TAILS.about()
    return THIN_TAILS.when(_in_the_corners(data, random) > max(_NEGLIGIBLE, THIN_TAILS.limit * value))


def _in_the_corners(data: Samples, random: Random) -> float:
    """The chi2 of the four cells where both variables are extreme, counting only those fuller than chance."""
    rows = len(data)
    tail = max(rows // 100, min(_CORNER_ROWS, rows // 10))
    x = ranks(data.x.continuous, random)[:, 0]
    y = ranks(data.y.continuous, random)[:, 0]
    expected = tail**2 / rows
    total = 0.0
    for x_end, y_end in product((x < tail, x >= rows - tail), (y < tail, y >= rows - tail)):
        count = int((x_end & y_end).sum())
        if poisson.sf(count - 1, expected) < _CORNER_LEVEL:
            total += (count - expected) ** 2 / tail**2
    return total


def _held_out_hgr(table: Tensor, x_bins: Tensor, y_bins: Tensor) -> Tensor:
    """The correlation, on held-out rows, of the two functions that a table finds most correlated."""
    x_mass = table.sum(1)
    y_mass = table.sum(0)
    x_scale = (x_mass + _HGR_RIDGE * x_mass.mean()).sqrt()
    y_scale = (y_mass + _HGR_RIDGE * y_mass.mean()).sqrt()
    excess = table - x_mass[:, None] * y_mass / table.sum()
    scaled = excess / x_scale[:, None] / y_scale
    # The SVD can fail to converge on a table this smooth.
    leading = torch.linalg.eigh(scaled @ scaled.T).eigenvectors[:, -1]
    of_x = leading / x_scale
    of_y = leading @ scaled / y_scale
    return torch.corrcoef(torch.stack([of_x[x_bins], of_y[y_bins]]))[0, 1].nan_to_num(0.0)
