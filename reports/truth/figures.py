"""Figures of the runs on tasks with known truth."""

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from depbench.reports.blocks import Picture, fixed
from depbench.reports.statistics import log_slope, rms_band, share_interval
from depbench.reports.style import in_order, label_rows, log_axes, look, panels, plain, shared_legend
from depbench.reports.truth.summary import ACCESS_NAMES, CLEAR_RHO, at_reference


def _curves(runs: pd.DataFrame, access: str) -> pd.DataFrame:
    """The Gaussian runs of methods that were run at several sizes."""
    part = runs[(runs["task"] == "gaussian") & (runs["access"] == access) & runs["relative"].notna()]
    return part[part.groupby(["label", "problem"])["size"].transform("nunique") > 1]


def convergence(runs: pd.DataFrame, access: str) -> list[Picture]:
    if (part := _curves(runs, access)).empty:
        return []
    dims, every = sorted(part["dim"].unique()), sorted(part["rho"].unique())
    rhos = sorted({min(every, key=lambda rho: abs(rho - 0.5)), every[-1]})
    figure, grid = panels(len(dims), len(rhos), width=5.7, sharex=True)
    for (row, column), axes in np.ndenumerate(grid):
        panel = part[(part["dim"] == dims[row]) & (part["rho"] == rhos[column])]
        for label in in_order(panel["label"]):
            bands = {
                size: rms_band(group) for size, group in panel[panel["label"] == label].groupby("size")["relative"]
            }
            sizes, (errors, low, high) = list(bands), np.array(list(bands.values())).T
            axes.plot(sizes, errors, label=f"{plain(label)}: {fixed(log_slope(sizes, errors), 2)}", **look(label))
            axes.fill_between(sizes, low, high, color=look(label)["color"], alpha=0.12, linewidth=0)
        log_axes(axes)
        axes.set(title=f"D = {dims[row]:g}, ρ = {rhos[column]:g}", ylabel="relative RMSE")
        axes.set_xlabel(("rows n" if access == "samples" else "draws M") if row == len(dims) - 1 else "")
        if len(panel):
            axes.legend(
                title="fitted slope", loc="center left", bbox_to_anchor=(1, 0.5), handlelength=2.6, alignment="left"
            )
    caption = (
        f"Error against size with {ACCESS_NAMES[access]}, each estimator against the truth of its own measure. "
        "Bands are 95% bootstrap intervals over seeds. A slope of −0.5 is the Monte-Carlo rate."
    )
    return [Picture(f"convergence-{access}", figure, caption)]


