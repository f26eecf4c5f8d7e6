"""Which estimator to use for each measure, from samples."""

import pandas as pd

from depbench.reports.blocks import Pick, counted, percent
from depbench.reports.frames import known_first, matching
from depbench.reports.margins import a_few, lead
from depbench.reports.truth.errors import FAR_OFF, MEASURE_NAMES, ranked_runs


def picks(runs: pd.DataFrame) -> list[Pick]:
    """The measure with the most contenders first."""
    ranked = ranked_runs(matching(runs, access="samples"))
    ranked = ranked.assign(off=ranked["relative"].abs())
    found = []
    for measure in known_first(ranked["measure"], MEASURE_NAMES):
        contest = matching(ranked, measure=measure)
        paired = contest.pivot_table("off", ["seed", "problem"], "label").dropna()
        if len(paired):
            found.append(_pick(MEASURE_NAMES.get(measure, measure), contest, paired))
    return sorted(found, key=lambda pick: -len(pick.scores))


def _pick(subject: str, contest: pd.DataFrame, paired: pd.DataFrame) -> Pick:
    """``paired`` holds the errors on the problems and seeds that every contender met."""
    best = lead(paired.groupby("seed").mean(), "seed", by_ratio=True)
    own = matching(contest, label=best.method)
    tasks = counted(paired.index.get_level_values("problem").nunique(), "task")
    rows = counted(own["size"].iloc[0], "row")
    sure = f"Off by {percent(best.scores[best.method].value)} on average over {tasks} at {rows}. {best.margin}"
    axis = f"mean relative error: {tasks}, {rows}"
    return Pick("number", subject, best.method, sure, _breaks(own, contest), best.scores, axis, is_share=True)


def _breaks(own: pd.DataFrame, contest: pd.DataFrame) -> str:
    errors = own.groupby("problem")["off"].median().sort_values(ascending=False)
    broken = list(errors.index[errors > FAR_OFF])
    text = f"Nowhere on these few tasks: at worst {percent(errors.iloc[0])} off, on {errors.index[0]}."
    if broken:
        text = f"Over {percent(FAR_OFF)} off on {a_few(broken)}."
    uncovered = contest["problem"].nunique() - len(errors)
    if uncovered:
        return f"{text} It does not cover {counted(uncovered, 'other task')}."
    return text
