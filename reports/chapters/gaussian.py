"""The suite ``gaussian``: the accuracy chapter, and what only a closed-form truth at many sizes can show.

That is convergence, bias and time; Figure 1 of the CHI2 paper, on the proposal of importance sampling; the accuracy of
quadrature; and the information that an echo sum holds beyond its rate when it is cut short.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from depbench.harness.store import Record, Run
from depbench.reports.blocks import (
    Chapter,
    Finding,
    Picture,
    Section,
    Show,
    Table,
    View,
    counted,
    duration,
    fixed,
    listed,
    number,
    percent,
    setting,
    whole,
)
from depbench.reports.chapters import accuracy
from depbench.reports.chapters.accuracy import Part, at_main_size, rank_by_error
from depbench.reports.chapters.sweeps import draw_curve, rmse_curve
from depbench.reports.frames import Columns, cell_frame, matching
from depbench.reports.leaderboard import (
    Metric,
    as_rate,
    interval_plot,
    leaderboard,
    opening,
    panel_of,
    ranking_table,
    root_mean_square,
)
from depbench.reports.statistics import log_slope, rms
from depbench.reports.style import GUIDE, by_label, in_order, log_axes, look, panels, plain, shared_legend

NEEDS = {"truth": accuracy.NEEDS, "truncation": ("estimate", "measured", "truth")}
MIN_RHO = 0.3  # Relative error means little near independence, so rankings start here.
_MAX_RHO = 0.9  # Above it, only the methods with known conditionals are run.

_ACCESS = {"samples": "samples only", "known": "known conditionals", "channel": "a known echo channel"}
_SYMBOLS = {"dim": "D", "rho": "ρ", "epsilon": "ε"}
_TRUNCATION = Columns(params=("rho",), options=("depth", "clip"), metrics=NEEDS["truncation"])
_BY_RHO = (
    Metric("truth", "True value"),
    accuracy.BIAS,
    accuracy.SPREAD,
    accuracy.RMSE,
    Metric("relative", "Relative RMSE", "lower", show=percent, summary=root_mean_square),
)
_TASKS_TEXT = (
    "Estimators that are given the true densities have an easier job than those that see only samples, so they rank "
    f"apart. The tasks are D independent Gaussian pairs with a correlation ρ from {MIN_RHO} to {_MAX_RHO}; cross, "
    "which is dependent but uncorrelated; additive, with sharp edges; and groups, with a categorical variable."
)
_BIAS_TEXT = (
    "On D independent Gaussian pairs with correlation ρ. Spread is the standard deviation over seeds. "
    "The true hsic is for Gaussian kernels of bandwidth 1."
)


def truth_runs(records: Sequence[Record]) -> pd.DataFrame:
    """The scored runs, each with its ``problem`` and its ``family``."""
    runs = accuracy.scored_runs(records, ["truth"], zero_below=1e-12)
    is_gaussian = runs["task"] == "gaussian"
    problems = [_problem(run.task, run.params) for run in runs.itertuples()]
    families = [f"Gaussian, D={run.dim:g}" if run.task == "gaussian" else "non-Gaussian" for run in runs.itertuples()]
    return runs.assign(problem=problems, family=families, is_gaussian=is_gaussian)


def ranked_samples(records: Sequence[Record]) -> pd.DataFrame:
    """The estimates of each usual form from scalar Gaussians, at the main size and away from independence."""
    runs = at_main_size(matching(truth_runs(records), is_gaussian=True, access="samples", dim=1))
    return runs[runs["rho"].between(MIN_RHO, _MAX_RHO) & (runs["label"] == runs["method"])]


def _problem(task: str, params: Mapping[str, Any]) -> str:
    words = [task]
    for name, value in params.items():
        if name not in ("options", "access", "size"):
            written = setting(value) if isinstance(value, int | float) else value
            words.append(f"{_SYMBOLS.get(name, name)}={written}")
    return " ".join(words)


def chapter(run: Run) -> Chapter:
    runs = truth_runs(run.records)
    cuts = cell_frame(run.records, "truncation", _TRUNCATION)
    truncation = Section("Echo's truncation bias", "", _truncation_figure(cuts))
    if runs.empty:
        return Chapter(list(_truncation_finding(cuts)), [truncation])
    gaussians = matching(runs, is_gaussian=True)
    ranked = runs[~runs["is_gaussian"] | runs["rho"].between(MIN_RHO, _MAX_RHO)]
    parts = {access: Part(own, "task", rank_by_error) for access, own in ranked.groupby("access")}

    found = Chapter(opening=_opening(gaussians))
    proposals = list(_proposal_findings(at_main_size(gaussians)))
    found.findings += proposals[-1:]  # The widest first: there the proposal matters most.
    if "samples" in parts:
        found.findings += parts["samples"].findings()
        found.picks += parts["samples"].picks()
    found.findings += [*_truncation_finding(cuts), *_quadrature_findings(at_main_size(gaussians)), *proposals[:-1]]

    by_task = {"access": "Access", "problem": "Task", "label": "Estimator", "size": "Size"}
    everything = leaderboard("Every task, estimator and size", runs, accuracy.BY_TASK, by_task, folded=True)
    others = leaderboard("Other tasks", at_main_size(matching(runs, is_gaussian=False)), accuracy.BY_TASK, by_task)
    found.sections += [_leaderboard(parts[access], name) for access, name in _ACCESS.items() if access in parts]
    found.sections += [
        Section("Bias, spread and RMSE", _BIAS_TEXT, [*_tables_by_rho(gaussians), others, everything]),
        Section("Convergence", "", [*_convergence(gaussians, "samples"), *_convergence(gaussians, "known")]),
        Section("Draws, dimension and proposal", "", _proposal_figure(gaussians)),
        truncation,
        Section("Interval coverage", "", _coverage(runs)),
        Section("Error against time", "", _error_against_time(matching(ranked, is_gaussian=True))),
    ]
    return found


def _opening(gaussians: pd.DataFrame, usual_rho: float = 0.7) -> View | None:
    """Convergence, bias and time of each method's usual form, on the fewest columns and at one ρ."""
    runs = matching(gaussians[gaussians["relative"].notna()], access="samples")
    runs = runs[runs["label"] == runs["method"]]
    if runs["size"].nunique() < 2:
        return None
    runs = matching(runs, dim=runs["dim"].min())
    runs = matching(runs, rho=min(runs["rho"].unique(), key=lambda rho: abs(rho - usual_rho)))
    main = at_main_size(runs)
    scores = [
        f"{label} {percent(rms(own['relative']))} in {duration(own['seconds'].median())}"
        for label, own in by_label(main)
    ]
    text = (
        f"On Gaussians with a closed-form truth (D = {runs['dim'].iloc[0]:g}, ρ = {runs['rho'].iloc[0]:g}), the error "
        f"and time of an estimate from {counted(main['size'].iloc[0], 'row')} are: {'; '.join(scores)}."
    )
    caption = (
        f"Each estimator against the truth of its own measure, over {counted(runs['seed'].nunique(), 'seed')}. "
        "Time is for one thread."
    )
    drawings = [
        partial(_draw_against_rows, runs, "Convergence", "relative RMSE (← better)", "relative", rms, percent),
        partial(_draw_against_rows, runs, "Bias", "relative bias (0 is best)", "relative", np.mean, percent),
        partial(_draw_against_rows, runs, "Time", "time (← better)", "seconds", np.median, duration),
    ]
    return opening("gaussians", drawings, caption, text, height=2.1)


