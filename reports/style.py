"""One look for every figure. Each estimator keeps one colour of the Okabe-Ito and Tol palettes, and one marker."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, NullFormatter

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import number
from depbench.reports.escaping import printable

# The colour and marker of the published methods, in the order of tables and legends. Any other gets a spare look.
_LOOKS = {
    NO_PENALTY: ("#000000", "*"),
    "eraser": ("#000000", "o"),
    "auto": ("#BB0000", "8"),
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
    "cka": ("#117733", "8"),
    "score": ("#7F5A00", "<"),
    "kci": ("#0072B2", "s"),
    "rcit": ("#E69F00", "^"),
    "fisher-z": ("#666666", "X"),
    "gcm": ("#009E73", "D"),
    "cmi-knn": ("#332288", "h"),
    "xi": ("#44AA99", ">"),
    "hyppo": ("#999933", "p"),
    "adversary": ("#004488", "*"),
    "leace": ("#117733", "s"),
    "qleace": ("#7F5A00", "D"),
    "inlp": ("#999933", "p"),
    "probe-gradient": ("#E69F00", "^"),
    "echo-channel": ("#44AA99", "D"),
    "predicted-label": ("#666666", "X"),
    "chi2-eq11": ("#56B4E9", "s"),
    "classifier": ("#666666", "X"),
    "svm": ("#666666", "X"),
    "trees": ("#332288", "s"),
    "fairlearn": ("#882255", "h"),
    "fairlearn-thresholds": ("#117733", "d"),
    # A DSF model has the look of the estimator that it rests on.
    "dsf-e": ("#009E73", "D"),
    "dsf-c": ("#56B4E9", "s"),
    "dsf-h": ("#CC79A7", "v"),
    "dsf-chi2": ("#0072B2", "o"),
    "vfae": ("#E69F00", "^"),
    "cai": ("#D55E00", "P"),
    "cvib": ("#666666", "X"),
    "uai": ("#882255", "h"),
    "label": ("#999933", "p"),
}
_SPARE_LOOKS = (("#117733", "8"), ("#EE3377", "p"), ("#7F5A00", "<"), ("#004488", ">"))
# A user's own methods, in turn. No other has so bright a colour, or a black edge.
_OWN_LOOKS = (("#FF1493", "D"), ("#00C000", "s"), ("#8A2BFF", "o"), ("#FF7A00", "^"), ("#00BBDD", "v"))
_OWN_ENLARGEMENT = 1.4
_OWN_LAYER = 6  # Above every other line and marker.
_own_methods: ContextVar[Sequence[str]] = ContextVar("own_methods", default=())
# From samples, chi2-quad often lies exactly on chi2-mc, so it is drawn wider and underneath.
_UNDERNEATH = {"chi2-quad": {"linewidth": 3, "markersize": 7, "zorder": 1.9}}

# A line to read the data against.
GUIDE: dict[str, Any] = {"color": "#888888", "linewidth": 1, "linestyle": ":"}
_SHORT_AXIS_RATIO = 200  # Over less than this, an axis would show only one or two powers of ten.
_LEGEND_COLUMN_INCHES = 1.9
_LEGEND_HANDLE_INCHES = 0.6
_LETTER_INCHES = 0.065
_MIN_FIGURE_INCHES = 6.0  # A legend or a caption needs this width, however few the panels.

RC: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": True,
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
    own = _own_method(label)
    if own is not None:
        return _own_look(own, label != own, changes)
    method, _, variant = label.partition(" (")
    spare = _SPARE_LOOKS[zlib.crc32(method.encode()) % len(_SPARE_LOOKS)]
    colour, marker = _LOOKS.get(method, spare)
    style = {"color": colour, "marker": marker, "linestyle": "-", "mfc": colour}
    if variant:
        style |= {"linestyle": "--", "mfc": "white"}
    return {**style, **_UNDERNEATH.get(method, {}), **changes}


@contextmanager
def own_methods(names: Sequence[str]) -> Iterator[None]:
    """Within this, these methods stand out wherever they are drawn."""
    token = _own_methods.set(names)
    try:
        yield
    finally:
        _own_methods.reset(token)


def is_own(label: str) -> bool:
    return _own_method(label) is not None


def is_variant(label: str, methods: Sequence[str]) -> bool:
    """Whether it is one of these methods, with or without settings: ``hsic (biased)`` is ``hsic``."""
    return any(label == method or label.startswith(f"{method} (") for method in methods)


def method_of(label: str) -> str:
    """The method that this is, or is a variant of."""
    return _own_method(label) or label.partition(" (")[0]


def _own_method(label: str) -> str | None:
    """The user's method that this is, or is a variant of."""
    names = [name for name in _own_methods.get() if is_variant(label, [name])]
    return max(names, key=len, default=None)


