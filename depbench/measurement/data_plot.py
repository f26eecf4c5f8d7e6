"""A picture of the first column of each side: a scatter, boxes or shares, by what is given."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pandas.api.types import infer_dtype

from depbench.io.selection import Field
from depbench.measurement.chosen import Chosen
from depbench.measurement.own_pages import axis_label
from depbench.reports.blocks import Picture
from depbench.reports.style import panels

_LEVELS = 12
_POINTS = 3000
_PANELS = 4
_BLUE = "#0072B2"
_DARK_SHARE = 60  # Above this percentage a cell is too dark for black text.
_LARGEST_PLOTTED = 1e300  # An axis that spans more overflows.
_SECONDS_AN_HOUR = 3600
_SECONDS_A_YEAR = 31_556_952


@dataclass(frozen=True)
class _Shown:
    field: Field
    is_discrete: bool

    @property
    def labels(self) -> pd.Series:
        return self.field.values.reset_index(drop=True).astype(object)

    def levels(self, most: int = _LEVELS) -> list[object]:
        """The commonest labels, in their natural order."""
        commonest = list(self.labels.value_counts().index[:most])
        return sorted(commonest, key=str) if not self.field.column.has_units else sorted(commonest)

    def numbers(self) -> np.ndarray:
        """Dates as years; durations, clock times and periods as hours."""
        column = self.field.column
        if infer_dtype(self.field.values).startswith("date"):
            first = pd.to_datetime(self.field.values, utc=True).min()
            return 1970 + (first.timestamp() + column.values) / _SECONDS_A_YEAR
        if column.is_time:
            return column.values / _SECONDS_AN_HOUR
        return self.field.values.to_numpy(dtype=float).clip(-_LARGEST_PLOTTED, _LARGEST_PLOTTED)


def data_picture(chosen: Chosen) -> Picture:
    firsts: dict[str, _Shown] = {}
    for column in chosen.columns:
        if column["role"] not in firsts:
            firsts[column["role"]] = _Shown(chosen.selection.side(column["role"])[0], column["discrete"])
    across, down = sorted([firsts["x"], firsts["y"]], key=lambda shown: shown.is_discrete)
    draw, caption = _DRAWINGS[across.is_discrete + down.is_discrete]
    parts = _panel_rows(firsts.get("given"), len(chosen.samples))
    figure, grid = panels(1, len(parts), width=max(2.8, 7 / len(parts) + 1), height=3.6, sharex=True, sharey=True)
    for axes, (title, rows) in zip(grid[0], parts.items(), strict=True):
        draw(axes, across, down, rows)
        axes.set(title=title, xlabel=axis_label(across.field.name))
    grid[0, 0].set_ylabel(axis_label(down.field.name))
    if any(shown.is_discrete and shown.field.column.levels > _LEVELS for shown in (across, down)):
        caption += f" Only the {_LEVELS} commonest labels are shown."
    if len(chosen.columns) > len(firsts):
        caption += " Only the first column of each side is shown."
    return Picture("data", figure, caption)


def _panel_rows(given: _Shown | None, rows: int) -> dict[str, np.ndarray]:
    """By title, the rows of the commonest labels of what is given, or of its quarters."""
    if given is None:
        return {"": np.full(rows, True)}
    name = axis_label(given.field.name)
    if given.is_discrete:
        return {f"{name}: {axis_label(level)}": (given.labels == level).to_numpy() for level in given.levels(_PANELS)}
    quarters = np.ceil(pd.Series(given.field.column.values).rank(pct=True) * _PANELS).to_numpy()
    return {f"{name}: quarter {quarter:g}": quarters == quarter for quarter in np.unique(quarters)}


def _scatter(axes: Axes, across: _Shown, down: _Shown, rows: np.ndarray) -> None:
    shown = np.random.default_rng(0).permutation(np.flatnonzero(rows))[:_POINTS]
    axes.plot(across.numbers()[shown], down.numbers()[shown], "o", color=_BLUE, markersize=3, mew=0, alpha=0.4)


def _boxes(axes: Axes, across: _Shown, down: _Shown, rows: np.ndarray) -> None:
    numbers = across.numbers()
    labels = down.labels
    levels = down.levels()
    for place, level in enumerate(levels):
        own = numbers[rows & (labels == level).to_numpy()]
        if len(own):
            low, lower, middle, upper, high = np.quantile(own, [0.05, 0.25, 0.5, 0.75, 0.95])
            axes.plot([low, high], [place] * 2, color=_BLUE, linewidth=1)
            axes.plot([lower, upper], [place] * 2, color=_BLUE, linewidth=7, solid_capstyle="butt")
            axes.plot(middle, place, "o", color="white", mec="black")
    axes.set_yticks(range(len(levels)), [axis_label(level) for level in levels])
    axes.set_ylim(len(levels) - 0.5, -0.5)


def _shares(axes: Axes, across: _Shown, down: _Shown, rows: np.ndarray) -> None:
    table = pd.crosstab(down.labels[rows], across.labels[rows], normalize="index")
    shares = 100 * table.reindex(index=down.levels(), columns=across.levels())
    axes.imshow(shares.to_numpy(), cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for (row, column), share in np.ndenumerate(shares.to_numpy()):
        if not np.isnan(share):
            colour = "white" if share > _DARK_SHARE else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", size=8, color=colour)
    axes.set_xticks(range(shares.shape[1]), map(axis_label, shares.columns), rotation=40, ha="right")
    axes.set_yticks(range(shares.shape[0]), map(axis_label, shares.index))
    axes.grid(visible=False)


# By the number of discrete sides.
_DRAWINGS = (
    (_scatter, f"Up to {_POINTS:,} random rows."),
    (_boxes, "The median, the quartiles and the middle 90% in each group. Under independence they line up."),
    (_shares, "Each row's shares, in percent. Under independence the rows look alike."),
)
