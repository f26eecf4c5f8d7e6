"""One look for every figure. Each estimator keeps one colour of the Okabe-Ito and Tol palettes, and one marker."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

_LOOKS = {
    "chi2-mc": ("#0072B2", "o"),
    "chi2-quad": ("#56B4E9", "s"),
    "chi2-kde": ("#E69F00", "^"),
    "echo": ("#009E73", "D"),
    "hsic": ("#CC79A7", "v"),
    "ksg": ("#882255", "h"),
    "cca": ("#666666", "X"),
    "dcor": ("#D55E00", "P"),
    "mine": ("#332288", "<"),
    "nwj": ("#44AA99", ">"),
    "infonce": ("#999933", "p"),
    "smile": ("#AA4499", "d"),
    "club": ("#661100", "H"),
    "chi2-eq11": ("#56B4E9", "s"),
    "none": ("#000000", "*"),
    "classifier": ("#666666", "X"),
    "svm": ("#666666", "X"),
    "fairlearn": ("#D55E00", "P"),
    # A DSF model has the look of the estimator that it rests on.
    "dsf-e": ("#009E73", "D"),
    "dsf-c": ("#56B4E9", "s"),
    "dsf-h": ("#CC79A7", "v"),
    "dsf-chi2": ("#0072B2", "o"),
    "vfae": ("#E69F00", "^"),
    "cai": ("#D55E00", "P"),
    "cvib": ("#666666", "X"),
    "uai": ("#882255", "h"),
}
_OTHER_LOOKS = (("#117733", "8"), ("#EE3377", "p"), ("#7F5A00", "<"), ("#004488", ">"))

RC: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.markersize": 5,
    "lines.linewidth": 1.5,
    "pdf.fonttype": 42,
}


def look(label: str, **changes: Any) -> dict[str, Any]:
    """Line and marker settings. A variant, such as "hsic (biased)", is dashed and hollow in the same colour."""
    method, _, variant = label.partition(" (")
    colour, marker = _LOOKS.get(method) or _OTHER_LOOKS[zlib.crc32(method.encode()) % len(_OTHER_LOOKS)]
    style = {"linestyle": "--", "mfc": "white"} if variant else {"linestyle": "-", "mfc": colour}
    # From samples, chi2-quad often lies exactly on chi2-mc, so it is drawn wider and underneath.
    under = {"linewidth": 3, "markersize": 7, "zorder": 1.9} if method == "chi2-quad" else {}
    return {"color": colour, "marker": marker, **style, **under, **changes}


def plain(text: str) -> str:
    """Users' text, safe from being read as mathematics or as a hidden legend entry."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def in_order(labels: Sequence[str]) -> list[str]:
    order = ["none", *_LOOKS]
    ranks = {label: [*order, label.partition(" (")[0]].index(label.partition(" (")[0]) for label in labels}
    return sorted(ranks, key=lambda label: (ranks[label], label))


def log_axes(axes: Axes, which: str = "xy") -> None:
    """Make axes logarithmic, after plotting. A short one gets plain labels at 1, 2 and 5."""
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = axes.xaxis if name == "x" else axes.yaxis
        axis.set_minor_formatter(NullFormatter())
        low, high = axes.get_xlim() if name == "x" else axes.get_ylim()
        if high < 200 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:,g}")


def panels(
    rows: int, columns: int, width: float = 3.6, height: float = 3.0, **shared: Any
) -> tuple[Figure, np.ndarray]:
    figure = Figure((max(6.0, width * columns), height * rows + 0.5), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def shared_legend(figure: Figure, columns: int = 5) -> None:
    entries = {
        text: handle for axes in figure.axes for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        columns = min(columns, int(figure.get_figwidth() // 1.9))
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, handlelength=3)


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Name the rows of a dot plot, first at the top."""
    axes.set_yticks(range(len(labels)), [plain(label) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)