def _own_look(method: str, is_variant: bool, changes: dict[str, Any]) -> dict[str, Any]:
    colour, marker = _OWN_LOOKS[_own_methods.get().index(method) % len(_OWN_LOOKS)]
    style: dict[str, Any] = {"markersize": RC["lines.markersize"], "linewidth": RC["lines.linewidth"]}
    style |= {"color": colour, "marker": marker, "linestyle": "--" if is_variant else "-", "mfc": colour}
    style |= {"mec": "black", **changes}
    larger = {name: _OWN_ENLARGEMENT * style[name] for name in ("markersize", "linewidth")}
    return style | larger | {"zorder": _OWN_LAYER}


def embolden_own(figure: Figure) -> None:
    """Set in bold each legend entry, row or title that starts with the name of a user's own method."""
    if not _own_methods.get():
        return
    names = "|".join(re.escape(plain(name).strip()) for name in _own_methods.get())
    for text in figure.findobj(Text):
        if re.match(rf"({names})($|[ ,:])", " ".join(text.get_text().split())):
            text.set_fontweight("bold")


def plain(text: str) -> str:
    """Users' text, safe from being read as mathematics or as a hidden legend entry."""
    lines = [printable(line) for line in text.split("\n")]
    shown = "\n".join(lines).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def in_order(labels: Iterable[str]) -> list[str]:
    """Each label once: the published methods first, and a method's variants after it by their numbers."""
    ranks = {method: rank for rank, method in enumerate(_LOOKS)}

    def place(label: str) -> tuple[int, list[Any], str]:
        method = label.partition(" (")[0]
        return ranks.get(method, len(ranks)), _with_numbers(label), label

    return sorted(set(labels), key=place)


def _with_numbers(text: str) -> list[Any]:
    """Its words and its numbers in turn, so that ``k=3`` sorts before ``k=10``."""
    parts = re.split(r"((?:(?<==)-)?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]\d+)?)", text)
    return [float(part.replace(",", "")) if place % 2 else part for place, part in enumerate(parts)]


def by_label(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each method and its rows, in that order."""
    for label in in_order(runs["label"]):
        yield label, runs[runs["label"] == label]


def log_axes(axes: Axes, which: str = "xy") -> None:
    """Make axes logarithmic, after plotting. A short one gets plain labels at 1, 2 and 5.

    One without a positive value cannot be logarithmic, and stays as it is.
    """
    for name in which:
        if not getattr(axes.dataLim, f"{name}1") > 0:
            continue
        axes.set(**{f"{name}scale": "log"})
        axis = axes.xaxis if name == "x" else axes.yaxis
        axis.set_minor_formatter(NullFormatter())
        low, high = axes.get_xlim() if name == "x" else axes.get_ylim()
        if high < _SHORT_AXIS_RATIO * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(lambda value, _: number(value))


def panels(
    rows: int, columns: int, width: float = 3.6, height: float = 3.0, **shared: Any
) -> tuple[Figure, np.ndarray]:
    figure = Figure((max(_MIN_FIGURE_INCHES, width * columns), height * rows + 0.5), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def wrapped_panels(count: int, across: int, **layout: Any) -> tuple[Figure, list[Axes]]:
    """``count`` panels in rows of at most ``across``, as even as they can be. ``layout`` goes to ``panels``."""
    rows = math.ceil(count / across)
    figure, grid = panels(rows, math.ceil(count / rows), **layout)
    for spare in grid.flat[count:]:
        spare.remove()
    return figure, list(grid.flat[:count])


def shared_legend(figure: Figure, columns: int = 5) -> None:
    """One legend under the panels, with each entry once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, texts = axes.get_legend_handles_labels()
        entries.update(zip(texts, handles, strict=True))
    if entries:
        longest = max(len(line) for text in entries for line in text.split("\n"))
        width = max(_LEGEND_COLUMN_INCHES, _LEGEND_HANDLE_INCHES + _LETTER_INCHES * longest)
        columns = max(1, min(columns, int(figure.get_figwidth() // width)))
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, handlelength=3)


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Name the rows of a dot plot, first at the top."""
    axes.set_yticks(range(len(labels)), [plain(label) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)
