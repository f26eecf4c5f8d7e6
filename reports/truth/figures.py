"""Figures of the runs on tasks with known truth."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from depbench.reports.blocks import Picture, fixed, listed
from depbench.reports.frames import matching
from depbench.reports.statistics import log_slope, rms_band, share_interval
from depbench.reports.style import by_label, in_order, label_rows, log_axes, look, panels, plain, shared_legend
from depbench.reports.truth.errors import ACCESS_NAMES, CLEAR_RHO, TOP_RHO, at_reference, with_proposals

_MIDDLE_RHO = 0.5  # Convergence is drawn at the ρ nearest to it, and at the largest.
_SIZE_TITLES = {"samples": "rows n", "known": "draws M"}
_MOST_SIZES_ACROSS = 3
_PROPOSAL_SHIFT = 0.016  # In ρ, either way: the two proposals' runs then stand side by side.
_TRUTH_HALF_WIDTH = 0.045
_NOMINAL_COVERAGE = 0.95
_PAIR_SHIFT = 0.16  # In rows, either way.


def convergence(runs: pd.DataFrame, access: str) -> list[Picture]:
    """Of the Gaussian runs of methods that were run at several sizes."""
    part = matching(runs[runs["relative"].notna()], is_gaussian=True, access=access)
    part = part[part.groupby(["label", "problem"])["size"].transform("nunique") > 1]
    if part.empty:
        return []
    dims = sorted(part["dim"].unique())
    every_rho = np.unique(part["rho"])
    middle = every_rho[np.abs(every_rho - _MIDDLE_RHO).argmin()]
    rhos = sorted({middle, every_rho[-1]})
    figure, grid = panels(len(dims), len(rhos), width=5.7, sharex=True)
    for (row, column), axes in np.ndenumerate(grid):
        _error_curves(axes, matching(part, dim=dims[row], rho=rhos[column]))
        axes.set(title=f"D = {dims[row]:g}, ρ = {rhos[column]:g}", ylabel="relative RMSE")
    for axes in grid[-1]:
        axes.set_xlabel(_SIZE_TITLES[access])
    caption = (
        f"Error against size with {ACCESS_NAMES[access]}, each estimator against the truth of its own measure. "
        "Bands are 95% bootstrap intervals over seeds. A slope of −0.5 is the Monte-Carlo rate."
    )
    return [Picture(f"convergence-{access}", figure, caption)]


def _error_curves(axes: Axes, runs: pd.DataFrame) -> None:
    for label, own in by_label(runs):
        bands = {size: rms_band(errors) for size, errors in own.groupby("size")["relative"]}
        sizes = list(bands)
        errors, low, high = np.array(list(bands.values())).T
        axes.plot(sizes, errors, label=f"{plain(label)}: {fixed(log_slope(sizes, errors), 2)}", **look(label))
        axes.fill_between(sizes, low, high, color=look(label)["color"], alpha=0.12, linewidth=0)
    log_axes(axes)
    if len(runs):
        axes.legend(
            title="fitted slope", loc="center left", bbox_to_anchor=(1, 0.5), handlelength=2.6, alignment="left"
        )


def proposals(runs: pd.DataFrame) -> list[Picture]:
    part = with_proposals(runs)
    if part.empty:
        return []
    dims = sorted(part["dim"].unique())
    every_size = sorted(part["size"].unique())
    sizes = every_size[:: math.ceil(len(every_size) / _MOST_SIZES_ACROSS)]
    figure, grid = panels(len(dims), len(sizes), height=2.7, sharex=True, sharey="row")
    for (row, column), axes in np.ndenumerate(grid):
        _runs_by_proposal(axes, matching(part, dim=dims[row], size=sizes[column]))
        axes.set_title(f"D = {dims[row]:g}, M = {sizes[column]:,.0f}")
    for axes in grid[-1]:
        axes.set_xlabel("ρ")
    for axes in grid[:, 0]:
        axes.set_ylabel("1 + chi2")
        log_axes(axes, "y")
    shared_legend(figure)
    methods = listed(in_order(part["method"]))
    caption = (
        f"After Figure 1 of the CHI2 paper: every run of {methods} with known conditionals. M leaves out the pilot."
    )
    return [Picture("chi2-figure-1", figure, caption)]


def _runs_by_proposal(axes: Axes, runs: pd.DataFrame) -> None:
    truth = 1 + runs.groupby("rho")["truth"].first()
    ends = (truth.index - _TRUTH_HALF_WIDTH, truth.index + _TRUTH_HALF_WIDTH)
    axes.hlines(truth, *ends, color="black", linewidth=1, label="truth")
    for label, own in by_label(runs):
        is_adaptive = own["is_adaptive"].iloc[0]
        name = "adaptive proposal" if is_adaptive else "marginal proposal (the paper's)"
        shift = -_PROPOSAL_SHIFT if is_adaptive else _PROPOSAL_SHIFT
        style = look(label, linestyle="none", markersize=4, alpha=0.7, mew=0.7)
        axes.plot(own["rho"] + shift, 1 + own["estimate"], label=name, **style)


def truncation(cuts: pd.DataFrame) -> list[Picture]:
    if cuts.empty:
        return []
    by_rho = list(cuts.groupby("rho"))
    figure, grid = panels(1, len(by_rho), sharex=True)
    for axes, (rho, part) in zip(grid[0], by_rho, strict=True):
        for (method, is_clipped), own in part.groupby(["method", "clip"]):
            if is_clipped:
                _leak_by_depth(axes, own, method, "with the clip (the default)")
            else:
                _leak_by_depth(axes, own, f"{method} (cut)", "without the clip")
        axes.set(xscale="log", title=f"ρ = {rho:g}", xlabel="depth of the sum")
    grid[0, 0].set_ylabel("real information / claimed rate")
    shared_legend(figure)
    caption = (
        "A sum cut at a small depth carries more information than its rate claims. Points are measured from "
        "EchoChannel's output; lines are the closed form. The clip keeps the rate true by shrinking S."
    )
    return [Picture("echo-truncation", figure, caption)]


def _leak_by_depth(axes: Axes, cuts: pd.DataFrame, label: str, name: str) -> None:
    mean = cuts.groupby("depth")[["estimate", "measured", "truth"]].mean()
    style = look(label)
    axes.plot(mean.index, mean["truth"] / mean["estimate"], style["linestyle"], color=style["color"], linewidth=1)
    axes.plot(mean.index, mean["measured"] / mean["estimate"], label=name, **look(label, linestyle="none"))


def coverage(runs: pd.DataFrame) -> list[Picture]:
    part = runs[runs["covered"].notna()]
    accesses = [access for access in ("known", "samples") if access in set(part["access"])]
    if not accesses:
        return []
    figure, grid = panels(1, len(accesses), width=5.4, height=3.2, sharex=True)
    for access, axes in zip(accesses, grid[0], strict=True):
        contenders = dict(by_label(matching(part, access=access)))
        for row, (label, own) in enumerate(contenders.items()):
            _covered_share(axes, own, label, row - _PAIR_SHIFT, alpha=0.35)
            _covered_share(axes, matching(own, reliable=1), label, row + _PAIR_SHIFT, alpha=1.0)
        axes.axvline(_NOMINAL_COVERAGE, color="black", linewidth=0.8)
        label_rows(axes, list(contenders))
        axes.set(title=ACCESS_NAMES[access].capitalize(), xlabel="share of intervals that hold the truth")
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    caption = (
        "Coverage of the 95% intervals over all tasks and sizes. Pale: every run. Solid: the runs that the "
        "estimator marked reliable. Bars are Wilson intervals."
    )
    return [Picture("coverage", figure, caption)]


def _covered_share(axes: Axes, runs: pd.DataFrame, label: str, height: float, alpha: float) -> None:
    if runs.empty:
        return
    share = share_interval(int(runs["covered"].sum()), len(runs))
    axes.plot([share.low, share.high], [height, height], color=look(label)["color"], alpha=alpha)
    axes.plot(share.value, height, alpha=alpha, **look(label))


def error_against_time(runs: pd.DataFrame) -> list[Picture]:
    part = runs[runs["is_gaussian"] & runs["rho"].between(CLEAR_RHO, TOP_RHO) & (runs["access"] != "channel")]
    if part.empty:
        return []
    dims = sorted(part["dim"].unique())
    accesses = sorted(part["access"].unique())
    figure, grid = panels(len(accesses), len(dims), width=5.4)
    for (row, column), axes in np.ndenumerate(grid):
        panel = matching(part, access=accesses[row], dim=dims[column])
        for label, own in by_label(panel):
            _path_through_sizes(axes, own, label)
        log_axes(axes)
        axes.set(xlabel="seconds", ylabel="median relative error")
        axes.set_title(f"{ACCESS_NAMES[accesses[row]].capitalize()}, D = {dims[column]:g}")
        axes.set_visible(len(panel) > 0)
    shared_legend(figure)
    caption = (
        f"Each path runs through the sizes, over ρ from {CLEAR_RHO} to {TOP_RHO}; the large marker is the size "
        "of the tables. Time is for one thread, and includes the pilot, model selection and diagnostics."
    )
    return [Picture("error-against-time", figure, caption)]


def _path_through_sizes(axes: Axes, runs: pd.DataFrame, label: str) -> None:
    path = runs.assign(off=runs["relative"].abs()).groupby("size")[["seconds", "off"]].median()
    axes.plot(path["seconds"], path["off"], label=plain(label), **look(label))
    marked = path.loc[at_reference(runs)["size"].iloc[0]]
    axes.plot(marked["seconds"], marked["off"], **look(label, markersize=10))
