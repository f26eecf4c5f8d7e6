"""A plot and a table of error against what a user's own suite sweeps: the rows, an option, or a task's parameter."""

import json
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from depbench.reports.blocks import Picture, Section, Table, counted, setting, slug
from depbench.reports.frames import with_settings
from depbench.reports.leaderboard import Metric, leaderboard, root_mean_square
from depbench.reports.statistics import rms_band
from depbench.reports.style import in_order, look, plain, shared_legend, wrapped_panels

# Further variants of one estimator share its colour, and take these in turn.
_VARIANT_LINES = ("--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
_VARIANT_MARKERS = "os^vDP"


class Sweep(NamedTuple):
    """One setting that takes several values.

    Attributes:
        owner: The estimator or the task that it belongs to, or "" for the rows.
        values: The numbers in numerical order, and then any others in the order of the file.
        runs: With the ``place`` of each one's value in ``values``. The runs of one ``panel`` and ``label`` differ
            only in that value and their seed.
    """

    name: str
    owner: str
    values: Sequence[Any]
    runs: pd.DataFrame

    @property
    def is_numeric(self) -> bool:
        return all(map(_is_number, self.values))

    @property
    def positions(self) -> np.ndarray:
        return np.array(self.values if self.is_numeric else range(len(self.values)), dtype=float)


def sweep_sections(runs: pd.DataFrame) -> list[Section]:
    """Of the scored runs of named tasks."""
    runs = runs[np.isfinite(runs["error"])].sort_index()
    sections = []
    for count, sweep in enumerate([*_of_rows(runs), *_of_options(runs), *_of_parameters(runs)], 1):
        subject = f"{sweep.name} of {sweep.owner}" if sweep.owner else sweep.name
        picture = _picture(sweep, slug(f"sweep-{count}-{sweep.name}"))
        sections.append(Section(f"Error against {subject}", "", [picture, _table(sweep)]))
    return sections


def _of_rows(runs: pd.DataFrame) -> Iterator[Sweep]:
    if runs["size"].nunique() > 1:
        yield _sweep("rows", "", list(runs["size"]), runs.assign(panel=runs["problem"]))


def _of_options(runs: pd.DataFrame) -> Iterator[Sweep]:
    for method, all_own in runs.groupby("method", sort=False):
        for name in _varying(list(all_own["options"])):
            own = all_own[[name in options for options in all_own["options"]]]
            titles = [f"{run.problem}, {run.size:,} rows" for run in own.itertuples()]
            labels = [_without(method, options, name) for options in own["options"]]
            values = [options[name] for options in own["options"]]
            yield _sweep(name, method, values, own.assign(panel=titles, label=labels))


def _of_parameters(runs: pd.DataFrame) -> Iterator[Sweep]:
    for task, all_own in runs.groupby("task", sort=False):
        for name in _varying([params["parameters"] for params in all_own["params"]]):
            own = all_own[[name in params["parameters"] for params in all_own["params"]]]
            titles = [f"{_without(task, each['parameters'], name)}, {each['size']:,} rows" for each in own["params"]]
            values = [params["parameters"][name] for params in own["params"]]
            yield _sweep(name, task, values, own.assign(panel=titles))


def _varying(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names that have more than one value."""
    seen: dict[str, set[str]] = {}
    for each in settings:
        for name, value in each.items():
            seen.setdefault(name, set()).add(json.dumps(value))
    return [name for name, values in seen.items() if len(values) > 1]


def _without(owner: str, settings: Mapping[str, Any], left_out: str) -> str:
    return with_settings(owner, {name: value for name, value in settings.items() if name != left_out})


def _sweep(name: str, owner: str, values: Sequence[Any], runs: pd.DataFrame) -> Sweep:
    """``values`` has one for each run. They are told apart as JSON, because a list cannot be a key."""
    distinct = list({json.dumps(value): value for value in values}.values())
    numbers = sorted(filter(_is_number, distinct))
    ordered = [*numbers, *(value for value in distinct if not _is_number(value))]
    places = {json.dumps(value): place for place, value in enumerate(ordered)}
    placed = runs.assign(place=[places[json.dumps(value)] for value in values])
    return Sweep(name, owner, ordered, placed.sort_values(["panel", "label"], key=_ranks))


def _ranks(names: pd.Series) -> pd.Series:
    return names.map({name: rank for rank, name in enumerate(in_order(names))})


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _written(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return setting(value)
    return f"{value:,}" if type(value) is int else json.dumps(value, ensure_ascii=False)


def _table(sweep: Sweep) -> Table:
    error = Metric("error", "RMSE", summary=root_mean_square)
    columns = [error.at(f"{sweep.name} = {_written(value)}", place=place) for place, value in enumerate(sweep.values)]
    note = "Each estimator against the truth of its own measure. Runs with an infinite truth are left out."
    return leaderboard("RMSE", sweep.runs, columns, {"panel": "Task", "label": "Estimator"}, note)


def _picture(sweep: Sweep, name: str, max_panels: int = 12) -> Picture:
    """A panel for each measure and each value of all else, because only there do errors compare."""
    groups = list(sweep.runs.groupby(["measure", "panel"], sort=False))
    shown = groups[:max_panels]
    figure, grid = wrapped_panels(len(shown), 3, height=2.7)
    styles = _styles(sweep.runs)
    for axes, ((measure, title), runs) in zip(grid, shown, strict=True):
        for label, own in runs.groupby("label", sort=False):
            curve = rmse_curve(own.assign(position=sweep.positions[own["place"]]), "position", "error")
            draw_curve(axes, curve, textwrap.fill(label, 48, max_lines=3), styles[label])
        _mark_values(axes, sweep)
        axes.set_title(plain(textwrap.fill(title, 42, max_lines=3)), fontsize=9)
        axes.set(xlabel=plain(sweep.name), ylabel=plain(f"RMSE of {measure} (← better)"), ylim=(0, None))
    shared_legend(figure)
    seeds = counted(sweep.runs["seed"].nunique(), "seed")
    caption = f"Root mean square error against {sweep.name}, over {seeds}, with 95% bootstrap bands."
    if len(groups) > len(shown):
        caption += f" These are {len(shown)} of {len(groups)} panels; the table has all."
    return Picture(name, figure, caption)


def _styles(runs: pd.DataFrame) -> dict[str, dict[str, Any]]:
    styles = {}
    for method, own in runs.groupby("method", sort=False):
        first, *others = own["label"].unique()
        styles[first] = look(method)
        for label, dashes, marker in zip(others, cycle(_VARIANT_LINES), cycle(_VARIANT_MARKERS)):
            styles[label] = look(method, linestyle=dashes, marker=marker, mfc="white")
    return styles


def _mark_values(axes: Axes, sweep: Sweep, max_ticks: int = 8) -> None:
    """Positive values that span a factor of ten get a logarithmic axis."""
    positions = sweep.positions
    if sweep.is_numeric and 0 < 10 * positions[0] <= positions[-1]:
        axes.set_xscale("log")
        axes.minorticks_off()
    step = math.ceil(len(positions) / max_ticks)
    axes.set_xticks(positions[::step], [plain(_written(value)) for value in sweep.values[::step]])


def rmse_curve(runs: pd.DataFrame, swept: str, error: str) -> pd.DataFrame:
    """For each value of the column ``swept``: an error's root mean square ``value``, with ``low`` and ``high``."""
    bands = {position: rms_band(errors) for position, errors in runs.groupby(swept)[error]}
    return pd.DataFrame(bands.values(), index=list(bands))


def draw_curve(axes: Axes, curve: pd.DataFrame, legend: str, style: Mapping[str, Any]) -> None:
    axes.plot(curve.index, curve["value"], label=plain(legend), **style)
    axes.fill_between(curve.index, curve["low"], curve["high"], color=style["color"], alpha=0.12, linewidth=0)
