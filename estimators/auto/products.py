"""One part of the ``auto`` test: two variables on rows whose independent units are known.

Each variable is expanded into functions with z taken out, without a look at the other, so an expansion serves every
test of that variable given that z. What is left for a pair is to score the products of their functions.

A variable of several columns is tested on three tiers: as a whole, by its radius, and column by column. Simes' rule
combines the pairs of tiers, and the single columns get Bonferroni's correction.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, chndtrinc

from depbench.core.doubts import Doubt
from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.estimators.auto.bases import Basis, BasisBuilder, Columns, joint
from depbench.estimators.auto.scores import (
    FIRST_SHARE,
    MAX_REFINED_PVALUE,
    Exchangeable,
    Null,
    Pairs,
    Rows,
    Uncorrelated,
    simes,
)
from depbench.estimators.conditioning.checks import FitCheck, conditioning_doubts
from depbench.estimators.conditioning.conditioner import Conditioner
from depbench.estimators.conditioning.projection import Projection
from depbench.estimators.diagnostics.condition import is_fixed_by_z, naming_fixed
from depbench.estimators.testing.cache import Cache, is_reversed

_WHOLE, _RADIUS, _COLUMNS = range(3)
# The shares of the level, by the tier of each variable. Two variables are most often related on the same tier.
_TIER_SHARES = ((0.52, 0.02, 0.06), (0.02, 0.14, 0.01), (0.06, 0.01, 0.16))
# The same against a single column.
_TIER_SHARES_AGAINST_ONE = ((0, 0, 0.48), (0, 0, 0.1), (0, 0, 0.42))
# A monotone relation of several columns shows on two tiers, so each leaves more of its level to the other views.
_FIRST_SHARE_OF_TIER = 0.45
# The functions of a number: so many for the whole variable, within these bounds for each column.
_FUNCTIONS_PER_VARIABLE = 256
_MIN_FUNCTIONS = 2
# A variable's bases are kept if they have up to this many values, and otherwise made again for each batch of the other.
_KEPT_ELEMENTS = 2**26

# An effect is detectable if a test at this level finds it with this probability.
USUAL_LEVEL = 0.05
_USUAL_POWER = 0.8


@dataclass(frozen=True)
class Finding:
    """What a test or a part of one found.

    Attributes:
        strength: From 0 to 1, on the scale of a correlation.
        detectable: On the same scale, the weakest monotone dependence that it would find four times in five.
    """

    pvalue: float = 1.0
    strength: float = 0.0
    detectable: float = 1.0
    doubts: tuple[Doubt, ...] = ()


def combined(findings: list[Finding], shares: list[float]) -> Finding:
    """By weighted Simes, with the strength of the most telling one."""
    pvalues = np.array([finding.pvalue for finding in findings])
    best = findings[int((pvalues / shares).argmin())]
    doubts = {doubt.code: doubt for finding in findings for doubt in finding.doubts}
    detectable = min(finding.detectable for finding in findings)
    return Finding(float(simes(pvalues, np.array(shares))), best.strength, detectable, tuple(doubts.values()))


@dataclass(frozen=True)
class Sizes:
    """The most functions of a number, contrasts of labels, and functions of a whole variable."""

    functions: int
    contrasts: int
    joint: int


EXCHANGEABLE_SIZES = Sizes(functions=64, contrasts=128, joint=256)
# Smaller, because the error of a variance that is estimated from the data adds up over all the scores of a view.
UNCORRELATED_SIZES = Sizes(functions=32, contrasts=32, joint=32)

# Gives what is independent, from the two variables' projections on z.
UnitsOf = Callable[[Projection, Projection], Rows]


def independent_rows(first: Projection, second: Projection) -> Rows:
    return Rows()


def product_test(data: Samples, seed: int, cache: Cache, units_of: UnitsOf | None = None) -> Finding:
    """Test variables that both vary. Without z and ``units_of``, the rows are taken to be exchangeable."""
    is_exchangeable = data.z.width == 0 and units_of is None
    x, y = (
        cache.call(_expansion, variable, data.z, is_exchangeable, seed, cache)
        for variable in steps((data.x, data.y), "fitting")
    )
    wide, narrow = (y, x) if is_reversed(data) else (x, y)
    if wide.check is None or narrow.check is None:
        return _by_tiers(wide, narrow, Exchangeable())
    projections = wide.check.projection, narrow.check.projection
    found = _by_tiers(wide, narrow, Uncorrelated(*projections, (units_of or independent_rows)(*projections)))
    doubts = (naming_fixed(x.is_fixed, y.is_fixed), *conditioning_doubts(wide.check, narrow.check))
    return replace(found, doubts=tuple(filter(None, doubts)))


@dataclass(frozen=True)
class _Batches:
    """The bases of a variable's columns, made anew on each pass."""

    variable: Columns
    builder: BasisBuilder
    seed: int

    def __iter__(self) -> Iterator[Basis]:
        random = Random(self.seed, self.variable.numbers.device)
        return replace(self.builder, random=random).batches(self.variable)


