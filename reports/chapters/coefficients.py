"""Coefficients of dependence that have no true value to be scored against, such as Chatterjee's xi.

Such a coefficient is of use if it orders dependences rightly, and if its test has power. This chapter gives the first:
the Spearman correlation, over tasks, between its value and their true mutual information. The other estimators of the
run are scored in the same way on the same samples. The chapter on tests gives the power.
"""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from depbench.harness.store import Record, Run
from depbench.reports.blocks import Chapter, Section, counted, fixed, whole
from depbench.reports.frames import Columns, cell_frame, matching, with_settings
from depbench.reports.leaderboard import SEEDS, Metric, interval_plot, leaderboard, panel_of, rank, with_interval

NEEDS = {"coefficient": ("estimate", "true_mi")}
BESIDE = ("accuracy", "hard", "truth")

_MIN_TASKS = 3  # Any two are ranked perfectly or backwards.
_COLUMNS = Columns(params=("size",), metrics=("estimate", "true_mi", "seconds"))
_AGREEMENT = Metric(
    "agreement", "Rank correlation with the true mi", "higher", show=partial(fixed, places=2), summary=with_interval
)
_TEXT = (
    "A coefficient with no true value is scored by how it ranks the tasks that it covers: the Spearman correlation of "
    "its values with their true mutual information, for each seed. The other estimators are scored on the same "
    "samples, and the score favours those of mutual information. Its power is with the tests, in the suites tasks and "
    "tests."
)


def agreements(records: Sequence[Record], coefficient: str) -> pd.DataFrame:
    """A row for each method and seed: how it ranks the samples that the coefficient with this name met."""
    runs = cell_frame(records, [*NEEDS, *BESIDE], _COLUMNS)
    runs["label"] = [with_settings(run.method, run.options) for run in runs.itertuples()]
    runs["problem"] = [with_settings(run.task, _without_options(run.params)) for run in runs.itertuples()]
    truths = matching(runs, kind="coefficient", method=coefficient).groupby("problem")["true_mi"].first()
    runs = runs.assign(true_mi=runs["problem"].map(truths)).dropna(subset="true_mi")
    rows = []
    for (label, seed), own in runs.groupby(["label", "seed"]):
        if len(own) >= _MIN_TASKS and own["true_mi"].nunique() > 1:
            ranks = own[["estimate", "true_mi"]].rank()
            agreement = ranks["estimate"].corr(ranks["true_mi"]) if own["estimate"].nunique() > 1 else 0.0
            rows.append([label, seed, agreement, len(own), own["seconds"].median()])
    return pd.DataFrame(rows, columns=["label", "seed", "agreement", "tasks", "seconds"])


def _without_options(params: dict[str, object]) -> dict[str, object]:
    return {name: params[name] for name in sorted(params) if name != "options"}


def chapter(run: Run) -> Chapter:
    found = Chapter()
    names = dict.fromkeys(record["method"] for record in run.records if record["kind"] == "coefficient")
    for place, name in enumerate(names, 1):
        scores = agreements(run.records, name)
        if scores.empty:
            found.cautions.append(f"{name} has no true value, and ranking it takes {_MIN_TASKS} tasks or more.")
            continue
        tasks = Metric("tasks", "Tasks", show=whole, summary="max")
        table = leaderboard(f"On the tasks of {name}", scores, [tasks, SEEDS, _AGREEMENT])
        complete = matching(scores, tasks=scores["tasks"].max())
        caption = "Of the methods that covered all these tasks: means over seeds, with 95% intervals."
        plot = interval_plot(f"coefficient-{place}", [panel_of(complete, _AGREEMENT)], caption)
        found.sections.append(Section(f"How {name} ranks dependence", _TEXT, [table, *plot]))

        by_seed = complete.pivot_table("agreement", "seed", "label")
        ranking = rank(by_seed, _AGREEMENT, "ranking dependence", counted(scores["tasks"].max(), "task"))
        found.findings.append(ranking.finding())
        cost = ranking.cost(scores, "an estimate")
        found.picks.append(ranking.pick("number", "A rank does not say how strong a dependence is.", cost=cost))
    return found