def _draw_against_rows(
    runs: pd.DataFrame, title: str, axis: str, column: str, summary: Callable[..., Any], show: Show, axes: Axes
) -> None:
    """A signed score gets a line at 0, and any other a logarithmic axis."""
    curves = {label: own.groupby("size")[column].apply(summary) for label, own in by_label(runs)}
    for label, curve in curves.items():
        axes.plot(curve, label=plain(label), **look(label))
    if any((curve <= 0).any() for curve in curves.values()):
        axes.axhline(0, **GUIDE)
    else:
        log_axes(axes, "y")
    log_axes(axes, "x")
    sizes = sorted(runs["size"].unique())
    axes.set_xticks(sizes, map(whole, sizes))
    axes.yaxis.set_major_formatter(lambda value, _: show(value))
    axes.set(xlabel="rows", ylabel=axis)
    axes.set_title(title, loc="left", weight="bold")


def _leaderboard(part: Part, access: str) -> Section:
    """With a ranking in each family too, since some estimators cover only scalars."""
    rankings = []
    for family, own in part.main.groupby("family"):
        for ranking in Part(own, "task", rank_by_error).rankings:
            rankings.append(replace(ranking, scope=family))
    return Section(f"With {access}", _TASKS_TEXT, [ranking_table("Who leads in each family", rankings), *part.tables()])


