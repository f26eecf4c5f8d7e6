"""Numbers such as -999 that stand in for a missing value.

Two independent sensors that both write -999 during an outage depend on each other, as numbers. The data cannot prove
that -999 means missing, so no row is left out: the result gets a doubt that names the value.

A *suspect* is a repeated number that does not belong with the rest of its column:

- It lies far outside the range of the others.
- It is the only negative number, as -1 is among ages.
- It is a customary code (99, -999, 9999, 65535), and stands apart from the others or is far more common than any.
- It fills just those rows in which another column has one of the first two kinds.

Zero is never one by itself, so zero inflation passes. Nor is a limit that the other values come close to, so censoring
and the ends of a rating scale pass. The doubt is raised where two columns have suspects in the same rows beyond chance,
by Fisher's exact test, or where z has one: nothing is then known of z in those rows, so they are not adjusted for it.

Example:
    >>> import numpy as np
    >>> x, y = np.random.default_rng(0).normal(20, 3, (2, 200))
    >>> x[:10] = y[:10] = -999
    >>> doubts, _ = check_fill_values([Column("x", x)], [Column("y", y)])
    >>> doubts[0].message[:48]
    'x holds -999 and y holds -999 in the same 10 row'
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from depbench.core.columns import Column
from depbench.core.doubts import Doubt

_REMEDY = (
    "If that is a fill value for missing data, replace it with NaN and pass dropna=True, or name it with --missing "
    "(missing=)."
)
FILL_VALUE = Doubt("fill-value", "{finding} " + _REMEDY)

# Runs of 9, 8 or 7 as surveys and instruments use them (9, 98, 999.9, 8888), and the limits of 16-bit integers.
_CUSTOMARY = re.compile(r"9+(\.9+)?|9+[678]|88+|77+|3276[78]|65535")
# A number that occurs less often is an outlier, which has checks of its own.
_MIN_ROWS = 3
# With fewer distinct values than this, a column may be a designed series such as 1, 10, 100, or ratings.
_MIN_LEVELS = 10
# A survey may have a code each for "refused", "does not know" and "not asked".
_MAX_CODES = 3
# The extremes of dependent columns coincide too, but only in part. So a suspect that is not evident counts only if it
# shares so much of its rows.
_MIN_OVERLAP = 0.8


@dataclass(frozen=True)
class _Suspect:
    """A column's possible fill values, and the rows that hold one.

    Attributes:
        is_evident: False where the values could well be honest, as -1 is next to 0, 1, 2 and so on.
    """

    column: Column
    values: np.ndarray
    is_evident: bool

    @property
    def rows(self) -> np.ndarray:
        return np.isin(self.column.values, self.values)

    def __str__(self) -> str:
        if not self.column.has_units or self.column.is_time:
            return f"{self.column.name} holds one value"
        written = [str(value).removesuffix(".0") for value in self.values.astype(self.column.values.dtype)]
        return f"{self.column.name} holds {' or '.join(written)}"


def check_fill_values(
    first: Sequence[Column], second: Sequence[Column], given: Sequence[Column] = ()
) -> tuple[list[Doubt], list[str]]:
    """A doubt if fill values may make columns of ``first`` depend on those of ``second``; else a note on evident ones.

    Cells may be missing. To check every pair of one set of columns, pass it twice.
    """
    of_first = _suspects(first)
    if second is first:
        of_first = of_second = of_first + _companions(first, of_first, of_first)
    else:
        of_second = _suspects(second)
        of_first += _companions(first, of_first, of_second)
        of_second += _companions(second, of_second, of_first)
    findings = _shared(of_first, of_second)
    findings += [f"{finding} Those rows may be left unadjusted." for finding in _evident(_suspects(given))]
    if findings:
        return [FILL_VALUE.about(finding=_listed(findings))], []
    findings = _evident([*of_first, *of_second])
    return [], [f"{_listed(findings)} {_REMEDY}"] if findings else []


def _evident(suspects: Sequence[_Suspect]) -> list[str]:
    evident = [suspect for suspect in suspects if suspect.is_evident]
    findings = [f"{suspect} in {suspect.rows.sum():,} rows, apart from its other values." for suspect in evident]
    return list(dict.fromkeys(findings))


def _listed(findings: Sequence[str], shown: int = 3) -> str:
    more = [f"There are {len(findings) - shown:,} more such cases."] if len(findings) > shown else []
    return " ".join([*findings[:shown], *more])


def _shared(first: Sequence[_Suspect], second: Sequence[_Suspect], level: float = 1e-3) -> list[str]:
    """A sentence on each pair whose suspects are in the same rows.

    Args:
        level: The chance that any pair is reported whose suspects fall independently.
    """
    if not first or not second:
        return []
    from scipy.stats import hypergeom  # It takes half a second to import, and most data has no suspect.

    first_rows = np.array([suspect.rows for suspect in first], dtype=np.float32)
    second_rows = np.array([suspect.rows for suspect in second], dtype=np.float32)
    both = (first_rows @ second_rows.T).astype(int)
    first_counts = first_rows.sum(1).astype(int)[:, None]
    second_counts = second_rows.sum(1).astype(int)
    first_holds = np.array([[suspect.is_evident] for suspect in first]) | (both >= _MIN_OVERLAP * first_counts)
    second_holds = np.array([suspect.is_evident for suspect in second]) | (both >= _MIN_OVERLAP * second_counts)
    is_candidate = first_holds & second_holds & (both >= _MIN_ROWS)
    if second is first:
        is_candidate = np.triu(is_candidate, 1)
    i, j = is_candidate.nonzero()
    pvalues = hypergeom.sf(both[i, j] - 1, first_rows.shape[1], first_counts[i, 0], second_counts[j])
    is_shared = pvalues < level / both.size
    return [
        f"{first[a]} and {second[b]} in the same {both[a, b]:,} rows, which alone makes them dependent."
        for a, b in zip(i[is_shared], j[is_shared], strict=True)
    ]


def _suspects(columns: Sequence[Column]) -> list[_Suspect]:
    return [suspect for suspect in map(_suspect, columns) if suspect is not None]


def _companions(
    columns: Sequence[Column], known: Sequence[_Suspect], others: Sequence[_Suspect], max_tried: int = 8
) -> list[_Suspect]:
    """Among columns without a ``known`` suspect: those with one value, such as 0, where another has an evident one."""
    outages = [other.rows for other in others if other.is_evident][:max_tried]
    suspected = {id(suspect.column) for suspect in known}
    found = []
    for column, rows in product(columns, outages):
        # A value of two is a class, which a missing cell may well give away.
        if id(column) in suspected or column.levels <= 2 or column.declared:
            continue
        values, counts = np.unique(column.values[rows], return_counts=True, equal_nan=False)
        if counts.max() >= _MIN_OVERLAP * counts.sum():
            found.append(_Suspect(column, values[[counts.argmax()]], is_evident=False))
            suspected.add(id(column))
    return found


def _suspect(column: Column) -> _Suspect | None:
    if column.is_label or column.is_time or column.declared:
        return None
    if column.levels <= 2 or column.largest_tie < _MIN_ROWS:
        return None
    values, counts = np.unique(column.values[~column.missing], return_counts=True)
    values = values.astype(np.float64)
    is_far, is_apart = _beyond_the_rest(values)
    is_negative, is_just_negative = _negative_codes(values)
    is_repeated = counts >= _MIN_ROWS
    is_evident = is_repeated & (is_far | is_negative)
    if is_evident.any():
        return _Suspect(column, values[is_evident], is_evident=True)
    is_possible = is_repeated & (is_apart | is_just_negative | _inner_spike(values, counts))
    return _Suspect(column, values[is_possible], is_evident=False) if is_possible.any() else None


def _is_customary(value: float) -> bool:
    return _CUSTOMARY.fullmatch(f"{abs(value):.7g}") is not None


def _beyond_the_rest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of sorted distinct values: which lie twice the others' range away, and which codes twice their widest gap."""
    is_code = np.full(len(values), False)
    for place in range(_MAX_CODES):
        is_code[place] = _is_customary(values[place])
        is_code[-1 - place] = _is_customary(values[-1 - place])
    is_tried = is_code.copy()
    if len(values) >= _MIN_LEVELS:
        is_tried[[0, -1]] = values[[0, -1]] != 0
    rest = values[~is_tried] / 4  # So that differences stay finite.
    if len(rest) < 2:
        return np.full(len(values), False), np.full(len(values), False)
    distance = np.maximum(rest[0] - values / 4, values / 4 - rest[-1])
    return distance > 2 * (rest[-1] - rest[0]), is_code & (distance > 2 * np.diff(rest).max())


def _negative_codes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of sorted distinct values: a few whole negatives that a gap parts from the rest, and a lone -1 next to 0."""
    is_negative = values < 0
    neither = np.full(len(values), False)
    count = int(is_negative.sum())
    others = values[count:]
    if not 0 < count <= _MAX_CODES or len(others) <= 2 * count or (values[:count] % 1).any():
        return neither, neither
    if others[0] - values[count - 1] > np.median(np.diff(others)):
        return is_negative, neither
    return neither, is_negative & (count == 1 and len(others) >= _MIN_LEVELS / 2)


def _inner_spike(values: np.ndarray, counts: np.ndarray, ratio: int = 5) -> np.ndarray:
    """A customary code among the others, such as 9999 among incomes, that is ``ratio`` times as common as any but 0."""
    is_spike = np.full(len(values), False)
    counts = np.where(values == 0, 0, counts)
    mode = int(counts.argmax())
    if len(values) >= _MIN_LEVELS and 0 < mode < len(values) - 1 and _is_customary(values[mode]):
        is_spike[mode] = counts[mode] > ratio * np.delete(counts, mode).max()
    return is_spike
