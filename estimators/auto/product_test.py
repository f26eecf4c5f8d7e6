"""The test of two sides on given units: every column against every column, and each side as a whole."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators.auto.conditioning.conditioner import Conditioner
from depbench.estimators.auto.conditioning.limits import conditioning_doubts, fixed_side
from depbench.estimators.auto.conditioning.smoothers import LEAST_RESIDUAL_SHARE
from depbench.estimators.auto.joint import joint
from depbench.estimators.auto.scoring.bases import Basis
from depbench.estimators.auto.scoring.nulls import Exchangeable, Null, Uncorrelated
from depbench.estimators.auto.scoring.pairs import WORTH_CARE, Pairs
from depbench.estimators.auto.scoring.units import Rows
from depbench.estimators.auto.scoring.views import simes
from depbench.estimators.auto.sides import Expander, Side

# A side of several columns is tested on three tiers: as a whole, by its radius, and column by column.
_WHOLE, _RADIUS, _COLUMNS = range(3)
# The shares of the level, by tier of one side and of the other. Two sides are most often related on the same tier.
_TIER_SHARES = ((0.52, 0.02, 0.06), (0.02, 0.14, 0.01), (0.06, 0.01, 0.16))
# The same against a single column.
_TIER_SHARES_AGAINST_ONE = ((0, 0, 0.48), (0, 0, 0.1), (0, 0, 0.42))
# The functions of a number: so many for the whole side, within these bounds for each column.
_FUNCTIONS_PER_SIDE = 256
_LEAST_FUNCTIONS = 2
# Of all pairs of columns, only this many of the most promising get a careful p-value. The others count as 1.
_MOST_CAREFUL_PAIRS = 32
# A side's bases are kept if they have up to this many values, and otherwise made again for each batch of the other.
_KEPT_ELEMENTS = 2**26
# Smaller p-values underflow, and one of exactly 0 would break a logarithm.
SMALLEST_PVALUE = 1e-300


@dataclass(frozen=True)
class Sizes:
    """The most functions of a number, contrasts of labels, and functions of a whole side."""

    functions: int
    contrasts: int
    joint: int


EXCHANGEABLE_SIZES = Sizes(functions=64, contrasts=128, joint=256)
# Smaller, because the error of a variance that is read from the data adds up over all the scores of a view.
UNCORRELATED_SIZES = Sizes(functions=32, contrasts=32, joint=32)

UnitsOf = Callable[[Conditioner], Rows]


@dataclass(frozen=True)
class Finding:
    """What a test or a part of one found. ``strength`` is from 0 to 1, on the scale of a correlation."""

    pvalue: float
    strength: float
    doubts: tuple[Doubt, ...] = ()


NOTHING = Finding(1.0, 0.0)


def combined(findings: list[Finding], shares: list[float]) -> Finding:
    """By weighted Simes, with the strength of the most telling one."""
    pvalues = np.array([finding.pvalue for finding in findings])
    best = findings[int((pvalues / shares).argmin())]
    doubts = {doubt.code: doubt for finding in findings for doubt in finding.doubts}
    return Finding(float(simes(pvalues, np.array(shares))), best.strength, tuple(doubts.values()))


def independent_rows(conditioner: Conditioner) -> Rows:
    return Rows()


def uncorrelated(conditioner: Conditioner, units: Rows) -> Uncorrelated:
    inflation = 1 / (1 - conditioner.leverage).clamp(min=LEAST_RESIDUAL_SHARE)
    return Uncorrelated(conditioner.fitted, inflation, units, conditioner.margin)


def product_test(data: Samples, random: Random, units_of: UnitsOf | None = None) -> Finding:
    """Test sides that both vary. Without z and ``units_of``, the rows are taken to be exchangeable."""
    sides = sorted((Side.of(data.x), Side.of(data.y)), key=lambda side: -side.width)
    if data.z.width == 0 and units_of is None:
        return _by_tiers(sides, None, Exchangeable(), EXCHANGEABLE_SIZES, random)
    conditioner = Conditioner.fit(data.z, [side.as_numbers() for side in sides], random)
    null = uncorrelated(conditioner, (units_of or independent_rows)(conditioner))
    if data.z.width == 0:
        return _by_tiers(sides, None, null, UNCORRELATED_SIZES, random)
    found = _by_tiers(sides, conditioner, null, UNCORRELATED_SIZES, random)
    doubts = (fixed_side(conditioner, data, random), *conditioning_doubts(conditioner, data.z))
    return Finding(found.pvalue, found.strength, tuple(filter(None, doubts)))


def _by_tiers(sides: list[Side], conditioner: Conditioner | None, null: Null, sizes: Sizes, random: Random) -> Finding:
    """The wider side comes first, and its columns pass through once."""
    wide, narrow = (_Tiers(side, conditioner, sizes, random) for side in sides)
    findings: dict[tuple[int, int], _Scan] = {}
    for first, left in wide.bases():
        for second, right in narrow.bases():
            scan = findings.setdefault((first, second), _Scan(wide.count(first) * narrow.count(second)))
            scan.add(Pairs(left, right, null))
    table = _TIER_SHARES if sides[1].width > 1 else _TIER_SHARES_AGAINST_ONE
    shares = [table[first][second] for first, second in findings]
    return combined([scan.finding for scan in findings.values()], shares)


class _Tiers:
    """A side's bases by tier. A single column has only the last."""

    def __init__(self, side: Side, conditioner: Conditioner | None, sizes: Sizes, random: Random) -> None:
        functions = max(_LEAST_FUNCTIONS, min(sizes.functions, _FUNCTIONS_PER_SIDE // side.width))
        self._side = side
        self._expander = Expander(conditioner, functions, sizes.contrasts, random)
        self._whole: list[tuple[int, Basis]] = []
        if side.width > 1:
            whole = joint(side, self._expander, sizes.joint)
            self._whole = [(_WHOLE, whole.basis), (_RADIUS, whole.radius)]
        self._columns: list[Basis] | None = None
        if side.rows * (len(side.numbers) * functions + len(side.labels) * sizes.contrasts) <= _KEPT_ELEMENTS:
            self._columns = list(self._expander.batches(side))

    def count(self, tier: int) -> int:
        return self._side.width if tier == _COLUMNS else 1

    def bases(self) -> Iterable[tuple[int, Basis]]:
        yield from self._whole
        for basis in self._columns or self._expander.batches(self._side):
            yield _COLUMNS, basis


class _Scan:
    """The best of ``count`` pairs, with Bonferroni's correction."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.finding = NOTHING

    def add(self, pairs: Pairs) -> None:
        for place in np.argsort(pairs.quick, axis=None)[:_MOST_CAREFUL_PAIRS]:
            first, second = (int(index) for index in np.unravel_index(place, pairs.quick.shape))
            pvalue = self._count * float(pairs.quick[first, second])
            if pvalue >= self.finding.pvalue:
                return
            if pvalue < WORTH_CARE:
                pvalue = self._count * pairs.careful(first, second)
            if pvalue < self.finding.pvalue:
                self.finding = Finding(pvalue, float(pairs.strengths[first, second]))