def _tables_by_rho(gaussians: pd.DataFrame) -> Iterator[Table]:
    """For each access and dimension: each estimator's statistics down, and ρ across."""
    main = at_main_size(gaussians)
    for access in ("samples", "known"):
        for dim, part in matching(main, access=access).groupby("dim"):
            rhos = sorted(part["rho"].unique())
            rows = []
            for label, own in by_label(part):
                size = f"{own['size'].iloc[0]:,} {own['size_unit'].iloc[0]}"
                for metric in _BY_RHO:
                    scores = [metric.of(matching(own, rho=rho)) for rho in rhos]
                    rows.append([f"{label}, {size} ({own['measure'].iloc[0]})", metric.heading, *scores])
            columns = ["Estimator", "Statistic", *(f"ρ = {rho:g}" for rho in rhos)]
            yield Table(f"D = {dim:g}, with {_ACCESS[access]}", columns, rows, keys=2)


def _convergence(gaussians: pd.DataFrame, access: str) -> list[Picture]:
    """Of the methods that were run at several sizes, at the ρ nearest to 0.5 and at the largest."""
    part = matching(gaussians[gaussians["relative"].notna()], access=access)
    part = part[part.groupby(["label", "problem"])["size"].transform("nunique") > 1]
    if part.empty:
        return []
    dims = sorted(part["dim"].unique())
    middle = min(sorted(part["rho"].unique()), key=lambda rho: abs(rho - 0.5))
    rhos = sorted({middle, part["rho"].max()})
    figure, grid = panels(len(dims), len(rhos), width=5.7, sharex=True)
    for (row, column), axes in np.ndenumerate(grid):
        for label, own in by_label(matching(part, dim=dims[row], rho=rhos[column])):
            curve = rmse_curve(own, "size", "relative")
            draw_curve(axes, curve, f"{label}: {fixed(log_slope(curve.index, curve['value']), 2)}", look(label))
        log_axes(axes)
        axes.set(title=f"D = {dims[row]:g}, ρ = {rhos[column]:g}", ylabel="relative RMSE (← better)")
        if axes.lines:
            axes.legend(title="fitted slope", loc="center left", bbox_to_anchor=(1, 0.5), handlelength=2.6)
    for axes in grid[-1]:
        axes.set_xlabel("rows n" if access == "samples" else "draws M")
    caption = (
        f"Error against size with {_ACCESS[access]}, each estimator against the truth of its own measure. "
        "Bands are 95% bootstrap intervals over seeds. A slope of −0.5 is the Monte-Carlo rate."
    )
    return [Picture(f"convergence-{access}", figure, caption)]


def _coverage(runs: pd.DataFrame) -> list[Picture]:
    covered = Metric("covered", "Share of intervals that hold the truth", show=percent, summary=as_rate)
    shown = []
    for access in ("samples", "known"):
        own = matching(runs[runs["covered"].notna()], access=access)
        for subset, metric in (("all runs", covered), ("reliable runs", covered.at(covered.title, reliable=1))):
            shown.append(panel_of(own, metric, f"{_ACCESS[access].capitalize()}, {subset}", {"nominal": 0.95}))
    return interval_plot("coverage", shown, "Coverage of the 95% intervals over all tasks and sizes.")


