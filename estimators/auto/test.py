"""``auto`` as a test: score tests on functions of x and y at several resolutions, with z regressed out.

If x and y are independent given z, then for all functions f and g (Daudin 1980)

    E[(f(x) − E[f | z]) (g(y) − E[g | z])] = 0.

The sum of these products over the rows, divided by its standard deviation, is normal, so the p-value needs no
permutations. With one function a variable this is the generalised covariance measure of Shah and Peters (2020).
``bases`` makes the functions, ``conditioning`` removes z, and ``scores`` turns the sums into a p-value.

This module splits a test into parts, and combines their p-values by a weighted form of Simes' rule:

- A variable of several columns is tested as a whole, by its radius, and column by column.
- Nearly collinear columns are tested as they are, and with their small residuals in their place.
- Groups are tested within and between. A time series is tested on its levels and on its innovations.

Example:
    >>> import numpy as np, depbench
    >>> z, first, second = np.random.default_rng(0).normal(size=(3, 500))
    >>> x, y = z + 0.5 * first, np.sin(2 * z) + 0.5 * second
    >>> depbench.independence_test("auto", x, y).pvalue < 1e-6
    True
    >>> depbench.independence_test("auto", x, y, z).pvalue > 0.05
    True
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples, Variable
from depbench.estimators.auto.bases import Basis, BasisBuilder, Columns, joint
from depbench.estimators.auto.scores import (
    MAX_REFINED_PVALUE,
    Exchangeable,
    Frequencies,
    Groups,
    Null,
    Pairs,
    Rows,
    Uncorrelated,
    cosine_transform,
    simes,
)
from depbench.estimators.conditioning.conditioner import Conditioner, conditioning_doubts, fixed_variable
from depbench.estimators.conditioning.regression import MIN_RESIDUAL_SHARE, Strata, indicators, robust_scores
from depbench.estimators.diagnostics.collinear import with_unmixed
from depbench.estimators.preprocessing import normal_scores, z_scores
from depbench.estimators.testing.cache import Cache
from depbench.estimators.testing.checked import checked_test
from depbench.estimators.testing.direct import DirectTest, Layout
from depbench.estimators.traits import Cost, Traits, linear_rows

# A variable of several columns is tested on three tiers: as a whole, by its radius, and column by column.
_WHOLE, _RADIUS, _COLUMNS = range(3)
# The shares of the level, by the tier of each variable. Two variables are most often related on the same tier.
_TIER_SHARES = ((0.52, 0.02, 0.06), (0.02, 0.14, 0.01), (0.06, 0.01, 0.16))
# The same against a single column.
_TIER_SHARES_AGAINST_ONE = ((0, 0, 0.48), (0, 0, 0.1), (0, 0, 0.42))
# The functions of a number: so many for the whole variable, within these bounds for each column.
_FUNCTIONS_PER_VARIABLE = 256
_MIN_FUNCTIONS = 2
# A variable's bases are kept if they have up to this many values, and otherwise made again for each batch of the other.
_KEPT_ELEMENTS = 2**26
# Smaller p-values underflow, and one of exactly 0 would break a logarithm.
SMALLEST_PVALUE = 1e-300

# A part of the test with fewer rows than this is left out.
MIN_ROWS = 8
# Series of white noise. They estimate a frequency's leverage of a half to within a fifth.
_LEVERAGE_PROBES = 32
_AVERAGED_LABELS = 8


@dataclass(frozen=True)
class Finding:
    """What a test or a part of one found. ``strength`` is from 0 to 1, on the scale of a correlation."""

    pvalue: float
    strength: float
    doubts: tuple[Doubt, ...] = ()


NOTHING = Finding(1.0, 0.0)


@dataclass(frozen=True)
class AutoTest(DirectTest):
    """Its statistic is the strength of the clearest dependence found, from 0 to 1 on the scale of a correlation."""

    name: ClassVar[str] = "auto"
    min_rows: ClassVar[int] = MIN_ROWS
    traits: ClassVar[Traits] = Traits(
        "chi2", "Auto", roles=("test",), cost=Cost(test_rows=linear_rows, linear_on_scalars=True, permutation="reuse")
    )

    def test(self, data: Samples, layout: Layout, random: Random) -> TestResult:
        found = _finding(data, layout, random)
        separated = with_unmixed(data)
        if separated is not data:
            found = combined([found, _finding(separated, layout, random)], [0.6, 0.4])
        return TestResult(found.strength, max(found.pvalue, SMALLEST_PVALUE), 0).doubted(*found.doubts)


def _finding(data: Samples, layout: Layout, random: Random) -> Finding:
    if layout.groups is not None:
        return grouped_test(data, layout.groups, layout.serial, random)
    if layout.serial:
        return serial_test(data, random)
    return product_test(data, random)


def auto_test(
    data: Samples,
    random: Random,
    *,
    groups: Tensor | None = None,
    serial: bool = False,
    find_copies: bool = True,
    cache: Cache | None = None,
) -> TestResult:
    """``independence_test("auto", ...)`` on checked rows."""
    return checked_test(AutoTest(), data, 0, random, Layout(groups, serial), find_copies)


@dataclass(frozen=True)
class Sizes:
    """The most functions of a number, contrasts of labels, and functions of a whole variable."""

    functions: int
    contrasts: int
    joint: int


EXCHANGEABLE_SIZES = Sizes(functions=64, contrasts=128, joint=256)
# Smaller, because the error of a variance that is estimated from the data adds up over all the scores of a view.
UNCORRELATED_SIZES = Sizes(functions=32, contrasts=32, joint=32)

UnitsOf = Callable[[Conditioner], Rows]


def combined(findings: list[Finding], shares: list[float]) -> Finding:
    """By weighted Simes, with the strength of the most telling one."""
    pvalues = np.array([finding.pvalue for finding in findings])
    best = findings[int((pvalues / shares).argmin())]
    doubts = {doubt.code: doubt for finding in findings for doubt in finding.doubts}
    return Finding(float(simes(pvalues, np.array(shares))), best.strength, tuple(doubts.values()))


def independent_rows(conditioner: Conditioner) -> Rows:
    return Rows()


def uncorrelated(conditioner: Conditioner, units: Rows) -> Uncorrelated:
    inflation = 1 / (1 - conditioner.leverage).clamp(min=MIN_RESIDUAL_SHARE)
    return Uncorrelated(conditioner.fitted, inflation, units, conditioner.margin)


def product_test(data: Samples, random: Random, units_of: UnitsOf | None = None) -> Finding:
    """Test variables that both vary. Without z and ``units_of``, the rows are taken to be exchangeable."""
    variables = sorted((Columns.of(data.x), Columns.of(data.y)), key=lambda variable: -variable.width)
    if data.z.width == 0 and units_of is None:
        return _by_tiers(variables, None, Exchangeable(), EXCHANGEABLE_SIZES, random)
    conditioner = Conditioner.fit(data.z, [variable.as_numbers() for variable in variables], random)
    null = uncorrelated(conditioner, (units_of or independent_rows)(conditioner))
    if data.z.width == 0:
        return _by_tiers(variables, None, null, UNCORRELATED_SIZES, random)
    found = _by_tiers(variables, conditioner, null, UNCORRELATED_SIZES, random)
    doubts = (fixed_variable(conditioner, data, random), *conditioning_doubts(conditioner))
    return Finding(found.pvalue, found.strength, tuple(filter(None, doubts)))


def _by_tiers(
    variables: list[Columns], conditioner: Conditioner | None, null: Null, sizes: Sizes, random: Random
) -> Finding:
    """The wider variable comes first, and its columns pass through once."""
    wide, narrow = (_Tiers(variable, conditioner, sizes, random) for variable in variables)
    findings: dict[tuple[int, int], _Scan] = {}
    for first, left in wide.bases():
        for second, right in narrow.bases():
            scan = findings.setdefault((first, second), _Scan(wide.count(first) * narrow.count(second)))
            scan.add(Pairs(left, right, null))
    table = _TIER_SHARES if variables[1].width > 1 else _TIER_SHARES_AGAINST_ONE
    shares = [table[first][second] for first, second in findings]
    return combined([scan.finding for scan in findings.values()], shares)


class _Tiers:
    """A variable's bases by tier. A single column has only the last."""

    def __init__(self, variable: Columns, conditioner: Conditioner | None, sizes: Sizes, random: Random) -> None:
        functions = max(_MIN_FUNCTIONS, min(sizes.functions, _FUNCTIONS_PER_VARIABLE // variable.width))
        self._variable = variable
        self._builder = BasisBuilder(conditioner, functions, sizes.contrasts, random)
        self._whole: list[tuple[int, Basis]] = []
        if variable.width > 1:
            whole = joint(variable, self._builder, sizes.joint)
            self._whole = [(_WHOLE, whole.basis), (_RADIUS, whole.radius)]
        self._columns: list[Basis] | None = None
        if (
            variable.rows * (len(variable.numbers) * functions + len(variable.labels) * sizes.contrasts)
            <= _KEPT_ELEMENTS
        ):
            self._columns = list(self._builder.batches(variable))

    def count(self, tier: int) -> int:
        return self._variable.width if tier == _COLUMNS else 1

    def bases(self) -> Iterable[tuple[int, Basis]]:
        yield from self._whole
        for basis in self._columns or self._builder.batches(self._variable):
            yield _COLUMNS, basis


class _Scan:
    """The best of ``count`` pairs, with Bonferroni's correction."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.finding = NOTHING

    def add(self, pairs: Pairs, max_refined_pairs: int = 32) -> None:
        # Of all pairs of columns, only ``max_refined_pairs`` of the most promising get a refined p-value. The others
        # count as 1.
        for place in np.argsort(pairs.quick, axis=None)[:max_refined_pairs]:
            first, second = (int(index) for index in np.unravel_index(place, pairs.quick.shape))
            pvalue = self._count * float(pairs.quick[first, second])
            if pvalue >= self.finding.pvalue:
                return
            if pvalue < MAX_REFINED_PVALUE:
                pvalue = self._count * pairs.refined(first, second)
            if pvalue < self.finding.pvalue:
                self.finding = Finding(pvalue, float(pairs.strengths[first, second]))


def grouped_test(data: Samples, groups: Tensor, serial: bool, random: Random) -> Finding:
    """Test within the groups and between them. Summed as one, the groups' means would drown what happens within."""
    strata = Strata.of(groups)
    parts = [_within_groups(data, strata, serial, random), _between_groups(data, strata, random)]
    return _equally([part for part in parts if part is not None])


def serial_test(data: Samples, random: Random, groups: Tensor | None = None) -> Finding:
    """Test the levels of the series, and what is new in each row.

    Two slow series hold few independent levels, but as many independent changes as rows.
    """

    def frequencies(conditioner: Conditioner) -> Frequencies:
        return _frequencies(conditioner, random)

    findings = [product_test(data, random, frequencies)]
    changes = _innovations(data, groups)
    if changes is not None:
        findings.append(product_test(changes, random, frequencies))
    return _equally(findings)


def _equally(findings: list[Finding]) -> Finding:
    return combined(findings, [1.0] * len(findings)) if findings else NOTHING


def _within_groups(data: Samples, strata: Strata, serial: bool, random: Random) -> Finding | None:
    if not (_varies_within(data.x, strata).any() and _varies_within(data.y, strata).any()):
        return None
    order = strata.codes.argsort(stable=True)
    rows = order[strata.sizes[strata.codes[order]] > 1]
    if len(rows) < MIN_ROWS:
        return None
    codes = Strata.of(strata.codes[rows]).codes
    part = data.take(rows)
    z = _columns(part.z, _varies_within(part.z, Strata.of(codes)))
    part = replace(part, z=_beside(z, _labels(codes, z)))
    if serial:
        return serial_test(part, random, codes)
    return product_test(part, random, lambda conditioner: Groups(codes, 1 / (1 - conditioner.curve_share)))


def _between_groups(data: Samples, strata: Strata, random: Random, max_size_ratio: float = 1.5) -> Finding | None:
    """One row a group: its means. If z varies within groups, its means do not explain theirs, so a row is drawn."""
    if len(strata.sizes) < MIN_ROWS:
        return None
    shuffled = random.permutation(len(data))
    by_group = shuffled[strata.codes[shuffled].argsort(stable=True)]
    drawn = by_group[strata.sizes.cumsum(0) - 1]
    summary = data.take(drawn)
    units_of = None
    if not _varies_within(data.z, strata).any():
        summary = Samples(_means(data.x, strata, drawn), _means(data.y, strata, drawn), summary.z)
        both_vary = _varies_within(data.x, strata).any() and _varies_within(data.y, strata).any()
        # Means of groups whose sizes differ by more than ``max_size_ratio`` are too unlike to be exchangeable.
        if both_vary and strata.sizes.max() > max_size_ratio * strata.sizes.min():
            units_of = independent_rows
    return None if summary.has_constant_side else product_test(summary, random, units_of)


def _varies_within(variable: Variable, strata: Strata) -> Tensor:
    """For each column, continuous ones first, whether any group has two values of it."""
    member = torch.empty_like(strata.sizes).scatter_(0, strata.codes, torch.arange(len(strata.codes)).to(strata.codes))
    one_of_group = member[strata.codes]
    return torch.cat([(part != part[one_of_group]).any(0) for part in (variable.continuous, variable.discrete)])


def _columns(variable: Variable, kept: Tensor) -> Variable:
    continuous, discrete = kept.tensor_split([variable.continuous.shape[1]])
    return Variable(
        variable.continuous[:, continuous], variable.discrete[:, discrete], variable.discrete_values[:, discrete]
    )


def _beside(first: Variable, second: Variable) -> Variable:
    return Variable(
        torch.cat([first.continuous, second.continuous], 1),
        torch.cat([first.discrete, second.discrete], 1),
        torch.cat([first.discrete_values, second.discrete_values], 1),
    )


def _labels(codes: Tensor, like: Variable) -> Variable:
    return Variable(like.continuous[:, :0], codes[:, None], like.continuous.new_full((len(codes), 1), torch.nan))


def _means(variable: Variable, strata: Strata, drawn: Tensor) -> Variable:
    """One row a group: a column that is fixed within groups as it is, else its mean normal score or labels' shares."""
    varies = _varies_within(variable, strata)
    moving = _columns(variable, varies)
    is_text = moving.is_text
    numbers = torch.cat([moving.continuous, moving.discrete_values[:, ~is_text]], 1)
    averaged = [normal_scores(numbers)]
    for column in moving.discrete[:, is_text].T:
        averaged.append(indicators(column, min(_AVERAGED_LABELS, len(column.unique()) - 1)))
    # In float32, so that means which differ by rounding alone are tied.
    means = strata.means(torch.cat(averaged, 1)).float()
    return _beside(_columns(variable, ~varies), Variable.of_numbers(means.to(variable.continuous.dtype))).take(drawn)


def _frequencies(conditioner: Conditioner, random: Random) -> Frequencies:
    """A slow z takes most from the slow frequencies. How much is estimated from what it leaves of white noise."""
    noise = random.normal(1, conditioner.rows, _LEVERAGE_PROBES).float()
    before = cosine_transform(noise).square().sum(2)[0]
    after = cosine_transform(noise - conditioner.fitted(noise)).square().sum(2)[0]
    return Frequencies(1 / (after / before).clamp(MIN_RESIDUAL_SHARE, 1.0))


def _innovations(data: Samples, groups: Tensor | None, min_persistence: float = 0.3) -> Samples | None:
    """Each continuous column less what its last value predicts, given z now and a row earlier; None if that is idle.

    A filter of one variable alone keeps independent series independent, so it need not be the right filter.
    """
    now = torch.arange(1, len(data), device=data.x.continuous.device)
    if groups is not None:
        now = now[groups[1:] == groups[:-1]]
    if len(now) < MIN_ROWS:
        return None
    z_before = data.z.take(now - 1)
    z_now = data.z.take(now)
    z = _beside(z_now, z_before)
    strata = Strata.of(z_now.codes())
    x, x_persistence = _filtered(data.x, now, z.continuous, strata)
    y, y_persistence = _filtered(data.y, now, z.continuous, strata)
    changes = Samples(x, y, z)
    # Below a lag-one correlation of ``min_persistence`` in both variables, changes say nothing that the levels do not.
    if max(x_persistence, y_persistence) < min_persistence or changes.has_constant_side:
        return None
    return changes


def _filtered(variable: Variable, now: Tensor, z: Tensor, strata: Strata) -> tuple[Variable, float]:
    """The variable on the rows ``now`` with its continuous columns filtered, and their largest coefficient."""
    if variable.is_discrete:
        return variable.take(now), 0.0
    values = z_scores(variable.continuous.double())
    robust = robust_scores(values)
    plane = strata.centred(z_scores(z.double()))
    present = strata.centred(robust[now])
    past = strata.centred(robust[now - 1])
    past = past - plane @ (torch.linalg.pinv(plane) @ past)
    coefficients = ((present * past).sum(0) / past.square().sum(0)).nan_to_num().clamp(-1, 1)
    filtered = values.clone()
    filtered[now] -= coefficients * values[now - 1]
    # In float32, so that a column which only counts the rows becomes constant.
    changed = replace(variable, continuous=filtered.float().to(variable.continuous.dtype))
    return changed.take(now), float(coefficients.abs().max())
