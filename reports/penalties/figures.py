"""Gradients against batch size, readings against the truth, and what training leaves."""

import math

import numpy as np
import pandas as pd

from depbench.reports.blocks import Picture
from depbench.reports.penalties.summary import LOSS_SLACK, bias
from depbench.reports.style import in_order, log_axes, look, panels, plain, shared_legend


def _code(dim: float) -> str:
    return "scalar code" if dim == 1 else f"code of {dim:.0f} columns"


def gradient_quality(runs: pd.DataFrame) -> list[Picture]:
    settings = list(runs.groupby(["code_dim", "rho"]))
    figure, grid = panels(len(settings), 3, height=2.5, sharex=True)
    for row, ((dim, rho), part) in zip(grid, settings, strict=True):
        for label in in_order(list(part["label"])):
            sizes = part[part["label"] == label].groupby("batch")
            biases = pd.Series({batch: bias(own) for batch, own in sizes}).clip(lower=0.01)
            for axes, values in zip(row, (sizes["cosine"].mean(), biases, sizes["variance"].mean()), strict=True):
                axes.plot(values.index, values, label=plain(label), **look(label, markersize=4, linewidth=1.2))
        for axes, name in zip(row, ("cosine", "relative bias", "relative variance"), strict=True):
            is_scored = any(np.nansum(line.get_ydata()) > 0 for line in axes.lines)
            log_axes(axes, "xy" if name != "cosine" and is_scored else "x")
            axes.set(title=f"{_code(dim)}, ρ = {rho:g}", ylabel=name)
            axes.set_xticks(sorted(part["batch"].unique()))
    for axes in grid[-1]:
        axes.set_xlabel("batch size")
    shared_legend(figure)
    caption = (
        "One batch's gradient against the true one. Bias is over the true gradient's length, and drawn at 0.01 if it "
        "is smaller; variance is over its squared length."
    )
    return [Picture("gradient-quality", figure, caption)]


def readings(runs: pd.DataFrame) -> list[Picture]:
    """A panel for each penalty: its reading against the truth, throughout training at every λ."""
    if (runs := runs[runs["gap"].notna()]).empty:
        return []
    labels = in_order(list(runs["label"]))
    columns = min(5, len(labels))
    figure, grid = panels(math.ceil(len(labels) / columns), columns, 2.2, 2.1, sharex=True)
    for axes, label in zip(grid.flat, labels, strict=False):
        for dim, own in runs[runs["label"] == label].groupby("code_dim"):
            truth, reading = (
                np.concatenate([np.divide(run.arrays[name], run.unpenalised_value) for run in own.itertuples()])
                for name in ("true_value", "reading")
            )
            colour = "#0072B2" if dim == 1 else "#E69F00"
            axes.plot(truth, reading.clip(-1, 2), ".", color=colour, ms=3, alpha=0.4, label=_code(dim), rasterized=True)
        axes.plot([0, 1], [0, 1], color="black", linewidth=0.8)
        axes.set_title(plain(label))
        axes.tick_params(labelbottom=True)
    for axes in grid.flat[len(labels) :]:
        axes.set_visible(False)
    for axes in grid[:, 0]:
        axes.set_ylabel("reading")
    for axes in grid.flat[max(0, len(labels) - columns) : len(labels)]:
        axes.set_xlabel("truth")
    shared_legend(figure)
    caption = (
        "Each point is a twentieth of one training run, at any λ. Both axes are shares of the dependence without a "
        "penalty, in the penalty's own measure. Below the line, the encoder holds more than the penalty sees. Readings "
        "beyond −1 or 2 are drawn there."
    )
    return [Picture("gaming-readings", figure, caption)]


def frontiers(runs: pd.DataFrame) -> list[Picture]:
    codes = list(runs.groupby("code_dim"))
    figure, (row,) = panels(1, len(codes), 5.2, 4.2)
    for axes, (dim, part) in zip(row, codes, strict=True):
        for label in in_order(list(part["label"])):
            means = part[part["label"] == label].groupby("lambda")[["task_loss", "true_mi"]].mean()
            axes.plot(means["task_loss"], means["true_mi"], label=plain(label), **look(label, linewidth=1))
        axes.axvline(part["fair_loss"].iloc[0] + LOSS_SLACK, color="black", linewidth=0.8, linestyle=":")
        log_axes(axes, "y")
        axes.set(title=_code(dim), xlabel="true task loss", ylabel="true mutual information left (nats)")
    shared_legend(figure)
    caption = "Each line follows one penalty as λ grows; low and left is better. The dotted line is the allowed loss."
    return [Picture("gaming-frontier", figure, caption)]
