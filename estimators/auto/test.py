"""``auto`` as a test: score tests on functions of x and y at several resolutions, with z regressed out.

If x and y are independent given z, then for all functions f and g (Daudin 1980)

    E[(f(x) − E[f | z]) (g(y) − E[g | z])] = 0.

The sum of these products over the rows, divided by its standard deviation, is normal, so the p-value needs no
permutations. With one function a variable this is the generalised covariance measure of Shah and Peters (2020).
``bases`` makes the functions, ``conditioning`` removes z, ``scores`` turns the sums into a p-value, and ``products``
puts those together for two variables.

This module splits a test into parts, and combines their p-values by a weighted form of Simes' rule:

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

from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples, Variable
from depbench.estimators.auto.products import USUAL_LEVEL, Finding, combined, independent_rows, product_test
from depbench.estimators.auto.scores import Frequencies, Groups, cosine_transform
from depbench.estimators.auto.shortcut import clear_dependence
from depbench.estimators.conditioning.projection import Projection
from depbench.estimators.conditioning.regression import MIN_RESIDUAL_SHARE, Strata, indicators, robust_scores
from depbench.estimators.diagnostics.collinear import with_unmixed
from depbench.estimators.preprocessing import normal_scores, z_scores
from depbench.estimators.testing.cache import Cache
from depbench.estimators.testing.checked import checked_test
from depbench.estimators.testing.direct import DirectTest, Layout
from depbench.estimators.traits import Cost, Traits, linear_rows

# Of the weakest correlation that the test would find four times in five. The threshold is what Cohen (1988) calls a
# large effect, and 26 independent rows give it. From 62 rows down, the same words come as a note.
LITTLE_POWER = Doubt(
    "little-power",
    "The test has little power, so its large p-value means little: it could well miss a dependence as strong as a "
    "correlation of {detectable:.2f}. The cause is few rows or groups, rare values, or a z that leaves little to "
    "compare.",
    threshold=0.5,
)
_NOTED_DETECTABLE = 0.35
# Smaller p-values underflow, and one of exactly 0 would break a logarithm.
SMALLEST_PVALUE = 1e-300

# A part of the test with fewer rows than this is left out.
MIN_ROWS = 8
# Series of white noise. They estimate a frequency's leverage of a half to within a fifth.
_LEVERAGE_PROBES = 32
_AVERAGED_LABELS = 8


@dataclass(frozen=True)
class AutoTest(DirectTest):
    """Its statistic is the strength of the clearest dependence found, from 0 to 1 on the scale of a correlation."""

    name: ClassVar[str] = "auto"
    min_rows: ClassVar[int] = MIN_ROWS
    traits: ClassVar[Traits] = Traits(
        "chi2", "Auto", roles=("test",), cost=Cost(test_rows=linear_rows, linear_on_scalars=True, permutation="reuse")
    )

    def test(self, data: Samples, layout: Layout, random: Random) -> TestResult:
        return _result(data, layout, random.seed(), Cache())


@dataclass(frozen=True)
class _SharingTest(AutoTest):
    """The same test, with its fits kept in a cache that outlives it."""

    cache: Cache = field(default_factory=Cache)
    stop_early: bool = False

    def test(self, data: Samples, layout: Layout, random: Random) -> TestResult:
        clear = clear_dependence(data, self.cache) if self.stop_early and layout.is_independent else None
        if clear is not None:
            return replace(clear, pvalue=max(clear.pvalue, SMALLEST_PVALUE))
        return _result(data, layout, random.seed(), self.cache)


def auto_test(
    data: Samples,
    random: Random,
    *,
    groups: Tensor | None = None,
    serial: bool = False,
    find_copies: bool = True,
    cache: Cache | None = None,
    stop_early: bool = False,
) -> TestResult:
    """``independence_test("auto", ...)`` on checked rows. Calls with one ``cache`` and one seed share their fits.

    With ``stop_early``, a plain dependence gets a rough statistic and p-value, which is below 1e-13.
    """
    cache = cache or Cache()
    method = _SharingTest(cache, stop_early)
    return checked_test(method, data, 0, random, Layout(groups, serial), find_copies, cache=cache)


def _result(data: Samples, layout: Layout, seed: int, cache: Cache) -> TestResult:
    separated = with_unmixed(data)
    forms = [data] if separated is data else [data, separated]
    found = combined([_finding(form, layout, seed, cache) for form in steps(forms)], [0.6, 0.4][: len(forms)])
    result = TestResult(found.strength, max(found.pvalue, SMALLEST_PVALUE), 0, details={"detectable": found.detectable})
    result = result.doubted(*found.doubts)
    if found.pvalue <= USUAL_LEVEL or found.detectable <= _NOTED_DETECTABLE:
        return result
    weak = LITTLE_POWER.about(detectable=found.detectable)
    return result.doubted(weak) if found.detectable > LITTLE_POWER.limit else result.noted(weak.message)


def _finding(data: Samples, layout: Layout, seed: int, cache: Cache) -> Finding:
    if layout.groups is not None:
        return grouped_test(data, layout.groups, layout.serial, seed, cache)
    if layout.serial:
        return serial_test(data, seed, cache)
    return product_test(data, seed, cache)


def grouped_test(data: Samples, groups: Tensor, serial: bool, seed: int, cache: Cache) -> Finding:
    """Test within the groups and between them. Summed as one, the groups' means would drown what happens within."""
    strata = Strata.of(groups)
    parts = [_within_groups(data, strata, serial, seed, cache), _between_groups(data, strata, seed, cache)]
    return _equally([part for part in parts if part is not None])


