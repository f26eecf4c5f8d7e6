"""The leaderboard, and each estimator's estimates against the truth."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from depbench.reports.blocks import Picture, number
from depbench.reports.style import log_axes, look, panels, plain
from depbench.reports.tasks.summary import BAD, GOOD, by_problem, labels_of

_REACH = 2.0  # The colours end at a factor of 2 to this power.


def _square(row: pd.Series) -> tuple[float, str]:
    """A square's shade, as log₂(estimate / truth), and its text."""
    flag = "!" if row["flagged"] >= 0.5 else ""
    if math.isinf(row["truth"]):
        return -_REACH * (row["bad"] >= 0.5), f"[{_short(row['estimate'])}]{flag}"
    if row["truth"] == 0:
        return math.copysign(_REACH, row["estimate"]) * (row["bad"] >= 0.5), f"[{_short(row['estimate'])}]{flag}"
    ratio = row["estimate"] / row["truth"]
    return math.log2(np.clip(ratio, 2**-_REACH, 2**_REACH)), _short(ratio) + flag


def _short(value: float) -> str:
    return f"{value:z.2f}" if abs(value) < 10 else number(value, 2)


def leaderboard(runs: pd.DataFrame, name: str, subject: str) -> list[Picture]:
    if runs.empty:
        return []
    labels, problems = labels_of(runs), runs.groupby("problem", sort=False).first()
    figure = Figure((5.2 + 0.6 * max(3, len(labels)), 1.9 + 0.215 * max(6, len(problems))), layout="constrained")
    axes, shades = figure.subplots(), np.full((len(problems), len(labels)), np.nan)
    for column, label in enumerate(labels):
        for _, row in by_problem(runs[runs["label"] == label]).iterrows():
            place = problems.index.get_loc(row["problem"])
            shades[place, column], text = _square(row)
            colour = "white" if abs(shades[place, column]) > 1.3 else "black"
            axes.text(column, place, text, ha="center", va="center", fontsize=7, color=colour, in_layout=False)
    image = axes.imshow(shades, cmap="RdBu_r", vmin=-_REACH, vmax=_REACH, aspect="auto")
    measures = runs.groupby("label")["measure"].first()[labels]
    for draw, groups in ((axes.axvline, measures.values), (axes.axhline, problems["family"].values)):
        for edge in np.flatnonzero(groups[1:] != groups[:-1]):
            draw(edge + 0.5, color="black", linewidth=0.8)
    titles = [plain(f"{label} · {measure}") for label, measure in measures.items()]
    axes.set_xticks(range(len(labels)), titles, rotation=40, ha="left", rotation_mode="anchor", fontsize=8.5)
    axes.set_yticks(range(len(problems)), [plain(problem[:60]) for problem in problems.index], fontsize=8)
    axes.xaxis.tick_top()
    axes.grid(False)
    axes.set_facecolor("#d9d9d9")
    bar = figure.colorbar(image, shrink=min(1, 12 / len(problems)), label="estimate / truth")
    bar.set_ticks([-2, -1, 0, 1, 2], labels=["≤ ¼", "½", "1", "2", "≥ 4"])
    caption = (
        f"{subject}, at {runs['size'].iloc[0]:,.0f} rows: the median estimate over the truth of its own measure. "
        "In brackets, where the truth is 0 or infinite, is the estimate itself, coloured if it is badly wrong. "
        "“!” marks an estimate that half the runs or more called unreliable. Grey: the estimator does not cover the "
        "task, or the truth of its measure is not known."
    )
    return [Picture(name, figure, caption)]


def against_truth(runs: pd.DataFrame, name: str) -> list[Picture]:
    """Of one estimator."""
    if (runs := runs[runs["relative"].notna()]).empty:
        return []
    figure, ((axes,),) = panels(1, 1, height=2.6)
    ratios, style = (1 + runs["relative"]).clip(1 / 16, 16), look(runs["method"].iloc[0], linestyle="none", alpha=0.7)
    for reliable, text in ((True, "marked reliable"), (False, "marked unreliable")):
        if (rows := runs["reliable"] == reliable).any():
            axes.plot(runs["truth"][rows], ratios[rows], label=text, **style | ({} if reliable else {"mfc": "white"}))
    axes.axhspan(1 - GOOD, 1 + GOOD, color="#e4efe4", zorder=0)
    for edge in (1 - BAD, 1 + BAD):
        axes.axhline(edge, color="#888888", linewidth=0.8, linestyle=":")
    log_axes(axes)
    axes.set(xlabel=plain(f"true {runs['measure'].iloc[0]}"), ylabel="estimate / truth")
    figure.legend(loc="outside lower center", ncols=2)
    caption = "Each run whose truth is finite and above 0. The band is ±25%, and the dotted lines ±50%."
    return [Picture(name, figure, caption + " Ratios beyond 16 or 1/16 are drawn there.")]
