"""Estimates against their truth: a heat map of all estimators and tasks, their calibration, and one estimator's runs.

The first two are drawn at the width of a paper's text.
"""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter
from scipy.stats import gmean

from depbench.reports.blocks import Picture, whole
from depbench.reports.frames import matching
from depbench.reports.statistics import share_interval
from depbench.reports.style import GUIDE, by_label, log_axes, look, panels, plain, shared_legend

USUALLY = 0.5  # The share of an estimator's runs from which something counts as its way on a task.

_TEXT_INCHES = 6.5
_GOOD_BAND = "#e4efe4"

# The heat map

_REACH = 2.0  # The colours end at a factor of 2 to this power.
_DARK_SHADE = 1.3  # On a deeper one, black text cannot be read.
_MAX_LETTERS = 60  # A longer name would leave no room for the squares.
_MAX_ROWS = 44  # So many fit on a page, with the names of the columns and a caption.
_POINTS = 7
_SQUARE_INCHES = (0.235, 0.145)  # Room for three digits of that size, and a mark.


def heat_maps(estimators: Mapping[str, pd.DataFrame], families: pd.Series, name: str, subject: str) -> list[Picture]:
    """A column for each estimator and a row for each problem, in as many pictures as it takes pages.

    Args:
        estimators: By label, a row for each problem: its ``measure``, ``truth``, median ``estimate``, the shares
            of its runs that are ``bad`` and ``flagged``, and a 1 if it was ``skipped`` or ``failed``.
        families: Of each problem, in the order of the rows.
    """
    caption = (
        f"{subject}: the median estimate as a percentage of the truth in its own measure, so 100 is best. In italics, "
        "where the truth is 0 or infinite, is the estimate itself, coloured if it is bad. “!” marks an estimate that "
        "half the runs or more called unreliable. Grey squares were skipped (–), failed (×) or not run."
    )
    pages = np.array_split(np.arange(len(families)), math.ceil(len(families) / _MAX_ROWS))
    figures = [_heat_map(estimators, families.iloc[rows]) for rows in pages]
    later = [Picture(f"{name}-{page}", figure, f"{subject}, continued.") for page, figure in enumerate(figures[1:], 2)]
    return [Picture(name, figures[0], caption), *later]


def _heat_map(estimators: Mapping[str, pd.DataFrame], families: pd.Series) -> Figure:
    measures = pd.Series({label: problems["measure"].iloc[0] for label, problems in estimators.items()})
    titles = [_shortened(label) for label in estimators]
    problems = [_shortened(problem) for problem in families.index]
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    shades = _write_squares(axes, estimators, families.index)
    image = axes.imshow(shades, cmap="RdBu_r", vmin=-_REACH, vmax=_REACH, aspect="auto")
    axes.set_xticks(range(len(titles)), map(plain, titles), rotation=90, fontsize=_POINTS)
    axes.set_yticks(range(len(problems)), map(plain, problems), fontsize=_POINTS)
    _frame_squares(axes, measures, families)

    row_names = max(text.get_window_extent().width for text in axes.get_yticklabels())
    column_names = max(text.get_window_extent().height for text in axes.get_xticklabels())
    square_width, square_height = _SQUARE_INCHES
    width = row_names / figure.dpi + square_width * max(6, len(titles)) + 0.2
    height = column_names / figure.dpi + square_height * max(4, len(problems)) + 0.9
    figure.set_size_inches(max(_TEXT_INCHES, width), height)
    bar = figure.colorbar(image, location="bottom", shrink=0.7, aspect=40, pad=0.05 / height)
    bar.set_ticks([-2, -1, 0, 1, 2], labels=["≤ 25: too low", "50", "100", "200", "≥ 400: too high"], fontsize=_POINTS)
    return figure


def _write_squares(axes: Axes, estimators: Mapping[str, pd.DataFrame], rows: pd.Index) -> np.ndarray:
    """Write each square's text. Returns the shades, as problems × estimators."""
    shades = np.full((len(rows), len(estimators)), np.nan)
    for column, problems in enumerate(estimators.values()):
        for name, problem in problems[problems.index.isin(rows)].iterrows():
            row = rows.get_loc(name)
            shade, text = _square(problem)
            shades[row, column] = shade
            if problem["flagged"] >= USUALLY:
                text += "!"
            style = {
                "color": "white" if abs(shade) > _DARK_SHADE else "black",
                "style": "italic" if problem["truth"] in (0, math.inf) else "normal",
            }
            axes.text(column, row, text, style, ha="center", va="center", fontsize=_POINTS - 0.5, in_layout=False)
    return shades


def _square(problem: pd.Series) -> tuple[float, str]:
    """A square's shade, as log₂(estimate / truth), and its text."""
    estimate = problem["estimate"]
    truth = problem["truth"]
    if math.isnan(truth):
        return math.nan, "×" if problem["failed"] == 1 else "–"
    if truth in (0, math.inf):
        is_broken = problem["bad"] >= USUALLY
        shade = _REACH if estimate > truth else -_REACH
        return shade * is_broken, _short(estimate)
    ratio = estimate / truth
    return math.log2(np.clip(ratio, 2**-_REACH, 2**_REACH)), _short(round(100 * ratio))


def _short(value: float) -> str:
    """A square has room for about three digits: ``.04``, ``2.5``, ``310``."""
    if abs(value) >= 1000:
        return ">1k" if value > 0 else "≪0"
    if isinstance(value, int) or abs(value) >= 10:
        return whole(value)
    return f"{value:.1f}" if abs(value) >= 1 else f"{value:z.2f}".replace("0.", ".")