def _error_against_time(gaussians: pd.DataFrame) -> list[Picture]:
    part = gaussians[gaussians["access"] != "channel"].dropna(subset=["seconds", "off"])
    if part.empty:
        return []
    dims = sorted(part["dim"].unique())
    accesses = sorted(part["access"].unique())
    figure, grid = panels(len(accesses), len(dims), width=5.4)
    for (row, column), axes in np.ndenumerate(grid):
        for label, own in by_label(matching(part, access=accesses[row], dim=dims[column])):
            path = own.groupby("size")[["seconds", "off"]].median()
            marked = path.loc[at_main_size(own)["size"].iloc[0]]
            axes.plot(path["seconds"], path["off"], label=plain(label), **look(label))
            axes.plot(marked["seconds"], marked["off"], **look(label, markersize=10))
        log_axes(axes)
        axes.set(xlabel="seconds", ylabel="median relative error", visible=bool(axes.lines))
        axes.set_title(f"{_ACCESS[accesses[row]].capitalize()}, D = {dims[column]:g}")
    shared_legend(figure)
    caption = (
        f"Low and left is better. Each path runs through the sizes, over ρ from {MIN_RHO} to {_MAX_RHO}; the large "
        "marker is the size of the tables. Time is for one thread, and includes the pilot, model selection and "
        "diagnostics."
    )
    return [Picture("error-against-time", figure, caption)]


# Importance sampling and quadrature, given the conditionals


def _with_proposals(gaussians: pd.DataFrame) -> pd.DataFrame:
    """The runs that draw from a proposal. It ``is_adaptive`` if it was fitted to a pilot, and else the marginal."""
    known = gaussians[(gaussians["access"] == "known") & (gaussians["rho"] <= _MAX_RHO)]
    is_marginal = known["proposal"] == "marginal"
    return known.assign(is_adaptive=~is_marginal)[is_marginal | known["pilot_draws"].notna()]


def _proposal_findings(gaussians: pd.DataFrame) -> Iterator[Finding]:
    part = _with_proposals(gaussians)
    rho = part["rho"].max()
    for (dim, method), group in matching(part, rho=rho).groupby(["dim", "method"]):
        adaptive = matching(group, is_adaptive=True)
        marginal = matching(group, is_adaptive=False)
        if adaptive.empty or marginal.empty:
            continue
        ours = rms(adaptive["relative"])
        theirs = rms(marginal["relative"])
        gain = f"{number(theirs / ours, 2)} times smaller" if 0 < ours < theirs else "no smaller"
        yield (
            f"With {counted(adaptive['size'].iloc[0], 'draw')} from a known Gaussian (D={dim:g}, ρ={rho:g}), adapting "
            f"the proposal makes the error of {method} {gain}.",
            f"After a pilot of {adaptive['pilot_draws'].median():,.0f} draws, {method} has a relative RMSE of "
            f"{percent(ours)}, and {percent(adaptive['covered'].mean())} of its intervals hold the truth. The paper's "
            f"marginal proposal has {percent(theirs)} and {percent(marginal['covered'].mean())}, and is marked "
            f"unreliable in {percent(marginal['flagged'].mean())} of {counted(len(marginal), 'run')}.",
        )


def _proposal_figure(gaussians: pd.DataFrame, max_sizes: int = 3) -> list[Picture]:
    part = _with_proposals(gaussians)
    if part.empty:
        return []
    dims = sorted(part["dim"].unique())
    every_size = sorted(part["size"].unique())
    sizes = every_size[:: math.ceil(len(every_size) / max_sizes)]
    figure, grid = panels(len(dims), len(sizes), height=2.7, sharex=True, sharey="row")
    for (row, column), axes in np.ndenumerate(grid):
        _draw_proposals(axes, matching(part, dim=dims[row], size=sizes[column]))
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


