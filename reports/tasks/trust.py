"""Whether an estimator's intervals and its verdict ``reliable`` can be trusted, for ``tasks`` and ``hard``."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from depbench.reports.blocks import Finding, Table, percent
from depbench.reports.tasks.scores import by_estimator

# The share of misleading answers up to which `reliable` still means something.
_TOLERABLE = 0.1


def out_of(flags: pd.Series) -> str:
    """``3 of 4 (75%)``, over the flags that are defined."""
    defined = flags.dropna()
    if defined.empty:
        return "–"
    return f"{defined.sum():,.0f} of {len(defined):,} ({percent(defined.mean())})"


def misleading(runs: pd.DataFrame) -> pd.Series:
    """For each answer marked reliable: whether it is not good, and no interval of its holds the truth."""
    vouched = runs[runs["vouched"]]
    return ~vouched["good"] & (vouched["covered"] != 1)


def misled_finding(runs: pd.DataFrame, scope: str) -> Iterator[Finding]:
    """``scope`` names the runs' tasks and size."""
    flags = {label: misleading(own) for label, own in by_estimator(runs) if own["vouched"].any()}
    if not flags:
        return
    rates = pd.Series({label: own.mean() for label, own in flags.items()}).sort_values(kind="stable")
    headline = (
        f"On {scope}, {(rates <= _TOLERABLE).sum()} of {len(rates)} estimators kept to at most one in ten reliable "
        "answers that were over 25% off with an interval that missed."
    )
    yield headline, f"Such answers: {'; '.join(f'{label} {out_of(flags[label])}' for label in rates.index)}."


def trust_table(runs: pd.DataFrame, title: str) -> Table:
    rows = [_row(label, own) for label, own in by_estimator(runs) if own[["reliable", "low"]].notna().any(axis=None)]
    columns = ["Measure", "Estimator", "Lower end at or below the truth", "Interval holds the truth"]
    columns += ["Reliable, yet over 25% off and missed", "Good, and still reliable"]
    note = (
        "Counts are of runs. The first two columns are of runs with an interval and a finite truth. A built-in "
        "estimator's interval covers sampling noise alone, or that and a learned model's fitting error. None covers "
        "dependence that its model cannot see. "
        "The third is of answers marked reliable: those that are not good, and whose interval misses or is lacking. "
        "The fourth is of good answers."
    )
    return Table(title, columns, rows, note, keys=2)


def _row(label: str, runs: pd.DataFrame) -> list[str]:
    bounded = runs[np.isfinite(runs["truth"]) & runs["low"].notna()]
    return [
        runs["measure"].iloc[0],
        label,
        out_of(bounded["low"] <= bounded["truth"]),
        out_of(bounded["covered"]),
        out_of(misleading(runs)),
        out_of(runs.loc[runs["good"], "reliable"]),
    ]
