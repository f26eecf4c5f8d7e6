"""Figures of one task's DIVA arms."""

import base64
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from depbench.reports.blocks import Picture
from depbench.reports.diva.summary import Arm, headline_metric, metric_name, papers_gain
from depbench.reports.style import label_rows, look, panels, plain, shared_legend

_CURVES = {
    "reconstruction": "−log p(x | z), nats an image",
    "divergence": "k_d + k_x + k_y, nats an image",
    "class_loss": "cross-entropy, checkpoint's images",
    "gradient_ratio": "‖λ∇penalty‖ / ‖∇loss‖",
}


def _look(arm: Arm, arms: Sequence[Arm], **changes: Any) -> dict[str, Any]:
    """A method's largest λ is solid, and the others are dashed."""
    is_largest = arm.weight == max(other.weight for other in arms if other.method == arm.method)
    return look(arm.method if is_largest else f"{arm.method} (less)", **changes)


def effects(arms: Sequence[Arm]) -> Picture:
    task = arms[0].task
    shown = [arm for arm in arms if not arm.is_inert]
    figure, grid = panels(1, 3, width=3.7, height=1.0 + 0.36 * len(shown), sharey=True)
    change, audited, probed = grid[0]
    for row, arm in enumerate(shown):
        style, metric = _look(arm, arms, linestyle="none", markersize=7), headline_metric(task)
        seeds = {
            change: arm.runs[metric] - arm.plain[metric],
            audited: arm.runs["dcor"],
            probed: arm.runs["domain_accuracy"],
        }
        for axes, values in seeds.items():
            if not (axes is change and arm.method == "none"):
                axes.plot(values, np.full(len(values), row + 0.22), ".", color=style["color"], alpha=0.45)
                axes.plot(values.mean(), row, **style)
        change.plot(arm.change(metric)[1:], [row, row], color=style["color"], zorder=1.8)
    change.axvline(0, color="#444444", linewidth=1)
    if not np.isnan(papers_gain(task)):
        change.axvline(papers_gain(task), color="#D55E00", linewidth=1, linestyle="--", label="the paper's gain")
    audited.axvline(
        arms[0].plain["dcor"].mean() / 2, color="#888888", linewidth=1, linestyle="-.", label="half of λ = 0"
    )
    probed.axvline(
        arms[0].runs["domain_majority"].mean(), color="#888888", linewidth=1, linestyle=":", label="guessing"
    )
    change.set_xlabel(f"change in {metric_name(task)} from λ = 0")
    audited.set(xlabel="dCor² of sampled z_d and z_y", xlim=(0, None))
    probed.set(xlabel="accuracy of the domain from z_y", xlim=(0, None))
    label_rows(change, [arm.name for arm in shown])
    shared_legend(figure)
    caption = (
        "Means over seeds, with the seeds as dots and a 95% interval for the paired change. Inert arms are left out."
    )
    return Picture(f"diva-effects-{task}", figure, caption)


def curves(arms: Sequence[Arm]) -> Picture:
    figure, grid = panels(1, len(_CURVES), width=2.9, height=3.0)
    for axes, (name, title) in zip(grid[0], _CURVES.items(), strict=True):
        for arm in (arm for arm in arms if not arm.is_inert):
            if series := [arrays[name] for arrays in arm.runs["arrays"] if name in arrays]:
                values = pd.DataFrame(series).median()
                axes.plot(values.index + 1, values, label=plain(arm.name), **_look(arm, arms, marker=None))
        axes.set(title=title, xlabel="epoch")
        if axes.lines and name != "reconstruction" and all(np.min(line.get_ydata()) >= 0 for line in axes.lines):
            axes.set_yscale("log")
    shared_legend(figure, columns=6)
    caption = (
        "Medians over the seeds still training. The checkpoint is chosen on the labelled training images for digits, "
        "and on validation images for cells."
    )
    return Picture(f"diva-curves-{arms[0].task}", figure, caption)


def swaps(arms: Sequence[Arm]) -> list[Picture]:
    """For λ = 0, and for the arm that leaves the least dependence."""
    stored = [arm for arm in arms if "swaps" in arm.runs["arrays"].iloc[0]]
    acting = sorted((arm for arm in stored if arm.acts), key=lambda arm: arm.runs["dcor"].mean())
    if not (shown := [arm for arm in stored if arm.method == "none"] + acting[:1]):
        return []
    figure, grid = panels(1, 2 * len(shown), width=2.8, height=2.8)
    sheets = [
        (arm, *pair) for arm in shown for pair in zip(("z_d", "z_y"), arm.runs["arrays"].iloc[0]["swaps"], strict=True)
    ]
    for axes, (arm, code, text) in zip(grid[0], sheets, strict=True):
        with Image.open(BytesIO(base64.b64decode(text)), formats=("PNG",)) as sheet:
            axes.imshow(np.asarray(sheet), cmap="gray", vmin=0, vmax=255)
        axes.set_title(f"{plain(arm.name)}\n{code} swapped")
        axes.set_axis_off()
    caption = (
        "Reconstructions of five held-out images from five domains, for the first seed. A row keeps one image's other "
        "two codes, and a column lends its z_d or z_y. The diagonal is the plain reconstruction."
    )
    return [Picture(f"diva-swaps-{arms[0].task}", figure, caption)]
