"""The one rule for who leads.

Methods are compared on the repeats that all of them met. The leader has the best mean score. It is significantly better
than another method if the 95% t interval of their paired differences excludes 0. That is a paired t test at the 5%
level, and it is not corrected for the number of methods.

A user's own method never narrows those repeats, so adding one changes no other's score. If it met only some of them, it
is scored and paired on those, and cannot lead.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from depbench.reports.blocks import a_few
from depbench.reports.frames import matching
from depbench.reports.statistics import Mean, mean_interval
from depbench.reports.style import is_own

BETTER = "better"
WORSE = "worse"
NO_DIFFERENCE = "no significant difference"
TOO_FEW = "too few runs"

_MIN_ERROR = 1e-16  # An exact answer counts as this far off, so that it has a logarithm.


class Lead(NamedTuple):
    """The leading method.

    Attributes:
        scores: Every method's mean with its 95% interval: the leader, and then the others from best to worst.
        margin: A sentence on whether the leader is significantly better than the others.
        gains: How much better the leader is than each of the others, paired. By ratio, it is a logarithm.
    """

    method: str
    scores: dict[str, Mean]
    margin: str
    gains: dict[str, Mean]


def lead(
    table: pd.DataFrame,
    unit: str,
    higher_is_better: bool = False,
    by_ratio: bool = False,
    *,
    leader: str | None = None,
    overlap: float = 0.0,
) -> Lead:
    """Compare methods by their paired differences.

    Args:
        table: A column for each method's label, and a row for each independent repeat. Each is scored on its own
            rows, and only one with the most rows can lead. Of two equal means, the earlier column leads.
        unit: What a row is: ``"seed"``, ``"task"``.
        by_ratio: The scores are errors, and are compared by their logarithms. One wild run would otherwise hide a
            consistent gap.
        leader: The method that a validation set chose. It leads whatever its mean is here.
        overlap: Where the rows are folds of a cross-validation; see ``mean_interval``.

    Example:
        >>> lead(pd.DataFrame({"a": [0.50, 0.61, 0.55], "b": [0.10, 0.20, 0.16]}), "seed").margin
        'Significantly better than a.'
    """
    by_mean = table.mean().sort_values(ascending=not higher_is_better, kind="stable").index
    leader = leader or table.count()[by_mean].idxmax()
    others = [label for label in by_mean if label != leader]
    scores = {label: mean_interval(table[label], overlap) for label in (leader, *others)}
    if by_ratio:
        table = table.clip(lower=_MIN_ERROR).apply(np.log)
    if not higher_is_better:
        table = -table
    gains = {label: mean_interval(table[leader] - table[label], overlap) for label in others}
    return Lead(leader, scores, _margin(gains, unit), gains)


def verdict(gain: Mean) -> str:
    """What the interval of a paired gain shows. Failing to show a difference is not showing that there is none."""
    if not gain.has_interval:
        return TOO_FEW
    if gain.low > 0:
        return BETTER
    return WORSE if gain.high < 0 else NO_DIFFERENCE


def _margin(gains: Mapping[str, Mean], unit: str) -> str:
    """The sentence on the least favourable of the leader's comparisons."""
    sentences = {
        TOO_FEW: f"One {unit} is too few to rank on.",
        WORSE: "Significantly worse than {}.",
        NO_DIFFERENCE: "No significant difference from {}.",
        BETTER: "Significantly better than {}.",
    }
    for outcome, sentence in sentences.items():
        labels = [label for label, gain in gains.items() if verdict(gain) == outcome]
        if labels:
            return sentence.format(a_few(labels))
    return "No baseline ran on the same tasks."


def common_ground(runs: pd.DataFrame, column: str, repeats: Sequence[str], min_coverage: float = 0.0) -> pd.DataFrame:
    """A table for ``lead``: the largest set of methods that met in some repeat, on every repeat where they all did.

    A user's own methods have no say in that, and may have gaps.

    Args:
        runs: A frame of cells. Those of one repeat and label are averaged.
        column: The score.
        repeats: The columns that name a repeat, such as ``["task", "seed"]``.
        min_coverage: A built-in method is left out if it ran under this share of what the widest did. It would
            otherwise narrow the comparison to its own few repeats.
    """
    table = runs.pivot_table(column, list(repeats), "label")
    if table.empty:
        return table
    coverage = table.count() / table[_deciding(table)].count().max()
    present = table[[label for label in _deciding(table) if coverage[label] >= min_coverage]].notna()
    entrants = present.sum(axis="columns")
    fullest = present[entrants == entrants.max()]
    commonest = fullest.value_counts().idxmax()
    shared = present.columns[list(commonest)]
    return without_gaps(table[[label for label in table if label in shared or is_own(label)]])


def without_gaps(table: pd.DataFrame) -> pd.DataFrame:
    """The repeats that every built-in method met, and the methods that met any of them."""
    return table.dropna(subset=_deciding(table)).dropna(axis="columns", how="all")


def _deciding(table: pd.DataFrame) -> list[str]:
    """The built-in methods, or without any the user's own."""
    return [label for label in table if not is_own(label)] or list(table)


def change_from(runs: pd.DataFrame, baseline: str, column: str) -> pd.Series:
    """For each run: its score, less that of the method ``baseline`` under the same seed."""
    by_seed = matching(runs, label=baseline).groupby("seed")[column].mean()
    return runs[column] - runs["seed"].map(by_seed)
