"""Which estimator to use for each measure of information, by how often it came within 25%."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from depbench.reports.blocks import Pick, counted, percent
from depbench.reports.frames import matching
from depbench.reports.margins import a_few, lead
from depbench.reports.statistics import Mean
from depbench.reports.tasks.scores import MEASURE_NAMES, USUALLY

# Contenders are compared on the tasks that all of them ran. One that ran under this share of what the widest did is
# left out, or it would narrow the contest to its own few tasks.
_LEAST_REACH = 0.75


def accuracy_picks(runs: pd.DataFrame, noun: str) -> Iterator[Pick]:
    """Of runs at one size, whose tasks are called ``noun``: mi first, then chi2."""
    scored = runs[runs["relative"].notna()]
    for measure in ("mi", "chi2"):
        own = matching(scored, measure=measure)
        if len(own):
            yield _pick(measure, own, noun)


def shared_hits(runs: pd.DataFrame) -> pd.DataFrame:
    """The share of seeds within 25%, for each problem (down) that all contenders (across) ran."""
    hits = runs.pivot_table(index="problem", columns="label", values="good", aggfunc="mean")
    reach = hits.count()
    shared = hits.loc[:, reach >= _LEAST_REACH * reach.max()].dropna()
    if shared.empty:
        return hits[[reach.idxmax()]].dropna()
    return shared


def _pick(measure: str, runs: pd.DataFrame, noun: str) -> Pick:
    hits = shared_hits(runs)
    errors = runs[runs["problem"].isin(hits.index)].groupby("label")["relative"].agg(lambda own: own.abs().mean())
    hits = hits[errors[hits.columns].sort_values().index]  # So that a tie goes to the smaller error.
    found = lead(hits, "task", higher_is_better=True)
    share = found.scores[found.method].value
    scope = f"{counted(len(hits), noun)} at {counted(runs['size'].iloc[0], 'row')}"
    return Pick(
        use="number",
        subject=MEASURE_NAMES[measure],
        method=found.method if share > 0 else "",
        sure=f"Within 25% on {percent(share)} of {scope}. {found.margin}",
        breaks=_breaks(matching(runs, label=found.method)),
        scores={label: Mean(*np.clip(score, 0, 1)) for label, score in found.scores.items()},
        axis=f"within 25%, on {scope}",
        is_share=True,
    )


def _breaks(runs: pd.DataFrame) -> str:
    problems = runs.groupby("problem").agg(family=("family", "first"), good=("good", "mean"))
    missed = problems.loc[problems["good"] <= USUALLY, "family"].value_counts()
    if missed.empty:
        return "On no task of this run."
    return f"Over 25% off on tasks of the families {a_few([f'“{family}”' for family in missed.index])}."
