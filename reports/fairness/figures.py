"""Figures of the fairness runs."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from depbench.reports.blocks import Picture
from depbench.reports.fairness import summary
from depbench.reports.style import in_order, label_rows, look, panels, plain, shared_legend

_NAMES = {"accuracy": "accuracy", "r2": "R²", "deo": "DEO", "parity_gap": "parity gap", "odds_gap": "odds gap"}


def frontiers(runs: pd.DataFrame) -> list[Picture]:
    pictures = []
    for criterion, name in summary.CRITERIA.items():
        if not (tasks := summary.tasks_of(part := runs[runs["criterion"] == criterion])):
            continue
        columns = min(len(tasks), 2 if len(tasks) == 4 else 3)
        figure, grid = panels(-(-len(tasks) // columns), columns, width=11 / max(columns, 1.5), height=3.3)
        for index, axes in enumerate(grid.flat):
            if index < len(tasks):
                _frontier(axes, summary.main_batch(part[part["task"] == tasks[index]]), tasks[index], criterion)
            else:
                axes.set_visible(False)
        shared_legend(figure)
        caption = (
            f"Training for {name}: means on the test rows at the last round. Each path starts at the unpenalised "
            "network, and its markers grow with λ. Up and to the left is better. Points carry no error bars: the "
            "next section shows which differences are real."
        )
        pictures.append(Picture(f"frontier-{criterion}", figure, caption))
    return pictures


def _frontier(axes: Axes, runs: pd.DataFrame, task: str, criterion: str) -> None:
    good, bad = summary.axes_of(task, criterion)
    columns = [f"{bad}_last", f"{good}_last"]
    start = runs.loc[runs["method"] == "none", columns].mean().to_frame().T
    for label in in_order(runs["label"]):
        own, style = runs[runs["label"] == label], look(label)
        path = own.assign(step=own["lambda"].fillna(-own["bound"]).fillna(0)).groupby("step")[columns].mean()
        if own["lambda"].iloc[0] > 0:
            axes.plot(*pd.concat([start, path]).to_numpy().T, **look(label, marker="", linewidth=1))
            for weight, point in path.iterrows():
                axes.plot(*point, **look(label, markersize=6 * weight**0.17))
            axes.plot([], [], label=plain(label), **style)
        else:
            size = 13 if label == "none" else 7
            axes.plot(*path.to_numpy().T, label=label, **look(label, linestyle="none", markersize=size, zorder=3))
    if good == "accuracy":
        majority, (low, high) = runs["majority_rate"].mean(), axes.get_ylim()
        if majority > low - (high - low):  # Otherwise the line would flatten the paths; the title has it.
            axes.axhline(majority, color="#888888", linewidth=1, linestyle=":", label="majority rate")
    weights = ", ".join(f"{weight:g}" for weight in sorted(runs.loc[runs["lambda"] > 0, "lambda"].unique()))
    majority_note = f" (majority {runs['majority_rate'].mean():.3f})" if good == "accuracy" else ""
    axes.set(title=f"{plain(task)}{majority_note}\nλ = {weights}", xlabel=_NAMES[bad], ylabel=_NAMES[good])
    axes.xaxis.set_major_locator(MaxNLocator(5))


def paired_differences(runs: pd.DataFrame) -> list[Picture]:
    pictures = []
    for criterion, name in summary.CRITERIA.items():
        part = runs[runs["criterion"] == criterion]
        if not (tasks := summary.tasks_of(part[part["lambda"] == 1])):
            continue
        labels = in_order(part.loc[part["lambda"] == 1, "label"])
        figure, grid = panels(2, len(tasks), width=11 / max(len(tasks), 1.5), height=2.1, sharey=True)
        for task, column in zip(tasks, grid.T, strict=True):
            main = summary.main_batch(part[part["task"] == task])
            for metric, axes in zip(summary.axes_of(task, criterion), column, strict=True):
                for row, label in enumerate(labels):
                    if len(own := main[(main["label"] == label) & (main["lambda"] == 1)]):
                        gain = summary.paired(runs, own, f"{metric}_last")
                        axes.plot([gain.low, gain.high], [row, row], color=look(label)["color"])
                        axes.plot(gain.value, row, **look(label))
                axes.axvline(0, color="black", linewidth=0.8)
                axes.set_xlabel(f"change in {_NAMES[metric]}")
                axes.xaxis.set_major_locator(MaxNLocator(3))
                label_rows(axes, labels)
            column[0].set_title(plain(task))
        caption = f"Training for {name} at λ = 1, less the unpenalised network, at the last round, with 95% intervals."
        pictures.append(Picture(f"paired-{criterion}", figure, caption))
    return pictures
