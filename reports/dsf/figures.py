"""Figures of the DSF runs."""

from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Picture, fixed, slug
from depbench.reports.dsf.equal_leakage import limit
from depbench.reports.dsf.paper import LABEL
from depbench.reports.dsf.settings import MEAN_CODE, SAMPLED, View, best_dsf
from depbench.reports.frames import matching
from depbench.reports.style import GUIDE, by_label, look, panels, plain, shared_legend

_LEAST_ROOM_BELOW = 0.02  # Of accuracy, under the worst chosen setting.
_LEVEL_COLOURS = ("#0072B2", "#56B4E9", "#000000", "#E69F00", "#D55E00", "#009E73", "#CC79A7")
_LEVEL_MARKERS = "os^Dv"
_MOST_LEVELS_NAMED = 20  # A longer legend would dwarf the plots.
_PERPLEXITY = 30  # scikit-learn's default. t-SNE looks at three times as many neighbours, so few points need less.


def frontier(runs: pd.DataFrame) -> Picture:
    """For all of one task's runs."""
    figure, grid = panels(1, 2, width=5.5, height=4.0, sharey=True)
    for axes, view in zip(grid[0], (SAMPLED, MEAN_CODE), strict=True):
        for method, own in by_label(runs):
            _path(axes, own, method, view)
        axes.axvline(runs["s_majority"].mean(), label="majority rate of s", **GUIDE)
        axes.axvline(limit(runs), label="the limit on leakage", **GUIDE | {"linestyle": "-."})
        axes.set(title=f"From {view.title}", xlabel="s-accuracy of the strongest probe")
    grid[0, 0].set_ylabel("y-accuracy")
    shared_legend(figure)
    caption = (
        "Each path follows a method over its main weight; the large marker is the setting that validation chose. Up "
        "and to the left is better. Settings that were not chosen may rest on one seed."
    )
    low = _zoom(grid[0, 0], runs)
    if low is not None:
        caption += f" Points below {low:.2f} are off the plot, and in the table of every setting."
    return Picture(f"dsf-frontier-{slug(runs['task'].iloc[0])}", figure, caption)


def _path(axes: Axes, runs: pd.DataFrame, method: str, view: View) -> None:
    columns = [view.read, view.y, "chosen", "merit"]
    points = runs.groupby(["lambda", "gamma"], dropna=False)[columns].mean().reset_index()
    # One point for each λ keeps the path readable: that of its best γ on validation.
    best_last = points.sort_values(["chosen", "merit"])
    path = best_last.drop_duplicates("lambda", keep="last").sort_values("lambda")
    if method in (NO_PENALTY, LABEL):
        star = look(method, markersize=13, linewidth=1.1, linestyle="none")
        axes.plot(path[view.read], path[view.y], label=method, **star)
        return
    axes.plot(path[view.read], path[view.y], label=plain(method), **look(method, markersize=5, linewidth=1.1))
    best = path[path["chosen"] > 0]
    axes.plot(best[view.read], best[view.y], **look(method, markersize=10, mec="black", zorder=3))


def _zoom(axes: Axes, runs: pd.DataFrame) -> float | None:
    """Keep a collapsed setting from flattening the rest. Returns the lower limit if it hides any."""
    means = runs.groupby(["method", "setting"])[["y_accuracy", "chosen"]].mean()
    top = runs[[SAMPLED.y, MEAN_CODE.y]].max(axis=None)
    worst_chosen = means.loc[means["chosen"] > 0, "y_accuracy"].min()
    low = worst_chosen - max(_LEAST_ROOM_BELOW, top - worst_chosen)
    if means["y_accuracy"].min() >= low:
        return None
    axes.set_ylim(low, top + 0.05 * (top - low))
    return float(low)


class _Stored(NamedTuple):
    """One stored code of one run, and the metric of its probe."""

    run: pd.Series
    code: str
    title: str
    metric: str


def embeddings(runs: pd.DataFrame) -> list[Picture]:
    """For one task's chosen runs: the plain network, and the two-code DSF model that validates best."""
    stored = runs[runs["arrays"].map(bool)]
    best = best_dsf(stored)
    if best.empty:
        return []
    own = best.iloc[0]
    plain_runs = matching(stored, method=NO_PENALTY)
    views = [_Stored(run, "z_p", "plain network", "s_accuracy") for _, run in plain_runs.iterrows()]
    views += [
        _Stored(own, "z_p", f"{own['method']}: sampled z_p", "s_accuracy"),
        _Stored(own, "z_p_mean", f"{own['method']}: mean code of z_p", "s_accuracy_mean_code"),
        _Stored(own, "z_n", f"{own['method']}: sampled z_n", "s_accuracy_nuisance_code"),
    ]
    figure, grid = panels(1, len(views), width=2.8, height=3.0)
    for axes, view in zip(grid[0], views, strict=True):
        arrays = view.run["arrays"]
        _scatter(axes, _on_a_plane(arrays[view.code]), np.asarray(arrays["s"]), arrays["levels"])
        axes.set(title=f"{plain(view.title)}\nprobe {fixed(view.run[view.metric])}", xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
    shared_legend(figure, columns=7)
    caption = (
        f"t-SNE of {len(own['arrays']['s'])} test codes, coloured by s, for the first seed at {own['setting']}. t-SNE "
        "shows a code's largest structure, so colours can look mixed where the probe still reads s."
    )
    return [Picture(f"dsf-tsne-{slug(own['task'])}", figure, caption)]


def _on_a_plane(codes: Sequence[Sequence[int]]) -> np.ndarray:
    from sklearn.manifold import TSNE  # Here, because it is slow to import, and no other chapter needs it.

    # The jitter undoes the rounding of stored codes, and keeps a collapsed code from being one point.
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, np.shape(codes))
    perplexity = min(_PERPLEXITY, (len(codes) - 1) / 3)
    return TSNE(perplexity=perplexity, random_state=0).fit_transform(np.asarray(codes, dtype=float) + jitter)


def _scatter(axes: Axes, points: np.ndarray, s: np.ndarray, levels: Sequence[str]) -> None:
    for index, level in enumerate(levels):
        x, y = points[s == index].T
        marker = _LEVEL_MARKERS[index % len(_LEVEL_MARKERS)]
        label = plain(level) if len(levels) <= _MOST_LEVELS_NAMED else None
        axes.plot(x, y, marker, color=_colour(index, len(levels)), markersize=3, mew=0, alpha=0.8, label=label)


def _colour(index: int, levels: int) -> ColorType:
    if levels <= len(_LEVEL_COLOURS):
        return _LEVEL_COLOURS[index]
    return matplotlib.colormaps["viridis"](index / levels)
