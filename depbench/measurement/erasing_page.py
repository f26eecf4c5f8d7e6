"""The page of ``depbench erase``: the frontier of leak against what is kept, and the rows before and after."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from matplotlib.ticker import PercentFormatter

from depbench.core.discreteness import is_discrete
from depbench.estimators.eraser.leace import Leace
from depbench.estimators.eraser.models import principal_axes
from depbench.io.selection import Field
from depbench.measurement.pages import axis_label, drawing, headed, save_page
from depbench.measurement.text import name_list
from depbench.reports.blocks import Picture, Section, Table, fixed
from depbench.reports.escaping import printable
from depbench.reports.style import panels, shared_legend

if TYPE_CHECKING:
    from depbench.measurement.erasing import Erased

_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
_MARKERS = {"none": "s", "transport": "o", "local transport": "D", "projection": "^", "constant": "X"}
_KEY = (
    "The leak is the best probe's balanced accuracy above chance, on rows that the map was not fitted on. The bound "
    "allows for probes with more rows, and for chance. Kept is the share of the variance that the output predicts."
)


def write_page(found: "Erased", before: np.ndarray, after: np.ndarray, s: Sequence[Field]) -> None:
    """``before`` and ``after`` are (rows, columns), and ``s`` holds the attribute's columns on those rows."""
    eraser = found.eraser
    intro = f"{name_list([field.name for field in s])} erased from {before.shape[1]:,} columns of {found.rows:,} rows."
    with drawing():
        sections = [Section("Notes", printable(" ".join(found.notes)))] if found.notes else []
        if eraser.audit_ is not None:
            probes = eraser.audit_.probes.items()
            rows = [[name, fixed(score.advantage), fixed(score.error)] for name, score in probes]
            audit = Table("The audit of the chosen map", ["Probe", "Leak", "Standard error"], rows)
            picture = _frontier_picture(eraser.frontier_, eraser.limit)
            sections = [
                Section("Before and after", "", [_rows_picture(before, after, s[0])]),
                Section("What each map leaks and keeps", _KEY, [picture, audit, _frontier_table(eraser.frontier_)]),
                *sections,
            ]
        cautions = [doubt.message for doubt in found.doubts]
        save_page("erase", found.files["--page"], printable(intro), cautions, [headed(eraser.summary())], sections)


def _frontier_picture(frontier: pd.DataFrame, limit: float) -> Picture:
    measures = {"kept": "Variance kept", "kept_label": "Label, predicted linearly"}
    shown = [name for name in measures if frontier[name].notna().any()]
    figure, grid = panels(len(shown), 1, width=5.5, height=3.0, sharex=True)
    for axes, name in zip(grid[:, 0], shown, strict=True):
        for colour, (kind, marker) in zip(_COLOURS, _MARKERS.items(), strict=False):
            own = frontier[frontier["kind"] == kind]
            if len(own):
                label = "unchanged" if kind == "none" else kind
                axes.plot(own["bound"], own[name].clip(lower=0), marker, color=colour, label=label, clip_on=False)
        chosen = frontier[frontier["chosen"]]
        ring = {"color": "black", "mfc": "none", "markersize": 13, "clip_on": False}
        axes.plot(chosen["bound"], chosen[name].clip(lower=0), "o", label="chosen", **ring)
        axes.axvline(limit, color="black", linestyle="--", linewidth=1, label="limit")
        axes.set_xscale("function", functions=(lambda leak: np.sqrt(np.abs(leak)), np.square))
        end = 1.08 * max(limit, frontier["bound"].max())
        ticks = [tick for tick in (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1) if tick < end]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set(xlim=(0, end), ylim=(0, 1), ylabel=measures[name])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    grid[-1, 0].set_xlabel("Bound on the leak")
    shared_legend(figure, columns=4)
    return Picture("frontier", figure, "Each map that was measured. The search spends most of them near the limit.")


def _frontier_table(frontier: pd.DataFrame) -> Table:
    columns = {"leak": "Leak", "bound": "Bound", "audit": "Audit", "kept": "Kept", "kept_label": "Label kept"}
    shown = [name for name in columns if frontier[name].notna().any()]
    rows = [[_described(row), *(fixed(row[name]) for name in shown)] for _, row in frontier.iterrows()]
    return Table("Every map", ["Map", *(columns[name] for name in shown)], rows, folded=True)


def _described(row: pd.Series) -> str:
    parts = {
        row["kind"]: True,
        f"rank {row['rank']}": row["rank"] > 0,
        f"strength {row['strength']:g}": row["strength"] < 1,
        f"noise {row['noise']:.2f}": row["noise"] > 0,
        f"{row['clusters']} clusters": row["clusters"] > 0,
        "chosen": row["chosen"],
    }
    return ", ".join(part for part, holds in parts.items() if holds)


def _rows_picture(before: np.ndarray, after: np.ndarray, s: Field, max_rows: int = 1500) -> Picture:
    """The plane is found on some of the rows, and shows others, so that it flatters neither panel."""
    labels, names = _labels(s)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))
    drawn = rows[: min(max_rows, len(rows) // 2)]
    learned = rows[len(drawn) :][: 4 * max_rows]
    mean = before[learned].mean(0)
    plane, titles = _plane(torch.tensor(before[learned] - mean).double(), torch.from_numpy(labels[learned]))

    figure, grid = panels(1, 2, width=3.0, height=2.8, sharex=True, sharey=True)
    for axes, title, columns in zip(grid[0], ("Before", "After"), (before, after), strict=True):
        points = (columns[drawn] - mean) @ plane
        axes.scatter(*points.T, s=7, c=np.take(_COLOURS, labels[drawn]), alpha=0.6, linewidths=0)
        axes.set(title=title, xlabel=titles[0], xticks=[], yticks=[])
    for colour, name in zip(_COLOURS, names, strict=False):
        grid[0, 0].plot([], [], "o", color=colour, label=axis_label(name))
    grid[0, 0].set_ylabel(titles[1])
    shared_legend(figure, columns=3)
    caption = (
        f"{len(drawn):,} rows, coloured by {printable(s.name)}, in the same plane. A plane shows little of what a "
        "probe can find: the audit below is the evidence."
    )
    return Picture("rows", figure, caption)


def _labels(s: Field) -> tuple[np.ndarray, list[object]]:
    """Each row's number among the commonest labels or the quarters, or −1; and their names."""
    if not is_discrete(s.column):
        quarters = np.ceil(pd.Series(s.column.values).rank(pct=True) * 4) - 1
        return quarters.fillna(-1).to_numpy(np.int64), ["lowest quarter", "second", "third", "highest quarter"]
    values = s.values.astype(object)
    commonest = values.value_counts().index[: len(_COLOURS)]
    return commonest.get_indexer(values).astype(np.int64), list(commonest)


def _plane(centred: torch.Tensor, labels: torch.Tensor) -> tuple[np.ndarray, list[str]]:
    """Two directions (d, 2): those that best part the classes' means, and then the principal axes."""
    readers = Leace.fit(centred, labels).readers.T
    axes = principal_axes(centred)[1].T
    directions = torch.cat([readers, axes, axes])[:2]
    titles = ["Direction that best shows s", "Second such direction"][: len(readers)]
    return directions.T.numpy(), [*titles, "First principal axis", "Second principal axis"][:2]
