"""Which test to use: the one that finds the most, of those that keep their level."""

import pandas as pd

from depbench.reports.blocks import Pick, counted, percent
from depbench.reports.frames import matching
from depbench.reports.margins import a_few, lead
from depbench.reports.statistics import share_interval
from depbench.reports.style import in_order
from depbench.reports.tests.rates import LEVEL, broken_tasks, is_invalid, rate, sample_sizes

_LEAST_POWER = 0.5  # Below it, a test misses more dependences than it finds.
_SUBJECT = "independence"


def picks(runs: pd.DataFrame) -> list[Pick]:
    told = matching(runs, told=True)
    shared = _common_ground(matching(told, dependent=True))
    if shared.empty:
        return []
    found = _found(shared)
    ranking = found.mean().sort_values(ascending=False, kind="stable").index
    scores = {label: share_interval(int(found[label].sum()), len(found)) for label in ranking}
    ground = f"{counted(shared['task'].nunique(), 'scenario')} of {sample_sizes(shared)}"
    axis = f"power: {ground}"

    valid = [label for label in ranking if _keeps_level(matching(told, label=label, dependent=False))]
    if not valid:
        sure = f"No test was seen to keep its level on {ground}."
        return [Pick("test", _SUBJECT, "", sure, "Their power is not their own.", scores, axis, is_share=True)]
    best = lead(found[valid], "draw", higher_is_better=True)
    own = matching(told, label=best.method)
    nulls = matching(own, dependent=False)
    sure = (
        f"Finds {percent(scores[best.method].value)} of dependences in {ground}, and rejects "
        f"{percent(rate(nulls).value)} of all its {counted(nulls['draws'].sum(), 'true null')}."
    )
    sentences = [sure]
    invalid = [label for label in ranking if label not in valid]
    if len(valid) > 1 or not invalid:
        sentences.append(best.margin)
    if invalid:
        sentences.append(f"Left out for too many false rejections: {a_few(invalid)}.")
    return [Pick("test", _SUBJECT, best.method, " ".join(sentences), _breaks(own), scores, axis, is_share=True)]


def _common_ground(dependent: pd.DataFrame) -> pd.DataFrame:
    """The cells of the scenarios with the most tests, and of those the set of tests that shares the most scenarios."""
    if dependent.empty:
        return dependent
    entrants = dependent.groupby("task", sort=False)["label"].agg(lambda labels: tuple(in_order(labels)))
    sizes = entrants.map(len)
    field = entrants[sizes == sizes.max()].value_counts().index[0]
    tasks = [task for task, labels in entrants.items() if labels == field]
    return dependent[dependent["task"].isin(tasks)]


def _found(shared: pd.DataFrame) -> pd.DataFrame:
    """Draws × tests: 1 where a test rejected. Only the draws that all of them met are kept."""
    rows = []
    for cell in shared.itertuples():
        for draw, pvalue in enumerate(cell.arrays["pvalues"]):
            rows.append((cell.task, cell.seed, draw, cell.label, float(pvalue <= LEVEL)))
    draws = pd.DataFrame(rows, columns=["task", "seed", "draw", "label", "found"])
    return draws.pivot_table("found", ["task", "seed", "draw"], "label").dropna()


def _keeps_level(nulls: pd.DataFrame) -> bool:
    return len(nulls) > 0 and not broken_tasks(nulls) and not is_invalid(nulls)


def _breaks(own: pd.DataFrame) -> str:
    dependent = matching(own, dependent=True)
    power = pd.Series({task: rate(cells).value for task, cells in dependent.groupby("task")}).sort_values(kind="stable")
    weak = list(power.index[power < _LEAST_POWER])
    if weak:
        return f"Misses most dependences in {len(weak)} of {counted(len(power), 'scenario')}: {a_few(weak)}."
    return f"Nowhere here: it finds the fewest, {percent(power.iloc[0])}, in {power.index[0]}."
