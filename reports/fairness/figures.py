"""Figures of the frontiers."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Picture, setting
from depbench.reports.fairness.folds import CRITERIA, METRIC_NAMES
from depbench.reports.fairness.frontiers import Contest
from depbench.reports.style import GUIDE, in_order, label_rows, look, panels, plain, shared_legend

_MOST_PANELS_ACROSS = 3
_FAINT = 0.35
# A panel reaches this many times the typical fall at the tightest gap. Lower down are networks that have collapsed.
_SHOWN_FALLS = 1.6


def _panel_width(columns: int) -> float:
    """The panels fill the page, but for a single one."""
    return 11 / max(columns, 1.5)


def _by_criterion(contests: Sequence[Contest]) -> dict[str, list[Contest]]:
    grouped = {criterion: [each for each in contests if each.criterion == criterion] for criterion in CRITERIA}
    return {criterion: own for criterion, own in grouped.items() if own}


def frontiers(contests: Sequence[Contest]) -> list[Picture]:
    return [_frontiers_under(own, criterion) for criterion, own in _by_criterion(contests).items()]


def _frontiers_under(contests: Sequence[Contest], criterion: str) -> Picture:
    rows = math.ceil(len(contests) / _MOST_PANELS_ACROSS)
    columns = math.ceil(len(contests) / rows)
    figure, grid = panels(rows, columns, width=_panel_width(columns), height=3.5)
    for axes, contest in zip(grid.flat, contests, strict=False):
        _frontier(axes, contest)
    for axes in grid.flat[len(contests) :]:
        axes.set_visible(False)
    shared_legend(figure)
    caption = (
        f"Training for {CRITERIA[criterion]}: means on the test rows, of the settings that are on each method's "
        "frontier on validation. Up and to the left is better. Networks that a large weight has ruined lie below the "
        "panel, and a faint method ran on fewer splits. Points carry no error bars: the paired differences show which "
        "are real."
    )
    return Picture(f"frontier-{criterion}", figure, caption)


def _frontier(axes: Axes, contest: Contest) -> None:
    for label, frontier in contest.frontiers.items():
        width = 1 if label in contest.penalties else 2
        style = look(label, linewidth=width, markersize=3 + 1.5 * width)
        if label not in contest.complete:
            style["alpha"] = _FAINT
        axes.plot(frontier.path["gap"], frontier.path["score"], label=plain(label), **style)
    start = contest.plain[["gap", "score"]].mean()
    star = look(NO_PENALTY, linestyle="none", markersize=13, zorder=3)
    axes.plot(start["gap"], start["score"], label=NO_PENALTY, **star)
    _crop(axes, contest)
    title = plain(contest.task)
    if contest.score == "accuracy":
        title += f" (majority {contest.guess:.3f})"
        if contest.guess > axes.get_ylim()[0]:
            axes.axhline(contest.guess, label="majority rate", **GUIDE)
    axes.set(title=title, xlabel=METRIC_NAMES[contest.gap], ylabel=METRIC_NAMES[contest.score])
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _crop(axes: Axes, contest: Contest) -> None:
    if contest.main_limit is None:
        return
    top = max(frontier.path["score"].max() for frontier in contest.frontiers.values() if len(frontier.path))
    tightest_limit = contest.limits[0]
    fall = top - np.median(contest.at(tightest_limit).mean())
    bottom = top - _SHOWN_FALLS * fall
    if not contest.beats_guessing(bottom):
        bottom = min(bottom, contest.guess - (top - contest.guess))
    if fall > 0 and bottom > axes.get_ylim()[0]:
        axes.set_ylim(bottom, top + axes.get_ymargin() * (top - bottom))


def paired_differences(contests: Sequence[Contest]) -> list[Picture]:
    compared = [each for each in contests if each.main_limit is not None and each.reference(each.main_limit)]
    pictures = []
    for criterion, own in _by_criterion(compared).items():
        labels = in_order(label for contest in own for label in contest.frontiers)
        figure, grid = panels(1, len(own), width=_panel_width(len(own)), height=1 + 0.2 * len(labels), sharey=True)
        for axes, contest in zip(grid.flat, own, strict=True):
            _differences(axes, contest, labels)
        caption = (
            f"Under {CRITERIA[criterion]}, at equal gap on the test rows: paired differences with 95% intervals. A "
            "method that does not reach the gap has no point."
        )
        pictures.append(Picture(f"paired-{criterion}", figure, caption))
    return pictures


def _differences(axes: Axes, contest: Contest, labels: Sequence[str]) -> None:
    limit = contest.main_limit
    assert limit is not None
    reference = contest.reference(limit)
    assert reference is not None
    for row, label in enumerate(labels):
        if label in contest.at(limit):
            change = contest.less(limit, label, reference)
            axes.plot([change.low, change.high], [row, row], color=look(label)["color"])
            axes.plot(change.value, row, **look(label))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_title(plain(f"{contest.task}, gap {setting(limit)}"))
    axes.set_xlabel(plain(f"{METRIC_NAMES[contest.score]} less {reference}"))
    axes.xaxis.set_major_locator(MaxNLocator(3))
    label_rows(axes, labels)
