"""Who leads on paired scores, and by how sure a margin: the part that every chapter's ``Pick`` has in common."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from depbench.reports.blocks import listed
from depbench.reports.statistics import Mean, mean_interval

_LEAST_ERROR = 1e-16  # An exact answer counts as this far off, so that it has a logarithm.
_MOST_NAMED = 2  # A cell of the first screen's table has room for no more names.


class Lead(NamedTuple):
    """The method with the best mean score.

    Attributes:
        scores: Every method's mean with its 95% interval, the best first.
        margin: A sentence on how far the records tell the leader from the others.
    """

    method: str
    scores: dict[str, Mean]
    margin: str


def lead(table: pd.DataFrame, unit: str, higher_is_better: bool = False, by_ratio: bool = False) -> Lead:
    """Compare methods by their paired differences.

    Args:
        table: A column for each method's label, and a row for each independent repeat. A row with a gap is left out.
            Of two equal means, the earlier column leads.
        unit: What a row is: ``"seed"``, ``"task"``.
        by_ratio: The scores are errors, and are compared by their logarithms. One wild run would otherwise hide a
            consistent gap.
    """
    table = table.dropna()
    ranking = table.mean().sort_values(ascending=not higher_is_better, kind="stable").index
    scores = {label: mean_interval(table[label]) for label in ranking}
    leader, *others = ranking
    if by_ratio:
        table = logarithms(table)
    signed = table if higher_is_better else -table
    return Lead(leader, scores, _margin(signed, leader, others, unit))


def logarithms(errors: pd.DataFrame) -> pd.DataFrame:
    return errors.clip(lower=_LEAST_ERROR).apply(np.log)


def _margin(table: pd.DataFrame, leader: str, others: Sequence[str], unit: str) -> str:
    """In ``table``, higher is better."""
    if not others:
        return "No rival ran on the same tasks."
    if len(table) < 2:
        return f"One {unit} is too few to rank on."
    close = []
    for label in others:
        gain = mean_interval(table[leader] - table[label])
        if not gain.low > 0:
            close.append(label)
    if close:
        return f"Not told apart from {a_few(close)}."
    return f"Ahead of {a_few(others)} beyond noise."


def a_few(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    """``a, b and 3 more``."""
    if len(names) <= most + 1:  # A name is as short as "1 more".
        return listed(names)
    return listed([*names[:most], f"{len(names) - most} more"])
