"""Gradients against batch size, readings against the truth, and what training leaves."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from depbench.reports.blocks import Picture
from depbench.reports.penalties.gaming import LOSS_SLACK
from depbench.reports.penalties.gradients import bias
from depbench.reports.style import by_label, log_axes, look, panels, plain, shared_legend

_LEAST_BIAS = 0.01  # A smaller one is noise, and 0 has no place on a logarithmic axis.
_READING_RANGE = (-1, 2)  # A wild reading must not flatten the rest.
_MOST_PANELS_ACROSS = 5


def _code(dim: float) -> str:
    return "scalar code" if dim == 1 else f"code of {dim:.0f} columns"


def gradient_quality(runs: pd.DataFrame) -> Picture:
    settings = list(runs.groupby(["code_dim", "rho"]))
    figure, grid = panels(len(settings), 3, height=2.5, sharex=True)
    for row, ((dim, rho), part) in zip(grid, settings, strict=True):
        _gradient_row(row, part)
        for axes in row:
            axes.set_title(f"{_code(dim)}, ρ = {rho:g}")
            axes.set_xticks(sorted(part["batch"].unique()))
    for axes in grid[-1]:
        axes.set_xlabel("batch size")
    shared_legend(figure)
    caption = (
        "One batch's gradient against the true one. Bias is over the true gradient's length, and drawn at "
        f"{_LEAST_BIAS} if it is smaller; variance is over its squared length."
    )
    return Picture("gradient-quality", figure, caption)


def _gradient_row(row: Sequence[Axes], runs: pd.DataFrame) -> None:
    cosine, relative_bias, variance = row
    for label, own in by_label(runs):
        by_batch = own.groupby("batch")
        biases = pd.Series({batch: bias(part) for batch, part in by_batch})
        style = look(label, markersize=4, linewidth=1.2)
        style["label"] = plain(label)
        cosine.plot(by_batch["cosine"].mean(), **style)
        relative_bias.plot(biases.clip(lower=_LEAST_BIAS), **style)
        variance.plot(by_batch["variance"].mean(), **style)
    cosine.set_ylabel("cosine")
    log_axes(cosine, "x")
    for axes, name in ((relative_bias, "relative bias"), (variance, "relative variance")):
        # Penalties of an unknown measure have neither, and an empty axis cannot be logarithmic.
        is_scored = any(np.nansum(line.get_ydata()) > 0 for line in axes.lines)
        log_axes(axes, "xy" if is_scored else "x")
        axes.set_ylabel(name)


def readings(runs: pd.DataFrame) -> list[Picture]:
    """A panel for each penalty: its reading against the truth, throughout training at every λ."""
    penalties = list(by_label(runs[runs["gap"].notna()]))
    if not penalties:
        return []
    count = len(penalties)
    columns = min(_MOST_PANELS_ACROSS, count)
    figure, grid = panels(math.ceil(count / columns), columns, 2.2, 2.1, sharex=True)
    for axes, (label, own) in zip(grid.flat, penalties, strict=False):
        _reading_cloud(axes, own)
        axes.set_title(plain(label))
    for axes in grid.flat[count:]:
        axes.set_visible(False)
    for axes in grid[:, 0]:
        axes.set_ylabel("reading")
    for axes in grid.flat[count - columns : count]:  # The lowest panel of each column.
        axes.set_xlabel("truth")
    shared_legend(figure)
    caption = (
        "Each point is a twentieth of one training run, at any λ. Both axes are shares of the dependence without a "
        "penalty, in the penalty's own measure. Below the line, the encoder holds more than the penalty sees. Readings "
        "beyond −1 or 2 are drawn there."
    )
    return [Picture("gaming-readings", figure, caption)]


def _reading_cloud(axes: Axes, runs: pd.DataFrame) -> None:
    for dim, own in runs.groupby("code_dim"):
        truth = _as_shares(own, "true_value")
        reading = _as_shares(own, "reading").clip(*_READING_RANGE)
        colour = "#0072B2" if dim == 1 else "#E69F00"
        axes.plot(truth, reading, ".", color=colour, ms=3, alpha=0.4, label=_code(dim), rasterized=True)
    axes.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    axes.tick_params(labelbottom=True)


def _as_shares(runs: pd.DataFrame, curve: str) -> np.ndarray:
    """The points of each run's curve, over its dependence without a penalty."""
    return np.concatenate([np.divide(run.arrays[curve], run.unpenalised_value) for run in runs.itertuples()])


def frontiers(runs: pd.DataFrame) -> Picture:
    codes = list(runs.groupby("code_dim"))
    figure, grid = panels(1, len(codes), 5.2, 4.2)
    for axes, (dim, part) in zip(grid[0], codes, strict=True):
        for label, own in by_label(part):
            means = own.groupby("lambda")[["task_loss", "true_mi"]].mean()
            axes.plot(means["task_loss"], means["true_mi"], label=plain(label), **look(label, linewidth=1))
        axes.axvline(part["fair_loss"].iloc[0] + LOSS_SLACK, color="black", linewidth=0.8, linestyle=":")
        log_axes(axes, "y")
        axes.set(title=_code(dim), xlabel="true task loss", ylabel="true mutual information left (nats)")
    shared_legend(figure)
    caption = "Each line follows one penalty as λ grows; low and left is better. The dotted line is the allowed loss."
    return Picture("gaming-frontier", figure, caption)