def _draw_proposals(axes: Axes, runs: pd.DataFrame, shift: float = 0.016) -> None:
    """The two proposals' runs are moved by ``shift`` to either side of their ρ."""
    truth = 1 + runs.groupby("rho")["truth"].first()
    axes.hlines(truth, truth.index - 3 * shift, truth.index + 3 * shift, color="black", linewidth=1, label="truth")
    for label, own in by_label(runs):
        is_adaptive = own["is_adaptive"].iloc[0]
        name = "adaptive proposal" if is_adaptive else "marginal proposal (the paper's)"
        style = look(label, linestyle="none", markersize=4, alpha=0.7, mew=0.7)
        axes.plot(own["rho"] + (-shift if is_adaptive else shift), 1 + own["estimate"], label=name, **style)


def _quadrature_findings(gaussians: pd.DataFrame) -> Iterator[Finding]:
    part = matching(gaussians[gaussians["relative"].notna()], access="known", size_unit="nodes")
    for label, own in by_label(part):
        worst = max(own["off"].max(), sys.float_info.epsilon)
        digits = max(0, math.floor(-math.log10(worst)))
        yield (
            f"With {counted(own['size'].iloc[0], 'node')} on known scalar Gaussians, {label} is right to "
            f"{counted(digits, 'digit')}.",
            f"That is by its largest relative error for ρ up to {own['rho'].max():g}, in "
            f"{duration(own['seconds'].median())} a run.",
        )


# An echo sum that is cut short


def _truncation_finding(cuts: pd.DataFrame, min_depth: int = 4) -> Iterator[Finding]:
    """Under ``min_depth``, the clip leaves so little information that the ratio is mostly noise."""
    mean = cuts.groupby(["clip", "rho", "depth"])[["estimate", "measured"]].mean().reset_index()
    mean["ratio"] = mean["measured"] / mean["estimate"]
    bare = matching(mean.dropna(), clip=False)
    clipped = matching(mean[mean["depth"] >= min_depth], clip=True)
    if bare.empty or clipped.empty:
        return
    worst = bare.loc[bare["ratio"].idxmax()]
    yield (
        f"On Gaussian data, an echo sum that is cut short holds up to {number(worst['ratio'], 2)} times the "
        "information that it claims.",
        f"At ρ={worst['rho']:g} and depth {worst['depth']:g} it holds {number(worst['measured'])} nats against "
        f"{number(worst['estimate'])}. With EchoChannel's clip, the largest difference from depth {min_depth} on is "
        f"{percent((clipped['ratio'] - 1).abs().max())}.",
    )


def _truncation_figure(cuts: pd.DataFrame) -> list[Picture]:
    if cuts.empty:
        return []
    by_rho = list(cuts.groupby("rho"))
    figure, grid = panels(1, len(by_rho), sharex=True)
    for axes, (rho, part) in zip(grid[0], by_rho, strict=True):
        for (method, is_clipped), own in part.groupby(["method", "clip"]):
            style = look(method if is_clipped else f"{method} (cut)")
            name = "with the clip (the default)" if is_clipped else "without the clip"
            mean = own.groupby("depth")[["estimate", "measured", "truth"]].mean()
            axes.plot(mean["truth"] / mean["estimate"], style["linestyle"], color=style["color"], linewidth=1)
            axes.plot(mean["measured"] / mean["estimate"], label=name, **style | {"linestyle": "none"})
        axes.set(xscale="log", title=f"ρ = {rho:g}", xlabel="depth of the sum")
    grid[0, 0].set_ylabel("real information / claimed rate")
    shared_legend(figure)
    caption = (
        "A sum cut at a small depth carries more information than its rate claims. Points are measured from "
        "EchoChannel's output; lines are the closed form. The clip keeps the rate true by shrinking S."
    )
    return [Picture("echo-truncation", figure, caption)]
