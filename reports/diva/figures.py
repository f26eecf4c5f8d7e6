"""Figures of one task's DIVA arms."""

import base64
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from PIL import Image

from depbench.reports.blocks import Picture, slug
from depbench.reports.diva.arms import Arm, repeated
from depbench.reports.style import GUIDE, label_rows, look, panels, plain, shared_legend

_CURVES = {
    "reconstruction": "−log p(x | z), nats an image",
    "divergence": "k_d + k_x + k_y, nats an image",
    "class_loss": "cross-entropy of the class",
    "gradient_ratio": "‖λ∇penalty‖ / ‖∇loss‖",
}
_LINEAR_CURVES = ("reconstruction",)  # It changes by less than a factor of ten.
_SEEDS_SHIFT = 0.22  # In rows: the seeds stand just under their mean.
_TICK_GAPS = 5  # With more, signed labels of three decimals run into each other.


def _look(arm: Arm, arms: Sequence[Arm], **changes: Any) -> dict[str, Any]:
    """A method's largest λ is solid, and the others are dashed."""
    is_largest = arm.weight == max(other.weight for other in arms if other.method == arm.method)
    return look(arm.method if is_largest else f"{arm.method} (less)", **changes)


def effects(arms: Sequence[Arm]) -> Picture:
    task = arms[0].task
    shown = repeated(arms)
    figure, grid = panels(1, 3, width=3.7, height=1.0 + 0.36 * len(shown), sharey=True)
    change, audited, probed = grid[0]
    for row, arm in enumerate(shown):
        style = _look(arm, shown, linestyle="none", markersize=7)
        if not arm.is_plain:
            _seeds_and_mean(change, arm.runs[task.metric] - arm.plain[task.metric], row, style)
        change.plot([arm.gain.low, arm.gain.high], [row, row], color=style["color"], zorder=1.8)
        _seeds_and_mean(audited, arm.runs["dcor"], row, style)
        _seeds_and_mean(probed, arm.runs["domain_accuracy"], row, style)
    change.axvline(0, color="#444444", linewidth=1)
    if task.published:
        change.axvline(task.papers_gain, color="#D55E00", linewidth=1, linestyle="--", label="the paper's gain")
    audited.axvline(arms[0].plain["dcor"].mean() / 2, label="half of λ = 0", **GUIDE | {"linestyle": "-."})
    probed.axvline(arms[0].runs["domain_majority"].mean(), label="guessing", **GUIDE)
    change.set_xlabel(f"change in {task.metric_name} from λ = 0")
    audited.set(xlabel="dCor² of sampled z_d and z_y", xlim=(0, None))
    probed.set(xlabel="accuracy of the domain from z_y", xlim=(0, None))
    for axes in grid[0]:
        axes.locator_params("x", nbins=_TICK_GAPS)
    label_rows(change, [arm.name for arm in shown])
    shared_legend(figure)
    caption = (
        "Means over seeds, with the seeds as dots and a 95% interval for the paired change. Inert arms, and weights "
        "that were not chosen, are left out."
    )
    return Picture(f"diva-effects-{slug(task.name)}", figure, caption)


def _seeds_and_mean(axes: Axes, values: pd.Series, row: int, style: dict[str, Any]) -> None:
    axes.plot(values, np.full(len(values), row + _SEEDS_SHIFT), ".", color=style["color"], alpha=0.45)
    axes.plot(values.mean(), row, **style)


def curves(arms: Sequence[Arm]) -> Picture:
    figure, grid = panels(1, len(_CURVES), width=2.9, height=3.0)
    shown = repeated(arms)
    for axes, (name, title) in zip(grid[0], _CURVES.items(), strict=True):
        for arm in shown:
            seeds = [arrays[name] for arrays in arm.runs["arrays"] if name in arrays]
            if seeds:
                medians = pd.DataFrame(seeds).median()
                axes.plot(medians.index + 1, medians, label=plain(arm.name), **_look(arm, shown, marker=None))
        axes.set(title=title, xlabel="epoch")
        is_never_negative = all(np.min(line.get_ydata()) >= 0 for line in axes.lines)
        if axes.lines and is_never_negative and name not in _LINEAR_CURVES:
            axes.set_yscale("log", nonpositive="mask")
    shared_legend(figure, columns=6)
    caption = (
        "Medians over the seeds still training. The cross-entropy is on labelled training images for digits, and on "
        "validation images for cells."
    )
    return Picture(f"diva-curves-{slug(arms[0].task.name)}", figure, caption)


def swaps(arms: Sequence[Arm]) -> list[Picture]:
    """For λ = 0, and for the arm that leaves the least dependence."""
    stored = [arm for arm in repeated(arms) if _sheets(arm)]
    shown = [arm for arm in stored if arm.is_plain]
    acting = [arm for arm in stored if arm.acts]
    if acting:
        shown.append(min(acting, key=lambda arm: arm.runs["dcor"].mean()))
    if not shown:
        return []
    figure, grid = panels(1, 2 * len(shown), width=2.8, height=2.8)
    for arm, pair in zip(shown, grid.reshape(-1, 2), strict=True):
        for axes, code, sheet in zip(pair, ("z_d", "z_y"), _sheets(arm), strict=True):
            axes.imshow(_pixels(sheet), cmap="gray", vmin=0, vmax=255)
            axes.set_title(f"{plain(arm.name)}\n{code} swapped")
            axes.set_axis_off()
    caption = (
        "Reconstructions of five held-out images from five domains, for the first seed. A row keeps one image's other "
        "two codes, and a column lends its z_d or z_y. The diagonal is the plain reconstruction."
    )
    return [Picture(f"diva-swaps-{slug(arms[0].task.name)}", figure, caption)]


def _sheets(arm: Arm) -> list[str]:
    """The first seed's sheets, as PNGs in base64."""
    return arm.runs["arrays"].iloc[0].get("swaps", [])


def _pixels(sheet: str) -> np.ndarray:
    with Image.open(BytesIO(base64.b64decode(sheet)), formats=("PNG",)) as image:
        return np.asarray(image)
