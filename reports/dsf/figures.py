"""Figures of the DSF runs."""

from collections.abc import Sequence

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.manifold import TSNE

from depbench.reports.blocks import Picture, fixed
from depbench.reports.dsf import summary
from depbench.reports.style import in_order, look, panels, plain, shared_legend

_LEVEL_COLOURS = ("#0072B2", "#56B4E9", "#000000", "#E69F00", "#D55E00", "#009E73", "#CC79A7")
_LEVEL_MARKERS = "os^Dv"


def frontier(runs: pd.DataFrame) -> Picture:
    """For all of one task's runs."""
    figure, grid = panels(1, 2, width=5.5, height=4.0, sharey=True)
    for axes, metric in zip(grid[0], ("s_accuracy", "s_accuracy_mean_code"), strict=True):
        for method in in_order(runs["method"]):
            own = runs[runs["method"] == method]
            points = own.groupby(["lambda", "gamma"], dropna=False)[[metric, "y_accuracy", "chosen"]].mean()
            # One point for each λ keeps the path readable: that of its best γ on validation.
            margins = own.groupby(["lambda", "gamma"], dropna=False)["validation_margin"].mean()
            ranked = points.assign(margin=margins).sort_values(["chosen", "margin"]).reset_index()
            path = ranked.drop_duplicates("lambda", keep="last").sort_values("lambda")
            size = 13 if method == "none" else 5
            style = look(method, markersize=size, linewidth=1.1, linestyle="none" if method == "none" else "-")
            axes.plot(path[metric], path["y_accuracy"], label=plain(method), **style)
            if method != "none":
                best = path[path["chosen"] > 0]
                axes.plot(best[metric], best["y_accuracy"], **look(method, markersize=10, mec="black", zorder=3))
        axes.axvline(runs["s_majority"].mean(), color="#888888", linewidth=1, linestyle=":", label="majority rate of s")
        source = "the sampled code" if metric == "s_accuracy" else "the mean code f(x)"
        axes.set_xlabel(f"s-accuracy from {source}")
    low = _zoom(grid[0, 0], runs)
    grid[0, 0].set_ylabel("y-accuracy from the sampled code")
    shared_legend(figure)
    caption = (
        "Each path follows a method over its main weight; the large marker is the setting that validation chose. Up "
        "and to the left is better. Settings that were not chosen may rest on one seed."
        + (f" Points below {low:.2f} are off the plot, and in the table of every setting." if low else "")
    )
    return Picture(f"dsf-frontier-{runs['task'].iloc[0]}", figure, caption)


def _zoom(axes: Axes, runs: pd.DataFrame) -> float | None:
    """Keep a collapsed setting from flattening the rest. Returns the lower limit if it hides any."""
    means = runs.groupby(["method", "setting"])[["y_accuracy", "chosen"]].mean()
    top, worst_chosen = means["y_accuracy"].max(), means.loc[means["chosen"] > 0, "y_accuracy"].min()
    low = worst_chosen - max(0.02, top - worst_chosen)
    if means["y_accuracy"].min() >= low:
        return None
    axes.set_ylim(low, top + 0.05 * (top - low))
    return float(low)


def embeddings(runs: pd.DataFrame) -> list[Picture]:
    """For one task's chosen runs: the plain network, and the two-code DSF model that validates best."""
    stored = runs[runs["arrays"].map(bool)]
    if (best := summary.best_dsf(stored[stored["method"] != "none"])).empty:
        return []
    own = best.iloc[0]
    views = [(row, "z_p", "plain network", "s_accuracy") for _, row in stored[stored["method"] == "none"].iterrows()]
    views += [
        (own, "z_p", f"{own['method']}: sampled z_p", "s_accuracy"),
        (own, "z_p_mean", f"{own['method']}: mean code of z_p", "s_accuracy_mean_code"),
        (own, "z_n", f"{own['method']}: sampled z_n", "s_accuracy_nuisance_code"),
    ]
    figure, grid = panels(1, len(views), width=2.8, height=3.0)
    for axes, (row, name, title, metric) in zip(grid[0], views, strict=True):
        _scatter(axes, row["arrays"][name], row["arrays"]["s"], row["arrays"]["levels"])
        axes.set(title=f"{plain(title)}\nprobe {fixed(row[metric])}", xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
    shared_legend(figure, columns=7)
    caption = (
        f"t-SNE of {len(own['arrays']['s'])} test codes, coloured by s, for the first seed at {own['setting']}. t-SNE "
        "shows a code's largest structure, so colours can look mixed where the probe still reads s."
    )
    return [Picture(f"dsf-tsne-{own['task']}", figure, caption)]


def _scatter(axes: Axes, codes: Sequence[Sequence[int]], s: Sequence[int], levels: Sequence[str]) -> None:
    # The jitter undoes the rounding of stored codes, and keeps a collapsed code from being one point.
    points = np.asarray(codes, dtype=float) + np.random.default_rng(0).uniform(-0.5, 0.5, np.shape(codes))
    plane = TSNE(perplexity=min(30, (len(points) - 1) / 3), random_state=0).fit_transform(points)
    is_few = len(levels) <= len(_LEVEL_COLOURS)
    for index, level in enumerate(levels):
        colour = _LEVEL_COLOURS[index] if is_few else matplotlib.colormaps["viridis"](index / len(levels))
        marker, label = _LEVEL_MARKERS[index % len(_LEVEL_MARKERS)], plain(level) if len(levels) <= 20 else None
        axes.plot(*plane[np.asarray(s) == index].T, marker, color=colour, markersize=3, mew=0, alpha=0.8, label=label)
