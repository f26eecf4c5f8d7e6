"""A plot and a table of error for each quantity that a user's own suite sweeps."""

import json
import math
import textwrap
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from depbench.harness.store import Run
from depbench.reports.blocks import Picture, Section, Table, counted, number, setting, slug
from depbench.reports.frames import Columns, cell_frame
from depbench.reports.statistics import rms, rms_band
from depbench.reports.style import look, panels, plain, shared_legend
from depbench.reports.sweeps.grids import Sweep, sweeps

_COLUMNS = Columns(params=("size",), labels=("measure",), metrics=("estimate", "truth"))
_OWN_PRESET = "own"
_ACROSS = 3
_MOST_PANELS = 12  # The table has the rest.
_MOST_TICKS = 8
_TITLE_LETTERS = 42
_LEGEND_LETTERS = 48
_LOG_RATIO = 10  # Positive values that span this factor get a logarithmic axis.
# Further variants of one estimator share its colour, and take these in turn.
_VARIANT_LINES = ("--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
_VARIANT_MARKERS = "os^vDP"


def sweep_sections(run: Run) -> list[Section]:
    """None for a built-in suite, whose tasks are too many to plot one by one."""
    if run.preset != _OWN_PRESET:
        return []
    runs = cell_frame(run.records, "accuracy", _COLUMNS)
    runs = runs.assign(error=runs["estimate"] - runs["truth"])
    scored = runs[np.isfinite(runs["error"].astype(float))]
    sections: list[Section] = []
    for sweep in sweeps(scored):
        subject = f"{sweep.name} of {sweep.owner}" if sweep.owner else sweep.name
        name = slug(f"sweep-{len(sections) + 1}-{sweep.name}")
        sections.append(Section(f"Error against {subject}", "", [_picture(sweep, name), _table(sweep)]))
    return sections


def _picture(sweep: Sweep, name: str) -> Picture:
    """A panel for each measure and each value of all else, because only there do errors compare."""
    groups = list(sweep.runs.groupby(["measure", "panel"], sort=False))
    shown = groups[:_MOST_PANELS]
    across = min(_ACROSS, len(shown))
    figure, grid = panels(math.ceil(len(shown) / across), across, height=2.7)
    styles = _styles(sweep.runs)
    for axes, ((measure, title), runs) in zip(grid.flat, shown, strict=False):
        for line, own in runs.groupby("line", sort=False):
            _draw_line(axes, sweep, own, str(line), styles[str(line)])
        _frame_values(axes, sweep)
        axes.set_title(plain(textwrap.fill(str(title), _TITLE_LETTERS, max_lines=3)), fontsize=9)
        axes.set(xlabel=plain(sweep.name), ylabel=plain(f"RMSE of {measure}"), ylim=(0, None))
    for axes in grid.flat[len(shown) :]:
        axes.remove()
    shared_legend(figure)
    seeds = counted(sweep.runs["seed"].nunique(), "seed")
    caption = f"Root mean square error against {sweep.name}, over {seeds}, with 95% bootstrap bands."
    if len(groups) > len(shown):
        caption += f" These are {len(shown)} of {len(groups)} panels; the table has all."
    return Picture(name, figure, caption)


def _styles(runs: pd.DataFrame) -> dict[str, dict[str, Any]]:
    styles = {}
    for method, own in runs.groupby("method", sort=False):
        first, *others = own["line"].unique()
        styles[first] = look(str(method))
        for line, dashes, marker in zip(others, cycle(_VARIANT_LINES), cycle(_VARIANT_MARKERS)):
            styles[line] = look(str(method), linestyle=dashes, marker=marker, mfc="white")
    return styles


def _positions(sweep: Sweep) -> np.ndarray:
    return np.array(sweep.values if sweep.is_numeric else range(len(sweep.values)), dtype=float)


def _draw_line(axes: Axes, sweep: Sweep, runs: pd.DataFrame, line: str, style: dict[str, Any]) -> None:
    bands = {place: rms_band(errors) for place, errors in runs.groupby("place")["error"]}
    across = _positions(sweep)[list(bands)]
    errors, low, high = np.array(list(bands.values())).T
    axes.plot(across, errors, label=plain(textwrap.fill(line, _LEGEND_LETTERS, max_lines=3)), **style)
    axes.fill_between(across, low, high, color=style["color"], alpha=0.1, linewidth=0)


def _frame_values(axes: Axes, sweep: Sweep) -> None:
    positions = _positions(sweep)
    if sweep.is_numeric and positions[0] > 0 and positions[-1] >= _LOG_RATIO * positions[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    step = math.ceil(len(positions) / _MOST_TICKS)
    axes.set_xticks(positions[::step], [plain(_written(value)) for value in sweep.values[::step]])


def _written(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return setting(value)
    return f"{value:,}" if type(value) is int else json.dumps(value, ensure_ascii=False)


def _table(sweep: Sweep) -> Table:
    rows = []
    for panel, in_panel in sweep.runs.groupby("panel", sort=False):
        for line, runs in in_panel.groupby("line", sort=False):
            errors = runs.groupby("place")["error"].agg(rms).reindex(range(len(sweep.values)))
            rows.append([str(panel), str(line), *map(number, errors)])
    columns = ["Task", "Estimator", *(f"{sweep.name} = {_written(value)}" for value in sweep.values)]
    note = "Each estimator against the truth of its own measure. Runs with an infinite truth or estimate are left out."
    return Table("RMSE", columns, rows, note, keys=2)
