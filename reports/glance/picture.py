"""The first screen's picture: for each pick, its contenders' scores."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from depbench.reports.blocks import Pick, Picture, number, percent
from depbench.reports.escaping import one_line
from depbench.reports.style import is_own, label_rows, look, plain

# The rows of a panel, when the panels stand side by side and when they are stacked on a phone.
_MOST_ROWS = {False: 6, True: 3}
_PANEL_INCHES = 3.7
_WIDE_HEIGHT = 2.15
_UPRIGHT_ROW = 0.17
_UPRIGHT_FRAME = 0.66  # Of a panel's title, ticks and label.
_MOST_LETTERS = 24  # On each of a label's two lines.
_AXIS_LETTERS = {False: 44, True: 70}
_CLOSE_RATIO = 0.8  # Of the least score to the largest.
_ROOM_FOR_TEXT = 0.22  # Of the axis, beyond the last interval.


def picks_picture(picks: Sequence[Pick], is_upright: bool) -> Picture:
    shown = [_shown(pick, _MOST_ROWS[is_upright]) for pick in picks]
    if is_upright:
        heights = [_UPRIGHT_FRAME + _UPRIGHT_ROW * _lines(labels) for labels in shown]
        figure = Figure((_PANEL_INCHES, sum(heights)), layout="constrained")
        panels = figure.subfigures(len(picks), 1, height_ratios=heights, squeeze=False)
    else:
        figure = Figure((_PANEL_INCHES * max(2, len(picks)), _WIDE_HEIGHT), layout="constrained")
        panels = figure.subfigures(1, len(picks), squeeze=False)
    for panel, pick, labels in zip(panels.flat, picks, shown, strict=True):
        panel.suptitle(plain(f"As a {pick.use}: {pick.subject}"), x=0.01, ha="left", fontsize=9.5, weight="bold")
        panel.supxlabel(plain(textwrap.fill(pick.axis, _AXIS_LETTERS[is_upright])), fontsize=8, color="#444444")
        _draw_scores(panel.subplots(), pick, labels)
    caption = "The leading methods, the best at the top, with 95% intervals."
    return Picture("first-screen-upright" if is_upright else "first-screen", figure, caption)


def _shown(pick: Pick, most: int) -> list[str]:
    """The best few. The picked method and a user's own are shown wherever they rank."""
    finite = [label for label, score in pick.scores.items() if math.isfinite(score.value)]
    kept = {label for label in finite if label == pick.method or is_own(label)}
    others = [label for label in finite if label not in kept]
    kept.update(others[: max(1, most - len(kept))])
    return [label for label in pick.scores if label in kept][: 2 * most]


def _fitted(label: str) -> str:
    return textwrap.fill(one_line(label), _MOST_LETTERS, max_lines=2, placeholder="…")


def _lines(labels: Sequence[str]) -> int:
    """The height that these rows need, in lines of text. Under two, the frame would leave no room."""
    tallest = max((len(_fitted(label).splitlines()) for label in labels), default=1)
    return max(2, tallest * len(labels))


def _reach(ends: Sequence[float]) -> tuple[float, float]:
    """From 0, unless the scores lie so close together that they would then look alike."""
    low = min(ends, default=0.0)
    high = max(ends, default=0.0)
    if _CLOSE_RATIO * high < low < high:
        return low - (high - low) / 4, high
    start = min(0.0, low)
    stop = max(0.0, high)
    return (start, stop) if start < stop else (0.0, 1.0)


def _draw_scores(axes: Axes, pick: Pick, labels: Sequence[str]) -> None:
    show = percent if pick.is_share else number
    ends: list[float] = []
    is_never_negative = all(score.value >= 0 for score in pick.scores.values())
    for row, label in enumerate(labels):
        score = pick.scores[label]
        style = look(label, linestyle="none", markersize=6)
        low, high = (score.low, score.high) if score.has_interval else (score.value, score.value)
        if is_never_negative:  # A t interval over few repeats can reach below 0.
            low = max(0.0, low)
        axes.plot([low, high], [row, row], color=style["color"], linewidth=1.4, alpha=0.6)
        axes.plot(score.value, row, clip_on=False, **style)
        axes.annotate(show(score.value), (high, row), (7, 0), textcoords="offset points", va="center", fontsize=8)
        ends += [low, high]
    start, stop = _reach(ends)
    axes.set_xlim(start, stop + _ROOM_FOR_TEXT * (stop - start))
    label_rows(axes, [_fitted(label) for label in labels])
    ticks = MaxNLocator(5, steps=(1, 2, 2.5, 5, 10)).tick_values(start, stop)
    axes.set_xticks([tick for tick in ticks if start <= tick <= stop])  # In the room for text, a share would pass 100%.
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))
    axes.tick_params(labelsize=8.5, length=0)