@dataclass(frozen=True)
class _Expansion:
    """A variable's functions, with z taken out.

    Attributes:
        width: The number of its columns.
        together: The bases of the whole variable and of its radius, by tier. A single column has neither.
        columns: The bases of its columns, in batches.
        check: Of its fit on z. None for exchangeable rows, which need no fit.
        is_fixed: Whether z leaves nothing of it.
    """

    width: int
    together: tuple[tuple[int, Basis], ...]
    columns: Iterable[Basis]
    check: FitCheck | None
    is_fixed: bool

    def count(self, tier: int) -> int:
        return self.width if tier == _COLUMNS else 1

    def bases(self) -> Iterator[tuple[int, Basis]]:
        yield from self.together
        for basis in self.columns:
            yield _COLUMNS, basis


def _expansion(variable: Variable, z: Variable, is_exchangeable: bool, seed: int, cache: Cache) -> _Expansion:
    random = Random(seed, variable.continuous.device)
    columns = Columns.of(variable)
    conditioner = None if is_exchangeable else Conditioner.fit(z, [columns.as_numbers()], random, cache)
    check = None if conditioner is None else FitCheck.of(conditioner, cache)
    is_fixed = check is not None and is_fixed_by_z(variable, z, check.explained, random)

    sizes = EXCHANGEABLE_SIZES if is_exchangeable else UNCORRELATED_SIZES
    functions = max(_MIN_FUNCTIONS, min(sizes.functions, _FUNCTIONS_PER_VARIABLE // columns.width))
    builder = BasisBuilder(conditioner if z.width else None, functions, sizes.contrasts, random)
    together: tuple[tuple[int, Basis], ...] = ()
    if columns.width > 1:
        whole = joint(columns, builder, sizes.joint)
        together = ((_WHOLE, whole.basis), (_RADIUS, whole.radius))
    batches: Iterable[Basis] = _Batches(columns, builder, seed)
    if columns.rows * (len(columns.numbers) * functions + len(columns.labels) * sizes.contrasts) <= _KEPT_ELEMENTS:
        batches = list(batches)
    return _Expansion(columns.width, together, batches, check, is_fixed)


def _by_tiers(wide: _Expansion, narrow: _Expansion, null: Null) -> Finding:
    """The columns of the wider variable pass through once."""
    first_share = FIRST_SHARE if wide.width == 1 else _FIRST_SHARE_OF_TIER
    table = _TIER_SHARES if narrow.width > 1 else _TIER_SHARES_AGAINST_ONE
    scans: dict[tuple[int, int], _Scan] = {}
    for first, left in wide.bases():
        for second, right in narrow.bases():
            share = 1.0 if wide.width == 1 else table[first][second]
            scan = scans.setdefault((first, second), _Scan(wide.count(first) * narrow.count(second), share))
            scan.add(Pairs(left, right, null, first_share))
    # A radius can be tested well on few rows, but shows no monotone relation.
    findings = [
        replace(scan.finding, detectable=1.0) if _RADIUS in tiers else scan.finding for tiers, scan in scans.items()
    ]
    return combined(findings, [scan.share for scan in scans.values()])


class _Scan:
    """The best of ``count`` pairs, with Bonferroni's correction. Together they have ``share`` of the level."""

    def __init__(self, count: int, share: float) -> None:
        self._count = count
        self.share = share
        self.finding = Finding()

    def add(self, pairs: Pairs, max_refined_pairs: int = 32) -> None:
        level = USUAL_LEVEL * self.share * pairs.first_share / self._count
        detectable = min(self.finding.detectable, _detectable(pairs, level))
        self.finding = replace(self.finding, detectable=detectable)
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
                self.finding = Finding(pvalue, float(pairs.strengths[first, second]), detectable)


def _detectable(pairs: Pairs, level: float) -> float:
    """The least strength that the first view of some pair finds with the usual power.

    With chi-square information c in n effective rows, that view is a chi-square whose noncentrality is n·c.
    """
    freedom, rows = (part.ravel() for part in pairs.first_view())
    best = int((rows / np.sqrt(freedom.clip(min=1))).argmax())
    if rows[best] == 0:
        return 1.0
    needed = chndtrinc(chdtri(freedom[best], level), freedom[best], 1 - _USUAL_POWER)
    return math.sqrt(needed / (needed + rows[best]))
