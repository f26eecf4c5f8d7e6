"""The figures of the erasure chapter."""

import math
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from depbench.reports.blocks import Picture
from depbench.reports.erasure.runs import by_arena
from depbench.reports.penalties.predictors import Score
from depbench.reports.style import GUIDE, by_label, in_order, look, panels, plain, shared_legend

_ACROSS = 4
_WIDEST_RATIO = 2.5  # A loss that has wasted more than this is off the scale.
_LEAK_SHADE = "#f6e3e3"
_CURVES = (
    "Lines join the weights of the search, on validation rows and by two probes, averaged over seeds. The large marker "
    "is the chosen weight, on test rows and by all six probes."
)


def frontiers(name: str, runs: pd.DataFrame) -> Picture:
    """A panel for each arena."""
    arenas = list(by_arena(runs))
    across = min(_ACROSS, len(arenas))
    figure, grid = panels(math.ceil(len(arenas) / across), across, width=3.0, height=2.5)
    for axes, (arena, own) in zip(grid.flat, arenas, strict=False):
        axes.axvspan(0, 1, color=_LEAK_SHADE, linewidth=0, zorder=0)
        axes.axvline(own["allowance"].max(), **GUIDE)
        _curves(axes, own, "error_ratio", "advantage")
        axes.plot(1, 0, "k+", markersize=12, label="the optimum", zorder=5)
        axes.set(title=arena, xlim=(-0.08, _WIDEST_RATIO))
    for axes in grid.flat[len(arenas) :]:
        axes.remove()
    figure.supylabel("Advantage of the best probe", fontsize="medium")
    for axes in grid.flat[max(0, len(arenas) - across) : len(arenas)]:
        axes.set_xlabel("Error over the optimum")
    shared_legend(figure, 6)
    caption = f"{_CURVES} In the shaded part the error itself proves a leak. The dotted line is the allowed error."
    return Picture(name, figure, caption)


def fair_frontier(runs: pd.DataFrame) -> Picture:
    figure, grid = panels(1, 1, width=7.0, height=4.5)
    axes = grid[0, 0]
    exact = runs["arrays"].iloc[0]
    axes.plot(exact["frontier_gap"], exact["frontier_error"], "k", linewidth=2.5, label="the exact frontier")
    _curves(axes, runs, "gap", "error")
    low = min(exact["frontier_error"])
    span = max(exact["frontier_error"]) - low
    axes.set(xlabel="Parity gap", ylabel="Share of wrong answers", ylim=(low - span / 4, low + 1.5 * span))
    shared_legend(figure)
    caption = f"{_CURVES} No classifier lies below the frontier, but for sampling error."
    return Picture("erasure-fairness", figure, caption)


def real_frontiers(runs: pd.DataFrame) -> Picture:
    arenas = list(by_arena(runs))
    figure, grid = panels(1, len(arenas))
    for axes, (arena, own) in zip(grid.flat, arenas, strict=True):
        axes.axvline(own["allowance"].max(), **GUIDE)
        _curves(axes, own, "label_loss", "advantage")
        axes.set(title=arena, xlabel="Accuracy on the label given up")
        axes.set_ylim(bottom=0)
        axes.locator_params(axis="x", nbins=4)
    grid[0, 0].set_ylabel("Advantage of the best probe")
    shared_legend(figure)
    return Picture("erasure-real", figure, f"{_CURVES} The dotted line is the allowed loss.")


def _curves(axes: Axes, runs: pd.DataFrame, across: str, up: str) -> None:
    for label, cells in by_label(runs):
        searches = [pd.DataFrame({name: each[name] for name in ("weight", across, up)}) for each in cells["arrays"]]
        curve = pd.concat(searches).groupby("weight").mean()
        axes.plot(curve[across], curve[up], **look(label, markersize=2.5, linewidth=1, alpha=0.7))
        axes.plot(cells[across].mean(), cells[up].mean(), label=plain(label), **look(label, markersize=7, zorder=3))


def beside(causes: Sequence[Score], effects: Sequence[Score]) -> Picture:
    """Each result here against each published score, one point a loss."""
    figure, grid = panels(len(effects), len(causes), sharex="col", sharey="row")
    for row, effect in zip(grid, effects, strict=True):
        for axes, cause in zip(row, causes, strict=True):
            for label in in_order(cause.values.keys() & effect.values.keys()):
                point = (cause.values[label].value, effect.values[label].value)
                axes.plot(*point, label=plain(label), **look(label, linestyle="none", markersize=7))
            if "auto" in effect.values:
                axes.axhline(effect.values["auto"].value, color=look("auto")["color"], label="auto")
        row[0].set_ylabel(effect.title)
    for axes, cause in zip(grid[-1], causes, strict=True):
        axes.set_xlabel(cause.name)
    shared_legend(figure)
    caption = (
        "Accuracy and gradient quality are from the published tasks and penalties suites. Lower is better on the "
        "vertical axes. auto is a line, since it estimates no measure."
    )
    return Picture("erasure-beside", figure, caption)
