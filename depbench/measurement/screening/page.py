"""A screen as one HTML page: a sorted chart against a target, or a heat map of pairs."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from depbench.measurement.own_pages import axis_label, drawing, save_page
from depbench.measurement.screening import wording
from depbench.reports.blocks import Picture, Section, Table
from depbench.reports.style import panels, shared_legend

# More columns than this leave their names too small to read.
_DRAWN_COLUMNS = 40
_LISTED_ROWS = 1000
_OPEN_ROWS = 40
_INCHES_A_COLUMN = 0.2
_BARS = {"selected": (True, "#0072B2"), "not selected": (False, "#BBBBBB")}
_DARK_STRENGTH = 0.55  # Above this a cell is too dark for a black dot.


def write_page(found: pd.DataFrame, path: Path) -> Path:
    listed = found.head(_LISTED_ROWS)
    title = "Strongest first" if len(listed) == len(found) else f"The strongest {len(listed):,} of {len(found):,}"
    rows = wording.table_rows(listed)
    keys = found.index.nlevels
    table = Table(title, wording.headings(found), rows, wording.KEY, keys, folded=len(rows) > _OPEN_ROWS)
    tested = found.dropna(subset="strength")
    draw = _heat_map if wording.is_paired(found) else _sorted_chart
    with drawing():
        blocks: list[Table | Picture] = [draw(tested), table] if len(tested) else [table]
        intro = f"{wording.question(found)}."
        findings = [(wording.summary(found), "")]
        return save_page("screen", path, intro, found.attrs["warnings"], findings, [Section("Strength", "", blocks)])


def _sorted_chart(tested: pd.DataFrame) -> Picture:
    drawn = tested.head(_DRAWN_COLUMNS)
    figure, grid = panels(1, 1, width=7, height=0.8 + _INCHES_A_COLUMN * len(drawn))
    axes = grid[0, 0]
    for label, (is_selected, colour) in _BARS.items():
        places = np.flatnonzero(drawn["selected"] == is_selected)
        if len(places):
            axes.barh(places, drawn["strength"].iloc[places], color=colour, label=label)
    axes.set_yticks(range(len(drawn)), map(axis_label, drawn.index))
    axes.set(ylim=(len(drawn) - 0.4, -0.6), xlabel=f"Strength of dependence on {axis_label(tested.attrs['target'])}")
    axes.set_xlim(left=0)
    axes.grid(axis="y", visible=False)
    shared_legend(figure)
    caption = "Each column, strongest first."
    if len(drawn) < len(tested):
        caption = f"The strongest {len(drawn)} of {len(tested):,} columns."
    return Picture("ranking", figure, caption)


def _heat_map(tested: pd.DataFrame) -> Picture:
    in_order_of_strength = pd.Index(tested.index.to_frame().to_numpy().ravel()).unique()
    names = in_order_of_strength[:_DRAWN_COLUMNS]
    distances = 1 - _square(tested["strength"], names).fillna(0).to_numpy()
    if len(names) > 2:
        names = names[leaves_list(linkage(squareform(distances, checks=False), "average"))]
    strength = _square(tested["strength"], names).to_numpy()
    side = 2.8 + _INCHES_A_COLUMN * len(names)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(strength, cmap=colormaps["Blues"].with_extremes(bad="#DDDDDD"), vmin=0, vmax=1)
    down, across = np.nonzero(_square(tested["selected"].astype(float), names).to_numpy() == 1)
    axes.scatter(across, down, s=9, c=np.where(strength[down, across] > _DARK_STRENGTH, "white", "black"), linewidths=0)
    axes.set_xticks(range(len(names)), map(axis_label, names), rotation=90)
    axes.set_yticks(range(len(names)), map(axis_label, names))
    axes.grid(visible=False)
    figure.colorbar(image, label="Strength", shrink=0.6)
    caption = "Columns that depend on each other stand together. A dot marks a selected pair; grey was not tested."
    if len(names) < len(in_order_of_strength):
        caption += f" Of {len(in_order_of_strength):,} columns, the {len(names)} in the strongest pairs are shown."
    return Picture("pairs", figure, caption)


def _square(values: pd.Series, names: pd.Index) -> pd.DataFrame:
    """A value for each pair as a symmetric table of the named columns, with NaN where there is none."""
    rows = names.get_indexer(values.index.get_level_values(0))
    columns = names.get_indexer(values.index.get_level_values(1))
    is_drawn = (rows >= 0) & (columns >= 0)
    square = np.full((len(names), len(names)), np.nan)
    square[rows[is_drawn], columns[is_drawn]] = values.to_numpy()[is_drawn]
    return pd.DataFrame(np.fmax(square, square.T))
