"""The figures on tests of independence."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from depbench.reports.blocks import Picture
from depbench.reports.frames import matching
from depbench.reports.style import GUIDE, by_label, label_rows, log_axes, look, panels, plain, shared_legend
from depbench.reports.tests.rates import LEVEL, pvalues, rate, sample_sizes

_ROW_INCHES = 0.27
# The tests of one scenario share this much of its row.
_ROW_SHARE = 0.55
# The axis of false rejections is linear up to here, and logarithmic beyond.
_LINEAR_UP_TO = 0.1


def rates_figure(runs: pd.DataFrame) -> Picture:
    told = matching(runs, told=True)
    scenarios = told.drop_duplicates("task")
    figure, axes = panels(1, 2, width=4.6, height=1 + _ROW_INCHES * len(scenarios), sharey=True)
    for place, (_, cells) in enumerate(told.groupby("task", sort=False)):
        for panel, dependent in zip(axes[0], (False, True), strict=True):
            _dots(panel, matching(cells, dependent=dependent), place)
    names = scenarios["task"].where(scenarios["held_out"] == 0, scenarios["task"] + " †")
    label_rows(axes[0, 0], list(names))

    axes[0, 0].axvline(LEVEL, **GUIDE)
    axes[0, 0].set_xscale("symlog", linthresh=_LINEAR_UP_TO)
    axes[0, 0].set(title="False rejections", xticks=[0, LEVEL, 0.1, 0.2, 0.5, 1], xlim=(-0.004, 1.1))
    axes[0, 1].set(title="Power", xlim=(-0.03, 1.03))
    for panel in axes[0]:
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.grid(axis="y", visible=False)
        for last in scenarios.groupby("family", sort=False).size().cumsum().iloc[:-1]:
            panel.axhline(last - 0.5, color="#bbbbbb", linewidth=0.8)
    shared_legend(figure, columns=6)
    caption = (
        f"Rejections at the 5% level on {sample_sizes(told)}, with 95% intervals. Lines part the families; † marks a "
        "held-out scenario."
    )
    return Picture("tests-rates", figure, caption)


def _dots(panel: Axes, cells: pd.DataFrame, place: int) -> None:
    count = cells["label"].nunique()
    for index, (label, own) in enumerate(by_label(cells)):
        share = rate(own)
        height = place + _ROW_SHARE * ((index + 0.5) / count - 0.5)
        style = look(label, linestyle="none", markersize=4)
        panel.plot([share.low, share.high], [height, height], color=style["color"], linewidth=0.7, alpha=0.45)
        panel.plot([share.value], [height], label=plain(label), **style)


def calibration_figure(runs: pd.DataFrame) -> Picture:
    figure, axes = panels(1, 1, height=3.6)
    panel = axes[0, 0]
    nulls = matching(runs, told=True, dependent=False)
    least = 1 / nulls.groupby("label")["draws"].sum().max()
    levels = np.geomspace(min(least, LEVEL), 1, 40)
    for label, cells in by_label(nulls):
        shares = (pvalues(cells)[:, None] <= levels).mean(0)
        panel.plot(levels[shares > 0], shares[shares > 0], label=plain(label), **look(label, markevery=5))
    panel.plot(levels, levels, **GUIDE)
    panel.set(xlabel="Level", ylabel="Share of true nulls rejected")
    log_axes(panel)
    shared_legend(figure)
    caption = "Each test over all the null draws that it ran on. A valid test stays on or under the dotted line."
    return Picture("tests-calibration", figure, caption)
