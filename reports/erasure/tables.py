"""The tables of the erasure chapter. Every figure in them is from the test rows, at the weight chosen on others."""

from collections.abc import Callable, Mapping

import pandas as pd

from depbench.reports.blocks import Table, fixed, listed, number, spread
from depbench.reports.erasure.runs import HOLDS_BELOW, by_arena, holds
from depbench.reports.frames import matching
from depbench.reports.style import by_label, in_order

Entry = Callable[[pd.DataFrame], str]

_OVERVIEW_COLUMNS = 5  # More would not fit a page, and would be mostly empty.


def _mean(metric: str, places: int) -> Entry:
    return lambda cells: fixed(cells[metric].mean(), places)


def _weights(cells: pd.DataFrame) -> str:
    return ", ".join(f"{weight:g}" for weight in sorted(set(cells["weight"])) if weight) or "–"


_CHOICE: dict[str, Entry] = {"Seeds": lambda cells: str(len(cells)), "Weight": _weights}
_LEAK: dict[str, Entry] = {
    "Advantage": lambda cells: spread(cells["advantage"]),
    "Linear probe": _mean("linear_advantage", 3),
    "Strongest probe": lambda cells: str(cells["probe"].mode().iloc[0]),
}
TRANSPORT = {
    **_CHOICE,
    "Error ratio": _mean("error_ratio", 2),
    **_LEAK,
    "On the code": _mean("code_advantage", 3),
    "On the output": _mean("output_advantage", 3),
}
FAIRNESS = {
    **_CHOICE,
    "Error": _mean("error", 3),
    "Parity gap": _mean("gap", 3),
    "Above the frontier": _mean("regret", 4),
    **_LEAK,
}
REAL = {**_CHOICE, "Label accuracy": _mean("label_accuracy", 3), "Error / variance": _mean("error_share", 2), **_LEAK}


def details(title: str, runs: pd.DataFrame, entries: Mapping[str, Entry], folded: bool = False) -> Table:
    """One row for each arena and method."""
    rows = []
    for arena, in_arena in by_arena(runs):
        for label, cells in by_label(in_arena):
            rows.append([arena, label, *(entry(cells) for entry in entries.values())])
    return Table(title, ["Task", "Method", *entries], rows, "Means over seeds, ± their deviation.", 2, folded)


def overview(title: str, runs: pd.DataFrame) -> Table:
    """Arenas down, and across the methods that ran in the most of them. The others are in the standings."""
    reach = runs.groupby("label")["arena"].nunique()
    labels = in_order(reach.nlargest(_OVERVIEW_COLUMNS).index)
    rows = []
    for arena, in_arena in by_arena(runs):
        rows.append([arena, *(_verdict(matching(in_arena, label=label)) for label in labels)])
    note = (
        "Error over the optimum; then advantage. A tick marks an advantage of at most "
        f"{HOLDS_BELOW} within the allowed error. A dash means not run, or not covered."
    )
    return Table(title, ["Task", *labels], rows, note)


def standings(common: pd.DataFrame) -> Table:
    """The least mean advantage first."""
    arenas = [arena for arena, _ in by_arena(common)]
    rows = []
    for label, advantage in common.groupby("label")["advantage"].mean().sort_values().items():
        own = matching(common, label=label)
        verdicts = [_verdict(matching(own, arena=arena)) for arena in arenas]
        milliseconds = 1000 * (own["seconds"] / own["steps"]).mean()
        rows.append([str(label), fixed(advantage), *verdicts, number(milliseconds, 2)])
    seeds = listed([str(seed) for seed in sorted(set(common["seed"]))])
    note = f"Error over the optimum; then advantage. Seeds: {seeds}. A step includes the encoder's."
    return Table("All losses on the same tasks", ["Loss", "Mean advantage", *arenas, "ms a step"], rows, note)


def _verdict(cells: pd.DataFrame) -> str:
    if cells.empty:
        return "–"
    return f"{fixed(cells['error_ratio'].mean(), 2)}; {fixed(cells['advantage'].mean())}" + " ✓" * holds(cells)