def _frame_squares(axes: Axes, measures: pd.Series, families: pd.Series) -> None:
    """Rule off the measures and the families, and name each measure under its columns."""
    for edge in _edges(measures):
        axes.axvline(edge, color="black", linewidth=0.8)
    for edge in _edges(families):
        axes.axhline(edge, color="black", linewidth=0.5)
    middles = pd.Series(range(len(measures))).groupby(measures.to_numpy()).mean()
    below = axes.secondary_xaxis("bottom")
    below.set_xticks(middles, map(plain, middles.index), fontsize=_POINTS + 1)
    below.tick_params(length=0)
    axes.xaxis.tick_top()
    axes.tick_params(length=2)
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


# Calibration

_NOMINAL = 0.95
# Relative widths are drawn within this range, and infinite ones side by side in a band beyond it.
_WIDTH_RANGE = (0.03, 30)
_INFINITE_BAND = (45, 450)
_MAX_BIAS = 1.0  # No estimate that is 0 or more can be lower than −100%, and a wild one must not flatten the rest.


def calibration(runs: pd.DataFrame, name: str, subject: str) -> list[Picture]:
    """For each measure, every estimator's coverage against its width, and its bias against the rows."""
    measures = {measure: own for measure, own in runs.groupby("measure", sort=False) if own["relative"].notna().any()}
    if not measures:
        return []
    figure = Figure((_TEXT_INCHES, 2.6 * len(measures)), layout="constrained")
    grid = figure.subplots(len(measures), 2, squeeze=False)
    for (left, right), (measure, own) in zip(grid, measures.items(), strict=True):
        _draw_coverage(left, own)
        _draw_bias(right, own)
        left.set_title(plain(f"{measure}: coverage against width"))
        right.set_title(plain(f"{measure}: bias against rows"))
    shared_legend(figure)
    (legend,) = figure.legends
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
    caption = (
        f"{subject}. Left: the share of runs whose 95% interval holds a finite truth, with its Wilson interval, "
        "against the median width. Infinite widths stand side by side in the grey band, and an estimator without "
        "intervals is absent. Right: the median over tasks of "
        "(estimate − truth) / truth. Each line joins two sizes on the tasks that the estimator finished at both, so "
        "its slope is not due to a change of tasks. What lies beyond an axis, such as a bias above 100%, "
        "is drawn at its end."
    )
    return [Picture(name, figure, caption)]


def _draw_coverage(axes: Axes, runs: pd.DataFrame) -> None:
    widths = runs.groupby("label", sort=False)["width"].median().dropna()
    is_infinite = np.isinf(widths)
    places = widths.clip(*_WIDTH_RANGE)
    places[is_infinite] = np.geomspace(*_INFINITE_BAND, is_infinite.sum() + 2)[1:-1]
    for label, place in places.items():
        coverage = share_interval(matching(runs, label=label)["covered"])
        style = look(label, linestyle="none")
        axes.plot([place, place], [coverage.low, coverage.high], color=style["color"], linewidth=1, alpha=0.5)
        axes.plot(place, coverage.value, clip_on=False, **style)
    axes.axhline(_NOMINAL, **GUIDE)
    axes.set(xscale="log", xlim=(0.7 * _WIDTH_RANGE[0], _INFINITE_BAND[1]))
    axes.axvspan(*_INFINITE_BAND, color="#eeeeee", zorder=1)
    axes.set_xticks([0.1, 1, 10, gmean(_INFINITE_BAND)], ["0.1", "1", "10", "∞"])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_ylim(min(0.8, axes.get_ylim()[0]), 1.01)
    axes.set(xlabel="median width / truth (← better)", ylabel="coverage (95% is right)")


def _draw_bias(axes: Axes, runs: pd.DataFrame) -> None:
    sizes = sorted(set(runs["size"]))
    for label, own in by_label(runs):
        biases = own.groupby(["problem", "size"])["relative"].median().unstack().reindex(columns=sizes)
        steps = [biases[list(pair)].dropna() for pair in pairwise(sizes)]
        joined = {size for step in steps if len(step) for size in step.columns}
        points = [biases[[size]].dropna() for size in sizes if size not in joined]
        for tasks in filter(len, [*steps, *points]):
            axes.plot(tasks.median().clip(-_MAX_BIAS, _MAX_BIAS), label=plain(label), **look(label, linewidth=1))
    axes.axhline(0, **GUIDE)
    axes.set(xscale="log", xlim=(sizes[0] / 1.2, sizes[-1] * 1.2), xlabel="rows", ylabel="median bias (0% is best)")
    axes.set_xticks(sizes, map(whole, sizes))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(FuncFormatter(lambda bias, _: f"{bias:+z.0%}" if bias else "0%"))


# One estimator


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
    axes.axhspan(1 - good, 1 + good, color=_GOOD_BAND, zorder=0)
    for edge in (1 - bad, 1 + bad):
        axes.axhline(edge, **GUIDE | {"linewidth": 0.8})
    log_axes(axes)
    axes.set(xlabel=plain(f"true {runs['measure'].iloc[0]}"), ylabel="estimate / truth (1 is best)")
    figure.legend(loc="outside lower center", ncols=2)
    caption = (
        f"Each run whose truth is finite and above 0. The band is ±{good:.0%}, and the dotted lines ±{bad:.0%}. "
        f"Ratios beyond {max_ratio} or 1/{max_ratio} are drawn there."
    )
    return [Picture(name, figure, caption)]
