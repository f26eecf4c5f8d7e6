"""Estimates over their truth: a heat map of all estimators and tasks, and a scatter plot of one estimator's runs."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from depbench.reports.blocks import Picture, number
from depbench.reports.frames import matching
from depbench.reports.style import GUIDE, log_axes, look, panels, plain

USUALLY = 0.5  # The share of an estimator's runs from which something counts as its way on a task.

_REACH = 2.0  # The colours end at a factor of 2 to this power.
_DARK_SHADE = 1.3  # On a deeper one, black text cannot be read.
_MAX_LETTERS = 60  # A longer name would leave no room for the squares.
_USUAL_LETTERS = 24  # The margins hold so many, and grow with each further one.
_INCHES_A_LETTER = 0.05


def heat_map(estimators: Mapping[str, pd.DataFrame], families: pd.Series, name: str, subject: str) -> Picture:
    """A column for each estimator and a row for each problem.

    Args:
        estimators: By label, a row for each problem: its ``measure``, ``truth``, median ``estimate``, and the shares
            of its runs that are ``bad`` and ``flagged``.
        families: Of each problem, in the order of the rows.
    """
    measures = pd.Series({label: problems["measure"].iloc[0] for label, problems in estimators.items()})
    longest = min(_MAX_LETTERS, max(map(len, estimators)))
    margin = _INCHES_A_LETTER * max(0, longest - _USUAL_LETTERS)
    longest_row = min(_MAX_LETTERS, max(map(len, families.index)))
    width = max(5.2, 2 * _INCHES_A_LETTER * longest_row + 1) + 0.6 * max(3, len(measures)) + margin
    height = 1.9 + 0.215 * max(6, len(families)) + margin
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    shades = _write_squares(axes, estimators, families.index)
    image = axes.imshow(shades, cmap="RdBu_r", vmin=-_REACH, vmax=_REACH, aspect="auto")
    _frame_squares(axes, measures, families)
    bar = figure.colorbar(image, shrink=min(1, 12 / len(families)), label="estimate / truth")
    bar.set_ticks([-2, -1, 0, 1, 2], labels=["≤ ¼", "½", "1", "2", "≥ 4"])
    caption = (
        f"{subject}: the median estimate over the truth of its own measure. In brackets, where the truth is 0 or "
        "infinite, is the estimate itself, coloured if it is bad. “!” marks an estimate that half the runs or more "
        "called unreliable. Grey: the estimator does not cover the task or failed on it, or the truth of its measure "
        "is not known."
    )
    return Picture(name, figure, caption)


def _write_squares(axes: Axes, estimators: Mapping[str, pd.DataFrame], rows: pd.Index) -> np.ndarray:
    """Write each square's text. Returns the shades, as problems × estimators."""
    shades = np.full((len(rows), len(estimators)), np.nan)
    for column, problems in enumerate(estimators.values()):
        for name, problem in problems.iterrows():
            row = rows.get_loc(name)
            shade, text = _square(problem)
            shades[row, column] = shade
            if problem["flagged"] >= USUALLY:
                text += "!"
            colour = "white" if abs(shade) > _DARK_SHADE else "black"
            axes.text(column, row, text, ha="center", va="center", fontsize=7, color=colour, in_layout=False)
    return shades


def _square(problem: pd.Series) -> tuple[float, str]:
    """A square's shade, as log₂(estimate / truth), and its text."""
    estimate = problem["estimate"]
    truth = problem["truth"]
    if truth == 0 or math.isinf(truth):
        is_broken = problem["bad"] >= USUALLY
        shade = _REACH if estimate > truth else -_REACH
        return shade * is_broken, f"[{_short(estimate)}]"
    ratio = estimate / truth
    return math.log2(np.clip(ratio, 2**-_REACH, 2**_REACH)), _short(ratio)


def _short(value: float) -> str:
    """A square has room for four signs."""
    return f"{value:z.2f}" if abs(value) < 10 else number(value, 2)


def _frame_squares(axes: Axes, measures: pd.Series, families: pd.Series) -> None:
    """Name the columns and rows, and rule off the measures and the families."""
    for edge in _edges(measures):
        axes.axvline(edge, color="black", linewidth=0.8)
    for edge in _edges(families):
        axes.axhline(edge, color="black", linewidth=0.8)
    titles = [plain(f"{_shortened(label)} · {measure}") for label, measure in measures.items()]
    axes.set_xticks(range(len(titles)), titles, rotation=40, ha="left", rotation_mode="anchor", fontsize=8.5)
    problems = [plain(_shortened(problem)) for problem in families.index]
    axes.set_yticks(range(len(problems)), problems, fontsize=8)
    axes.xaxis.tick_top()
    axes.grid(False)
    axes.set_facecolor("#d9d9d9")


def _shortened(name: str) -> str:
    """The middle goes, because the points of a sweep differ at their ends."""
    if len(name) <= _MAX_LETTERS:
        return name
    half = _MAX_LETTERS // 2
    return f"{name[:half]}…{name[1 - half :]}"


def _edges(groups: pd.Series) -> np.ndarray:
    """The places between two neighbours that differ."""
    values = groups.to_numpy()
    return np.flatnonzero(values[1:] != values[:-1]) + 0.5


def against_truth(runs: pd.DataFrame, name: str, good: float, bad: float, max_ratio: int = 16) -> list[Picture]:
    """Of one estimator, with the relative errors ``good`` and ``bad`` marked. No wild ratio may flatten the rest."""
    runs = runs[runs["relative"].notna()]
    if runs.empty:
        return []
    runs = runs.assign(ratio=(1 + runs["relative"]).clip(1 / max_ratio, max_ratio))
    figure, grid = panels(1, 1, height=2.6)
    axes = grid[0, 0]
    method = runs["method"].iloc[0]
    marks = (
        ("marked reliable", matching(runs, reliable=1), look(method)["color"]),
        ("marked unreliable", matching(runs, reliable=0), "white"),
        ("not marked either way", runs[runs["reliable"].isna()], "#cccccc"),
    )
    for text, own, fill in marks:
        if len(own):
            axes.plot(own["truth"], own["ratio"], label=text, **look(method, linestyle="none", alpha=0.7, mfc=fill))
    axes.axhspan(1 - good, 1 + good, color="#e4efe4", zorder=0)
    for edge in (1 - bad, 1 + bad):
        axes.axhline(edge, **GUIDE | {"linewidth": 0.8})
    log_axes(axes)
    axes.set(xlabel=plain(f"true {runs['measure'].iloc[0]}"), ylabel="estimate / truth")
    figure.legend(loc="outside lower center", ncols=2)
    caption = (
        f"Each run whose truth is finite and above 0. The band is ±{good:.0%}, and the dotted lines ±{bad:.0%}. "
        f"Ratios beyond {max_ratio} or 1/{max_ratio} are drawn there."
    )
    return [Picture(name, figure, caption)]