def serial_test(data: Samples, seed: int, cache: Cache, groups: Tensor | None = None) -> Finding:
    """Test the levels of the series, and what is new in each row.

    Two slow series hold few independent levels, but as many independent changes as rows.
    """

    def frequencies(first: Projection, second: Projection) -> Frequencies:
        return _frequencies(first, second, Random(seed, data.x.continuous.device))

    changes = _innovations(data, groups)
    forms = [data] if changes is None else [data, changes]
    findings = [product_test(form, seed, cache, frequencies) for form in steps(forms)]
    return _equally(findings)


def _equally(findings: list[Finding]) -> Finding:
    return combined(findings, [1.0] * len(findings)) if findings else Finding()


def _within_groups(data: Samples, strata: Strata, serial: bool, seed: int, cache: Cache) -> Finding | None:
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
        return serial_test(part, seed, cache, codes)

    def units_of(first: Projection, second: Projection) -> Groups:
        # Only what both projections take out makes the products too small.
        return Groups(codes, 1 / (1 - min(first.curve_share, second.curve_share)))

    return product_test(part, seed, cache, units_of)


def _between_groups(
    data: Samples, strata: Strata, seed: int, cache: Cache, max_size_ratio: float = 1.5
) -> Finding | None:
    """One row a group: its means. If z varies within groups, its means do not explain theirs, so a row is drawn."""
    if len(strata.sizes) < MIN_ROWS:
        return None
    shuffled = Random(seed, strata.codes.device).permutation(len(data))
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
    return None if summary.has_constant_side else product_test(summary, seed, cache, units_of)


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


def _frequencies(first: Projection, second: Projection, random: Random) -> Frequencies:
    """A slow z takes most from the slow frequencies. How much is estimated from what it leaves of white noise."""
    noise = random.normal(1, first.rows, _LEVERAGE_PROBES).float()
    before = cosine_transform(noise).square().sum(2)[0]
    after = [cosine_transform(noise - projection.fitted(noise)).square().sum(2)[0] for projection in (first, second)]
    # Only what both projections take out makes the products too small.
    return Frequencies(1 / (torch.maximum(*after) / before).clamp(MIN_RESIDUAL_SHARE, 1.0))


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
