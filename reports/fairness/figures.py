"""Figures of the fairness runs."""

import math
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Picture
from depbench.reports.fairness import folds
from depbench.reports.frames import matching
from depbench.reports.style import GUIDE, by_label, in_order, label_rows, look, panels, plain, shared_legend

METRIC_NAMES = {"accuracy": "accuracy", "r2": "R²", "deo": "DEO", "parity_gap": "parity gap", "odds_gap": "odds gap"}

_MOST_PANELS_ACROSS = 3
_MARKER_GROWTH = 0.17  # A marker about doubles over a fiftyfold λ.


def _panel_width(columns: int) -> float:
    """The panels fill the page, but for a single one."""
    return 11 / max(columns, 1.5)


def frontiers(runs: pd.DataFrame) -> list[Picture]:
    criteria = [criterion for criterion in folds.CRITERIA if criterion in set(runs["criterion"])]
    return [_frontiers_under(matching(runs, criterion=criterion), criterion) for criterion in criteria]


def _frontiers_under(runs: pd.DataFrame, criterion: str) -> Picture:
    tasks = list(folds.by_task(runs))
    rows = math.ceil(len(tasks) / _MOST_PANELS_ACROSS)
    columns = math.ceil(len(tasks) / rows)
    figure, grid = panels(rows, columns, width=_panel_width(columns), height=3.3)
    for axes, (task, own) in zip(grid.flat, tasks, strict=False):
        _frontier(axes, folds.main_batch(own), task)
    for axes in grid.flat[len(tasks) :]:
        axes.set_visible(False)
    shared_legend(figure)
    caption = (
        f"Training for {folds.CRITERIA[criterion]}: means on the test rows at the last round. Each path starts at the "
        "unpenalised network, and its markers grow with λ. Up and to the left is better. Points carry no error bars: "
        "the next section shows which differences are real."
    )
    return Picture(f"frontier-{criterion}", figure, caption)


def _frontier(axes: Axes, runs: pd.DataFrame, task: str) -> None:
    score, gap = folds.axes_of(runs)
    runs = runs.assign(x=runs[f"{gap}_last"], y=runs[f"{score}_last"])
    start = matching(runs, method=NO_PENALTY)[["x", "y"]].mean()
    for label, own in by_label(runs):
        if own["lambda"].iloc[0] > 0:
            _path_over_weights(axes, own, label, start)
        else:
            _lone_points(axes, own, label)
    title = plain(task)
    if score == "accuracy":
        majority = runs["majority_rate"].mean()
        _majority_line(axes, majority)
        title += f" (majority {majority:.3f})"
    weights = ", ".join(f"{weight:g}" for weight in sorted(folds.penalised(runs)["lambda"].unique()))
    axes.set(title=f"{title}\nλ = {weights}", xlabel=METRIC_NAMES[gap], ylabel=METRIC_NAMES[score])
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _path_over_weights(axes: Axes, runs: pd.DataFrame, label: str, start: pd.Series) -> None:
    path = runs.groupby("lambda")[["x", "y"]].mean()
    axes.plot([start["x"], *path["x"]], [start["y"], *path["y"]], **look(label, marker="", linewidth=1))
    for weight, point in path.iterrows():
        axes.plot(point["x"], point["y"], **look(label, markersize=6 * weight**_MARKER_GROWTH))
    axes.plot([], [], label=plain(label), **look(label))  # The legend's entry has both the line and the marker.


def _lone_points(axes: Axes, runs: pd.DataFrame, label: str) -> None:
    """Of the unpenalised network or a baseline: one for each bound, from the loosest."""
    points = runs.groupby("bound", dropna=False)[["x", "y"]].mean().sort_index(ascending=False)
    size = 7 if runs["is_baseline"].iloc[0] else 13
    axes.plot(points["x"], points["y"], label=plain(label), **look(label, linestyle="none", markersize=size, zorder=3))


def _majority_line(axes: Axes, majority: float) -> None:
    low, high = axes.get_ylim()
    if majority > low - (high - low):  # Otherwise the line would flatten the paths; the title has it.
        axes.axhline(majority, label="majority rate", **GUIDE)


def paired_differences(runs: pd.DataFrame) -> list[Picture]:
    pictures = []
    for criterion, name in folds.CRITERIA.items():
        part = matching(runs, criterion=criterion)
        shown = part[part["lambda"] == folds.PAPERS_WEIGHT]
        if shown.empty:
            continue
        tasks = [task for task, _ in folds.by_task(shown)]
        labels = in_order(shown["label"])
        figure, grid = panels(2, len(tasks), width=_panel_width(len(tasks)), height=2.1, sharey=True)
        for task, column in zip(tasks, grid.T, strict=True):
            main = folds.main_batch(matching(part, task=task))
            for metric, axes in zip(folds.axes_of(main), column, strict=True):
                _changes(axes, main, labels, metric)
            column[0].set_title(plain(task))
        caption = f"Training for {name} at λ = 1, less the unpenalised network, at the last round, with 95% intervals."
        pictures.append(Picture(f"paired-{criterion}", figure, caption))
    return pictures


def _changes(axes: Axes, runs: pd.DataFrame, labels: Sequence[str], metric: str) -> None:
    for row, label in enumerate(labels):
        own = matching(runs[runs["lambda"] == folds.PAPERS_WEIGHT], label=label)
        if len(own):
            change = folds.paired(runs, own, f"{metric}_last")
            axes.plot([change.low, change.high], [row, row], color=look(label)["color"])
            axes.plot(change.value, row, **look(label))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel(f"change in {METRIC_NAMES[metric]}")
    axes.xaxis.set_major_locator(MaxNLocator(3))
    label_rows(axes, labels)
