"""Comparing penalties over the seeds that they share."""

import pandas as pd

from depbench.reports.blocks import number
from depbench.reports.statistics import Mean, mean_interval


def over_seeds(runs: pd.DataFrame, metric: str) -> Mean:
    return mean_interval(runs.groupby("seed")[metric].mean())


def narrowest_code(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs on the scalar code, which every penalty covers."""
    return runs[runs["code_dim"] == runs["code_dim"].min()]


def standing(runs: pd.DataFrame, metric: str, lowest_first: bool) -> tuple[str, str]:
    """The leader by its mean, with how many others are within noise of it when paired by seed; and all the means."""
    table = runs.pivot_table(metric, "seed", "label")
    means = table.mean().sort_values(ascending=lowest_first)
    leader, *others = means.index
    gaps = [mean_interval(table[label] - table[leader]) for label in others]
    level = sum(not (gap.low > 0 or gap.high < 0) for gap in gaps)
    if others and len(table) == 1:
        leader += ", on a single seed"
    elif level:
        leader += f", with {level} of the {len(others)} others not told apart from it"
    return leader, ", ".join(f"{label} {number(value, 2)}" for label, value in means.items())