def figure_one(runs: pd.DataFrame) -> list[Picture]:
    part = runs[(runs["task"] == "gaussian") & (runs["access"] == "known") & (runs["method"] == "chi2-mc")]
    if (part := part[part["rho"] <= 0.9]).empty:
        return []
    dims, sizes = sorted(part["dim"].unique()), sorted(part["size"].unique())
    sizes = sizes[:: -(-len(sizes) // 3)]
    figure, grid = panels(len(dims), len(sizes), height=2.7, sharex=True, sharey="row")
    for (row, column), axes in np.ndenumerate(grid):
        panel = part[(part["dim"] == dims[row]) & (part["size"] == sizes[column])]
        truth = 1 + panel.groupby("rho")["truth"].first()
        axes.hlines(truth, truth.index - 0.045, truth.index + 0.045, color="black", linewidth=1, label="truth")
        for label, shift in (("chi2-mc", -0.016), ("chi2-mc (marginal)", 0.016)):
            own, style = panel[panel["label"] == label], look(label) | {"linestyle": "none", "markersize": 4}
            name = "marginal proposal (the paper's)" if shift > 0 else "adaptive proposal"
            axes.plot(own["rho"] + shift, 1 + own["estimate"], alpha=0.7, mew=0.7, label=name, **style)
        axes.set(title=f"D = {dims[row]:g}, M = {sizes[column]:,.0f}")
        axes.set(xlabel="ρ" if row == len(dims) - 1 else "", ylabel="" if column else "1 + chi2")
    for axes in grid[:, 0]:
        log_axes(axes, "y")
    shared_legend(figure)
    caption = "After Figure 1 of the CHI2 paper: every run of chi2-mc with known conditionals. M leaves out the pilot."
    return [Picture("chi2-figure-1", figure, caption)]


def truncation(cuts: pd.DataFrame) -> list[Picture]:
    if cuts.empty:
        return []
    rhos, colour = sorted(cuts["rho"].unique()), look("echo")["color"]
    figure, grid = panels(1, len(rhos), sharex=True)
    for rho, axes in zip(rhos, grid[0], strict=True):
        for clip, part in cuts[cuts["rho"] == rho].groupby("clip"):
            mean = part.groupby("depth")[["estimate", "measured", "truth"]].mean()
            style = look("echo" if clip else "echo (cut)") | {"linestyle": "none"}
            name = "with the clip (the default)" if clip else "without the clip"
            axes.plot(mean.index, mean["truth"] / mean["estimate"], "-" if clip else "--", color=colour, linewidth=1)
            axes.plot(mean.index, mean["measured"] / mean["estimate"], label=name, **style)
        axes.set(xscale="log", title=f"ρ = {rho:g}", xlabel="depth of the sum")
    grid[0, 0].set_ylabel("real information / claimed rate")
    shared_legend(figure)
    caption = (
        "A sum cut at a small depth carries more information than its rate claims. Points are measured from "
        "EchoChannel's output; lines are the closed form. The clip keeps the rate true by shrinking S."
    )
    return [Picture("echo-truncation", figure, caption)]


def coverage(runs: pd.DataFrame) -> list[Picture]:
    part = runs[runs["covered"].notna()]
    kinds = [access for access in ("known", "samples") if (part["access"] == access).any()]
    if not kinds:
        return []
    figure, grid = panels(1, len(kinds), width=5.4, height=3.2, sharex=True)
    for access, axes in zip(kinds, grid[0], strict=True):
        own = part[part["access"] == access]
        labels = in_order(own["label"])
        for row, label in enumerate(labels):
            every = own[own["label"] == label]
            for shift, alpha, subset in ((-0.16, 0.35, every), (0.16, 1.0, every[every["reliable"] == 1])):
                if len(subset):
                    share = share_interval(int(subset["covered"].sum()), len(subset))
                    axes.plot([share.low, share.high], [row + shift] * 2, color=look(label)["color"], alpha=alpha)
                    axes.plot(share.value, row + shift, alpha=alpha, **look(label))
        axes.axvline(0.95, color="black", linewidth=0.8)
        label_rows(axes, labels)
        axes.set(title=ACCESS_NAMES[access].capitalize(), xlabel="share of intervals that hold the truth")
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    caption = (
        "Coverage of the 95% intervals over all tasks and sizes. Pale: every run. Solid: the runs that the "
        "estimator marked reliable. Bars are Wilson intervals."
    )
    return [Picture("coverage", figure, caption)]


def error_against_time(runs: pd.DataFrame) -> list[Picture]:
    part = runs[(runs["task"] == "gaussian") & runs["rho"].between(CLEAR_RHO, 0.9) & (runs["access"] != "channel")]
    if part.empty:
        return []
    dims, kinds = sorted(part["dim"].unique()), sorted(part["access"].unique())
    figure, grid = panels(len(kinds), len(dims), width=5.4)
    for (row, column), axes in np.ndenumerate(grid):
        panel = part[(part["access"] == kinds[row]) & (part["dim"] == dims[column])]
        for label in in_order(panel["label"]):
            own = panel[panel["label"] == label].assign(relative=lambda frame: frame["relative"].abs())
            path = own.groupby("size")[["seconds", "relative"]].median()
            axes.plot(path["seconds"], path["relative"], label=plain(label), **look(label))
            mark = path.loc[at_reference(own)["size"].iloc[0]]
            axes.plot(*mark, **look(label) | {"markersize": 10})
        log_axes(axes)
        axes.set(xlabel="seconds", ylabel="median relative error")
        axes.set_title(f"{ACCESS_NAMES[kinds[row]].capitalize()}, D = {dims[column]:g}")
        axes.set_visible(len(panel) > 0)
    shared_legend(figure)
    caption = (
        f"Each path runs through the sizes, over ρ from {CLEAR_RHO} to 0.9; the large marker is the size "
        "of the tables. Time is for one thread, and includes the pilot, model selection and diagnostics."
    )
    return [Picture("error-against-time", figure, caption)]
